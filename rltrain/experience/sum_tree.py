"""Drawing in proportion to weights that keep changing."""

import numpy as np

from rltrain.specs import Array

WIDTH = 32  # children of a node: a wide tree needs few calls to numpy


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # from the leaves up, each [nodes above, WIDTH]
        while not self._levels or size > 1:
            size = -(-size // WIDTH)
            self._levels.append(np.zeros((size, WIDTH)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def __getitem__(self, leaves: Array) -> Array:
        return self._levels[0].ravel()[leaves]

    def __setitem__(self, nodes: Array, weights: Array) -> None:
        for level in self._levels:
            level.ravel()[nodes] = weights
            nodes = nodes // WIDTH
            weights = level[nodes].sum(1)  # summed afresh, so that no rounding builds up

    def clear(self) -> None:
        if self.total:  # writing to an empty tree would only make it take memory
            for level in self._levels:
                level[:] = 0

    def find(self, fractions: Array) -> Array:
        """The leaves that lie at these fractions of the total. Never one of weight zero."""
        mass, rows = fractions * self.total, np.arange(len(fractions))
        nodes = np.zeros(len(fractions), np.int64)
        for level in reversed(self._levels):
            weights = level[nodes]
            ends = weights.cumsum(1)
            # Rounding must not carry a draw outside the children that have weight.
            mass = np.minimum(np.maximum(mass, 0), np.nextafter(ends[:, -1], 0))
            child = (ends > mass[:, None]).argmax(1)
            mass -= ends[rows, child] - weights[rows, child]
            nodes = nodes * WIDTH + child
        return nodes
