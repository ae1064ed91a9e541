"""Gradient accumulation: computing a large minibatch in parts that fit a CPU's cache.

The result is that of the whole minibatch. It comes sooner, and takes a fraction of the memory.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.base import Transitions
from rltrain.capture.captured import Captured
from rltrain.config.network import NetworkSettings
from rltrain.networks.images import stored_spec
from rltrain.networks.policy import Policy
from rltrain.networks.precision import MixedPrecision
from rltrain.pytree import leaves_of, map_leaves
from rltrain.specs import Array
from rltrain.threads import ThreadGroup

NUMBERS_IN_CACHE = 1_500_000  # inputs and activations of one part
BFLOAT16_GROWTH = 2.3  # of a part, whose numbers take half the room, but which casts all weights
FEWEST_ROWS = 32  # below which a part's fixed costs outweigh the gain


def rows_in_cache(policy: Policy, settings: NetworkSettings) -> int:
    """The most steps that one part of a minibatch is to hold.

    A GPU takes them all at once. So does a user's module, which may draw random numbers or keep
    statistics of its batch.
    """
    if policy.device.type != "cpu" or settings.body or settings.encoders:
        return sys.maxsize
    sensors = stored_spec(policy.spec, settings).observations
    observed = sum(math.prod(sensor.shape) for sensor in sensors)
    hidden = sum(settings.widths) + sum(settings.for_role("critic").widths)
    return max(FEWEST_ROWS, NUMBERS_IN_CACHE // (observed + hidden))


class PerStep(NamedTuple):
    """Marks a result that has a value for each step. Any other is a mean over the valid steps."""

    values: Tensor  # [T, B]


class Accumulator:
    """Calls a captured function on the parts of a large minibatch, and combines the results.

    Each core takes whole parts, which is quicker than sharing every operation.
    """

    def __init__(self, most_rows: int, growth: float = 1) -> None:
        self.most_rows = most_rows  # of a minibatch that is not split
        self._growth = growth  # how many times as many a part may have
        self._threads = ThreadGroup()
        self._by_thread: list[Captured[Any]] = []

    @classmethod
    def for_policy(cls, policy: Policy, settings: NetworkSettings) -> Self:
        is_mixed = MixedPrecision.applies(policy.device, policy.body.encoder.tolerates_rounding)
        return cls(rows_in_cache(policy, settings), BFLOAT16_GROWTH if is_mixed else 1)

    def mean(
        self,
        function: Captured[Any],  # the same at every call
        arguments: Callable[[Array, Array], tuple[object, ...]],
        positions: Array,  # [T, B]
        valid: Array,  # [T, B] zero for padding
        rows_per_step: int = 1,  # more where a step brings its teammates' rows
    ) -> Sequence[Any]:
        """The results of `function(*arguments(positions, valid))`.

        For each part, `arguments` gets some columns of `positions` and the same ones of `valid`.
        """
        threads, width = function.backend.threads, positions.shape[1]
        most_steps = max(1, self.most_rows // rows_per_step)
        if positions.size <= most_steps or width == 1:
            return function(*arguments(positions, valid))
        self._by_thread = self._by_thread or [
            Captured(function.function, function.device, function.backend.for_one_thread())
            for _ in range(threads)
        ]
        # All parts have one shape, so that one recording serves them. The last may be padded.
        parts = threads * math.ceil(positions.size / threads / most_steps / self._growth)
        size = math.ceil(width / parts)
        padding = (0, 0), (0, -width % size)
        positions, valid = np.pad(positions, padding, "edge"), np.pad(valid, padding)
        starts = range(0, width, size)
        totals: list[list[Any]] = [[] for _ in starts[:threads]]

        def add_up(thread: int) -> None:
            for start in starts[thread::threads]:
                part = np.s_[:, start : start + size]
                results = self._by_thread[thread](*arguments(positions[part], valid[part]))
                totals[thread] = totals[thread] or [_zeros_for(each, width) for each in results]
                share = float(valid[part].sum() / valid.sum())
                for total, result in zip(totals[thread], results, strict=True):
                    if isinstance(result, PerStep):
                        total.values[part] = result.values[:, : width - start]
                    else:
                        total.add_(result, alpha=share)

        self._threads.run([partial(add_up, thread) for thread in range(len(totals))])
        first, *others = map(tuple, totals)
        for other in others:
            for total, term in zip(leaves_of(first), leaves_of(other), strict=True):
                total.add_(term)
        return first

    def mean_of_transitions(
        self,
        function: Captured[Any],
        batch: Transitions[Array],
        *others: Array | float,  # [T, B, ...] each, or a number
    ) -> Sequence[Any]:
        """The results of `function(batch, *others)`."""
        if batch.valid.size <= self.most_rows:
            return function(batch, *others)

        def arguments(columns: Array, valid: Array) -> tuple[object, ...]:
            def part_of(steps: Any) -> Any:
                return steps.take(columns[0], axis=1) if np.ndim(steps) else steps

            by_step = batch.rows, batch.following, batch.reward, batch.discount
            rows, following, reward, discount = map_leaves(part_of, by_step)
            importance = batch.importance[columns[0]]
            part = Transitions(rows, following, reward, discount, valid, importance)
            return part, *map(part_of, others)

        return self.mean(function, arguments, np.indices(batch.valid.shape)[1], batch.valid)


def _zeros_for(result: Tensor | PerStep, width: int) -> Tensor | PerStep:
    """Where the parts' results are added up, for a whole minibatch of `width` sequences."""
    if isinstance(result, PerStep):
        return PerStep(result.values.new_zeros(len(result.values), width))
    return torch.zeros_like(result)
