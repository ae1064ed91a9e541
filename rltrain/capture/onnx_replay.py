"""Replaying a function on the CPU, with onnxruntime."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import onnxruntime
from torch import Tensor

from rltrain.capture.nests import leaves_of, map_leaves
from rltrain.capture.recording import Recording
from rltrain.capture.translation import OPSET, NotRecordable, Translation, numpy_type, signature

Result = TypeVar("Result")

MULTIPLICATIONS_PER_THREAD = 8_000_000  # below this, waking a thread costs more than it saves


class OnnxReplay(Generic[Result]):
    """One recording, bound to the memory of its arguments, weights and results."""

    def __init__(
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        translation: Translation,
        most_threads: int,
    ) -> None:
        with Recording(translation):
            result = function(*arguments)
        self._result: Result = map_leaves(lambda like: like.new_zeros(like.shape), result)
        outputs: dict[str, Tensor] = {}
        for tensor, buffer in zip(leaves_of(result), leaves_of(self._result), strict=True):
            if tensor.numel():
                name = f"out{len(outputs)}"
                translation.graph.output(name, signature(tensor), translation.value(tensor))
                outputs[name] = buffer

        model = translation.graph.model(OPSET).SerializeToString()
        try:
            self._session = open_session(model, threads_for(translation, most_threads))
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
            for position, tensor in enumerate(leaves_of(arguments))
            if id(tensor) in used
        ]

    def __call__(self, leaves: list[Any]) -> Result:
        for position, buffer in self._buffers:
            buffer[...] = leaves[position]
        self._session.run_with_iobinding(self._binding)
        return self._result


def threads_for(translation: Translation, most: int) -> int:
    return max(1, min(most, translation.multiplications // MULTIPLICATIONS_PER_THREAD))


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised anyway
    options.intra_op_num_threads = threads
    # Between calls the cores belong to the environments.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
