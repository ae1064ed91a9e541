"""A pool of rollout workers, as a source of experience for the training loop."""

import logging
import shutil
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
from rltrain.errors import RunError
from rltrain.processes.cluster import NodeLost, RemoteChild
from rltrain.processes.watchdog import TICK, TIME_TO_QUIT, Watchdog
from rltrain.specs import BehaviorSpec
from rltrain.training.distributed.collector import Collector
from rltrain.training.distributed.messages import RolloutRequest, WorkerReport
from rltrain.training.distributed.worker import LONGEST_ROLLOUT
from rltrain.training.nan_checks import Diverged
from rltrain.training.self_play.seating import Round
from rltrain.training.sources import ExperienceSource
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

REQUESTS_AHEAD = 2  # for each worker. This bounds both the queues and the age of its weights.
LONG_QUEUE = 20.0  # seconds that a worker may wait for a CPU of the cluster without a warning
TIME_TO_START = 60.0  # seconds on top of `timeout_wait`, to import torch and open the environment
# A worker first gives its own Unity builds the usual time to quit, so it needs more than they do.
WORKER_TIME_TO_QUIT = TIME_TO_QUIT + 5


class WorkerHost(Protocol):
    """The thread, process or cluster node in which a worker runs."""

    def call(self, method: str, *arguments: Any) -> Any: ...

    def close(self, timeout: float = 0) -> None: ...


class WorkerHandle:
    """The learner's handle on one worker, with the requests that it has yet to answer."""

    def __init__(self, index: int, host: WorkerHost, parameters: Mapping[str, Sampler]) -> None:
        self.index, self._host = index, host
        self._parameters, self._must_reset = dict(parameters), True  # for the next request
        # The reports that are still to be taken, each with the generation of its request.
        self._pending: deque[tuple[Future[WorkerReport], int]] = deque()
        self._has_started = False
        self._queued_seconds = 0.0
        self._queue: SimpleQueue[tuple[Future[WorkerReport], RolloutRequest] | None] = SimpleQueue()
        # An executor's thread would keep Python from ending if the environment hung in it.
        self._thread = Thread(target=self._relay, daemon=True)
        self._thread.start()

    @property
    def lacks_a_cpu(self) -> bool:
        return (
            not self._has_started and isinstance(self._host, RemoteChild) and self._host.is_queued
        )

    @property
    def next_report(self) -> Future[WorkerReport]:
        return self._pending[0][0]

    @property
    def has_report(self) -> bool:
        return bool(self._pending) and self.next_report.done()

    def request_reset(self) -> None:
        self._must_reset = True

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._parameters.update(parameters)

    def send_requests(
        self, collectors: Mapping[str, Collector], generation: int, present: Round
    ) -> None:
        """Send as many requests as the worker may have open."""
        while len(self._pending) < (REQUESTS_AHEAD if self._has_started else 1):
            behaviors = {name: each.request(self.index) for name, each in collectors.items()}
            report: Future[WorkerReport] = Future()
            self._pending.append((report, generation))
            request = RolloutRequest(behaviors, self._parameters, self._must_reset, present)
            self._queue.put((report, request))
            self._parameters, self._must_reset = {}, False

    def take_report(self) -> tuple[WorkerReport, int]:
        """The oldest report and the generation of its request. Raises the worker's error."""
        future, generation = self._pending.popleft()
        report = future.result()
        self._has_started = True
        return report, generation

    def count_time_in_queue(self, seconds: float) -> None:
        if self._queued_seconds <= LONG_QUEUE < self._queued_seconds + seconds:
            logger.warning("Worker %d waits for a free CPU of the cluster.", self.index)
        self._queued_seconds += seconds

    def close(self, timeout: float) -> None:
        for report, _ in self._pending:
            report.cancel()
        self._queue.put(None)
        self._thread.join(2 * LONGEST_ROLLOUT if timeout and self._has_started else 0)
        busy = self._thread.is_alive()
        if busy and timeout and self._has_started:
            logger.warning("Worker %d does not answer, and is not waited for.", self.index)
        self._host.close(0 if busy else timeout)
        self._thread.join(1)

    def _relay(self) -> None:
        for report, request in iter(self._queue.get, None):
            if report.set_running_or_notify_cancel():
                try:
                    report.set_result(self._host.call("play", request))
                except BaseException as error:
                    report.set_exception(error)


class WorkerPool(ExperienceSource):
    """Workers play with their own copies of the policies, and send what they played.

    `start_worker(index, restarts)` starts one worker. `shared_weights` is a folder for the weights
    that workers on this machine may share. With `may_restart`, a worker that fails is replaced.
    """

    def __init__(
        self,
        start_worker: Callable[[int, int], WorkerHost],
        count: int,
        settings: EnvSettings,
        *,
        shared_weights: Path | None,
        may_restart: bool,
    ) -> None:
        super().__init__()
        self.is_waiting = False  # for a report, or for the workers to end
        self._specs: dict[str, BehaviorSpec] = {}
        self.local_workers = count if shared_weights else 0
        self._start_worker = start_worker
        self._shared_weights, self._may_restart = shared_weights, may_restart
        if shared_weights:
            shutil.rmtree(shared_weights, ignore_errors=True)  # what a killed run left
        self._collectors: dict[str, Collector] = {}  # by behaviour
        self._parameters: dict[str, Sampler] = {}
        self._generation = 0  # counts the changes after which older episodes must not be scored
        self._watchdog = Watchdog(
            settings, count, extra_to_start=TIME_TO_START, extra_to_answer=LONGEST_ROLLOUT
        )
        self._handles = deque(
            WorkerHandle(index, start_worker(index, 0), {}) for index in range(count)
        )

    @property
    def specs(self) -> Mapping[str, BehaviorSpec]:
        return self._specs

    def add_trainer(self, behavior: str, trainer: Trainer) -> None:
        super().add_trainer(behavior, trainer)
        trainer.algorithm.actors_lag = True
        shared_weights = None
        if self._shared_weights and trainer.settings.hyperparameters.asynchronous:
            self._shared_weights.mkdir(exist_ok=True)
            # A new name, since Windows cannot remove a file that an earlier launch still maps.
            shared_weights = self._shared_weights / uuid.uuid4().hex
        self._collectors[behavior] = Collector(trainer, len(self._handles), shared_weights)

    def reset(self) -> None:
        self._generation += 1
        for handle in self._handles:
            handle.request_reset()

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._generation += 1
        self._parameters.update(parameters)
        for handle in self._handles:
            handle.set_parameters(parameters)

    def collect(self, add_trainers: Callable[[], None]) -> None:
        """Take in at most one report. The workers take turns, so that none is left waiting."""
        self._send_requests()
        self.is_waiting = True
        wait([handle.next_report for handle in self._handles], TICK, FIRST_COMPLETED)
        self.is_waiting = False
        if self._may_restart:
            self._replace_silent()
        handle = next((x for x in self._handles if x.has_report), None)
        if handle and (report := self._take_report(handle)):
            add_trainers()
            for behavior, team in report.new_teams:
                self._collectors[behavior].add_team(team)
            for statistic in report.statistics:
                self._add_statistics(statistic)
            self._matchmaker.add_report(report.seating)
        self._send_requests()  # so that the workers play while the trainers learn

    def close(self) -> None:
        handles, self._handles, self.is_waiting = self._handles, deque(), True
        with ThreadPoolExecutor(len(handles) or 1) as pool:
            for _ in pool.map(lambda handle: handle.close(WORKER_TIME_TO_QUIT), handles):
                pass
        self._collectors.clear()  # Windows removes no file that is still mapped
        if self._shared_weights:
            shutil.rmtree(self._shared_weights, ignore_errors=True)

    def _send_requests(self) -> None:
        for handle in self._handles:
            handle.send_requests(self._collectors, self._generation, self._matchmaker.round)

    def _take_report(self, handle: WorkerHandle) -> WorkerReport | None:
        self._handles.remove(handle)
        self._handles.append(handle)
        try:
            report, generation = handle.take_report()
        except RunError as error:
            if isinstance(error, Diverged) or not self._may_restart:
                raise
            self._replace(handle, error)
            return None
        self._watchdog.note_answer(handle.index)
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
        queued = [handle for handle in self._handles if handle.lacks_a_cpu]
        awaited = [x for x in self._handles if not (x.has_report or x in queued)]
        seconds = self._watchdog.count_silence(handle.index for handle in awaited)
        for handle in queued:
            handle.count_time_in_queue(seconds)
        for handle in awaited:
            if self._watchdog.is_overdue(handle.index):
                self._replace(handle, RunError("It hangs. If only slow, raise --timeout-wait."))

    def _replace(self, handle: WorkerHandle, error: RunError) -> None:
        index, is_at_fault = handle.index, not isinstance(error, NodeLost)
        handle.close(timeout=0)
        if is_at_fault and not self.specs:  # no worker has started, so another would fail too
            raise RunError(f"Worker {index} could not start. {error}")
        failure = f"Worker {index} failed. {error}"
        self._watchdog.count_restart(index, failure, is_limited=is_at_fault)
        logger.warning("%s\nReplacing it.", failure)
        for collector in self._collectors.values():
            collector.forget(index)
        self._handles.remove(handle)
        host = self._start_worker(index, self._watchdog.restarts(index))
        self._handles.append(WorkerHandle(index, host, self._parameters))
