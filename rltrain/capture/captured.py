"""Replaying a pure torch function without Python.

At the sizes that agents use, a torch call spends its time on dispatch rather than arithmetic.
So a function is recorded once for each shape of its arguments, and replayed by onnxruntime on
the CPU, or as a graph on CUDA.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.cuda_replay import CudaReplay
from rltrain.capture.nests import leaves_of, map_leaves
from rltrain.capture.onnx_replay import OnnxReplay, open_session, threads_for
from rltrain.capture.translation import NotRecordable, Translation
from rltrain.specs import Array

__all__ = ["Captured", "RowWise", "map_leaves", "open_session", "torch_threads"]

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Replay = Callable[[list[Any]], Result]  # takes the leaves of the arguments

PLAIN_CALLS = 10  # of one shape before it is recorded, so that rare shapes cost no recording


class Captured(Generic[Result]):
    """A function of tensors that is called with arrays and floats, and soon runs recorded.

    Arguments and results may be nested in tuples. The function changes nothing, draws no random
    numbers and does not branch on data. It may read tensors such as weights, which are read again
    at each call as long as they are changed in place. A result is valid until the next call, so
    threads that call at the same time need a `Captured` each.
    """

    enabled = True  # off, every function runs as plain torch: the reference for tests
    threads = 1  # the most that one call may use

    def __init__(self, function: Callable[..., Result], device: torch.device) -> None:
        self.function, self.device = function, device
        self.replays: dict[Any, Replay[Result]] = {}
        self._recordable = device.type in ("cpu", "cuda") and self.enabled
        self._plain_threads = 1
        self._calls: Counter[Any] = Counter()

    def __call__(self, *arguments: Any) -> Result:
        leaves = leaves_of(arguments)
        shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
        if replay := self.replays.get(shapes):
            return replay(leaves)
        tensors = map_leaves(self._tensor, arguments)
        self._calls[shapes] += 1
        if self._recordable and self._calls[shapes] > PLAIN_CALLS:
            try:
                self.replays[shapes] = self._record(tensors)
                return self.replays[shapes](leaves)
            except NotRecordable as reason:
                name = getattr(self.function, "func", self.function).__qualname__  # or a partial's
                logger.debug("%s runs as plain torch: %s.", name, reason)
                self._recordable = False
        with torch_threads(self._plain_threads):
            return self.function(*tensors)

    def _record(self, tensors: tuple[Any, ...]) -> Replay[Result]:
        if self.device.type == "cuda":
            return CudaReplay(self.function, tensors, self.device)
        translation = Translation()
        try:
            return OnnxReplay(self.function, tensors, translation, self.threads)
        except NotRecordable:
            self._plain_threads = threads_for(translation.products.values(), self.threads)
            raise

    def _tensor(self, leaf: Any) -> Tensor:
        tensor = torch.from_numpy(np.array(leaf, getattr(leaf, "dtype", float), order="C"))
        dtype = torch.get_default_dtype() if tensor.is_floating_point() else tensor.dtype
        return tensor.to(self.device, dtype)


class RowWise:
    """Captures a function whose rows are independent, for batches of any size.

    Batches are padded to one of a few sizes, so that few recordings serve them all. The results
    are arrays whose floats are float32, as experience is, whatever the function computes in.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self.captured = Captured(torch.no_grad()(function), device)
        self._shared: Sequence[Tensor] = ()  # the tensors whose memory is that of the arrays
        self._arrays: list[tuple[Array, Any]] = []  # each with the type to give it in

    def __call__(self, count: int, *arguments: Any) -> list[Array]:
        # Keep three significant bits: ..., 7, 8, 10, 12, 14, 16, 20, ...
        grain = 1 << max(0, count.bit_length() - 3)
        if count % grain:
            rows = np.arange(math.ceil(count / grain) * grain) % count
            arguments = map_leaves(lambda array: array[rows], arguments)
        if (tensors := self.captured(*arguments)) is not self._shared:  # a replay reuses its own
            arrays = [each.numpy(force=True) for each in tensors]
            self._arrays = [(x, np.float32 if x.dtype.kind == "f" else x.dtype) for x in arrays]
            self._shared = tensors if all(each.is_cpu for each in tensors) else ()
        return [array[:count].astype(dtype, "C") for array, dtype in self._arrays]


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
