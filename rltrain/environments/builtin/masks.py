"""Take the best of the choices that are allowed, when the best of all is often forbidden.

At every step a new cue, 1 or -1, says whether high or low choices are better, and a new pair of
choices is allowed in each branch. Taking the better of a pair is paid. The mask is not observed,
so a policy learns to favour the outermost choice, and only the mask keeps it from that.
The best return is 1, and chance earns 0.5.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from rltrain.environments.builtin.task import Action, Keyword, Task, list_of, whole_number
from rltrain.environments.lockstep import AgentReport
from rltrain.errors import RunError
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec

BEHAVIOR = "Masks"
AGENT = 0
EPISODE_STEPS = 10


class Masks(Task):
    """`builtin:masks`, which tests action masks."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        "branch_sizes": list_of((3, 4, 5), whole_number(None, 3, 100), 1, 100),
    }

    def specs(self) -> dict[str, BehaviorSpec]:
        actions = ActionSpec(branches=tuple(self.keywords["branch_sizes"]))
        return {BEHAVIOR: BehaviorSpec((ObservationSpec("cue", (1,)),), actions)}

    def start(self) -> Iterator[AgentReport]:
        self._steps = 0
        yield self._offer(0.0)

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        better = max if self._cue == 1 else min
        right = 0
        for branch, choice in enumerate(actions[AGENT].discrete):
            pair = self._pairs[branch]
            if choice not in pair:
                raise RunError(
                    f"builtin:masks got choice {choice} in branch {branch}, where the mask allows "
                    f"only {pair[0]} and {pair[1]}. Whatever chose it ignores action masks."
                )
            right += choice == better(pair)
        self._steps += 1
        report = self._offer(right / len(self._pairs) / EPISODE_STEPS)
        yield report._replace(kind="ended") if self._steps == EPISODE_STEPS else report

    def replace(self, agent: int) -> Iterator[AgentReport]:
        return self.start()

    def _offer(self, reward: float) -> AgentReport:
        sizes = self.keywords["branch_sizes"]
        self._cue = 1 if self.random.random() < 0.5 else -1
        self._pairs = [self.random.permutation(size)[:2].tolist() for size in sizes]
        mask = [
            choice in pair
            for size, pair in zip(sizes, self._pairs, strict=True)
            for choice in range(size)
        ]
        return AgentReport(BEHAVIOR, AGENT, [[self._cue]], reward, mask=mask)
