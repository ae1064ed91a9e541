"""Counting the arithmetic in one call of a function, from which its threads and kernels follow.

Nothing here reads a clock, so a seeded run makes the same choices each time.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rltrain.capture.dispatch import OperationWatcher, tensors_in

MULTIPLICATIONS_PER_THREAD = 20_000_000  # below this, waking a thread costs more than it saves
# torch has oneDNN's kernels for convolutions. onnxruntime has none for their gradient, and for
# weights that change it has a slower one, which from this size outweighs the cost of Python.
LARGE_CONVOLUTION = 15_000_000  # multiplications


class Workload(OperationWatcher):
    """While entered, runs torch operations as usual, and sums up what they compute."""

    def __init__(self) -> None:
        super().__init__()
        self.largest_product = 0  # multiplications, in one matrix product or convolution
        self.is_quicker_in_torch = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, result = func.overloadpacket.__name__, func(*args, **kwargs or {})
        if name in ("mm", "bmm", "addmm"):
            self.largest_product = max(self.largest_product, result.numel() * args[-1].shape[-2])
        elif name == "convolution":
            multiplications = result.numel() * math.prod(args[1].shape[1:])
            self.largest_product = max(self.largest_product, multiplications)
            self.is_quicker_in_torch |= multiplications >= LARGE_CONVOLUTION
        is_bfloat16 = any(each.dtype == torch.bfloat16 for each in tensors_in(result))
        self.is_quicker_in_torch |= is_bfloat16 or name == "convolution_backward"
        return result


def threads_for(multiplications: int, most: int) -> int:
    """How many threads are worth using for matrix products of this size."""
    return max(1, min(most, multiplications // MULTIPLICATIONS_PER_THREAD))
