"""Settings that change over a run."""

import math
from collections.abc import Sequence

from attrs import define

# Where linear schedules end, as in ML-Agents.
LEARNING_RATE_FLOOR, EPSILON_FLOOR, BETA_FLOOR = 1e-10, 0.1, 1e-5


@define
class Annealing:
    """The steps between which a behaviour's linear schedules fall.

    With `max_steps: auto` there is no end at first, and the run sets both as it nears its end.
    """

    start: int = 0
    end: float = math.inf

    def move(self, start: int, end: float) -> None:
        self.start, self.end = start, end

    def progress(self, step: int) -> float:
        """The share of the fall that is done, from 0 to 1."""
        return min(1.0, max(0.0, (step - self.start) / max(1, self.end - self.start)))

    def value(
        self,
        initial: float,
        schedule: str | Sequence[tuple[int, float]],
        step: int,
        floor: float = LEARNING_RATE_FLOOR,
    ) -> float:
        """The value at `step`. A linear schedule that starts below its floor stays where it is."""
        if not isinstance(schedule, str):
            return next(value for first_step, value in reversed(schedule) if first_step <= step)
        if schedule == "constant" or initial <= floor:
            return initial
        return floor + (initial - floor) * (1 - self.progress(step))
