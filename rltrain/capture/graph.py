"""Building an ONNX graph with ordinary Python expressions."""

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from rltrain.specs import Array

Signature = tuple[Sequence[int | str], DTypeLike]  # a shape, with open axes by name, and a type


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Value:
    """A tensor in a graph. Arithmetic on it adds nodes; plain numbers become float32 constants."""

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.apply(operator, self, *others, **attributes)

    def reshape(self, *shape: int) -> "Value":
        return self.apply("Reshape", np.array(shape, np.int64))

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._names = (f"v{number}" for number in itertools.count())

    def input(self, name: str, signature: Signature) -> Value:
        self._inputs.append(_describe(name, signature))
        return Value(self, name)

    def output(self, name: str, signature: Signature, value: Value) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_describe(name, signature))

    def constant(self, data: Any) -> Value:
        array = data if isinstance(data, np.ndarray) else np.array(data, np.float32)
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return Value(self, self._constants[-1].name)

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.apply_many(operator, 1, *inputs, **attributes)[0]

    def apply_many(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs. An input of None is an optional one left out."""
        names = [
            "" if each is None else (each if isinstance(each, Value) else self.constant(each)).name
            for each in inputs
        ]
        outputs = [next(self._names) for _ in range(count)]
        self._nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return [Value(self, name) for name in outputs]

    def nodes_for(self, wanted: Iterable[str], given: Container[str] = ()) -> list[onnx.NodeProto]:
        """The nodes that make these values, in order, if some others are given."""
        needed, nodes = set(wanted), []
        for node in reversed(self._nodes):
            if any(name in needed and name not in given for name in node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def model(self, opset: int, metadata: Mapping[str, str]) -> onnx.ModelProto:
        """The finished model, without the nodes that no output needs. Every input stays."""
        nodes = self.nodes_for(output.name for output in self._outputs)
        model = self._assemble(nodes, self._inputs, self._outputs, opset)
        helper.set_model_props(model, dict(metadata))
        return model

    def part(
        self, wanted: Sequence[str], given: Mapping[str, Array], opset: int
    ) -> onnx.ModelProto:
        """A model of these values alone. Its inputs are those of the given that it needs."""
        nodes = self.nodes_for(wanted, given)
        read = read_by(nodes)
        inputs = [_describe(name, (x.shape, x.dtype)) for name, x in given.items() if name in read]
        outputs = [helper.make_empty_tensor_value_info(name) for name in wanted]
        return self._assemble(nodes, inputs, outputs, opset)

    def _assemble(
        self,
        nodes: Sequence[onnx.NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        opset: int,
    ) -> onnx.ModelProto:
        read, opsets = read_by(nodes), [helper.make_opsetid("", opset)]
        constants = [constant for constant in self._constants if constant.name in read]
        return helper.make_model(
            helper.make_graph(nodes, "rltrain", inputs, outputs, constants),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="rltrain",
        )


def read_by(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {name for node in nodes for name in node.input}


def _describe(name: str, signature: Signature) -> onnx.ValueInfoProto:
    shape, dtype = signature
    return helper.make_tensor_value_info(name, element_type(dtype), list(shape))
