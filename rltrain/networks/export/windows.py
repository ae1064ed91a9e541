"""The ONNX form of a user's convolutions and pooling, whatever their windows and strides.

Barracuda, the engine of packages 2.x, reads a stride or a pooling window as width by height, and
the engines differ on padded pooling. So only square, plain windows use ONNX's own operators. All
others pick their rows and columns with `Gather`, which means the same to every engine.
"""

import copy
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import nn

from rltrain.capture.graph import Value
from rltrain.networks.export.modules import array, translate
from rltrain.specs import Array

AXES = 2, 3  # height and width

Pooling = nn.MaxPool2d | nn.AvgPool2d


def convolution(layer: nn.Conv2d, x: Value, result_size: Sequence[int]) -> Value:
    """Convolve at a square stride that divides both of the layer's, and keep what it would."""
    square, stride = copy.copy(layer), math.gcd(*layer.stride)
    square.stride, square.padding = (stride, stride), _padding(layer)
    x = translate(square, x)
    for axis, wanted, count in zip(AXES, layer.stride, result_size, strict=True):
        if wanted != stride:
            x = _gathered(x, np.arange(count) * (wanted // stride), axis)
    return x


def _padding(layer: nn.Conv2d) -> tuple[int, ...]:
    if not isinstance(layer.padding, str):
        return layer.padding
    if layer.padding == "valid":
        return 0, 0
    totals = [gap * (size - 1) for gap, size in zip(layer.dilation, layer.kernel_size, strict=True)]
    if any(total % 2 for total in totals):
        raise NotImplementedError('Conv2d with padding "same" is exported only with odd kernels')
    return tuple(total // 2 for total in totals)


def pooling(layer: Pooling, x: Value, size: Sequence[int], result_size: Sequence[int]) -> Value:
    dilation = layer.dilation if isinstance(layer, nn.MaxPool2d) else 1
    settings = layer.kernel_size, layer.stride or layer.kernel_size, layer.padding, dilation
    kernels, strides, paddings, dilations = (np.broadcast_to(each, 2) for each in settings)
    windows = [  # for each axis, the [kernel, results] places that are read
        np.arange(count) * strides[n] - paddings[n] + np.arange(kernels[n])[:, None] * dilations[n]
        for n, count in enumerate(result_size)
    ]
    outside = max(max(-at.min(), at.max() + 1 - end) for at, end in zip(windows, size, strict=True))
    is_square = kernels[0] == kernels[1] and strides[0] == strides[1]
    is_plain = not (outside or dilations.max() > 1 or getattr(layer, "divisor_override", None))
    if is_square and is_plain:
        name = "MaxPool" if isinstance(layer, nn.MaxPool2d) else "AveragePool"
        return x.apply(name, kernel_shape=kernels.tolist(), strides=strides.tolist(), pads=[0] * 4)

    inside = [(at >= 0) & (at < end) for at, end in zip(windows, size, strict=True)]
    if isinstance(layer, nn.MaxPool2d):  # a place outside the image repeats one within the window
        first = [
            at[ok.argmax(0), range(at.shape[1])] for at, ok in zip(windows, inside, strict=True)
        ]
        within = [np.where(ok, at, one) for ok, at, one in zip(inside, windows, first, strict=True)]
        return _combined(x, within, lambda a, b: a.apply("Max", b))
    if outside:
        x = x.apply("Pad", mode="constant", pads=[0, 0, int(outside), int(outside)] * 2, value=0.0)
    sums = _combined(x, [at + outside for at in windows], operator.add)
    # What the layer makes of ones shows what it divides each sum by.
    counts = np.outer(*(ok.sum(0) for ok in inside)).astype(np.float32)
    return sums * (array(layer(torch.ones(1, 1, *size))) / counts)


def _combined(
    x: Value, windows: Sequence[Array], combine: Callable[[Value, Value], Value]
) -> Value:
    """Combine the rows of each window, and then its columns."""
    for axis, places in zip(AXES, windows, strict=True):
        x = reduce(combine, [_gathered(x, each, axis) for each in places])
    return x


def _gathered(x: Value, places: Array, axis: int) -> Value:
    return x.apply("Gather", places.astype(np.int64), axis=axis)
