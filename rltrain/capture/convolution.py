"""The ONNX equivalent of a convolution, and of its gradient.

B counts images, C their channels and F filters. An image is H by W, a filter K by L, and the
output Y by X.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from rltrain.capture.graph import Value
from rltrain.capture.translation import NotRecordable, Pair, Rule, Translation


def _require_plain(dilation: Pair, transposed: bool, _: Pair, groups: int) -> None:
    if dilation != [1, 1] or transposed or groups != 1:
        raise NotRecordable("a convolution is dilated, transposed or grouped")


def _of_both_axes(padding: Pair) -> Pair:
    """torch gives `padding="valid"` as one number."""
    return [padding[0], padding[-1]]


def _forward(
    to: Translation,
    x: Tensor,  # [B, C, H, W]
    weight: Tensor,  # [F, C, K, L]
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    *kind: Any,
) -> Value:
    _require_plain(*kind)
    offset = None if bias is None else to(bias)
    value = to(x).apply("Conv", to(weight), offset, strides=stride, pads=_of_both_axes(padding) * 2)
    return to.product(value, math.prod(weight.shape[1:]))


def _backward(
    to: Translation,
    grad: Tensor,  # [B, F, Y, X]
    x: Tensor,
    weight: Tensor,
    _: Any,
    stride: Pair,
    padding: Pair,
    *rest: Any,
) -> list[Value]:
    """The gradients of the input, the weights and the bias, or those of them that are wanted."""
    *kind, wanted = rest
    _require_plain(*kind)
    if to.result_count != sum(wanted):
        raise NotRecordable("a convolution gives a gradient that was not asked for")
    padding = _of_both_axes(padding)
    sides = np.add(x.shape[2:], np.multiply(2, padding))
    unread = (sides - weight.shape[2:]) % stride  # the last rows and columns, if no window fits
    window = {"strides": stride, "pads": padding * 2, "output_padding": unread.tolist()}
    of_input = to(grad).apply("ConvTranspose", to(weight), **window)

    by_filter = _images_last(to(grad), len(grad)).reshape(len(weight), -1)  # [F, Y X B]
    patches = _patches(to(x), x, weight, stride, padding)  # [C K L, Y X B]
    of_weight = by_filter.apply("Gemm", patches, transB=1)
    of_bias = by_filter.apply("ReduceSum", np.array([1], np.int64), keepdims=0)
    for product in (of_input, of_weight):
        to.products[product.name] = grad.numel() * math.prod(weight.shape[1:])
    gradients = of_input, of_weight.reshape(*weight.shape), of_bias
    return [each for each, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]


def _images_last(images: Value, count: int) -> Value:  # [B, ...] -> [numbers in an image, B]
    return images.reshape(count, -1).apply("Transpose")


def _patches(images: Value, x: Tensor, weight: Tensor, stride: Pair, padding: Pair) -> Value:
    """What each weight of a filter multiplies. With B last, it is copied in whole rows."""
    count, channels, *sides = x.shape
    if any(padding):
        images = images.apply("Pad", np.array([0, 0, *padding] * 2, np.int64))
    shape = channels, *np.add(sides, np.multiply(2, padding))
    pixels = np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
    windows = sliding_window_view(pixels, tuple(weight.shape[2:]), axis=(1, 2))
    rows = windows[:, :: stride[0], :: stride[1]].transpose(0, 3, 4, 1, 2)  # [C, K, L, Y, X]
    patches = _images_last(images, count).apply("Gather", rows.flatten())
    return patches.reshape(math.prod(weight.shape[1:]), -1)


CONVOLUTION_RULES: dict[str, Rule] = {"convolution": _forward, "convolution_backward": _backward}
