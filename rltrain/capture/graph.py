"""Building an ONNX graph with ordinary Python expressions."""

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rltrain.capture.messages import (
    Message,
    Signature,
    make_model,
    make_node,
    make_port,
    make_tensor,
)
from rltrain.specs import Array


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
    """An ONNX graph that is built one node at a time, and then made into a model."""

    def __init__(self) -> None:
        self._nodes: list[Message] = []
        self._constants: list[Message] = []
        self._inputs: list[Message] = []
        self._outputs: list[Message] = []
        self._names = (f"v{number}" for number in itertools.count())

    def input(self, name: str, signature: Signature) -> Value:
        self._inputs.append(make_port(name, signature))
        return Value(self, name)

    def output(self, name: str, signature: Signature, value: Value) -> None:
        self._nodes.append(make_node("Identity", [value.name], [name]))
        self._outputs.append(make_port(name, signature))

    def constant(self, data: Any) -> Value:
        array = data if isinstance(data, np.ndarray) else np.array(data, np.float32)
        self._constants.append(make_tensor(next(self._names), array))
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
        self._nodes.append(make_node(operator, names, outputs, outputs[0], **attributes))
        return [Value(self, name) for name in outputs]

    def nodes_for(self, wanted: Iterable[str], given: Container[str] = ()) -> list[Message]:
        """The nodes that compute the `wanted` values, in order, except for the `given` values."""
        needed, nodes = set(wanted), []
        for node in reversed(self._nodes):
            if any(name in needed and name not in given for name in node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def model(self, opset: int, metadata: Mapping[str, str]) -> Message:
        """The finished model, without the nodes that no output needs. Every input stays."""
        nodes = self.nodes_for(output.name for output in self._outputs)
        model = self._assemble(nodes, self._inputs, self._outputs, opset)
        for key, value in metadata.items():
            model.metadata_props.add(key=key, value=value)
        return model

    def part(self, wanted: Sequence[str], given: Mapping[str, Array], opset: int) -> Message:
        """A model that computes only the `wanted` values, from those of `given` that it needs."""
        nodes = self.nodes_for(wanted, given)
        read = read_by(nodes)
        inputs = [make_port(name, (x.shape, x.dtype)) for name, x in given.items() if name in read]
        outputs = [make_port(name) for name in wanted]
        return self._assemble(nodes, inputs, outputs, opset)

    def _assemble(
        self,
        nodes: Sequence[Message],
        inputs: Sequence[Message],
        outputs: Sequence[Message],
        opset: int,
    ) -> Message:
        read = read_by(nodes)
        constants = [constant for constant in self._constants if constant.name in read]
        graph = {"node": nodes, "input": inputs, "output": outputs, "initializer": constants}
        return make_model(graph, opset)


def read_by(nodes: Iterable[Message]) -> set[str]:
    """The names of the values that these nodes read."""
    return {name for node in nodes for name in node.input}
