"""Say the alphabet: in state n the right action is n. The task is PFRL's ABC.

The last right action pays 1, and nothing else pays. The episodic form ends there, or at the first
mistake. The continuing form goes back to the start, or stays where it is, and never ends.
The state is shown one-hot. Partly observable, it is shifted by 0 or 1 for a whole episode, so
that only memory tells the second state from the first.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from rltrain.environments.builtin.task import Action, Keyword, Task, switch, whole_number
from rltrain.environments.lockstep import AgentReport
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec

BEHAVIOR = "ABC"
AGENT = 0


class ABCChain(Task):
    """`builtin:abc`, which tests that a learner finds a fixed sequence of actions."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        "size": whole_number(2, 2, 1000),
        "continuous": switch(False),
        "episodic": switch(True),
        "partially_observable": switch(False),
        "deterministic": switch(False),
    }
    _offset = 0

    def specs(self) -> dict[str, BehaviorSpec]:
        size = self.keywords["size"]
        actions = ActionSpec(size) if self.keywords["continuous"] else ActionSpec(branches=(size,))
        return {BEHAVIOR: BehaviorSpec((ObservationSpec("state", (size + 2,)),), actions)}

    def start(self) -> Iterator[AgentReport]:
        self._state = 0
        if self.keywords["partially_observable"]:
            alternate = self.keywords["deterministic"]
            self._offset = 1 - self._offset if alternate else int(self.random.integers(2))
        yield self._report(0.0)

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        size, right = self.keywords["size"], self._letter(actions[AGENT]) == self._state
        won = right and self._state == size - 1
        if self.keywords["episodic"] and (won or not right):
            self._state = size
            yield self._report(float(won))._replace(kind="ended")
        else:
            self._state = (self._state + right) % size
            yield self._report(float(won))

    def replace(self, agent: int) -> Iterator[AgentReport]:
        return self.start()

    def _letter(self, action: Action) -> int:
        """Continuous actions are the logits of a draw."""
        if action.discrete:
            return action.discrete[0]
        logits = np.clip(action.continuous, -1, 1)
        noise = 0 if self.keywords["deterministic"] else self.random.gumbel(size=len(logits))
        return int(np.argmax(logits + noise))

    def _report(self, reward: float) -> AgentReport:
        shown = np.arange(self.keywords["size"] + 2) == self._state + self._offset
        return AgentReport(BEHAVIOR, AGENT, [shown], reward)
