"""Find the way out of a spiral corridor, with nothing to gain before the exit.

The agent sees which cell it is in, and steps north, east, south or west. A wall stops it. The
corridor turns every way, so no single direction leads out. Only the exit ends an episode,
which leaves an intrinsic reward nothing to gain by dying; any other is cut off.
Each cell outwards costs a little, which the way back or the exit refunds. Without that, PPO scales
its critic's errors up into advantages, and they lead it out on some seeds as curiosity would.
The best return is 1. At the default length, chance finds the exit once in 1.2 million episodes.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from rltrain.environments.builtin.task import Action, Keyword, Task, switch, whole_number
from rltrain.environments.lockstep import AgentReport
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec, Statistic

BEHAVIOR = "Sparse"
AGENT = 0
NORTH, EAST, SOUTH, WEST = range(4)
STEPS_PER_CELL = 2  # the time limit
COST_PER_CELL = 0.002
LONGEST = 1000


def _spiral() -> Iterator[int]:
    """The way on from each cell, along arms of 1, 1, 2, 2, 3, ... cells."""
    for arm in itertools.count():
        yield from [arm % 4] * (arm // 2 + 1)


WAY_ON = tuple(itertools.islice(_spiral(), LONGEST))


class Sparse(Task):
    """`builtin:sparse`, which tests exploration."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        "length": whole_number(24, 1, LONGEST),
        "continuous": switch(False),
    }

    def specs(self) -> dict[str, BehaviorSpec]:
        sensor = ObservationSpec("cell", (self.keywords["length"] + 1,))
        actions = ActionSpec(2) if self.keywords["continuous"] else ActionSpec(branches=(4,))
        return {BEHAVIOR: BehaviorSpec((sensor,), actions)}

    def start(self) -> Iterator[AgentReport]:
        self._cell = self._farthest = self._steps = 0
        yield self._report(0.0)

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        heading, before = _heading(actions[AGENT]), self._earned()
        if heading == WAY_ON[self._cell]:
            self._cell += 1
        elif self._cell and heading == (WAY_ON[self._cell - 1] + 2) % 4:
            self._cell -= 1
        self._farthest = max(self._farthest, self._cell)
        self._steps += 1
        yield self._report(self._earned() - before)

    def replace(self, agent: int) -> Iterator[AgentReport]:
        self.statistics.append(Statistic("Sparse/Farthest Cell", self._farthest, "mean"))
        return self.start()

    def _earned(self) -> float:
        return 1.0 if self._cell == self.keywords["length"] else -COST_PER_CELL * self._cell

    def _report(self, reward: float) -> AgentReport:
        length = self.keywords["length"]
        report = AgentReport(BEHAVIOR, AGENT, [np.arange(length + 1) == self._cell], reward)
        if self._cell == length:
            return report._replace(kind="ended")
        if self._steps == STEPS_PER_CELL * length:
            return report._replace(kind="interrupted")
        return report


def _heading(action: Action) -> int:
    if action.discrete:
        return action.discrete[0]
    east, north = action.continuous
    if abs(east) > abs(north):
        return EAST if east > 0 else WEST
    return NORTH if north > 0 else SOUTH
