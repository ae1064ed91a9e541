"""The trainer's handle on one process that steps copies of an environment."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from mmap import mmap
from typing import Any

from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment
from rltrain.environments.subprocess.host import IN_WORKER, EnvHost
from rltrain.environments.subprocess.records import Contents
from rltrain.environments.subprocess.shared_block import create_block, remove_name
from rltrain.errors import RunError
from rltrain.processes.child import Child
from rltrain.seeds import launch_shift, shift_seed, shifted
from rltrain.specs import Statistic

logger = logging.getLogger(__name__)


class EnvProcess:
    """Starts a worker for some of the copies, sends it requests and receives its answers.

    Several requests may be open at once. `answer` is the latest result that was not None.
    """

    def __init__(
        self,
        make: Callable[..., Environment],
        copies: range,
        settings: EnvSettings,
        restarts: int,  # how many workers had these copies before
        on_answer: Callable[[], None],
    ) -> None:
        if IN_WORKER in os.environ:  # or each worker would start more, without end
            raise RunError(
                "Importing the environment's module starts a training. "
                'Put that call under `if __name__ == "__main__":`.'
            )
        self.copies, self._on_answer = copies, on_answer
        self.answer: Any = None
        self._seed_shift = launch_shift(settings.seed, restarts)
        self._unanswered = 0
        self._block: mmap | None = None
        self._block_name = ""
        self._block_size = 0  # the largest that was asked of the system, which may have refused
        make = partial(make, copies=copies, seed=shift_seed(settings.seed, self._seed_shift))
        quiet = bool(copies[0] or restarts)
        self._child = Child(EnvHost, make, settings.timeout_wait, quiet)
        self.ask("specs")

    def __str__(self) -> str:
        first, last = self.copies[0], self.copies[-1]
        return "The worker of " + (
            f"copy {first}" if first == last else f"copies {first} to {last}"
        )

    def ask(self, method: str, *arguments: Any) -> None:
        self._child.send(method, *arguments)
        self._unanswered += 1

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        own = {  # a sampler without a seed follows the run's, which is shifted already
            name: sampler if sampler.seed < 0 else shifted(sampler, self._seed_shift)
            for name, sampler in parameters.items()
        }
        self.ask("set_parameters", own)

    def has_answered(self, deadline: float) -> bool:
        """Whether every request has its answer by `deadline`, a time on the monotonic clock."""
        while self._unanswered:
            if not self._child.ready(deadline - time.monotonic()):
                return False
            self.answer = self._child.receive() or self.answer
            self._unanswered -= 1
            self._on_answer()
        return True

    def take_news(self) -> tuple[Contents, bytes, Sequence[Statistic]]:
        contents, size, overflow, statistics = self.answer
        if not self._block_size:  # the first news: the copies have started any simulators
            self._child.remember_descendants()
        if overflow is None:
            assert self._block
            return contents, self._block[:size], statistics
        if size > self._block_size:
            self._replace_block(2 * size)
        return contents, bytes(overflow), statistics

    def ask_to_close(self) -> None:
        self._child.ask_to_close()

    def close(self, timeout: float) -> None:
        try:
            self._child.close(timeout)
        finally:
            self._release_block()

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
