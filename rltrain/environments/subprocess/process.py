"""The trainer's side of one worker process."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from mmap import mmap
from typing import Any

import attrs

from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment
from rltrain.environments.subprocess.host import IN_WORKER, EnvHost
from rltrain.environments.subprocess.records import Contents
from rltrain.environments.subprocess.shared_block import create_block, remove_name
from rltrain.errors import RunError
from rltrain.processes.child import Child
from rltrain.seeds import derive_seed
from rltrain.specs import Statistic

logger = logging.getLogger(__name__)

_TIME_TO_START = 20  # seconds that a new process gets on top of timeout_wait


class Silent(RunError):
    """A worker did not answer in time."""


class EnvProcess:
    """Requests may pile up. Only the last one that has a result is kept, as `answer`."""

    def __init__(
        self,
        make: Callable[..., Environment],
        copies: range,
        settings: EnvSettings,
        restart_times: Sequence[float] = (),  # of the workers that had these copies before
    ) -> None:
        if IN_WORKER in os.environ:  # or each worker would start more, without end
            raise RunError(
                "Importing the environment's module starts a training. "
                'Put that call under `if __name__ == "__main__":`.'
            )
        self.copies, self.restart_times = copies, list(restart_times)
        self.answer: Any = None
        self._timeout = settings.timeout_wait
        self._silence: float = -_TIME_TO_START
        self._owed = 0
        self._block: mmap | None = None
        self._block_name = ""
        self._block_size = 0  # the largest that was asked of the system, which may have refused
        make = partial(make, copies=copies, seed=self._own(settings.seed))
        quiet = bool(copies[0] or restart_times)
        self.child = Child(EnvHost, make, self._timeout, quiet)
        self.ask("specs")

    def __str__(self) -> str:
        first, last = self.copies[0], self.copies[-1]
        return "The worker of " + (
            f"copy {first}" if first == last else f"copies {first} to {last}"
        )

    def ask(self, method: str, *arguments: Any) -> None:
        self.child.send(method, *arguments)
        self._owed += 1

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        own = {
            name: attrs.evolve(each, seed=self._own(each.seed)) for name, each in parameters.items()
        }
        self.ask("set_parameters", own)

    def has_answered(self, deadline: float) -> bool:
        while self._owed:
            if not self.child.ready(deadline - time.monotonic()):
                return False
            self.answer = self.child.receive() or self.answer
            self._owed, self._silence = self._owed - 1, 0
        return True

    def count_silence(self, seconds: float) -> None:
        """Only the time that the trainer waits counts, not its own work or the machine's sleep."""
        self._silence += seconds
        if self._silence > self._timeout:
            raise Silent(
                f"It was silent for {self._timeout} s. If it is only slow, raise --timeout-wait."
            )

    def take_news(self) -> tuple[Contents, bytes, Sequence[Statistic]]:
        contents, size, overflow, statistics = self.answer
        if (
            not self._block_size
        ):  # the first news, by which the copies have started their simulators
            self.child.note_family()
        if overflow is None:
            assert self._block
            return contents, self._block[:size], statistics
        if size > self._block_size:
            self._replace_block(2 * size)
        return contents, bytes(overflow), statistics

    def close(self, patience: float) -> None:
        try:
            self.child.close(patience)
        finally:
            self._release_block()

    def _own(self, seed: int) -> int:
        """A replacement must not replay the episodes of the workers before it."""
        if seed < 0 or not self.restart_times:
            return seed
        return derive_seed(seed, len(self.restart_times), "restart") % 2**31

    def _replace_block(self, size: int) -> None:
        self._block_size = size
        try:
            block, name = create_block(size)
        except OSError as error:
            logger.warning(
                "%s sends its observations through a pipe, which is slower, since it cannot get "
                "shared memory: %s. In a container, raise --shm-size.",
                *(self, error.strerror),
            )
            return
        self._release_block()
        self._block, self._block_name = block, name
        self.ask("attach", name, size)

    def _release_block(self) -> None:
        if self._block is not None:
            remove_name(self._block_name)  # in case the worker ended before it attached
            self._block.close()
            self._block = None
