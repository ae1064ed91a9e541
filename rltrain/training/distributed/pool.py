"""A pool of rollout workers, as a source of experience for the training loop."""

import logging
import shutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, Protocol

from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.restarts import count_restart
from rltrain.errors import RunError
from rltrain.processes.cluster import DistantChild, NodeLost
from rltrain.specs import BehaviorSpec
from rltrain.training.distributed.collector import Collector
from rltrain.training.distributed.messages import RolloutRequest, WorkerReport
from rltrain.training.distributed.worker import LONGEST_ROLLOUT
from rltrain.training.finite import Diverged
from rltrain.training.sources import ExperienceSource
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

REQUESTS_AHEAD = 2  # of each worker. This bounds both the queues and the age of its weights.
TICK = 0.1  # seconds that `collect` may wait
LONG_QUEUE = 20.0  # seconds
TIME_TO_START, TIME_TO_QUIT = 60.0, 15.0  # seconds; the first comes on top of `timeout_wait`


class WorkerHost(Protocol):
    """The thread, process or cluster node in which a worker runs."""

    def call(self, method: str, *arguments: Any) -> Any: ...

    def close(self, timeout: float = 0) -> None: ...


class WorkerHandle:
    """The learner's handle on one worker, with the requests that it has yet to answer."""

    def __init__(self, index: int, host: WorkerHost, parameters: Mapping[str, Sampler]) -> None:
        self.index, self.host = index, host
        self.parameters, self.must_reset = dict(parameters), True  # for its next request
        self.pending: deque[tuple[Future[WorkerReport], int]] = (
            deque()
        )  # with the generation of each
        self.has_started = False
        self.silence = self.queued = 0.0  # seconds
        self._queue: SimpleQueue[tuple[Future[WorkerReport], RolloutRequest] | None] = SimpleQueue()
        # An executor's thread would keep Python from ending if the environment hung in it.
        self._thread = Thread(target=self._relay, daemon=True)
        self._thread.start()

    @property
    def lacks_a_cpu(self) -> bool:
        return not self.has_started and isinstance(self.host, DistantChild) and self.host.is_queued

    def send_request(self, collectors: Mapping[str, Collector], generation: int) -> None:
        behaviors = {behavior: each.request(self.index) for behavior, each in collectors.items()}
        report: Future[WorkerReport] = Future()
        self.pending.append((report, generation))
        self._queue.put((report, RolloutRequest(behaviors, self.parameters, self.must_reset)))
        self.parameters, self.must_reset = {}, False

    def close(self, timeout: float) -> None:
        for report, _ in self.pending:
            report.cancel()
        self._queue.put(None)
        self._thread.join(2 * LONGEST_ROLLOUT if timeout and self.has_started else 0)
        busy = self._thread.is_alive()
        if busy and timeout and self.has_started:
            logger.warning("Worker %d does not answer, and is not waited for.", self.index)
        self.host.close(0 if busy else timeout)
        self._thread.join(1)

    def _relay(self) -> None:
        for report, request in iter(self._queue.get, None):
            if report.set_running_or_notify_cancel():
                try:
                    report.set_result(self.host.call("play", request))
                except BaseException as error:
                    report.set_exception(error)


class WorkerPool(ExperienceSource):
    """Workers play with their own copies of the policies, and send what they played.

    `start_worker` starts the worker with a given index, after so many restarts.
    """

    def __init__(
        self,
        start_worker: Callable[[int, int], WorkerHost],
        count: int,
        settings: EnvSettings,
        *,
        shared_weights: Path
        | None,  # a folder for the weights that workers on this machine may share
        replaces: bool,
    ) -> None:
        super().__init__()
        self._specs: dict[str, BehaviorSpec] = {}
        self.local_workers = count if shared_weights else 0
        self._start_worker, self._settings = start_worker, settings
        self._shared_weights, self._replaces = shared_weights, replaces
        if shared_weights:
            shutil.rmtree(shared_weights, ignore_errors=True)  # what a killed run left
        self._collectors: dict[str, Collector] = {}  # by behaviour
        self._parameters: dict[str, Sampler] = {}
        self._generation = 0  # counts the changes after which older episodes must not be scored
        self._restarts = [0] * count
        self._failures: list[list[float]] = [[] for _ in range(count)]
        self._handles = deque(
            WorkerHandle(index, start_worker(index, 0), {}) for index in range(count)
        )
        self._looked_at = time.monotonic()

    @property
    def specs(self) -> Mapping[str, BehaviorSpec]:
        return self._specs

    def add_trainer(self, behavior: str, trainer: Trainer) -> None:
        super().add_trainer(behavior, trainer)
        shared_weights = None
        if self._shared_weights and trainer.settings.hyperparameters.asynchronous:
            self._shared_weights.mkdir(exist_ok=True)
            # A new name, since Windows cannot remove a file that an earlier launch still maps.
            shared_weights = self._shared_weights / uuid.uuid4().hex
        self._collectors[behavior] = Collector(trainer, len(self._handles), shared_weights)

    def reset(self) -> None:
        self._generation += 1
        for handle in self._handles:
            handle.must_reset = True

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._generation += 1
        for known in (self._parameters, *(handle.parameters for handle in self._handles)):
            known.update(parameters)

    def collect(self, add_trainers: Callable[[], None]) -> None:
        """Take in one report, the workers taking turns."""
        self._send_requests()
        wait([handle.pending[0][0] for handle in self._handles], TICK, FIRST_COMPLETED)
        self._replace_silent()
        handle = next((x for x in self._handles if x.pending and x.pending[0][0].done()), None)
        if handle and (report := self._take_report(handle)):
            add_trainers()
            for behavior, team in report.new_teams:
                self._collectors[behavior].add_team(team)
            for statistic in report.statistics:
                self._add_statistics(statistic)
        self._send_requests()  # so that the workers play while the trainers learn

    def close(self) -> None:
        handles, self._handles = self._handles, deque()
        with ThreadPoolExecutor(len(handles) or 1) as pool:
            for _ in pool.map(lambda handle: handle.close(TIME_TO_QUIT), handles):
                pass
        self._collectors.clear()  # Windows removes no file that is still mapped
        if self._shared_weights:
            shutil.rmtree(self._shared_weights, ignore_errors=True)

    def _send_requests(self) -> None:
        for handle in self._handles:
            while len(handle.pending) < (REQUESTS_AHEAD if handle.has_started else 1):
                handle.send_request(self._collectors, self._generation)

    def _take_report(self, handle: WorkerHandle) -> WorkerReport | None:
        self._handles.remove(handle)
        self._handles.append(handle)
        future, generation = handle.pending.popleft()
        try:
            report = future.result()
        except RunError as error:
            if isinstance(error, Diverged) or not self._replaces:
                raise
            self._replace(handle, error)
            return None
        handle.has_started, handle.silence = True, 0
        for behavior, result in report.results.items():
            self._collectors[behavior].add_result(
                handle.index, result, outdated=generation != self._generation
            )
        for behavior, spec in report.specs.items():
            if self._specs.setdefault(behavior, spec) != spec:
                raise RunError(
                    f"Worker {handle.index} has {behavior!r} with {spec}, and another has it with "
                    f"{self.specs[behavior]}. Give every machine the same environment."
                )
        return report

    def _replace_silent(self) -> None:
        # A long gap was the learner's doing, or the whole machine slept.
        now = time.monotonic()
        elapsed, self._looked_at = min(now - self._looked_at, 5 * TICK), now
        for handle in list(self._handles) if self._replaces else ():
            if handle.lacks_a_cpu:
                if handle.queued <= LONG_QUEUE < handle.queued + elapsed:
                    logger.warning("Worker %d waits for a free CPU of the cluster.", handle.index)
                handle.queued += elapsed
            elif not handle.pending[0][0].done():
                handle.silence += elapsed
            allowance = LONGEST_ROLLOUT if handle.has_started else TIME_TO_START
            if handle.silence > self._settings.timeout_wait + allowance:
                self._replace(handle, RunError("It hangs. If only slow, raise --timeout-wait."))

    def _replace(self, handle: WorkerHandle, error: RunError) -> None:
        index = handle.index
        handle.close(timeout=0)
        if not isinstance(error, NodeLost):
            if not self.specs:
                raise RunError(f"Worker {index} could not start. {error}")  # nor would another
            count_restart(self._failures[index], f"Worker {index} failed. {error}", self._settings)
        logger.warning("Worker %d failed. %s\nReplacing it.", index, error)
        for collector in self._collectors.values():
            collector.forget(index)
        self._restarts[index] += 1
        self._handles.remove(handle)
        self._handles.append(
            WorkerHandle(index, self._start_worker(index, self._restarts[index]), self._parameters)
        )
