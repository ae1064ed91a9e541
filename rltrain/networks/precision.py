"""Computing the bulk of an update in bfloat16."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from rltrain.specs import ObservationSpec


def are_scaled(sensors: Sequence[ObservationSpec], normalize: bool) -> bool:
    """Whether every input is known to be near 1. bfloat16 would round 1000.3 and 1001 alike."""
    return all(each.dtype == "uint8" or (normalize and len(each.shape) == 1) for each in sensors)


class MixedPrecision:
    """Whether encoders and hidden layers, nearly all of the arithmetic, are computed in bfloat16.

    Memory and heads stay outside, so that log-probabilities, values and losses are never bfloat16.
    """

    device_types: frozenset[str] = frozenset()  # on which it is in force, throughout the process
    only_where_tolerated = False  # unless the user has asked for it
    # A CPU cannot replay bfloat16, so only a pass of so many multiplications gains from it.
    least_on_a_cpu = 64_000_000
    _is_suspended = ContextVar("is_suspended", default=False)

    @classmethod
    @contextmanager
    def suspended(cls) -> Iterator[None]:
        """Compute in full precision inside the block, on this thread alone."""
        token = cls._is_suspended.set(True)
        try:
            yield
        finally:
            cls._is_suspended.reset(token)

    @classmethod
    def applies(cls, device: torch.device, tolerates_rounding: bool) -> bool:
        """Whether a pass that is large enough would be in bfloat16."""
        is_safe = tolerates_rounding or not cls.only_where_tolerated
        return is_safe and device.type in cls.device_types and not cls._is_suspended.get()

    @classmethod
    def region(
        cls, module: nn.Module, inputs: Tensor, rows: int, tolerates_rounding: bool
    ) -> AbstractContextManager[Any]:
        """A context for those layers of a module. The caller casts their results back."""
        if not cls.applies(inputs.device, tolerates_rounding):
            return nullcontext()
        size = rows * sum(map(Tensor.numel, module.parameters()))
        if inputs.is_cpu and size < cls.least_on_a_cpu:
            return nullcontext()
        # bfloat16 has float32's range, so losses need no scaling. CUDA graphs forbid the cache.
        return torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False)
