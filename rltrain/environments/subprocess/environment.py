"""Steps the copies of a Python environment in worker processes, and restarts workers that fail."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, pairwise

from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment, News
from rltrain.environments.subprocess.process import EnvProcess
from rltrain.environments.subprocess.records import Contents, Records, split_actions
from rltrain.errors import RunError
from rltrain.processes.watchdog import TICK, TIME_TO_QUIT, Watchdog
from rltrain.specs import Actions

logger = logging.getLogger(__name__)

TIME_TO_START = 20.0  # seconds on top of `timeout_wait`, for a worker's imports


class SubprocessEnvironment(Environment):
    """Shares the copies among `count` workers, and gives the same news as one process would.

    `make(copies=, seed=)` creates the environment of one worker. Call `has_started` until it is
    true before any other use.
    """

    def __init__(
        self,
        make: Callable[..., Environment],
        settings: EnvSettings,
        count: int,
        *,
        may_restart: bool = True,
    ) -> None:
        self.specs = {}
        self._make, self._settings, self._may_restart = make, settings, may_restart
        self._watchdog = Watchdog(settings, count, extra_to_start=TIME_TO_START)
        self._parameters: dict[str, Sampler] = {}
        self._was_reset = False
        self._abandoned: set[int] = set()
        self._contents: Sequence[Contents] = ()  # of each worker's last news, once there is any
        self._news: News | None = News(())  # None while the workers compute it
        self._workers: list[EnvProcess] = []
        bounds = [index * settings.num_envs // count for index in range(count + 1)]
        try:
            for index, (first, stop) in enumerate(pairwise(bounds)):
                self._workers.append(self._start_worker(index, range(first, stop)))
        except BaseException:
            self.close()
            raise

    def allow_restarts(self) -> None:
        self._may_restart = True

    def has_started(self) -> bool:
        """Whether all copies have been created, after waiting briefly for that."""
        if started := self._have_answered():
            self.specs = self._workers[0].answer
            self._records = Records(self.specs)
        return started

    def has_news(self) -> bool:
        """Whether the news of all copies has arrived, after waiting briefly for it."""
        if self._news is None and self._have_answered():
            answers = [worker.take_news() for worker in self._workers]
            self._contents, records, statistics = zip(*answers, strict=True)
            steps = self._records.merge(zip(self._contents, records, strict=True))
            self._news = News(steps, sorted(self._abandoned), [*chain(*statistics)])
            self._abandoned.clear()
        return self._news is not None

    def reset(self) -> None:
        for worker in self._workers:
            worker.ask("reset")
            if self._was_reset:
                self._abandoned.update(worker.copies)
        self._was_reset, self._news = True, None

    def poll(self) -> News:
        self.has_news()
        return self._news or News(())

    def send(self, actions: Sequence[Actions]) -> None:
        if self._news is None:  # the last poll came too early
            return
        worker_actions = split_actions(self._news.steps, actions, self._contents)
        for worker, own in zip(self._workers, worker_actions, strict=True):
            worker.ask("step", own)
        self._news = None

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._parameters |= parameters
        for worker in self._workers:
            worker.set_parameters(parameters)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        deadline = time.monotonic() + TIME_TO_QUIT

        def close(worker: EnvProcess) -> None:
            worker.close(deadline - time.monotonic())

        with ExitStack() as stack:  # goes on through a second Ctrl-C
            for worker in workers:
                stack.callback(close, worker)
            for worker in workers:
                worker.ask_to_close()

    def _start_worker(self, index: int, copies: range) -> EnvProcess:
        restarts, on_answer = (
            self._watchdog.restarts(index),
            partial(self._watchdog.note_answer, index),
        )
        return EnvProcess(self._make, copies, self._settings, restarts, on_answer)

    def _have_answered(self) -> bool:
        deadline, awaited = time.monotonic() + TICK, []
        for index, worker in enumerate(self._workers):
            try:
                if not worker.has_answered(deadline):
                    awaited.append(index)
            except RunError as error:
                self._replace(index, error, TIME_TO_QUIT)
                awaited.append(index)
        self._watchdog.count_silence(awaited)
        for index in filter(self._watchdog.is_overdue, awaited):
            timeout = self._settings.timeout_wait
            cause = f"It was silent for {timeout} s. If it is only slow, raise --timeout-wait."
            self._replace(index, RunError(cause), time_to_quit=0)
        return not awaited

    def _replace(self, index: int, error: RunError, time_to_quit: float) -> None:
        worker = self._workers[index]
        worker.close(time_to_quit)
        failure = f"{worker} failed. {error}"
        if not (self._contents and self._may_restart):  # what never worked would only fail again
            raise RunError(failure) from error
        self._watchdog.count_restart(index, failure)
        logger.warning("%s\nRestarting it. Its open episodes are cut off.", failure)
        self._abandoned.update(worker.copies)
        self._workers[index] = worker = self._start_worker(index, worker.copies)
        worker.set_parameters(self._parameters)
        worker.ask("reset")
