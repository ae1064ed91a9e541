"""The ONNX form of a user's own module, found by tracing its `forward` with torch.fx.

The trace is run on a trial batch, which gives each step's shape. Only the batch axis stays open.
"""

import copy
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from rltrain.capture.graph import Value
from rltrain.networks.export import windows
from rltrain.networks.export.modules import array, concatenate, part, translate
from rltrain.networks.user_network import TRIAL_ROWS, UserNetwork

MOST_AXES = 4  # Barracuda runs only some operators on more
RESHAPES = {"flatten", "reshape", "squeeze", "unflatten", "unsqueeze", "view"}
UNCHANGING = {"clone", "contiguous", "float"}
DROPOUTS = {"dropout", "dropout1d", "dropout2d"}
LAYERS: dict[str, Callable[..., nn.Module]] = {  # by the name of the function that does the same
    **{"elu": nn.ELU, "gelu": nn.GELU, "leaky_relu": nn.LeakyReLU, "relu": nn.ReLU},
    **{"sigmoid": nn.Sigmoid, "silu": nn.SiLU, "tanh": nn.Tanh},
    **{"adaptive_avg_pool2d": nn.AdaptiveAvgPool2d, "avg_pool2d": nn.AvgPool2d},
    "max_pool2d": lambda kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, **_: (
        nn.MaxPool2d(kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)
    ),
    "softmax": lambda dim, **_: nn.Softmax(dim),
}
ARITHMETIC = {"add": operator.add, "mul": operator.mul, "sub": operator.sub}
ARITHMETIC |= dict.fromkeys(("div", "truediv"), operator.truediv)

Shape = Sequence[int]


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
            value = self._translated(node, result)
            # A step that works in place returns its input, which later steps then find changed.
            same = [each for each in self._values if self.env[each] is result]
            self._values |= dict.fromkeys([*same, node], value)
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
        if result.ndim > MOST_AXES or not result.numel():
            raise NotImplementedError(
                f"{name} is exported only if its result has at most {MOST_AXES} axes, none empty"
            )
        shape = next(self.env[each].shape for each in node.all_input_nodes if each in self._values)
        if name.lower() in RESHAPES:
            return x.reshape(-1, *result.shape[1:])
        if name.lower() in DROPOUTS:
            if layer is None and keywords.get("training", keywords.get("train", all(rest[1:2]))):
                raise NotImplementedError(f"{name} never stops. Give it training=self.training")
            return x
        if name in UNCHANGING:
            return x
        if name in LAYERS:
            layer = LAYERS[name](*rest, **keywords)
        if layer is not None:
            return _layer(layer, x, shape, result.shape)
        if name in ARITHMETIC and len(rest) == 1 and not keywords:
            return _arithmetic(name, *(_with_axes(each, result.ndim) for each in (x, *rest)))
        if name == "getitem":
            return _indexed(x, rest[0], shape, result.shape)
        return _along_axes(
            name, x, shape, result.shape, keywords.get("dim", next(iter(rest), None))
        )

    def _operand(self, node: fx.Node) -> Any:
        value = self._values.get(node, self.env[node])
        return array(value) if isinstance(value, Tensor) else value


def _holds_tensors(result: Any) -> bool:
    parts = result if isinstance(result, tuple | list) else [result]
    return any(isinstance(each, Tensor | tuple) for each in parts)


def _unsupported(name: str) -> NotImplementedError:
    return NotImplementedError(f"{name}, as it is used here, has no ONNX form that Unity runs")


def _layer(layer: nn.Module, x: Value, shape: Shape, result_shape: Shape) -> Value:
    """What one of torch's layers makes of an `x` of that `shape`."""

    def by_rows(width: int, compute: Callable[[Value], Value]) -> Value:
        if len(shape) == 2:
            return compute(x)
        return compute(x.reshape(-1, width)).reshape(-1, *result_shape[1:])

    match layer:
        case nn.Linear():
            return by_rows(shape[-1], lambda rows: translate(layer, rows))
        case nn.LayerNorm():
            return by_rows(math.prod(layer.normalized_shape), lambda rows: translate(layer, rows))
        case nn.Softmax() if layer.dim in (-1, len(shape) - 1):
            return by_rows(shape[-1], lambda rows: rows.apply("Softmax", axis=1))
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            return _batch_norm(layer, x, len(shape))
        case nn.Conv2d() if len(shape) == 4:
            return windows.convolution(layer, x, result_shape[2:])
        case nn.MaxPool2d() | nn.AvgPool2d() if len(shape) == 4:
            return windows.pooling(layer, x, shape[2:], result_shape[2:])
        case nn.AdaptiveAvgPool2d() if result_shape[2:] == (1, 1):
            return x.apply("ReduceMean", axes=[2, 3], keepdims=1)
        case nn.Softmax() | nn.Conv2d() | nn.MaxPool2d() | nn.AvgPool2d() | nn.AdaptiveAvgPool2d():
            raise _unsupported(type(layer).__name__)
    return translate(layer, x)


def _batch_norm(layer: nn.BatchNorm1d | nn.BatchNorm2d, x: Value, axes: int) -> Value:
    """On its running statistics, it only scales and shifts each channel."""
    if layer.running_mean is None or layer.running_var is None:
        raise NotImplementedError(
            f"{type(layer).__name__} is exported only with track_running_stats, since otherwise "
            "one agent's action depends on the other agents' observations"
        )
    shape = (1, layer.num_features, 1, 1)[:axes]
    scale = (layer.running_var + layer.eps).rsqrt() * (layer.weight if layer.affine else 1)
    return x * array(scale.view(shape)) + array(layer(torch.zeros(shape)))


def _with_axes(operand: Any, count: int) -> Any:
    """Give a constant array all of its result's axes, so that no engine has to guess them."""
    if isinstance(operand, np.ndarray) and operand.ndim:
        return np.array(operand, ndmin=count)
    return operand


def _arithmetic(name: str, x: Any, y: Any) -> Value:
    if isinstance(x, Value):
        return ARITHMETIC[name](x, y)
    # Unity's importer may swap the sides where a constant comes first.
    if name == "sub":
        return y * -1 + x
    return y + x if name == "add" else (y if name == "mul" else y.apply("Pow", -1.0)) * x


def _indexed(x: Value, index: Any, shape: Shape, result_shape: Shape) -> Value:
    """`x[index]`, for whole numbers, slices without a step, None and an ellipsis."""
    parts = [each for each in (index if isinstance(index, tuple) else [index]) if each is not None]
    if not all(each is ... or type(each) in (int, slice) for each in parts):
        raise _unsupported("indexing")
    if ... in parts:
        at = parts.index(...)
        parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + 1)
    for axis, (each, size) in enumerate(zip(parts, shape, strict=False)):
        places = range(size)[each] if isinstance(each, slice) else range(each % size, size)[:1]
        if places.step != 1 or (axis == 0 and len(places) != size):
            raise _unsupported("indexing")
        if len(places) != size:
            x = part(x, places.start, len(places), axis)
    keeps_axes = len(shape) == len(result_shape) and not any(type(each) is int for each in parts)
    return x if keeps_axes else x.reshape(-1, *result_shape[1:])


def _along_axes(name: str, x: Any, shape: Shape, result_shape: Shape, dim: Any) -> Value:
    if name not in ("cat", "concat", "mean", "sum") or dim is None:
        raise _unsupported(name)
    axes = sorted((np.ravel(dim) % len(shape)).tolist())
    if 0 in axes:
        raise _unsupported(name)
    if name in ("cat", "concat"):
        return concatenate(x, axes[0])
    reduced = x.apply(f"Reduce{name.capitalize()}", axes=axes, keepdims=1)
    return reduced.reshape(-1, *result_shape[1:])
