"""The ONNX form of each kind of module. Shapes are those of its `forward`, for a single step."""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.capture.graph import Value
from rltrain.capture.messages import element_type
from rltrain.capture.translation import GELU_CUBIC, GELU_SCALE
from rltrain.networks.attention import (
    HEADS,
    HIDDEN_SCORE,
    PADDING_BELOW,
    EntityEncoder,
    SetAttention,
)
from rltrain.networks.body import Body, Encoder
from rltrain.networks.layers import LSTM, ExpandingBlock, HyperLayer
from rltrain.networks.preprocessing import CLIP, BytesToUnit, Normalizer
from rltrain.networks.visual import CenterPixels, ResidualBlock
from rltrain.specs import Array, ObservationSpec


def array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True).astype(np.float32, copy=False)


def concatenate(parts: Sequence[Value], axis: int = 1) -> Value:
    return parts[0].apply("Concat", *parts[1:], axis=axis)


def part(x: Value, start: int, size: int, axis: int = 1) -> Value:
    return x.apply("Slice", starts=[start], ends=[start + size], axes=[axis])


def complement(flags: Value) -> Value:
    return flags * -1 + 1  # Unity's importer may swap the sides of `1 - flags`


@singledispatch
def translate(module: nn.Module, *inputs: Any) -> Any:
    """Add to the inputs' graph what the module computes."""
    raise NotImplementedError(f"{type(module).__name__} has no ONNX form that Unity runs")


@translate.register(nn.Dropout)
@translate.register(nn.Identity)
@translate.register(BytesToUnit)  # Unity gives pixels from 0 to 1
def _unchanged(module: nn.Module, x: Value) -> Value:
    return x


@translate.register
def _normalizer(module: Normalizer, x: Value) -> Value:
    standard = (x - array(module.mean)) / array(module.deviation())
    return standard.apply("Clip", min=-CLIP, max=CLIP)


@translate.register
def _center(_: CenterPixels, pixels: Value) -> Value:
    return pixels * 2.0 + -1.0


@translate.register
def _sequence(layers: nn.Sequential, x: Value) -> Value:
    for n, layer in enumerate(layers):
        if isinstance(layer, nn.Flatten):  # to a constant size, which the next layer knows
            x = x.reshape(-1, layers[n + 1].get_parameter("weight").shape[1])
        else:
            x = translate(layer, x)
    return x


@translate.register
def _dense(layer: nn.Linear, x: Value) -> Value:
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    return x.apply("Gemm", array(layer.weight), array(bias), alpha=1.0, beta=1.0, transB=1)


def _dense_by_member(layer: nn.Module, members: Value) -> Value:  # Gemm takes only matrices
    assert isinstance(layer, nn.Linear)
    return members.apply("MatMul", array(layer.weight.T)) + array(layer.bias)


@translate.register
def _swish(_: nn.SiLU, x: Value) -> Value:
    return x * x.apply("Sigmoid")


@translate.register
def _relu(_: nn.ReLU, x: Value) -> Value:
    return x.apply("Relu")


@translate.register
def _tanh(_: nn.Tanh, x: Value) -> Value:
    return x.apply("Tanh")


@translate.register
def _elu(layer: nn.ELU, x: Value) -> Value:
    return x.apply("Elu", alpha=float(layer.alpha))


@translate.register
def _gelu(layer: nn.GELU, x: Value) -> Value:
    if (
        layer.approximate == "none"
    ):  # Erf is missing from packages 2.x: Abramowitz and Stegun 26.2.17
        size = x.apply("Relu") * 2.0 - x
        t = (size * 0.2316419 + 1.0).apply("Pow", -1.0)
        series = t * 1.330274429
        for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
            series = (series + coefficient) * t
        tail = (x * x * -0.5).apply("Exp") * series / math.sqrt(math.tau)
        return x.apply("Relu") - size * tail
    inner = (x + x * x * x * GELU_CUBIC) * GELU_SCALE
    return x * (inner.apply("Tanh") + 1.0) * 0.5


@translate.register
def _leaky_relu(layer: nn.LeakyReLU, x: Value) -> Value:
    return x.apply("LeakyRelu", alpha=float(layer.negative_slope))


@translate.register
def _convolution(layer: nn.Conv2d, x: Value) -> Value:
    """Its stride must be square, and its padding numbers. `windows.convolution` takes any."""
    if layer.padding_mode != "zeros" or layer.groups > 1:
        raise NotImplementedError("Conv2d is exported only without groups, and padded with zeros")
    bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias
    window = {"kernel_shape": layer.kernel_size, "strides": layer.stride, "pads": layer.padding * 2}
    weights = array(layer.weight), array(bias)
    return x.apply("Conv", *weights, dilations=layer.dilation, group=1, **window)


@translate.register
def _max_pooling(layer: nn.MaxPool2d, x: Value) -> Value:
    """Its window must be square and unpadded. `windows.pooling` takes any."""
    kernel, stride = (
        np.broadcast_to(each, 2).tolist() for each in (layer.kernel_size, layer.stride)
    )
    return x.apply("MaxPool", kernel_shape=kernel, strides=stride, pads=[0] * 4)


@translate.register
def _residual(block: ResidualBlock | ExpandingBlock, x: Value) -> Value:
    return x + translate(block.layers, x)


def _layer_norm(x: Value, last_axis: int, epsilon: float = 1e-5) -> Value:
    centered = x - x.apply("ReduceMean", axes=[last_axis], keepdims=1)
    variance = (centered * centered).apply("ReduceMean", axes=[last_axis], keepdims=1)
    return centered / (variance + epsilon).apply("Sqrt")


@translate.register
def _learned_norm(layer: nn.LayerNorm, x: Value) -> Value:
    x = _layer_norm(x, 1, layer.eps)
    x = x if layer.weight is None else x * array(layer.weight.view(1, -1))
    return x if layer.bias is None else x + array(layer.bias.view(1, -1))


@translate.register
def _hyper(layer: HyperLayer, x: Value, goal: Value) -> Value:
    weights = translate(layer.weights, _layer_norm(translate(layer.goal_layers, goal), 1))
    row = x.apply("Unsqueeze", axes=[1])
    product = row.apply("MatMul", weights.reshape(-1, layer.inputs, layer.width))
    return translate(layer.activation, product.apply("Squeeze", axes=[1]) + array(layer.bias))


@translate.register
def _lstm(layer: LSTM, x: Value, memory: Value, start: int) -> tuple[Value, Value]:
    """The memory is [B, 1, n], as Unity holds it. The layer's own part begins at `start`."""

    def reordered(gates: Tensor) -> Array:
        admit, keep, candidate, emit = gates.chunk(4)
        return array(torch.cat([admit, emit, keep, candidate])[None])

    def swapped(value: Value) -> Value:  # the operator has time first, then the batch
        return value.apply("Transpose", perm=[1, 0, 2])

    width, bias = layer.width, reordered(layer.input.bias)
    memory = swapped(memory)  # before it is cut, or Barracuda takes an obsolete path
    outputs, hidden, cell = x.graph.apply_many(
        "LSTM",
        3,
        swapped(x.reshape(-1, 1, layer.input.in_features)),
        reordered(layer.input.weight),
        reordered(layer.recurrent.weight),
        np.concatenate([bias, np.zeros_like(bias)], 1),
        None,
        part(memory, start, width, axis=2),
        part(memory, start + width, width, axis=2),
        hidden_size=width,
    )
    features = swapped(outputs.apply("Squeeze", axes=[1])).reshape(-1, width)
    return features, swapped(concatenate([hidden, cell], axis=2))


@translate.register
def _attention(block: SetAttention, members: Value, absent: Value, count: int) -> Value:
    """`absent` is [B, count], with 1 for padding."""
    x, width, present = _layer_norm(members, 2), block.width, complement(absent)
    query, key, value = (
        _dense_by_member(layer, x)
        .reshape(-1, count, HEADS, width // HEADS)
        .apply("Transpose", perm=[0, 2, 1, 3])
        for layer in (block.query, block.key, block.value)
    )
    # Scaling here keeps the key's two transposes from being merged into one that Unity lacks.
    scores = query.apply("MatMul", (key / math.sqrt(width)).apply("Transpose", perm=[0, 1, 3, 2]))
    hidden = absent.reshape(-1, 1, 1, count)
    attention = (scores * complement(hidden) + hidden * HIDDEN_SCORE).apply("Softmax", axis=3)
    heard = attention.apply("MatMul", value).apply("Transpose", perm=[0, 2, 1, 3])
    y = _layer_norm(x + _dense_by_member(block.output, heard.reshape(-1, count, width)), 2)
    total = (y * present.reshape(-1, count, 1)).apply("ReduceSum", axes=[1], keepdims=0)
    return total / (present.apply("ReduceSum", axes=[1], keepdims=1) + 1e-7)


@translate.register
def _entities(
    encoder: EntityEncoder, own: Sequence[Value], lists: Sequence[Value], counts: Sequence[int]
) -> Value:
    members = list(map(_dense_by_member, encoder.entities, lists))
    if encoder.own is not None:
        agent = translate(encoder.own, concatenate(own))
        for n, layer in enumerate(encoder.own_parts):
            share = translate(layer, agent).reshape(-1, 1, encoder.attention.width)
            members[n] += concatenate([share] * counts[n])  # Unity lacks a sound Expand
    sizes = concatenate([(each * each).apply("ReduceSum", axes=[2], keepdims=0) for each in lists])
    absent = sizes.apply("Less", PADDING_BELOW).apply("Cast", to=element_type(np.float32))
    embedded = translate(nn.SiLU(), concatenate(members))
    return translate(encoder.attention, embedded, absent, sum(counts))


@translate.register
def _encoder(
    encoder: Encoder, encoded: Sequence[Value], specs: Sequence[ObservationSpec]
) -> tuple[Value, list[Value]]:
    """It is given what `encoder.sensors` make of the inputs."""

    def filled(numbers: Sequence[int]) -> list[Value]:  # an empty sensor is left unconnected
        return [encoded[n] for n in numbers if all(specs[n].shape)]

    parts = filled(encoder.others)
    if encoder.entities is not None:
        counts = [specs[n].shape[0] for n in encoder.lists]
        parts = [*parts, translate(encoder.entities, parts, filled(encoder.lists), counts)]
    return concatenate(parts), filled(encoder.goals)


@translate.register
def _body(
    body: Body,
    encoded: Sequence[Value],
    specs: Sequence[ObservationSpec],
    memory: Value,
    start: int,
) -> tuple[Value, Value]:
    joined, goals = translate(body.encoder, encoded, specs)
    features = translate(body.layers, joined)
    if body.hyper is not None:
        features = translate(body.hyper, features, concatenate(goals))
    if body.lstm is None:
        return features, memory
    recalled, memory = translate(body.lstm, features, memory, start)
    return concatenate([recalled, features]) if body.skips_lstm else recalled, memory
