"""The child processes that run a sweep's jobs. If one fails, only its own job does."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from rltrain.errors import RltrainError
from rltrain.processes.cluster import NodeLost
from rltrain.workflows.sweep.job import Job
from rltrain.workflows.sweep.state import Outcome, Trial

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
MOST_LOST_NODES = 3  # by one run, after which the run counts as the cause and fails

StartChild = Callable[[Callable[[], Any]], Any]  # `Child`, or a cluster's `child`


class RunningJob(NamedTuple):
    """A job under way, and the child process that runs it."""

    trial: Trial
    seed: int
    child: Any
    is_new: bool
    began: float


class JobPool:
    """Runs up to `size` jobs at a time, and reuses a child process whose job succeeded."""

    def __init__(self, start_child: StartChild, size: int, run_minutes: float | None) -> None:
        self._start_child, self._size = start_child, size
        self._run_minutes = run_minutes or math.inf
        self._threads = ThreadPoolExecutor(size)  # each waits for one child's answer
        self._tasks: dict[Future[Outcome], RunningJob] = {}
        self._idle: list[Any] = []
        self._lost_nodes: Counter[tuple[int, int]] = Counter()

    @property
    def has_room(self) -> bool:
        return len(self._tasks) < self._size

    @property
    def running(self) -> set[tuple[int, int]]:
        """The trial number and seed of each job under way."""
        return {(task.trial.number, task.seed) for task in self._tasks.values()}

    def start(self, trial: Trial, seed: int, job: Job) -> None:
        is_new = not self._idle
        child = self._start_child(_runner) if is_new else self._idle.pop()
        answer = self._threads.submit(child.call, "run", job)
        self._tasks[answer] = RunningJob(trial, seed, child, is_new, time.monotonic())

    def wait(self) -> None:
        # On a cluster, a new child may be waiting for the place that an idle one holds.
        while self._idle and any(task.is_new for task in self._tasks.values()):
            self._idle.pop().close(0)
        wait(self._tasks, POLL_SECONDS, FIRST_COMPLETED)

    def ended(self) -> Iterator[tuple[Trial, int, Outcome]]:
        """Yield the jobs that have ended. One that lost its node is left out, to be run again."""
        for answer, task in list(self._tasks.items()):
            if not answer.done() and time.monotonic() - task.began < 60 * self._run_minutes:
                continue
            outcome = self._outcome(answer, task)
            if outcome and not outcome.error:
                self._idle.append(task.child)
            else:
                task.child.close(0)  # it may be unusable, as after an error on a GPU
            del self._tasks[answer]
            if outcome:
                yield task.trial, task.seed, outcome

    def close(self) -> None:
        for child in (*self._idle, *(task.child for task in self._tasks.values())):
            child.close(0)
        self._threads.shutdown()

    def _outcome(self, answer: Future[Outcome], task: RunningJob) -> Outcome | None:
        try:
            return answer.result(timeout=0)
        except TimeoutError:
            return Outcome(error=f"It took longer than budget.run_minutes, {self._run_minutes:g}.")
        except RltrainError as error:
            run = task.trial.number, task.seed
            self._lost_nodes[run] += 1
            if isinstance(error, NodeLost) and self._lost_nodes[run] < MOST_LOST_NODES:
                logger.warning("%s has lost its node, and starts again.", task.trial.name)
                return None
            return Outcome(error=str(error))


def _runner() -> Any:
    from rltrain.workflows.sweep.trial_run import JobRunner  # only the children import torch

    return JobRunner()
