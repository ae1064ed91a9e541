"""Replaying a function on the CPU, with onnxruntime."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import onnxruntime
from torch import Tensor

from rltrain.capture.graph import read_by
from rltrain.capture.parallel import split
from rltrain.capture.recording import Recording
from rltrain.capture.sessions import open_session
from rltrain.capture.translation import OPSET, NotRecordable, Translation
from rltrain.capture.workload import threads_for
from rltrain.pytree import leaves_of, map_leaves
from rltrain.specs import Array
from rltrain.threads import ThreadGroup

Result = TypeVar("Result")

# A session's first run allocates each value apart, and later ones use one block for all of them.
FREEING = onnxruntime.RunOptions()
FREEING.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")


class OnnxReplay(Generic[Result]):
    """A function recorded as an ONNX graph, bound to the memory of its arguments and weights."""

    def __init__(
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        threads: int,
    ) -> None:
        with Recording(translation := Translation()):
            result = function(*arguments)
        self._result: Result = map_leaves(lambda like: like.new_zeros(like.shape), result)
        outputs = _outputs(translation, leaves_of(result), leaves_of(self._result))
        nodes = translation.graph.nodes_for(outputs)
        memory = {name: tensor.detach().numpy() for name, tensor in translation.inputs.items()}

        self._branches: list[Subgraph] = []
        if threads > 1 and (branches := split(nodes, translation.products)):
            in_branches = branches[0] | branches[1]
            needed_later = {*outputs, *read_by(x for x in nodes if x.output[0] not in in_branches)}
            for branch in branches:
                wanted = {name: outputs.pop(name, None) for name in sorted(branch & needed_later)}
                self._branches.append(Subgraph(translation, wanted, memory, threads // 2))
        self._threads = ThreadGroup()
        self._rest = Subgraph(translation, outputs, memory, threads) if outputs else None

        used = {id(translation.inputs.get(name)) for name in read_by(nodes)}
        self._buffers = [
            (n, x.numpy()) for n, x in enumerate(leaves_of(arguments)) if id(x) in used
        ]

    def __call__(self, leaves: list[Any]) -> Result:
        for position, buffer in self._buffers:
            buffer[...] = leaves[position]
        if self._branches:
            self._threads.run([branch.run for branch in self._branches])
        if self._rest:
            self._rest.run()
        return self._result


class Subgraph:
    """An onnxruntime session for a part of the graph.

    It computes the `wanted` values from the arrays in `memory`, and adds its outputs to `memory`.
    """

    def __init__(
        self,
        translation: Translation,
        wanted: Mapping[str, Array | None],  # where to write each; None makes a new array
        memory: dict[str, Array],
        threads: int,
    ) -> None:
        model = translation.graph.part(list(wanted), memory, OPSET)
        products = (translation.products.get(node.output[0], 0) for node in model.graph.node)
        inputs = {each.name: memory[each.name] for each in model.graph.input}
        try:
            session = open_session(model.SerializeToString(), threads_for(sum(products), threads))
            examples = zip(wanted.items(), session.run(list(wanted), inputs, FREEING), strict=True)
        except Exception as error:  # its errors share no narrower base
            raise NotRecordable(f"onnxruntime refuses the graph: {error}") from error
        outputs = {name: np.array(x) if place is None else place for (name, place), x in examples}
        memory.update(outputs)
        self._memory = memory  # onnxruntime holds only the addresses
        binding = session.io_binding()
        for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        self._session, self._binding = session, binding

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)


def _outputs(
    translation: Translation, results: Sequence[Tensor], buffers: Sequence[Tensor]
) -> dict[str, Array]:
    """The values that make up the results, each with its place in the buffers."""
    outputs = {}
    for result, buffer in zip(results, buffers, strict=True):
        if result.numel():
            free = buffer.numpy().reshape(-1)
            for value, shape in translation.pieces(translation.value(result), result.shape):
                place, free = np.split(free, [math.prod(shape)])
                outputs[value.apply("Identity").name] = place.reshape(shape)
    return outputs
