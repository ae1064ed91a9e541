"""The weights and optimiser statistics that asynchronous workers share, without locks."""

from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.base import Algorithm
from rltrain.networks.optimizer import Optimizer, Target

ALIGNMENT = 64  # bytes


class SharedWeights:
    """An algorithm's state, in a file that each process maps. The first to open it fills it."""

    def __init__(self, algorithm: Algorithm, path: Path) -> None:
        self._movers = [x for x in algorithm.modules() if isinstance(x, Optimizer | Target)]
        self._buffers = list(algorithm.buffers())
        self._own = [*(each.flat for each in self._movers), *self._buffers]
        starts = [0, *accumulate(each.nbytes + -each.nbytes % ALIGNMENT for each in self._own)]
        is_new = not path.exists()
        memory = torch.from_numpy(np.memmap(path, mode="w+" if is_new else "r+", shape=starts[-1]))
        self._shared: list[Tensor] = [
            memory[start : start + own.nbytes].view(own.dtype).view(own.shape)
            for own, start in zip(self._own, starts, strict=False)
        ]
        if is_new:
            for own, shared in zip(self._own, self._shared, strict=True):
                shared.copy_(own.cpu())

    def fetch(self) -> None:
        """Copy the shared state into the algorithm."""
        for own, shared in zip(self._own, self._shared, strict=True):
            own.copy_(shared)

    def join(self) -> None:
        """From now on, each update moves the shared weights, and then copies them."""
        self.fetch()
        shared = iter(self._shared)
        for mover in self._movers:
            mover.share(next(shared))
        for buffer in self._buffers:
            buffer.data = next(shared)
