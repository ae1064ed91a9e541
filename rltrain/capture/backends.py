"""The back ends that can run a captured function, and the choice of one for a device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import torch
from attrs import frozen

from rltrain.capture.cuda_replay import CudaReplay
from rltrain.capture.onnx_replay import OnnxReplay, threads_for
from rltrain.capture.translation import NotRecordable, Translation

Result = TypeVar("Result")
Replay = Callable[[list[Any]], Result]  # takes the arguments as a flat list of arrays and numbers


class Backend(Protocol):
    """A way to record a function and replay it. `Captured` checks the replays against torch.

    A back end holds only settings, so any number of functions and threads may share one.
    """

    @property
    def records(self) -> bool:
        """False if every call is to run as plain torch, with no recording and no checks."""

    def record(
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        set_fallback_threads: Callable[[int], None],
    ) -> Replay[Result]:
        """Record a function for tensors of these shapes, or raise `NotRecordable`.

        If the function falls back to plain torch, now or later, it runs on one thread unless the
        back end has given `set_fallback_threads` another number.
        """


class PlainBackend:
    """Runs every call as plain torch. The other back ends are tested against it."""

    records = False

    def record(self, function: Callable[..., Result], *_: Any, **__: Any) -> Replay[Result]:
        raise NotRecordable("plain torch records nothing")


@frozen
class OnnxBackend:
    """Translates a function to an ONNX graph, which onnxruntime replays on the CPU."""

    threads: int = 1  # the most that one call may use
    records = True

    def record(
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        set_fallback_threads: Callable[[int], None],
    ) -> Replay[Result]:
        translation = Translation()
        try:
            return OnnxReplay(function, arguments, translation, self.threads)
        finally:
            set_fallback_threads(threads_for(translation.products.values(), self.threads))


@frozen
class CudaGraphBackend:
    """Records the kernels that a function launches on a GPU, and replays them as a CUDA graph."""

    device: torch.device
    records = True

    def record(
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        set_fallback_threads: Callable[[int], None],
    ) -> Replay[Result]:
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
