"""Actions as critics take them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rltrain.maths.distributions import LOG_SQRT_TAU


def one_hot(discrete: Tensor, branches: Sequence[int]) -> Tensor:  # [..., sum of the branches]
    choices = [torch.arange(size, device=discrete.device) for size in branches]
    parts = [discrete[..., n : n + 1] == each for n, each in enumerate(choices)]
    return torch.cat([discrete[..., :0].bool(), *parts], -1).to(torch.get_default_dtype())


def squashed_log_prob(noise: Tensor, log_std: Tensor, sample: Tensor) -> Tensor:  # [...]
    """Of tanh(sample), where sample = mean + std * noise (Haarnoja et al. 2018, eq. 21)."""
    # log(1 - tanh^2), in a form that still has a gradient where tanh has rounded to 1.
    # Otherwise nothing would bring a saturated action back.
    size = sample.abs()
    log_slope = 2 * (math.log(2) - size - (1 + (-2 * size).exp()).log())
    return -(0.5 * noise.square() + LOG_SQRT_TAU + log_std + log_slope).sum(-1)
