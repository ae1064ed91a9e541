"""Decides when another process has been silent for too long, and whether it may be restarted.

Unity players, environment workers and rollout workers all follow these rules.
"""

import time
from collections.abc import Iterable
from typing import Protocol

from rltrain.errors import RunError

TICK = 0.1  # seconds that one wait for an answer may last, so that Ctrl-C is noticed soon
TIME_TO_QUIT = 10.0  # seconds between telling a process to quit and killing it
# A longer gap between two checks means that the caller was busy, or that the whole machine slept.
LONGEST_COUNTED_GAP = 5 * TICK

clock = time.monotonic  # tests replace it


class RestartLimits(Protocol):
    """The part of `env_settings` that a watchdog reads."""

    @property
    def timeout_wait(self) -> int: ...

    @property
    def max_lifetime_restarts(self) -> int: ...

    @property
    def restarts_rate_limit_n(self) -> int: ...

    @property
    def restarts_rate_limit_period_s(self) -> int: ...


class Watchdog:
    """Counts the silence and the restarts of `count` processes, which it knows by their index.

    A process may be silent for `timeout_wait` seconds, plus `extra_to_start` before its first
    answer, or plus `extra_to_answer` before each later one. The caller stops and starts the
    processes. A replacement takes over the index, and with it the count of restarts.
    """

    def __init__(
        self,
        limits: RestartLimits,
        count: int,
        *,
        extra_to_start: float = 0,
        extra_to_answer: float = 0,
    ) -> None:
        self._limits = limits
        self._time_to_start = limits.timeout_wait + extra_to_start
        self._time_to_answer = limits.timeout_wait + extra_to_answer
        self._time_left = [self._time_to_start] * count
        self._restarts = [0] * count
        self._failure_times: list[list[float]] = [[] for _ in range(count)]
        self._checked_at = clock()

    def note_answer(self, index: int) -> None:
        self._time_left[index] = self._time_to_answer

    def seconds_since_check(self) -> float:
        """The time since `count_silence` was last called."""
        return clock() - self._checked_at

    def count_silence(self, awaited: Iterable[int]) -> float:
        """Count the time since the last call against these processes, and return those seconds."""
        now = clock()
        seconds, self._checked_at = min(now - self._checked_at, LONGEST_COUNTED_GAP), now
        for index in awaited:
            self._time_left[index] -= seconds
        return seconds

    def is_overdue(self, index: int) -> bool:
        return self._time_left[index] < 0

    def restarts(self, index: int) -> int:
        return self._restarts[index]

    def count_restart(self, index: int, failure: str, *, is_limited: bool = True) -> None:
        """Count one restart, or raise `RunError` with the text `failure` if a limit forbids it.

        A restart that is not limited is always allowed, and uses up none of the allowed restarts.
        """
        if is_limited:
            times, now = self._failure_times[index], clock()
            if flag := self._limit_reached(times, now):
                raise RunError(f"{failure}\nIt has had the restarts that {flag} allows.")
            times.append(now)
        self._restarts[index] += 1
        self._time_left[index] = self._time_to_start

    def _limit_reached(self, failure_times: list[float], now: float) -> str | None:
        """The flag that forbids one more restart, if any does. A limit of -1 is no limit."""
        limits = self._limits
        recent = sum(now - each < limits.restarts_rate_limit_period_s for each in failure_times)
        if 0 <= limits.max_lifetime_restarts <= len(failure_times):
            return f"--max-lifetime-restarts {limits.max_lifetime_restarts}"
        if 0 <= limits.restarts_rate_limit_n <= recent:
            return f"--restarts-rate-limit-n {limits.restarts_rate_limit_n}"
        return None
