"""The simple task, with a goal that is shown only at first. Its best return is the same."""

from collections.abc import Mapping
from typing import ClassVar

from rltrain.environments.builtin.simple import Simple, Walker
from rltrain.environments.builtin.task import Keyword

VISIBLE_MOVES = 2  # a step makes one move for each action


class Memory(Simple):
    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        **Simple.KEYWORDS,
        "behaviors": Simple.KEYWORDS["behaviors"]._replace(default=["Memory"]),
    }

    def shown(self, walker: Walker) -> int:
        return walker.goal if walker.steps * len(walker.positions) <= VISIBLE_MOVES else 0
