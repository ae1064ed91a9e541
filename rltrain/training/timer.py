"""Where a run's time goes, and when something that recurs is due."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rltrain.outputs.folder import LOOP_PHASES


class RunTimer:
    """Measures a run, in all and by phase of the loop. A resumed run gives its earlier times."""

    def __init__(self, seconds: float, phases: Mapping[str, float]) -> None:
        self.phases = {name: phases.get(name, 0.0) for name in LOOP_PHASES}
        self._origin = time.monotonic() - seconds
        self.start_lap()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def start_lap(self) -> None:
        self._lap_began = time.perf_counter()

    def lap(self, phase: str) -> None:
        """Add the time since the last lap to this phase."""
        now = time.perf_counter()
        self.phases[phase] += now - self._lap_began
        self._lap_began = now


class TimeBudget:
    """Holds a recurring task to a small share of a launch's time."""

    SHARE = 0.05
    FREE_SECONDS = 2.0  # on top of that share

    def __init__(self, timer: RunTimer) -> None:
        self._timer, self._began, self._spent = timer, timer.seconds, 0.0

    def has_time_left(self) -> bool:
        return self._spent <= self.FREE_SECONDS + self.SHARE * (self._timer.seconds - self._began)

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = self._timer.seconds
        yield
        self._spent += self._timer.seconds - began


class Interval:
    """Tells when a count has passed another multiple of a period."""

    def __init__(self, period: int, start: int) -> None:
        self.period, self.reached = period, start // period * period

    def passed(self, count: int) -> bool:
        if count < self.reached + self.period:
            return False
        self.reached = count // self.period * self.period
        return True
