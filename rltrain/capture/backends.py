"""The back ends that can run a captured function, and the choice of one for a device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import torch
from attrs import frozen

from rltrain.capture.cuda_replay import CudaReplay
from rltrain.capture.onnx_replay import OnnxReplay
from rltrain.capture.translation import NotRecordable
from rltrain.capture.workload import Workload

Result = TypeVar("Result")
Replay = Callable[[list[Any]], Result]  # takes the arguments as a flat list of arrays and numbers

LARGE_PRODUCT = 100_000_000  # multiplications


class Backend(Protocol):
    """A way to record a function and replay it. `Captured` checks the replays against torch.

    A back end holds only settings, so any number of functions and threads may share one.
    """

    @property
    def threads(self) -> int:
        """The most that one call may use, whether it is replayed or runs as plain torch."""

    def for_one_thread(self) -> "Backend":
        """The back end for calls that each run on a thread of their own."""
        return self

    def suits(self, workload: Workload) -> bool:
        """False if calls of this kind are to run as plain torch, unrecorded and unchecked."""

    def record(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Replay[Result]:
        """Record a function for tensors of these shapes, or raise `NotRecordable`."""


class PlainBackend(Backend):
    """Runs every call as plain torch. The other back ends are tested against it."""

    threads = 1

    def suits(self, workload: Workload) -> bool:
        return False

    def record(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Replay[Result]:
        raise NotRecordable("plain torch records nothing")


@frozen
class OnnxBackend:
    """Translates a function to an ONNX graph, which onnxruntime replays on the CPU."""

    threads: int = 1

    def for_one_thread(self) -> Backend:
        return OnnxBackend()

    def suits(self, workload: Workload) -> bool:
        # Large products on one thread gain nothing from a replay, which takes more memory. But
        # torch's own products leave AVX-512 unused on AMD's processors, and onnxruntime's do not.
        is_all_arithmetic = self.threads == 1 and workload.largest_product >= LARGE_PRODUCT
        has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        return not workload.is_quicker_in_torch and (has_avx512 or not is_all_arithmetic)

    def record(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Replay[Result]:
        return OnnxReplay(function, arguments, self.threads)


@frozen
class CudaGraphBackend(Backend):
    """Records the kernels that a function launches on a GPU, and replays them as a CUDA graph."""

    device: torch.device
    threads = 1

    def suits(self, workload: Workload) -> bool:
        return True

    def record(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Replay[Result]:
        return CudaReplay(function, arguments, self.device)


_cpu_backend: ContextVar[Backend | None] = ContextVar("cpu_backend", default=None)


def default_backend(device: torch.device) -> Backend:
    """The back end for a function that is captured on this device without being given one."""
    if device.type == "cpu":
        return _cpu_backend.get() or OnnxBackend()
    return CudaGraphBackend(device) if device.type == "cuda" else PlainBackend()


@contextmanager
def using_cpu_backend(backend: Backend) -> Iterator[None]:
    """Make a back end the CPU's default in this thread, so that runs in other threads keep theirs.

    A thread that captures functions for this run takes it over with `contextvars.copy_context`.
    """
    before = _cpu_backend.get()
    _cpu_backend.set(backend)
    try:
        yield
    finally:
        _cpu_backend.set(before)  # `reset` would raise if another thread closes a worker
