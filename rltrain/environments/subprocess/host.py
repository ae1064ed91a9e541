"""The part of an environment worker that runs inside the worker's process."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from mmap import mmap
from typing import TypeAlias

from rltrain.config.named_code import users_frames
from rltrain.config.parameters import Sampler
from rltrain.environments.interface import Environment
from rltrain.environments.subprocess.records import Contents, EncodedActions, Records
from rltrain.environments.subprocess.shared_block import attach_block
from rltrain.specs import BehaviorSpec, Statistic

logger = logging.getLogger(__name__)

IN_WORKER = "RLTRAIN_WORKER"  # a variable that is set in every worker


# The records' contents and size, the records if they do not fit into the block, and statistics.
Answer: TypeAlias = tuple[Contents, int, bytearray | None, Sequence[Statistic]]


class EnvHost:
    """Steps an ordinary environment on request, and writes its steps into shared memory."""

    def __init__(self, make: Callable[[], Environment], timeout: float, quiet: bool) -> None:
        os.environ[IN_WORKER] = "1"
        if quiet:  # another worker gives the adapter's warnings
            logging.getLogger("rltrain.environments").setLevel(logging.ERROR)
        self._environment = make()
        self._records = Records(self._environment.specs)
        self._block: mmap | None = None
        self._contents: Contents = []
        self._busy_since: float | None = None
        threading.Thread(target=self._log_hangs, args=[timeout], daemon=True).start()

    def specs(self) -> dict[str, BehaviorSpec]:
        return self._environment.specs

    def attach(self, name: str, size: int) -> None:
        self._block = attach_block(name, size)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._environment.set_parameters(parameters)

    def reset(self) -> Answer:
        return self._answer(self._environment.reset)

    def step(self, encoded: EncodedActions) -> Answer:
        actions = self._records.read_actions(encoded, self._contents)
        return self._answer(self._environment.send, actions)

    def close(self) -> None:
        logging.getLogger("rltrain.environments").setLevel(logging.NOTSET)
        self._environment.close()

    def _answer(self, advance: Callable[..., None], *arguments: object) -> Answer:
        self._busy_since = time.monotonic()
        try:
            advance(*arguments)
        finally:
            self._busy_since = None
        steps, _, statistics = self._environment.poll()
        self._contents, size = self._records.measure(steps)
        if self._block and size <= len(self._block):
            self._records.write(steps, memoryview(self._block))
            return self._contents, size, None, statistics
        self._records.write(steps, overflow := bytearray(size))
        return self._contents, size, overflow, statistics

    def _log_hangs(self, timeout: float) -> None:
        """Log the line at which the environment hangs, shortly before the trainer kills it."""
        logged = None
        while True:
            time.sleep(timeout / 10)
            since = self._busy_since
            if since and since != logged and time.monotonic() - since > 0.7 * timeout:
                logged, frame = since, sys._current_frames()[threading.main_thread().ident or 0]
                place = "".join(users_frames(traceback.extract_stack(frame)).format()).rstrip()
                logger.error("A worker is near its time limit of %s s, at:\n%s", timeout, place)
