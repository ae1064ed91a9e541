"""What runs inside a worker: an ordinary adapter, whose steps go into shared memory."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory
from typing import NamedTuple

from rltrain.config.parameters import Sampler
from rltrain.environments.interface import Environment
from rltrain.environments.user_code import users_frames
from rltrain.environments.workers.records import Contents, Records
from rltrain.specs import Actions, BehaviorSpec, Statistic

logger = logging.getLogger(__name__)

IN_WORKER = "RLTRAIN_WORKER"  # a variable that is set in every worker


class Answer(NamedTuple):
    contents: Contents
    size: int  # bytes
    overflow: bytearray | None  # the records, if they did not fit into the shared block
    statistics: Sequence[Statistic]


class Host:
    def __init__(self, make: Callable[[], Environment], timeout: float, quiet: bool) -> None:
        os.environ[IN_WORKER] = "1"
        if quiet:  # another worker gives the adapter's warnings
            logging.getLogger("rltrain.environments").setLevel(logging.ERROR)
        self._environment = make()
        self._records = Records(self._environment.specs)
        self._block: SharedMemory | None = None
        self._busy_since: float | None = None
        threading.Thread(target=self._tell_of_hangs, args=[timeout], daemon=True).start()

    def specs(self) -> dict[str, BehaviorSpec]:
        return self._environment.specs

    def attach(self, name: str) -> None:
        # The block is the trainer's. Before Python 3.13, attaching starts a process to remove it.
        register, resource_tracker.register = resource_tracker.register, lambda name, rtype: None
        self._block = SharedMemory(name)
        resource_tracker.register = register

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._environment.set_parameters(parameters)

    def reset(self) -> Answer:
        with self._busy():
            self._environment.reset()
        return self._answer()

    def step(self, actions: Sequence[Actions]) -> Answer:
        with self._busy():
            self._environment.send(actions)
        return self._answer()

    def close(self) -> None:
        logging.getLogger("rltrain.environments").setLevel(logging.NOTSET)
        self._environment.close()

    def _answer(self) -> Answer:
        steps, _, statistics = self._environment.poll()
        size = self._records.size(steps)
        if self._block and self._block.buf and size <= self._block.size:
            return Answer(self._records.write(steps, self._block.buf), size, None, statistics)
        overflow = bytearray(size)
        return Answer(self._records.write(steps, overflow), size, overflow, statistics)

    @contextmanager
    def _busy(self) -> Iterator[None]:
        self._busy_since = time.monotonic()
        try:
            yield
        finally:
            self._busy_since = None

    def _tell_of_hangs(self, timeout: float) -> None:
        """Show where the environment stands, shortly before the trainer gives this process up."""
        told = None
        while True:
            time.sleep(timeout / 10)
            since = self._busy_since
            if since and since != told and time.monotonic() - since > 0.7 * timeout:
                told, frame = since, sys._current_frames()[threading.main_thread().ident or 0]
                place = "".join(users_frames(traceback.extract_stack(frame)).format()).rstrip()
                logger.error("A worker is near its time limit of %s s, at:\n%s", timeout, place)
