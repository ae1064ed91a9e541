"""The ONNX equivalent of each torch operation that the networks and losses use."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.graph import Graph, Value
from rltrain.capture.messages import Signature, element_type
from rltrain.specs import Array

OPSET = 17

# A rule takes the translation and the arguments of a torch operation, and returns an ONNX value for
# each result. Rules call the translation `to`, so `to(x)` is the value for the tensor `x`.
Rule = Callable[..., Value | list[Value]]
Pair = list[int]  # for height and width
Shaped = tuple[Value, Sequence[int]]


class NotRecordable(Exception):
    """A function does something that a graph cannot repeat."""


class Translation:
    """A graph under construction, and the value in it that stands for each tensor.

    A tensor that no translated operation made, such as a weight, becomes an input.
    """

    result: Tensor  # the first of the operation being translated
    result_count: int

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
        self.result, self.result_count = results[0], len(results)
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
        """Note the tensors that a value concatenates, if they lie one after another in memory."""
        if math.prod(self.result.shape[:dim]) == 1:
            self._joined[value] = [(self(each), each.shape) for each in tensors]
        return value

    def pieces(self, value: Value, shape: Sequence[int]) -> list[Shaped]:
        """The parts of a concatenated value. Writing them straight to an output saves a copy."""
        value, shape = self._unreshaped.get(value, (value, shape))
        if value not in self._joined:
            return [(value, shape)]
        return [piece for each in self._joined[value] for piece in self.pieces(*each)]

    def product(self, value: Value, terms: int) -> Value:
        """Note the cost of a matrix product, each of whose numbers sums `terms` products."""
        self.products[value.name] = self.result.numel() * terms
        return value

    def __call__(self, operand: Tensor | float, dtype: torch.dtype | None = None) -> Value:
        """The value for an operand, cast to `dtype` or the result's: ONNX never casts by itself."""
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
    """A rule for +, -, * or /. It makes no node where the other operand is a `neutral` constant."""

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


def _max_pool(
    to: Translation,
    x: Tensor,
    kernel: Pair,
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[Value]:
    if ceil_mode or x.ndim != 4:
        raise NotRecordable("max pooling with ceil_mode or without a batch has no translation")
    size, step, pads, gaps = (
        np.broadcast_to(each, 2).tolist() for each in (kernel, stride or kernel, padding, dilation)
    )
    window = {"kernel_shape": size, "strides": step, "pads": pads * 2, "dilations": gaps}
    return to.graph.apply_many("MaxPool", 2, to(x), **window)


def _sum_along(value: Value, dim: int) -> Value:
    return value.apply("ReduceSum", _integers(dim), keepdims=1)


def _where_above(to: Translation, x: Tensor, bound: float, above: Value, below: Value) -> Value:
    return to(x).apply("Greater", to(bound)).apply("Where", above, below)


def _threshold_backward(to: Translation, grad: Tensor, x: Tensor, bound: float) -> Value:
    # onnxruntime's Where is several times slower than these three operators.
    above = to(x).apply("Greater", to(bound))
    return to(grad) * above.apply("Cast", to=element_type(numpy_type(grad.dtype)))


def _leaky_relu(to: Translation, x: Tensor, slope: float = 0.01) -> Value:
    if x.dtype == torch.float64:  # ONNX keeps an attribute as float32
        return _where_above(to, x, 0, to(x), to(x) * to(slope))
    return to(x).apply("LeakyRelu", alpha=slope)


def _elu(
    to: Translation, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Value:
    if x.dtype == torch.float32 and scale == input_scale == 1:  # onnxruntime's is float32 only
        return to(x).apply("Elu", alpha=float(alpha))
    below = ((to(x) * to(input_scale)).apply("Exp") - to(1)) * to(alpha)
    return _where_above(to, x, 0, to(x), below) * to(scale)


def _elu_backward(
    to: Translation,
    grad: Tensor,
    alpha: float,
    scale: float,
    input_scale: float,
    is_result: bool,  # whether `x` is the ELU's result, as it is when that worked in place
    x: Tensor,
) -> Value:
    if is_result:
        below = (to(x) + to(alpha * scale)) * to(input_scale)
    elif alpha == scale == input_scale == 1:  # the usual ELU needs no `Where`, which is slow
        return to(grad) * to(x).apply("Clip", None, to(0)).apply("Exp")
    else:
        below = (to(x) * to(input_scale)).apply("Exp") * to(alpha * scale * input_scale)
    return to(grad) * _where_above(to, x, 0, to(scale), below)


GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715  # of the approximation by tanh


def _gelu_gate(to: Translation, x: Tensor, approximate: str) -> Value:
    """The factor that GELU puts on `x`: the normal distribution's cumulative probability."""
    if approximate == "tanh":  # (1 + tanh(z)) / 2 is sigmoid(2 z)
        factor = to(x) * to(x) * to(2 * GELU_SCALE * GELU_CUBIC) + to(2 * GELU_SCALE)
        return (to(x) * factor).apply("Sigmoid")
    return (to(x) * to(math.sqrt(0.5))).apply("Erf") * to(0.5) + to(0.5)


def _gelu_backward(to: Translation, grad: Tensor, x: Tensor, approximate: str = "none") -> Value:
    gate, square = _gelu_gate(to, x, approximate), to(x) * to(x)
    if approximate == "tanh":
        inner_slope = square * to(6 * GELU_SCALE * GELU_CUBIC) + to(2 * GELU_SCALE)
        gate_slope = (gate - gate * gate) * inner_slope
    else:
        gate_slope = (square * to(-0.5)).apply("Exp") * to(1 / math.sqrt(2 * math.pi))
    return to(grad) * (gate + to(x) * gate_slope)


def _log1p(to: Translation, x: Value) -> Value:
    """log(1 + x), plus what rounding 1 + x lost, which is all of a tiny `x`."""
    small = x.apply("Clip", to(-0.5), to(1))
    rounded = small + to(1)
    return (x + to(1)).apply("Log") + (small - (rounded - to(1))) / rounded


def _softplus(to: Translation, x: Tensor, beta: float = 1, threshold: float = 20) -> Value:
    if x.dtype == torch.float32 and beta == 1 and threshold >= 20:
        return to(x).apply("Softplus")  # which is x itself above 20, in float32
    scaled = to(x) * to(beta)
    below = _log1p(to, scaled.apply("Exp")) / to(beta)
    return scaled.apply("Greater", to(threshold)).apply("Where", to(x), below)


def _softplus_backward(
    to: Translation, grad: Tensor, x: Tensor, beta: float, threshold: float
) -> Value:
    scaled = to(x) * to(beta)
    below = to(grad) * scaled.apply("Sigmoid")
    return scaled.apply("Greater", to(threshold)).apply("Where", to(grad), below)


def _variance(
    to: Translation,
    x: Tensor,
    dim: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Value:
    axes = list(dim or range(x.ndim))
    centred = to(x) - to(x).apply("ReduceMean", axes=axes, keepdims=1)
    total = (centred * centred).apply("ReduceSum", _integers(*axes), keepdims=int(keepdim))
    count = x.numel() // to.result.numel()
    return total / to(max(0, count - (1 if correction is None else correction)))


NO_REDUCTION, MEAN_REDUCTION = 0, 1  # torch's codes for a loss's `reduction`; the third is the sum


def _mse_loss(to: Translation, x: Tensor, target: Tensor, reduction: int = MEAN_REDUCTION) -> Value:
    error = to(x) - to(target)
    if reduction == NO_REDUCTION:
        return error * error
    operator = "ReduceMean" if reduction == MEAN_REDUCTION else "ReduceSum"
    return (error * error).apply(operator, keepdims=0)


def _mse_loss_backward(
    to: Translation, grad: Tensor, x: Tensor, target: Tensor, reduction: int
) -> Value:
    factor = 2 / x.numel() if reduction == MEAN_REDUCTION else 2
    return (to(x) - to(target)) * (to(grad) * to(factor))


def _filled(to: Translation, number: float, *shape: int) -> Value:
    return to.graph.constant(np.full(shape, number, numpy_type(to.result.dtype)))


def _layer_norm(
    to: Translation,
    x: Tensor,
    shape: list[int],  # of the last axes, over which it normalises
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> list[Value]:
    """The normalised `x`, and each row's mean and inverse standard deviation."""
    scale = _filled(to, 1, *shape) if weight is None else to(weight)
    if x.dtype == torch.float32:  # the fused operator gives its statistics in float32 only
        inputs = to(x), scale, _filled(to, 0, *shape) if bias is None else to(bias)
        attributes = {"axis": -len(shape), "epsilon": float(epsilon)}
        return to.graph.apply_many("LayerNormalization", 3, *inputs, **attributes)
    axes = list(range(x.ndim - len(shape), x.ndim))
    mean = to(x).apply("ReduceMean", axes=axes, keepdims=1)
    centred = to(x) - mean
    variance = (centred * centred).apply("ReduceMean", axes=axes, keepdims=1)
    inverse_deviation = (variance + to(epsilon)).apply("Sqrt").apply("Reciprocal")
    scaled = centred * inverse_deviation * scale
    return [scaled if bias is None else scaled + to(bias), mean, inverse_deviation]


def _layer_norm_backward(
    to: Translation,
    grad: Tensor,
    x: Tensor,
    shape: list[int],
    row_mean: Tensor,
    row_inverse_deviation: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: list[bool],  # which of the three gradients
) -> list[Value]:
    """The gradients of a layer norm's input, weight and bias.

    Only five arrays of the size of `x` are written, or four without a weight. The normalised `x`
    is never formed, and every sum is a product of a matrix with a vector.
    """
    width = math.prod(shape)
    rows = x.numel() // width
    grad_rows, x_rows = to(grad).reshape(rows, width), to(x).reshape(rows, width)
    mean, inverse = to(row_mean).reshape(rows), to(row_inverse_deviation).reshape(rows)
    grad_times_x = grad_rows * x_rows

    # The input's is inverse * (grad * weight - slope * (x - mean) - offset).
    flat_weight = _filled(to, 1, width) if weight is None else to(weight).reshape(width)
    averaging = (flat_weight / to(width)).reshape(1, width)
    # With the vector on the left, onnxruntime multiplies many times faster than on the right.
    offset = averaging.apply("Gemm", grad_rows, transB=1).reshape(rows)
    moment = averaging.apply("Gemm", grad_times_x, transB=1).reshape(rows)
    slope = (moment - offset * mean) * inverse * inverse
    # With the rows as its channels, this operator scales and shifts each of them in one pass.
    line = x_rows.reshape(1, rows, width).apply(
        "BatchNormalization", slope, offset, mean, _filled(to, 1, rows), epsilon=0.0
    )
    weighted = grad_rows if weight is None else grad_rows * flat_weight
    of_input = (weighted - line.reshape(rows, width)) * inverse.reshape(rows, 1)

    of_weight = inverse.apply("MatMul", grad_times_x) - (inverse * mean).apply("MatMul", grad_rows)
    of_bias = _filled(to, 1, rows).apply("MatMul", grad_rows)
    gradients = of_input.reshape(*x.shape), of_weight.reshape(*shape), of_bias.reshape(*shape)
    return list(compress(gradients, wanted))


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
    "elu": _elu,
    "expand": _expand,
    "leaky_relu": _leaky_relu,
    "max_pool2d_with_indices": _max_pool,
    "mse_loss": _mse_loss,
    "native_layer_norm": _layer_norm,
    "pow": _power,
    "slice": _slice,
    "softplus": _softplus,
    "stack": _stack,
    "var": _variance,
    "view": _view,
    "addmm": lambda to, bias, x, y: _matrix_product(to, x, y, bias),
    "gelu": lambda to, x, approximate="none": to(x) * _gelu_gate(to, x, approximate),
    "log1p": lambda to, x: _log1p(to, to(x)),
    "rsqrt": lambda to, x: to(x).apply("Sqrt").apply("Reciprocal"),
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
    "elu_backward": _elu_backward,
    "gelu_backward": _gelu_backward,
    "mse_loss_backward": _mse_loss_backward,
    "native_layer_norm_backward": _layer_norm_backward,
    "select_backward": _select_backward,
    "silu_backward": _silu_backward,
    "slice_backward": _slice_backward,
    "softplus_backward": _softplus_backward,
    "sigmoid_backward": lambda to, grad, y: to(grad) * (to(y) - to(y) * to(y)),
    "tanh_backward": lambda to, grad, y: to(grad) - to(grad) * to(y) * to(y),
    "threshold_backward": _threshold_backward,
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
