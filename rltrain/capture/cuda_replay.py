"""Replaying a function on a GPU, as a CUDA graph."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from rltrain.capture.dispatch import OperationWatcher, tensors_in
from rltrain.capture.translation import NotRecordable
from rltrain.pytree import leaves_of, map_leaves

Result = TypeVar("Result")

WARM_UP_CALLS = 3  # in which cuBLAS and cuDNN allocate what they may not during a capture
ALIGNMENT = 256  # bytes; CUDA aligns its own allocations to this

_one_at_a_time = threading.Lock()  # torch allows a process one capture at a time


class CudaReplay(Generic[Result]):
    """A CUDA graph of one call. Its kernels read and write the same addresses at each replay.

    All arguments lie in one block of bytes, so that one copy takes them to the GPU.
    """

    def __init__(
        self, function: Callable[..., Result], arguments: tuple[Any, ...], device: torch.device
    ) -> None:
        examples = leaves_of(arguments)
        sizes = [each.nbytes + -each.nbytes % ALIGNMENT for each in examples]
        self._staged = torch.zeros(sum(sizes), dtype=torch.uint8)
        self._block = torch.zeros_like(self._staged, device=device)
        self._buffers = [each.numpy() for each in map(_view, self._staged.split(sizes), examples)]
        self._send([each.numpy(force=True) for each in examples])

        views = map(_view, self._block.split(sizes), examples)
        call = partial(function, *map_leaves(lambda _: next(views), arguments))
        try:
            self._graph, self._result = _capture(call, device)
        except RuntimeError as error:
            raise NotRecordable(f"CUDA cannot capture it: {error}") from error

    def __call__(self, leaves: list[Any]) -> Result:
        self._send(leaves)
        self._graph.replay()
        return self._result

    def _send(self, leaves: list[Any]) -> None:
        for buffer, leaf in zip(self._buffers, leaves, strict=True):
            buffer[...] = leaf
        self._block.copy_(self._staged)


def _view(raw: Tensor, like: Tensor) -> Tensor:
    return raw[: like.nbytes].view(like.dtype).view(like.shape)


def _capture(
    call: Callable[[], Result], device: torch.device
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Record a call as a CUDA graph. The result is not filled in until the graph is replayed."""
    graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
    # `torch.cuda.graph` enters the stream too, but does not leave it if the capture fails.
    with _one_at_a_time, torch.cuda.stream(side := _side_stream(device)):
        side.wait_stream(main)
        try:
            with Rehearsal():
                call()
            for _ in range(WARM_UP_CALLS - 1):
                call()
        finally:
            main.wait_stream(side)
        # In this mode, other threads may go on using the GPU.
        capturing = torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local")
        with _garbage_collection_paused(), capturing:
            return graph, call()


class Rehearsal(OperationWatcher):
    """While entered, refuses the operations that make the GPU and the CPU wait for each other.

    A capture fails at those, and in some releases of torch that leaves the GPU's random generator
    and allocator unusable.
    """

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, returned = func.overloadpacket.__name__, func(*args, **kwargs or {})
        if name.startswith(("index_put", "_index_put")) or name == "index":
            counts_data = any(each.dtype == torch.bool for each in tensors_in(args[1]))
        else:
            counts_data = torch.Tag.dynamic_output_shape in func.tags
        if counts_data:
            raise NotRecordable(f"CUDA cannot capture it: the size of {name} depends on the data")
        if _changes_device(name, tensors_in(args), tensors_in(returned)):
            raise NotRecordable(f"CUDA cannot capture it: {name} copies to or from the CPU")
        return returned


def _changes_device(name: str, operands: list[Tensor], results: list[Tensor]) -> bool:
    if name == "lift_fresh":  # `torch.tensor` has copied Python's numbers by now
        return not results[0].is_cpu and results[0].numel() > 0
    if name not in ("_to_copy", "copy_"):  # others take a lone number of the CPU's by value
        operands = [each for each in operands if each.ndim]
    return len({each.device for each in (*operands, *results) if each.numel()}) > 1


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Free the graphs of finished runs before the block. Freeing one would break a capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The one stream on which all captures for a device are made.

    The default stream cannot be captured, and cuBLAS keeps memory for every stream that it meets.
    """
    return torch.cuda.Stream(device)
