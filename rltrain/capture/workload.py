"""Counting the arithmetic in one call of a function, from which its threads and kernels follow.

Nothing here reads a clock, so a seeded run makes the same choices each time.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rltrain.capture.dispatch import OperationWatcher, tensors_in

MULTIPLICATIONS_PER_THREAD = 20_000_000  # below this, waking a thread costs more than it saves
# torch convolves about twice as fast as a replay. From so many multiplications that outweighs the
# cost of Python: in one convolution of a forward pass, or in all whose gradient an update takes.
LARGE_CONVOLUTION, LARGE_GRADIENTS = 15_000_000, 150_000_000


class Workload(OperationWatcher):
    """While entered, runs torch operations as usual, and sums up what they compute."""

    def __init__(self) -> None:
        super().__init__()
        self.largest_product = 0  # multiplications, in one matrix product or convolution
        self._largest_convolution = self._convolution_gradients = 0
        self._needs_torch = False  # for bfloat16 or a pooling's gradient, which a replay lacks

    @property
    def is_quicker_in_torch(self) -> bool:
        if self._convolution_gradients:
            return self._needs_torch or self._convolution_gradients >= LARGE_GRADIENTS
        return self._needs_torch or self._largest_convolution >= LARGE_CONVOLUTION

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, result = func.overloadpacket.__name__, func(*args, **kwargs or {})
        if name in ("mm", "bmm", "addmm"):
            self.largest_product = max(self.largest_product, result.numel() * args[-1].shape[-2])
        elif name == "convolution":
            multiplications = result.numel() * math.prod(args[1].shape[1:])
            self.largest_product = max(self.largest_product, multiplications)
            self._largest_convolution = max(self._largest_convolution, multiplications)
        elif name == "convolution_backward":
            self._convolution_gradients += args[0].numel() * math.prod(args[2].shape[1:])
        self._needs_torch |= name == "max_pool2d_with_indices_backward"
        self._needs_torch |= any(each.dtype == torch.bfloat16 for each in tensors_in(result))
        return result


def threads_for(multiplications: int, most: int) -> int:
    """How many threads are worth using for matrix products of this size."""
    return max(1, min(most, multiplications // MULTIPLICATIONS_PER_THREAD))
