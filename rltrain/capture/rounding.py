"""Telling a wrong replay from one that only rounds differently than torch.

No fixed tolerance can do that. A last bit may decide an argmax or the side of a clipping bound,
and a sum that cancels is nothing but rounding error. So when two results are not close, the
function is run again with errors of the size of rounding added to its operations. A difference
counts only if it is much larger than the change that those errors cause.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.dispatch import OperationWatcher
from rltrain.pytree import leaves_of
from rltrain.specs import Array

TRIALS = 24  # a near tie flips in about half of them
ERROR = 16  # the deviation of the added errors, in units of a type's precision
MARGIN = 4  # times the largest change in a trial, within which a difference is put down to rounding

# Libraries approximate these to a fixed number of decimals, however small the result is.
BOUNDED = {"sigmoid", "tanh", "log", "elu", "gelu", "softplus", "_softmax", "_log_softmax"}
# These are many operations in one, so each number of a result errs as much as the largest.
FUSED = {"mkldnn_rnn_layer", "mkldnn_rnn_layer_backward"}
# The operations whose rounding depends on the library, or on what they are fused with.
INEXACT = {
    *BOUNDED,
    *("addmm", "bmm", "mm", "convolution", "convolution_backward", "mean", "scatter_add", "sum"),
    *("div", "exp", "mul", "pow", "reciprocal", "silu", "sqrt"),
    *("log1p", "mse_loss", "native_layer_norm", "rsqrt", "var"),
    *("elu_backward", "gelu_backward", "native_layer_norm_backward", "softplus_backward"),
    *("sigmoid_backward", "silu_backward", "tanh_backward"),
    *("_log_softmax_backward_data", "_softmax_backward_data"),
}


class RoundingErrors(OperationWatcher):
    """While entered, adds small errors to the operands and results of inexact operations."""

    def __init__(self) -> None:
        super().__init__()
        self.met_nan = False
        self._random = np.random.default_rng(0)  # its own, so that no run's numbers change

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = func.overloadpacket.__name__
        if name in FUSED:
            parts = func(*args, **kwargs or {})
            result = tuple(self._disturbed(each, floor=_largest(each)) for each in parts)
        elif name in INEXACT:
            result = func(*map(self._disturbed, args), **kwargs or {})
            result = self._disturbed(result, floor=float(name in BOUNDED))
        else:
            result = func(*args, **kwargs or {})
        if (name in INEXACT or name == "argmax") and isinstance(result, Tensor):
            self.met_nan |= bool((args[0] if name == "argmax" else result).isnan().any())
        return result

    def _disturbed(self, item: Any, floor: float = 0.0) -> Any:
        if not (isinstance(item, Tensor) and item.is_floating_point()):
            return item
        noise = torch.as_tensor(self._random.standard_normal(item.shape, np.float32)).to(item)
        size = item.abs().nan_to_num(posinf=0).clamp(min=floor)
        return item.clone().add_(size * noise * (ERROR * torch.finfo(item.dtype).eps))


def _largest(item: Tensor | None) -> float:
    return 0.0 if item is None or not item.numel() else float(item.abs().max())


def difference_beyond_rounding(replayed: Any, plain: Any, run_again: Callable[[], Any]) -> float:
    """The largest difference between two results that rounding does not explain, or 0."""
    if all(map(_is_close, leaves_of(replayed), leaves_of(plain))):  # the usual case, kept quick
        return 0.0
    found, expected = _flat(replayed), _flat(plain)
    with np.errstate(all="ignore"):
        gaps, allowed = _gaps(found, expected), _tolerances(plain, expected)
        if (gaps <= allowed).all():
            return 0.0
        errors = RoundingErrors()
        for _ in range(TRIALS):
            with errors:
                trial = run_again()
            allowed = np.maximum(allowed, MARGIN * _gaps(_flat(trial), expected))
            # Libraries disagree on what max, relu and argmax make of NaN, and none is wrong.
            if errors.met_nan or (gaps <= allowed).all():
                return 0.0
    return float(gaps[gaps > allowed].max())


def _is_close(found: Tensor, expected: Tensor) -> bool:
    """Whether all differences are within `_tolerances`, and all numbers finite."""
    if not (expected.is_floating_point() and expected.numel()):
        return found.equal(expected)
    size = expected.detach().abs()
    allowed = size.add_(size.mean()).mul_(torch.finfo(expected.dtype).eps ** 0.5)
    return bool((found - expected).abs().le(allowed).all() and allowed.sum().isfinite())


def _flat(result: Any) -> Array:
    leaves = [leaf.detach().cpu().double().numpy().ravel() for leaf in leaves_of(result)]
    return np.concatenate([np.zeros(0), *leaves])


def _gaps(found: Array, expected: Array) -> Array:
    """Absolute differences: zero where `expected` is not finite, infinite where only it is."""
    gaps = np.abs(found - expected)
    gaps[np.isnan(gaps)] = np.inf
    gaps[~np.isfinite(expected)] = 0
    return gaps


def _tolerances(result: Any, flat: Array) -> Array:
    """The difference allowed for each number: half of a float's digits must agree.

    The digits are counted from the number's size plus the mean size of those in its tensor.
    """
    sizes, start = np.where(np.isfinite(flat), np.abs(flat), 0), 0
    for leaf in leaves_of(result):
        part = sizes[start : (start := start + leaf.numel())]
        part += part.sum() / max(1, len(part))
        part *= torch.finfo(leaf.dtype).eps ** 0.5 if leaf.is_floating_point() else 0
    return sizes
