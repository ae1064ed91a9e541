"""Replaying a pure torch function without Python.

At the sizes that agents use, a torch call spends its time on dispatch rather than arithmetic.
So a function is recorded once for each shape of its arguments, and onnxruntime replays it.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from rltrain.capture.recording import Recording
from rltrain.capture.translation import OPSET, NotRecordable, Translation, numpy_type, signature
from rltrain.specs import Array

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

PLAIN_CALLS = 10  # of one shape before it is recorded, so that rare shapes cost no recording
MULTIPLICATIONS_PER_THREAD = 8_000_000  # below this, waking a thread costs more than it saves


class Captured(Generic[Result]):
    """A function of tensors that is called with arrays and floats, and soon runs recorded.

    Arguments and results may be nested in tuples. The function changes nothing, draws no random
    numbers and does not branch on data. It may read tensors such as weights, which are read again
    at each call as long as they are changed in place. A result is valid until the next call.
    """

    enabled = True  # off, every function runs as plain torch: the reference for tests
    threads = 1  # the most that one call may use

    def __init__(self, function: Callable[..., Result], device: torch.device) -> None:
        self.function, self.device = function, device
        self.replays: dict[Any, Replay[Result]] = {}
        self._recordable = device.type == "cpu" and self.enabled
        self._plain_threads = 1
        self._calls: Counter[Any] = Counter()

    def __call__(self, *arguments: Any) -> Result:
        leaves = _leaves(arguments)
        shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
        if replay := self.replays.get(shapes):
            return replay(leaves)
        tensors = map_leaves(self._tensor, arguments)
        self._calls[shapes] += 1
        if self._recordable and self._calls[shapes] > PLAIN_CALLS:
            translation = Translation()
            try:
                self.replays[shapes] = Replay(self.function, tensors, translation)
                return self.replays[shapes](leaves)
            except NotRecordable as reason:
                name = getattr(self.function, "func", self.function).__qualname__  # or a partial's
                logger.debug("%s runs as plain torch: %s.", name, reason)
                self._recordable, self._plain_threads = False, _threads_for(translation)
        with torch_threads(self._plain_threads):
            return self.function(*tensors)

    def _tensor(self, leaf: Any) -> Tensor:
        tensor = torch.from_numpy(np.array(leaf, getattr(leaf, "dtype", float), order="C"))
        dtype = torch.get_default_dtype() if tensor.is_floating_point() else tensor.dtype
        return tensor.to(self.device, dtype)


class Replay(Generic[Result]):
    """One recording, bound to the memory of its arguments, weights and results."""

    def __init__(
        self, function: Callable[..., Result], arguments: tuple[Any, ...], translation: Translation
    ) -> None:
        with Recording(translation):
            result = function(*arguments)
        self._result: Result = map_leaves(lambda like: like.new_zeros(like.shape), result)
        outputs: dict[str, Tensor] = {}
        for tensor, buffer in zip(_leaves(result), _leaves(self._result), strict=True):
            if tensor.numel():
                name = f"out{len(outputs)}"
                translation.graph.output(name, signature(tensor), translation.value(tensor))
                outputs[name] = buffer

        model = translation.graph.model(OPSET).SerializeToString()
        try:
            self._session = open_session(model, _threads_for(translation))
        except Exception as error:  # its errors share no narrower base
            raise NotRecordable(f"onnxruntime refuses the graph: {error}") from error
        self._binding = self._session.io_binding()
        self._inputs = translation.inputs  # onnxruntime holds only their addresses
        for bind, tensors in (
            (self._binding.bind_input, translation.inputs),
            (self._binding.bind_output, outputs),
        ):
            for name, tensor in tensors.items():
                bind(name, "cpu", 0, numpy_type(tensor.dtype).type, tensor.shape, tensor.data_ptr())
        needed = translation.graph.needed()
        used = {id(tensor) for name, tensor in translation.inputs.items() if name in needed}
        self._buffers = [
            (position, tensor.numpy())
            for position, tensor in enumerate(_leaves(arguments))
            if id(tensor) in used
        ]

    def __call__(self, leaves: list[Any]) -> Result:
        for position, buffer in self._buffers:
            buffer[...] = leaves[position]
        self._session.run_with_iobinding(self._binding)
        return self._result


class RowWise:
    """Captures a function whose rows are independent, for batches of any size. Gives arrays.

    Batches are padded to one of a few sizes, so that few recordings serve them all.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self.captured = Captured(torch.no_grad()(function), device)
        self._tensors: Sequence[Tensor] = ()
        self._arrays: list[Array] = []

    def __call__(self, count: int, *arguments: Any) -> list[Array]:
        # Keep three significant bits: ..., 7, 8, 10, 12, 14, 16, 20, ...
        grain = 1 << max(0, count.bit_length() - 3)
        if count % grain:
            rows = np.arange(math.ceil(count / grain) * grain) % count
            arguments = map_leaves(lambda array: array[rows], arguments)
        if (tensors := self.captured(*arguments)) is not self._tensors:  # a replay reuses its own
            self._tensors, self._arrays = tensors, [each.numpy(force=True) for each in tensors]
        return [each[:count].copy() for each in self._arrays]


def _threads_for(translation: Translation) -> int:
    return max(1, min(Captured.threads, translation.multiplications // MULTIPLICATIONS_PER_THREAD))


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised anyway
    options.intra_op_num_threads = threads
    # Between calls the cores belong to the environments.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if not isinstance(nest, tuple):
        return function(nest)
    items = [map_leaves(function, x) if isinstance(x, tuple) else function(x) for x in nest]
    return nest._make(items) if hasattr(nest, "_make") else tuple(items)


def _leaves(nest: Any) -> list[Any]:
    leaves = []
    for item in nest if isinstance(nest, tuple) else (nest,):
        if isinstance(item, tuple):
            leaves += _leaves(item)
        else:
            leaves.append(item)
    return leaves
