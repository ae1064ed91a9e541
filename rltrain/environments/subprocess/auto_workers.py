"""Decides whether to use worker processes, by timing the first steps of the environment.

The copies begin in this process. If their first steps are slow, workers repeat those steps, and
take over if they gave the same news in less time. So a quick environment never starts a process,
and the choice does not change the results.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from operator import methodcaller
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment, News
from rltrain.environments.subprocess.environment import SubprocessEnvironment
from rltrain.processes.resources import usable_cores
from rltrain.specs import Actions

logger = logging.getLogger(__name__)

TRIAL_STEPS = 16
LEAST_SHARE = 0.5e-3  # seconds of each step that a worker must take on, to repay its messages
LEAST_RUN = 10.0  # seconds that a whole run must spend stepping, to repay starting workers
LEAST_GAIN = 1.2  # how many times as fast the workers must be
MOST_IDLE_WORKERS = 16  # for copies that mostly wait, unless there are more cores than this


class WorkersRejected(Exception):
    """The workers do not take over, for the reason in the message."""


class Call(NamedTuple):
    """One call to the environment in this process, recorded so that workers can repeat it."""

    repeat: Callable[[Environment], None]
    outcome: int  # the fingerprint of the news after it
    is_step: bool
    seconds: float
    cpu_seconds: float


def workers_for(step: float, cpu_step: float, copies: int, rounds: float, cores: int) -> int:
    """How many workers are worth starting, or 0.

    `step` and `cpu_step` are the seconds and the CPU seconds that one step of all copies takes.
    The run has `rounds` such steps.
    """
    if step * rounds < LEAST_RUN:
        return 0
    # Copies that mostly wait, as for a server, can share a core.
    fitting = min(cores * step / max(cpu_step, 1e-9), max(cores, MOST_IDLE_WORKERS))
    count = int(min(copies, fitting, step / LEAST_SHARE))
    # The worker with the most copies sets the pace, so fewer workers may be as quick.
    return math.ceil(copies / math.ceil(copies / count)) if count > 1 else 0


class AutoWorkersEnvironment(Environment):
    """Steps its copies in this process, and moves them to workers if those prove faster.

    `steps` is about how many steps the run will take, over all copies.
    """

    def __init__(self, make: Callable[..., Environment], settings: EnvSettings, steps: int) -> None:
        self._make, self._settings, self._rounds = make, settings, steps / settings.num_envs
        self.current = make(copies=range(settings.num_envs), seed=settings.seed)
        self.specs = self.current.specs
        self._calls: list[Call] | None = []  # None once the choice is made
        self._candidate: Environment | None = None
        self._trial: Iterator[bool] | None = None

    def reset(self) -> None:
        self._call_and_record("reset")

    def poll(self) -> News:
        if self._trial and next(self._trial, False):
            return News(())
        self._trial = None
        return self.current.poll()

    def send(self, actions: Sequence[Actions]) -> None:
        if self._calls is None:
            self.current.send(actions)
        elif not self._trial:
            self._call_and_record("send", actions)
            self._consider_workers([call for call in self._calls if call.is_step])

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._call_and_record("set_parameters", dict(parameters))

    def close(self) -> None:
        try:
            if self._candidate:
                self._candidate.close()
        finally:
            self.current.close()

    def _call_and_record(self, method: str, *arguments: Any) -> None:
        repeat = methodcaller(method, *deepcopy(arguments))
        began, cpu_began = time.perf_counter(), time.thread_time()
        getattr(self.current, method)(*arguments)
        seconds = time.perf_counter() - began, time.thread_time() - cpu_began
        if self._calls is not None:
            outcome = _fingerprint(self.current.poll())
            self._calls.append(Call(repeat, outcome, method == "send", *seconds))

    def _consider_workers(self, steps: Sequence[Call]) -> None:
        if len(steps) < TRIAL_STEPS:
            return
        step = median(call.seconds for call in steps)
        # From the sums, since some systems count CPU time in coarse ticks.
        busy = sum(call.cpu_seconds for call in steps) / sum(call.seconds for call in steps)
        cores = usable_cores(logical=True)
        count = workers_for(step, busy * step, self._settings.num_envs, self._rounds, cores)
        if count:
            self._trial = self._try_workers(count, step)
        else:
            self._calls = None

    def _try_workers(self, count: int, step: float) -> Iterator[bool]:
        """Start and test the workers. Yields after each short wait, so that `poll` can return."""
        try:
            workers = SubprocessEnvironment(self._make, self._settings, count, may_restart=False)
            self._candidate = workers
            yield from self._repeat_calls(workers, step)
        except Exception as error:  # the copies in this process can go on, whatever went wrong
            logger.info("The copies stay in the trainer's process. %s", error)
        else:
            logger.info("%d workers step the copies from here on. num_workers sets that.", count)
            workers.allow_restarts()
            self.current, self._candidate = workers, self.current
        self._calls = None
        if self._candidate:
            self._candidate.close()

    def _repeat_calls(self, workers: SubprocessEnvironment, step: float) -> Iterator[bool]:
        while not workers.has_started():
            yield True
        times = []
        for call in self._calls or ():  # which may grow meanwhile
            began = time.perf_counter()
            call.repeat(workers)
            while not workers.has_news():
                yield True
            if call.is_step:
                times.append(time.perf_counter() - began)
            if _fingerprint(workers.poll()) != call.outcome:
                raise WorkersRejected(
                    "Workers got other results from the same seed. Set num_workers to use them "
                    "anyway."
                )
        if LEAST_GAIN * median(times) > step:
            raise WorkersRejected("Workers were no quicker.")


def _fingerprint(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if isinstance(value, tuple | list | range):
        return hash(tuple(map(_fingerprint, value)))
    return hash(value)
