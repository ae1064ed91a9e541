"""Gradient accumulation: computing a large minibatch in parts that fit a CPU's cache.

The result is that of the whole minibatch. It comes sooner, and takes a fraction of the memory.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from torch import Tensor, nn

from rltrain.algorithms.base import Transitions
from rltrain.capture.captured import Captured
from rltrain.config.behavior import NetworkSettings
from rltrain.networks.policy import Policy
from rltrain.pytree import map_leaves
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
    """Calls a captured function on the parts of a large minibatch, and combines the results.

    A result is a mean over the valid steps, unless it is a [T, B] matrix, with a value for each.
    Each core takes whole parts, which is quicker than sharing every operation.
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
                results = self._by_thread[thread](*arguments(positions[part], valid[part]))
                terms = [
                    _placed(each, start, width) if each.ndim == 2 else each for each in results
                ]
                share = float(valid[part].sum() / valid.sum())
                totals[thread] = _added(totals[thread], terms, share)

        self._threads.run([partial(add_up, thread) for thread in range(len(totals))])
        return reduce(_added, totals)

    def mean_of_transitions(
        self,
        whole: Captured[Any],
        batch: Transitions[Array],
        *others: Array | float,  # [T, B, ...] each, or a number
        most_rows: int,
    ) -> Sequence[Tensor]:
        """The results of `whole(batch, *others)`."""
        if batch.valid.size <= most_rows:
            return whole(batch, *others)

        def arguments(columns: Array, valid: Array) -> tuple[object, ...]:
            def part(x: Any) -> Any:  # importance is the one array without the axis T
                return x.take(columns[0], min(1, x.ndim - 1)) if np.ndim(x) else x

            some, *rest = map_leaves(part, (batch, *others))
            return some._replace(valid=valid), *rest

        return self.mean(whole, arguments, np.indices(batch.valid.shape)[1], batch.valid, most_rows)


def _placed(part: Tensor, start: int, width: int) -> Tensor:  # -> [T, width], zero elsewhere
    return nn.functional.pad(part, (start, width - start - part.shape[1]))  # which may also cut


def _added(totals: list[Tensor], terms: Sequence[Tensor], share: float = 1) -> list[Tensor]:
    shared = [(each, 1 if each.ndim == 2 else share) for each in terms]
    if not totals:
        return [each * factor for each, factor in shared]
    return [total.add_(x, alpha=factor) for total, (x, factor) in zip(totals, shared, strict=True)]
