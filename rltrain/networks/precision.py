"""Mixed precision, which covers encoders and hidden layers: nearly all of the arithmetic.

Memory and heads stay outside, so that log-probabilities, values and losses are never bfloat16.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


class MixedPrecision:
    device_type: str | None = None  # on which it is in force, throughout the process

    @classmethod
    def region(cls) -> AbstractContextManager[Any]:
        """The caller casts what leaves it back to the weights' type."""
        if cls.device_type is None:
            return nullcontext()
        # bfloat16 has float32's range, so losses need no scaling. CUDA graphs forbid the cache.
        return torch.autocast(cls.device_type, torch.bfloat16, cache_enabled=False)
