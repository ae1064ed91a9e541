"""The ONNX equivalent of each torch operation that the networks and losses use."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.graph import Graph, Value
from rltrain.capture.messages import Signature, element_type
from rltrain.specs import Array

OPSET = 17

# Takes the translation, then the arguments of torch's operation. Gives a value for each result.
Rule = Callable[..., Value | list[Value]]
Pair = list[int]  # for height and width
Shaped = tuple[Value, Sequence[int]]


class NotRecordable(Exception):
    """A function does something that a graph cannot repeat."""


class Translation:
    """A graph under construction, and the value in it that stands for each tensor.

    A tensor that no translated operation made, such as a weight, becomes an input.
    """

    result: Tensor  # of the operation being translated

    def __init__(self) -> None:
        self.graph = Graph()
        self.inputs: dict[str, Tensor] = {}
        self.products: dict[str, int] = {}  # the multiplications in each matrix product
        self.untransposed: dict[Value, Value] = {}
        self._unreshaped: dict[Value, Shaped] = {}
        self._joined: dict[Value, list[Shaped]] = {}
        # Both keep their tensors alive, so that no id comes twice.
        self._values: dict[int, tuple[Tensor, Value]] = {}
        self._constants: dict[int, Tensor] = {}

    def is_constant(self, tensor: Tensor) -> bool:
        return id(tensor) in self._constants or not tensor.numel()

    def add_constants(self, tensors: Sequence[Tensor]) -> None:
        self._constants.update((id(tensor), tensor) for tensor in tensors)

    def add(
        self, results: Sequence[Tensor], rule: Rule, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.result = results[0]
        made = rule(self, *args, **kwargs)
        for tensor, value in zip(results, made if isinstance(made, list) else [made], strict=True):
            self._values[id(tensor)] = tensor, value
            self._constants.pop(id(tensor), None)  # in case it was overwritten

    def value(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            if self.is_constant(tensor):
                value = self.graph.constant(tensor.numpy(force=True))
            elif tensor.is_contiguous():
                value = self.graph.input(f"in{len(self.inputs)}", signature(tensor))
                self.inputs[value.name] = tensor
            else:
                raise NotRecordable("an input is not contiguous")
            self._values[id(tensor)] = tensor, value
        return self._values[id(tensor)][1]

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        """A value in the shape of the result. Reshaping twice costs one node, or none."""
        value, shape = self._unreshaped.get(value, (value, shape))
        if tuple(shape) == tuple(self.result.shape):
            return value
        reshaped = value.reshape(*self.result.shape)
        self._unreshaped[reshaped] = value, shape
        return reshaped

    def joined(self, value: Value, tensors: Sequence[Tensor], dim: int) -> Value:
        """Note what a value joins, if their numbers lie in it end to end."""
        if math.prod(self.result.shape[:dim]) == 1:
            self._joined[value] = [(self(each), each.shape) for each in tensors]
        return value

    def pieces(self, value: Value, shape: Sequence[int]) -> list[Shaped]:
        """Values to write end to end in place of this one, which spares reshaping and joining."""
        value, shape = self._unreshaped.get(value, (value, shape))
        if value not in self._joined:
            return [(value, shape)]
        return [piece for each in self._joined[value] for piece in self.pieces(*each)]

    def product(self, value: Value, terms: int) -> Value:
        """Note that each number of the result is a sum of so many products."""
        self.products[value.name] = self.result.numel() * terms
        return value

    def __call__(self, operand: Tensor | float, dtype: torch.dtype | None = None) -> Value:
        """An operand in a given type, by default the result's: ONNX promotes nothing."""
        dtype = dtype or self.result.dtype
        if not isinstance(operand, Tensor):
            return self.graph.constant(np.array(operand, numpy_type(dtype)))
        if operand.dtype == dtype:
            return self.value(operand)
        return self.value(operand).apply("Cast", to=element_type(numpy_type(dtype)))


def signature(tensor: Tensor) -> Signature:
    return tensor.shape, numpy_type(tensor.dtype)


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(str(dtype).removeprefix("torch."))


def _integers(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


def _elementwise(operator: str) -> Rule:
    return lambda to, *operands: to.graph.apply(operator, *map(to, operands))


def _arithmetic(operator: str, neutral: float) -> Rule:
    """Code that serves every case often adds zero or divides by one, which needs no node."""

    def rule(to: Translation, x: Tensor, y: Tensor | float, alpha: float = 1) -> Value:
        for kept, other in [(x, y), (y, x)][: 2 if operator in ("Add", "Mul") else 1]:
            fills = isinstance(kept, Tensor) and kept.shape == to.result.shape
            known = not isinstance(other, Tensor) or to.is_constant(other)
            if fills and known and alpha == 1 and (torch.as_tensor(other) == neutral).all():
                return to(kept)
        return to(x).apply(operator, to(y) if alpha == 1 else to(y) * to(alpha))

    return rule


def _comparison(operator: str) -> Rule:
    def rule(to: Translation, x: Tensor, y: Tensor | float) -> Value:
        common = torch.result_type(x, y)
        return to(x, common).apply(operator, to(y, common))

    return rule


def _reduction(operator: str) -> Rule:
    def rule(to: Translation, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Value:
        axes = list(dim or range(x.ndim))
        if to.result.numel() == x.numel():
            return _reshape(to, x)
        if operator == "ReduceSum" and x.ndim == 2 and axes == [0] and x.is_floating_point():
            # The gradient of every bias. As a product with ones it takes a fifth of the time.
            ones = to.graph.constant(np.ones((1, len(x)), numpy_type(to.result.dtype)))
            return to.reshaped(ones.apply("MatMul", to(x)), (1, x.shape[1]))
        if operator == "ReduceSum":
            return to(x).apply(operator, _integers(*axes), keepdims=int(keepdim))
        return to(x).apply(operator, axes=axes, keepdims=int(keepdim))

    return rule


def _reshape(to: Translation, x: Tensor, *_: Any, **__: Any) -> Value:
    return to(x) if x.shape == to.result.shape else to.reshaped(to(x), x.shape)


def _view(to: Translation, x: Tensor, *_: Any) -> Value:
    if x.dtype != to.result.dtype:
        raise NotRecordable("a view of a tensor's bytes as another type has no translation")
    return _reshape(to, x)


def _expand(to: Translation, x: Tensor, *_: Any, **__: Any) -> Value:
    if to.result.numel() == x.numel():
        return _reshape(to, x)
    return to(x).apply("Expand", _integers(*to.result.shape))


def _transpose(to: Translation, x: Tensor, first: int = 0, second: int = -1) -> Value:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    if to(x) in to.untransposed:
        return to.untransposed[to(x)]
    value = to(x).apply("Transpose", perm=axes)
    if axes == [1, 0]:
        to.untransposed[value] = to(x)
    return value


def _matrix_product(to: Translation, x: Tensor, y: Tensor, *bias: Tensor) -> Value:
    if x.ndim > 2:
        return to.product(to(x).apply("MatMul", to(y)), x.shape[-1])
    left, right = (to.untransposed.get(to(each), to(each)) for each in (x, y))
    flags = {"transA": int(left is not to(x)), "transB": int(right is not to(y))}
    return to.product(left.apply("Gemm", right, *map(to, bias), **flags), x.shape[-1])


def _slice(
    to: Translation,
    x: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    if x.shape == to.result.shape:
        return to(x)
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return to(x).apply("Slice", *map(_integers, (start, end, dim, step)))


def _pad(to: Translation, value: Value, dim: int, before: int, size: int) -> Value:
    """Surround `size` entries along one axis with zeros, to the shape of the result."""
    pads = np.zeros((2, to.result.ndim), np.int64)
    pads[:, dim] = before, to.result.shape[dim] - before - size
    return value.apply("Pad", pads.ravel()) if pads.any() else value


def _slice_backward(
    to: Translation, grad: Tensor, shape: list[int], dim: int, start: int, end: int, step: int
) -> Value:
    if step != 1:
        raise NotRecordable("a slice with a step has no translated gradient")
    return _pad(to, to(grad), dim, slice(start, end).indices(shape[dim])[0], grad.shape[dim])


def _select_backward(to: Translation, grad: Tensor, shape: list[int], dim: int, at: int) -> Value:
    return _pad(to, to(grad).apply("Unsqueeze", _integers(dim)), dim, at % shape[dim], 1)


def _split(to: Translation, x: Tensor, sizes: int | list[int], dim: int = 0) -> list[Value]:
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[dim] - start) for start in range(0, x.shape[dim], sizes)]
    if len(sizes) == 1:
        return [to(x)]
    return to.graph.apply_many("Split", len(sizes), to(x), _integers(*sizes), axis=dim)


def _concatenate(to: Translation, tensors: list[Tensor], dim: int = 0) -> Value:
    tensors = [tensor for tensor in tensors if tensor.numel()]
    if len(tensors) == 1:
        return to(tensors[0])
    return to.joined(to.graph.apply("Concat", *map(to, tensors), axis=dim), tensors, dim)


def _stack(to: Translation, tensors: list[Tensor], dim: int = 0) -> Value:
    values = [to(tensor).apply("Unsqueeze", _integers(dim)) for tensor in tensors]
    return to.joined(to.graph.apply("Concat", *values, axis=dim), tensors, dim)


def _clamp(to: Translation, x: Tensor, low: Any = None, high: Any = None) -> Value:
    if not any(isinstance(bound, Tensor) for bound in (low, high)):
        return to(x).apply("Clip", *(None if bound is None else to(bound) for bound in (low, high)))
    value = to(x) if low is None else to(x).apply("Max", to(low))
    return value if high is None else value.apply("Min", to(high))


def _power(to: Translation, x: Tensor | float, exponent: Tensor | float) -> Value:
    if not isinstance(exponent, Tensor) and exponent in (1, 2):
        return to(x) if exponent == 1 else to(x) * to(x)
    return to(x).apply("Pow", to(exponent))


def _silu_backward(to: Translation, grad: Tensor, x: Tensor) -> Value:
    gate = to(x).apply("Sigmoid")
    silu = to(x) * gate  # onnxruntime finds both again in the forward pass
    return to(grad) * (gate + silu - silu * gate)


def _convolution(
    to: Translation,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: Pair,
    padding: Pair,
    *rest: Any,
) -> Value:
    """Its gradient is left untranslated on purpose: torch computes that twice as fast."""
    if rest != ([1, 1], False, [0, 0], 1):
        raise NotRecordable("a convolution is dilated, transposed or grouped")
    value = to(x).apply("Conv", to(weight), to(bias), strides=stride, pads=padding * 2)
    return to.product(value, math.prod(weight.shape[1:]))


def _max_pool(to: Translation, x: Tensor, kernel: Pair, stride: Pair) -> list[Value]:
    return to.graph.apply_many("MaxPool", 2, to(x), kernel_shape=kernel, strides=stride)


def _sum_along(value: Value, dim: int) -> Value:
    return value.apply("ReduceSum", _integers(dim), keepdims=1)


def _where_above(to: Translation, x: Tensor, bound: float, above: Value, below: Value) -> Value:
    return to(x).apply("Greater", to(bound)).apply("Where", above, below)


def _leaky_relu(to: Translation, x: Tensor, slope: float = 0.01) -> Value:
    if x.dtype == torch.float64:  # ONNX keeps an attribute as float32
        return _where_above(to, x, 0, to(x), to(x) * to(slope))
    return to(x).apply("LeakyRelu", alpha=slope)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("_to_copy", "alias", "clone", "detach"), _reshape),
    **dict.fromkeys(("_unsafe_view", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(("t", "transpose"), _transpose),
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    **dict.fromkeys(("mm", "bmm"), _matrix_product),
    **{
        name: _elementwise(name.capitalize())
        for name in "abs exp log neg reciprocal relu sigmoid sign sqrt tanh".split()  # noqa: SIM905
    },
    "maximum": _elementwise("Max"),
    "minimum": _elementwise("Min"),
    "sgn": _elementwise("Sign"),
    **dict.fromkeys(("bitwise_and", "logical_and"), _elementwise("And")),
    **dict.fromkeys(("bitwise_or", "logical_or"), _elementwise("Or")),
    **dict.fromkeys(("bitwise_not", "logical_not"), _elementwise("Not")),
    "add": _arithmetic("Add", neutral=0),
    "sub": _arithmetic("Sub", neutral=0),
    "mul": _arithmetic("Mul", neutral=1),
    "div": _arithmetic("Div", neutral=1),
    "eq": _comparison("Equal"),
    "ge": _comparison("GreaterOrEqual"),
    "gt": _comparison("Greater"),
    "le": _comparison("LessOrEqual"),
    "lt": _comparison("Less"),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "mean": _reduction("ReduceMean"),
    "sum": _reduction("ReduceSum"),
    "cat": _concatenate,
    "clamp": _clamp,
    "convolution": _convolution,
    "expand": _expand,
    "leaky_relu": _leaky_relu,
    "max_pool2d_with_indices": _max_pool,
    "pow": _power,
    "slice": _slice,
    "stack": _stack,
    "view": _view,
    "addmm": lambda to, bias, x, y: _matrix_product(to, x, y, bias),
    "rsub": lambda to, x, y: to(y) - to(x),
    "silu": lambda to, x: to(x) * to(x).apply("Sigmoid"),
    "_softmax": lambda to, x, dim, _: to(x).apply("Softmax", axis=dim),
    "_log_softmax": lambda to, x, dim, _: to(x).apply("LogSoftmax", axis=dim),
    "where": lambda to, test, x, y: to.value(test).apply("Where", to(x), to(y)),
    "masked_fill": lambda to, x, test, fill: to.value(test).apply("Where", to(fill), to(x)),
    "permute": lambda to, x, axes: to(x).apply("Transpose", perm=[axis % x.ndim for axis in axes]),
    "select": lambda to, x, dim, at: (
        _reshape(to, x)
        if x.shape[dim] == 1
        else to(x).apply("Gather", np.array(at, np.int64), axis=dim)
    ),
    "unbind": lambda to, x, dim=0: [
        part.reshape(*to.result.shape) for part in _split(to, x, 1, dim)
    ],
    "argmax": lambda to, x, dim, keepdim=False: to.value(x).apply(
        "ArgMax", axis=dim, keepdims=int(keepdim)
    ),
    "gather": lambda to, x, dim, index: to(x).apply("GatherElements", to.value(index), axis=dim),
    "scatter_add": lambda to, x, dim, index, y: to(x).apply(
        "ScatterElements", to.value(index), to(y), axis=dim, reduction="add"
    ),
    # The operations that autograd's own formulas are made of.
    "select_backward": _select_backward,
    "silu_backward": _silu_backward,
    "slice_backward": _slice_backward,
    "sigmoid_backward": lambda to, grad, y: to(grad) * (to(y) - to(y) * to(y)),
    "tanh_backward": lambda to, grad, y: to(grad) - to(grad) * to(y) * to(y),
    "threshold_backward": lambda to, grad, x, bound: _where_above(to, x, bound, to(grad), to(0)),
    "leaky_relu_backward": lambda to, grad, x, slope, _: _where_above(
        to, x, 0, to(grad), to(grad) * to(slope)
    ),
    "_softmax_backward_data": lambda to, grad, y, dim, _: (
        to(y) * (to(grad) - _sum_along(to(grad) * to(y), dim))
    ),
    "_log_softmax_backward_data": lambda to, grad, y, dim, _: (
        to(grad) - to(y).apply("Exp") * _sum_along(to(grad), dim)
    ),
}
