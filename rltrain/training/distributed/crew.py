"""Workers behind the `Environment` interface, so that the one loop serves them too."""

import logging
import shutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, Protocol

from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment, News
from rltrain.environments.restarts import count_restart
from rltrain.errors import RunError
from rltrain.processes.cluster import DistantChild, NodeLost
from rltrain.specs import Actions
from rltrain.training.distributed.liaison import Liaison
from rltrain.training.distributed.messages import Orders, Report
from rltrain.training.distributed.worker import LONGEST_STRETCH
from rltrain.training.finite import Diverged
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)

ORDERS_AHEAD = 2  # of each worker. This bounds both the queues and the age of its weights.
TICK = 0.1  # seconds that `poll` may wait
LONG_QUEUE = 20.0  # seconds
TIME_TO_START, TIME_TO_QUIT = 60.0, 15.0  # seconds; the first comes on top of `timeout_wait`


class Host(Protocol):
    """Where a worker lives."""

    def call(self, method: str, *arguments: Any) -> Any: ...

    def close(self, patience: float = 0) -> None: ...


class Hand:
    """One worker, and its orders that are not yet reported on."""

    def __init__(self, index: int, host: Host, parameters: Mapping[str, Sampler]) -> None:
        self.index, self.host = index, host
        self.parameters, self.must_reset = dict(parameters), True  # for its next orders
        self.pending: deque[tuple[Future[Report], int]] = deque()  # with the era of each
        self.has_started = False
        self.silence = self.queued = 0.0  # seconds
        self._line: SimpleQueue[tuple[Future[Report], Orders] | None] = SimpleQueue()
        # An executor's thread would keep Python from ending if the environment hung in it.
        self._thread = Thread(target=self._relay, daemon=True)
        self._thread.start()

    @property
    def lacks_a_cpu(self) -> bool:
        return not self.has_started and isinstance(self.host, DistantChild) and self.host.is_queued

    def order(self, liaisons: Mapping[str, Liaison], era: int) -> None:
        parts = {behavior: each.part(self.index) for behavior, each in liaisons.items()}
        report: Future[Report] = Future()
        self.pending.append((report, era))
        self._line.put((report, Orders(parts, self.parameters, self.must_reset)))
        self.parameters, self.must_reset = {}, False

    def dismiss(self, patience: float) -> None:
        for report, _ in self.pending:
            report.cancel()
        self._line.put(None)
        self._thread.join(2 * LONGEST_STRETCH if patience and self.has_started else 0)
        busy = self._thread.is_alive()
        if busy and patience and self.has_started:
            logger.warning("Worker %d does not answer, and is not waited for.", self.index)
        self.host.close(0 if busy else patience)
        self._thread.join(1)

    def _relay(self) -> None:
        for report, orders in iter(self._line.get, None):
            if report.set_running_or_notify_cancel():
                try:
                    report.set_result(self.host.call("play", orders))
                except BaseException as error:
                    report.set_exception(error)


class Crew(Environment):
    """Its agents are played elsewhere, so it asks for no decisions: it brings their experience.

    `hire` starts the worker with a given index, after so many restarts.
    """

    def __init__(
        self,
        hire: Callable[[int, int], Host],
        count: int,
        settings: EnvSettings,
        *,
        commons: Path | None,  # a folder for the weights that workers on this machine may share
        replaces: bool,
    ) -> None:
        self.specs = {}
        self._hire, self._settings = hire, settings
        self._commons, self._replaces = commons, replaces
        if commons:
            shutil.rmtree(commons, ignore_errors=True)  # what a killed run left
        self._liaisons: dict[str, Liaison] = {}  # by behaviour
        self._parameters: dict[str, Sampler] = {}
        self._era = 0  # counts the changes after which older episodes must not be scored
        self._hirings = [0] * count
        self._failures: list[list[float]] = [[] for _ in range(count)]
        self._hands = deque(Hand(index, hire(index, 0), {}) for index in range(count))
        self._strangers: Sequence[tuple[str, int]] = ()
        self._looked_at = time.monotonic()

    @property
    def local_workers(self) -> int:
        """The number of worker processes on this machine."""
        return len(self._hands) if self._commons else 0

    def enrol(self, behavior: str, trainer: Trainer) -> None:
        commons = None
        if self._commons and trainer.settings.hyperparameters.asynchronous:
            self._commons.mkdir(exist_ok=True)
            # A new name, since Windows cannot remove a file that an earlier launch still maps.
            commons = self._commons / uuid.uuid4().hex
        self._liaisons[behavior] = Liaison(trainer, len(self._hands), commons)

    def reset(self) -> None:
        self._era += 1
        for hand in self._hands:
            hand.must_reset = True

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._era += 1
        for known in (self._parameters, *(hand.parameters for hand in self._hands)):
            known.update(parameters)

    def poll(self) -> News:
        """Take in one report, the workers taking turns."""
        self._give_orders()
        wait([hand.pending[0][0] for hand in self._hands], TICK, FIRST_COMPLETED)
        self._replace_silent()
        for hand in self._hands:
            if hand.pending and hand.pending[0][0].done():
                self._hands.remove(hand)
                self._hands.append(hand)
                return self._hear(hand)
        return News(())

    def send(self, actions: Sequence[Actions]) -> None:
        """Set the workers going before the trainers learn."""
        for behavior, team in self._strangers:
            if team not in (teams := self._liaisons[behavior].teams):
                teams.append(team)
        self._strangers = ()
        self._give_orders()

    def close(self) -> None:
        hands, self._hands = self._hands, deque()
        with ThreadPoolExecutor(len(hands) or 1) as pool:
            for _ in pool.map(lambda hand: hand.dismiss(TIME_TO_QUIT), hands):
                pass
        self._liaisons.clear()  # Windows removes no file that is still mapped
        if self._commons:
            shutil.rmtree(self._commons, ignore_errors=True)

    def _give_orders(self) -> None:
        for hand in self._hands:
            while len(hand.pending) < (ORDERS_AHEAD if hand.has_started else 1):
                hand.order(self._liaisons, self._era)

    def _hear(self, hand: Hand) -> News:
        future, era = hand.pending.popleft()
        try:
            report = future.result()
        except RunError as error:
            if isinstance(error, Diverged) or not self._replaces:
                raise
            self._replace(hand, error)
            return News(())
        hand.has_started, hand.silence = True, 0
        for behavior, harvest in report.harvests.items():
            self._liaisons[behavior].absorb(hand.index, harvest, outdated=era != self._era)
        for behavior, spec in report.specs.items():
            if self.specs.setdefault(behavior, spec) != spec:
                raise RunError(
                    f"Worker {hand.index} has {behavior!r} with {spec}, and another has it with "
                    f"{self.specs[behavior]}. Give every machine the same environment."
                )
        self._strangers = report.strangers
        return News((), (), report.statistics)

    def _replace_silent(self) -> None:
        # A long gap was the learner's doing, or the whole machine slept.
        now = time.monotonic()
        elapsed, self._looked_at = min(now - self._looked_at, 5 * TICK), now
        for hand in list(self._hands) if self._replaces else ():
            if hand.lacks_a_cpu:
                if hand.queued <= LONG_QUEUE < hand.queued + elapsed:
                    logger.warning("Worker %d waits for a free CPU of the cluster.", hand.index)
                hand.queued += elapsed
            elif not hand.pending[0][0].done():
                hand.silence += elapsed
            allowance = LONGEST_STRETCH if hand.has_started else TIME_TO_START
            if hand.silence > self._settings.timeout_wait + allowance:
                self._replace(hand, RunError("It hangs. If only slow, raise --timeout-wait."))

    def _replace(self, hand: Hand, error: RunError) -> None:
        index = hand.index
        hand.dismiss(patience=0)
        if not isinstance(error, NodeLost):
            if not self.specs:
                raise RunError(f"Worker {index} could not start. {error}")  # nor would another
            count_restart(self._failures[index], f"Worker {index} failed. {error}", self._settings)
        logger.warning("Worker %d failed. %s\nReplacing it.", index, error)
        for liaison in self._liaisons.values():
            liaison.forget(index)
        self._hirings[index] += 1
        self._hands.remove(hand)
        self._hands.append(Hand(index, self._hire(index, self._hirings[index]), self._parameters))
