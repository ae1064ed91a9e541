"""Workers in lockstep, whose news is that of one adapter for all their copies."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, pairwise

from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment, News
from rltrain.environments.restarts import count_restart
from rltrain.environments.subprocess.process import EnvProcess, Silent
from rltrain.environments.subprocess.records import Contents, Records, deal
from rltrain.errors import RunError
from rltrain.specs import Actions

logger = logging.getLogger(__name__)

TICK = 0.1  # seconds that `poll` may wait
_TIME_TO_CLOSE = 5.0  # seconds


class SubprocessEnvironment(Environment):
    """`make(copies=, seed=)` gives an adapter. Use it only once `has_started` is true."""

    def __init__(self, make: Callable[..., Environment], settings: EnvSettings, count: int) -> None:
        self.specs = {}
        self.may_restart = True
        self._make, self._settings = make, settings
        self._parameters: dict[str, Sampler] = {}
        self._was_reset = False
        self._abandoned: set[int] = set()
        self._contents: Sequence[Contents] = ()  # of each worker's last news, once there is any
        self._news: News | None = News(())  # None while the workers are at it
        self._workers: list[EnvProcess] = []
        bounds = [index * settings.num_envs // count for index in range(count + 1)]
        try:
            for first, stop in pairwise(bounds):
                self._workers.append(EnvProcess(make, range(first, stop), settings))
        except BaseException:
            self.close()
            raise

    def has_started(self) -> bool:
        """Wait briefly for the copies to be made."""
        if started := self._have_answered():
            self.specs = self._workers[0].answer
            self._records = Records(self.specs)
        return started

    def has_news(self) -> bool:
        """Wait briefly for every copy's news."""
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
        shares = deal(self._news.steps, actions, self._contents)
        for worker, share in zip(self._workers, shares, strict=True):
            worker.ask("step", share)
        self._news = None

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._parameters |= parameters
        for worker in self._workers:
            worker.set_parameters(parameters)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        deadline = time.monotonic() + _TIME_TO_CLOSE

        def close(worker: EnvProcess) -> None:
            worker.close(deadline - time.monotonic())

        with ExitStack() as stack:  # goes on through a second Ctrl-C
            for worker in workers:
                stack.callback(close, worker)
            for worker in workers:
                worker.child.dismiss()

    def _have_answered(self) -> bool:
        deadline, answered = time.monotonic() + TICK, True
        for index, worker in enumerate(self._workers):
            try:
                if not worker.has_answered(deadline):
                    answered = False
                    worker.count_silence(TICK)
            except RunError as error:
                answered = False
                self._replace(index, error)
        return answered

    def _replace(self, index: int, error: RunError) -> None:
        worker = self._workers[index]
        worker.close(0 if isinstance(error, Silent) else _TIME_TO_CLOSE)
        failure = f"{worker} failed. {error}"
        if not (self._contents and self.may_restart):  # what never worked would only fail again
            raise RunError(failure) from error
        count_restart(worker.restart_times, failure, self._settings)
        logger.warning("%s\nRestarting it. Its open episodes are cut off.", failure)
        self._abandoned.update(worker.copies)
        times = worker.restart_times
        self._workers[index] = worker = EnvProcess(self._make, worker.copies, self._settings, times)
        worker.set_parameters(self._parameters)
        worker.ask("reset")
