"""Replaying a function on a GPU, as a CUDA graph."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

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
        for _ in range(WARM_UP_CALLS):
            call()
        main.wait_stream(side)
        # In this mode, other threads may go on using the GPU.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            return graph, call()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The one stream on which all captures for a device are made.

    The default stream cannot be captured, and cuBLAS keeps memory for every stream that it meets.
    """
    return torch.cuda.Stream(device)
