"""Gradient accumulation: computing a large minibatch in parts that fit a CPU's cache.

The result is that of the whole minibatch. It comes sooner, and takes a fraction of the memory.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from torch import Tensor

from rltrain.capture.captured import Captured
from rltrain.config.behavior import NetworkSettings
from rltrain.networks.policy import Policy
from rltrain.specs import Array
from rltrain.threads import ThreadGroup

NUMBERS_IN_CACHE = 1_500_000  # inputs and activations of one part
FEWEST_ROWS = 32  # below which a part's fixed costs outweigh the gain


def rows_in_cache(policy: Policy, settings: NetworkSettings) -> int:
    """The most steps that one part of a minibatch is to hold.

    A GPU takes them all at once. So does a user's module, which may draw random numbers or keep
    statistics of its batch.
    """
    if policy.device.type != "cpu" or settings.body or settings.encoders:
        return sys.maxsize
    observed = sum(math.prod(sensor.shape) for sensor in policy.spec.observations)
    hidden = sum(settings.widths) + sum(settings.for_role("critic").widths)
    return max(FEWEST_ROWS, NUMBERS_IN_CACHE // (observed + hidden))


class Accumulator:
    """Calls a captured function, whose results must each be a mean over the valid steps.

    Each core takes whole parts of a large minibatch, which is quicker than sharing every operation.
    """

    def __init__(self) -> None:
        self._threads = ThreadGroup()
        self._by_thread: list[Captured[Any]] = []

    def mean(
        self,
        whole: Captured[Any],  # the same at every call
        arguments: Callable[[Array, Array], tuple[object, ...]],  # for a part of the next two
        positions: Array,  # [T, B]
        valid: Array,  # [T, B] zero for padding
        most_rows: int,
    ) -> Sequence[Tensor]:
        threads, width = whole.backend.threads, positions.shape[1]
        if positions.size <= most_rows or width == 1:
            return whole(*arguments(positions, valid))
        self._by_thread = self._by_thread or [
            Captured(whole.function, whole.device, whole.backend.for_one_thread())
            for _ in range(threads)
        ]
        # All parts have one shape, so that one recording serves them. The last may be padded.
        size = math.ceil(width / threads / math.ceil(positions.size / threads / max(1, most_rows)))
        padding = (0, 0), (0, -width % size)
        positions, valid = np.pad(positions, padding, "edge"), np.pad(valid, padding)
        starts = range(0, width, size)
        totals: list[list[Tensor]] = [[] for _ in starts[:threads]]

        def add_up(thread: int) -> None:
            for start in starts[thread::threads]:
                part = np.s_[:, start : start + size]
                means = self._by_thread[thread](*arguments(positions[part], valid[part]))
                totals[thread] = _added(totals[thread], means, valid[part].sum() / valid.sum())

        self._threads.run([partial(add_up, thread) for thread in range(len(totals))])
        return reduce(_added, totals)


def _added(totals: list[Tensor], terms: Sequence[Tensor], share: float = 1) -> list[Tensor]:
    if not totals:
        return [each * float(share) for each in terms]
    return [total.add_(each, alpha=float(share)) for total, each in zip(totals, terms, strict=True)]
