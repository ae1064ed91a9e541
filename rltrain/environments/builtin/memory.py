"""The simple task, with a goal that is shown only at first. Its best return is the same."""

from collections.abc import Mapping
from typing import ClassVar

from rltrain.environments.builtin.simple import Simple
from rltrain.environments.builtin.task import Keyword, switch


class Memory(Simple):
    """`builtin:memory`, which tests recurrent networks."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        **Simple.KEYWORDS,
        "memory": switch(True),
        "behaviors": Simple.KEYWORDS["behaviors"]._replace(default=["Memory"]),
    }
