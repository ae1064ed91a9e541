"""The ONNX form of a user's own module, found by tracing its `forward` with torch.fx.

The trace is run on a trial batch, which gives each step's shape. Only the batch axis stays open.
"""

import copy
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from rltrain.capture.graph import Value
from rltrain.networks.export.modules import array, concatenate, translate
from rltrain.networks.user_network import TRIAL_ROWS, UserNetwork

RESHAPES = {"flatten", "reshape", "squeeze", "unflatten", "unsqueeze", "view"}
UNCHANGING = {"clone", "contiguous", "dropout", "float"}
ACTIVATIONS: dict[str, Callable[..., nn.Module]] = {
    **{"elu": nn.ELU, "gelu": nn.GELU, "leaky_relu": nn.LeakyReLU, "relu": nn.ReLU},
    **{"sigmoid": nn.Sigmoid, "silu": nn.SiLU, "tanh": nn.Tanh},
}
ARITHMETIC = {"add": operator.add, "mul": operator.mul, "sub": operator.sub}
ARITHMETIC |= dict.fromkeys(("div", "truediv"), operator.truediv)


@translate.register
def _user_network(network: UserNetwork, x: Value) -> Value:
    try:
        # Within a Sequential, even a lone layer of torch's is traced as a layer.
        traced = fx.symbolic_trace(nn.Sequential(copy.deepcopy(network.module).cpu().eval()))
        with torch.no_grad():
            return Exporter(traced, x).export(torch.zeros(TRIAL_ROWS, *network.shape))
    except Exception as error:  # tracing runs the user's code
        raise NotImplementedError(f"{network.reference.label}: {error}") from error


@translate.register
def _sigmoid(_: nn.Sigmoid, x: Value) -> Value:
    return x.apply("Sigmoid")


@translate.register
def _batch_norm(layer: nn.BatchNorm1d | nn.BatchNorm2d, x: Value) -> Value:
    """On its running statistics, it only scales and shifts each channel."""
    shape = (1, layer.num_features, *[1, 1] * isinstance(layer, nn.BatchNorm2d))
    shift = layer(torch.zeros(shape))
    return x * array(layer(torch.ones(shape)) - shift) + array(shift)


class Exporter(fx.Interpreter):
    """Runs a traced module, and adds each step that depends on its input to the ONNX graph."""

    def __init__(self, traced: fx.GraphModule, x: Value) -> None:
        super().__init__(traced, garbage_collect_values=False)
        self.extra_traceback = False
        self._values = {traced.graph.find_nodes(op="placeholder")[0]: x}

    def export(self, trial: Tensor) -> Value:
        self.run(trial)
        return self._values[self.graph.find_nodes(op="output")[0].args[0]]

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        follows_input = any(each in self._values for each in node.all_input_nodes)
        if follows_input and node.op != "output" and _holds_tensors(result):
            self._values[node] = self._translated(node, result)
        return result

    def _translated(self, node: fx.Node, result: Any) -> Value:
        operands: Any = fx.node.map_arg((node.args, dict(node.kwargs)), self._operand)
        (x, *rest), keywords = operands
        layer = self.fetch_attr(str(node.target)) if node.op == "call_module" else None
        name = str(getattr(node.target if layer is None else type(layer), "__name__", node.target))
        if not (isinstance(result, Tensor) and result.shape[:1] == (TRIAL_ROWS,)):
            raise NotImplementedError(
                f"{name} is exported only if it gives one tensor, batch first"
            )
        if name.lower() in RESHAPES:
            return x.reshape(-1, *result.shape[1:])
        if isinstance(layer, nn.Linear | nn.LayerNorm) and result.ndim > 2:  # on the last axis
            rows = x.reshape(-1, self.env[node.all_input_nodes[0]].shape[-1])
            return translate(layer, rows).reshape(-1, *result.shape[1:])
        if name.lower().replace("_", "") == "adaptiveavgpool2d" and result.shape[2:] == (1, 1):
            return x.apply("ReduceMean", axes=[2, 3], keepdims=1)
        if layer is not None:
            return translate(layer, x)
        if name in UNCHANGING:
            return x
        if name in ACTIVATIONS:
            return translate(ACTIVATIONS[name](*rest, **keywords), x)
        if name in ARITHMETIC and not keywords:
            return _arithmetic(name, x, rest[0])
        return _along_an_axis(name, x, result, *rest, **keywords)

    def _operand(self, node: fx.Node) -> Any:
        value = self._values.get(node, self.env[node])
        return array(value) if isinstance(value, Tensor) else value


def _holds_tensors(result: Any) -> bool:
    parts = result if isinstance(result, tuple | list) else [result]
    return any(isinstance(each, Tensor | tuple) for each in parts)


def _arithmetic(name: str, x: Any, y: Any) -> Value:
    if isinstance(x, Value):
        return ARITHMETIC[name](x, y)
    # Unity's importer may swap the sides where a constant comes first.
    if name == "sub":
        return y * -1 + x
    return y + x if name == "add" else (y if name == "mul" else y.apply("Pow", -1.0)) * x


def _along_an_axis(name: str, x: Any, result: Tensor, *arguments: Any, **keywords: Any) -> Value:
    axis = keywords.get("dim", arguments[0] if arguments else None)
    if name == "cat" and axis:
        return concatenate(x, axis % result.ndim)
    if name == "softmax" and axis in (-1, result.ndim - 1):
        return x.apply("Softmax", axis=result.ndim - 1)
    if name in ("mean", "sum") and axis and np.min(axis) > 0:
        reduced = x.apply(f"Reduce{name.capitalize()}", axes=np.ravel(axis).tolist(), keepdims=1)
        return reduced.reshape(-1, *result.shape[1:])
    if name == "getitem":
        parts: Any = axis if isinstance(axis, tuple) else [axis]
        if all(isinstance(each, slice) and each.step is None for each in parts):
            starts = [each.start or 0 for each in parts[1:]]
            ends = [2**31 - 1 if each.stop is None else each.stop for each in parts[1:]]
            return x.apply("Slice", starts=starts, ends=ends, axes=list(range(1, len(parts))))
    raise NotImplementedError(f"{name}, as it is used here, has no ONNX form that Unity runs")
