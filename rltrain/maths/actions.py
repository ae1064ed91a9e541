"""Actions as critics take them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rltrain.maths.distributions import LOG_SQRT_TAU


def one_hot(discrete: Tensor, branches: Sequence[int]) -> Tensor:  # [..., sum of the branches]
    choices = [torch.arange(size, device=discrete.device) for size in branches]
    parts = [discrete[..., n : n + 1] == each for n, each in enumerate(choices)]
    return torch.cat([discrete[..., :0].bool(), *parts], -1).to(torch.get_default_dtype())


def squashed_log_prob(noise: Tensor, log_std: Tensor, action: Tensor) -> Tensor:  # [...]
    """Of action = tanh(mean + std * noise) (Haarnoja et al. 2018, eq. 21)."""
    slope = 1 - action.square() + 1e-6
    return -(0.5 * noise.square() + LOG_SQRT_TAU + log_std + slope.log()).sum(-1)
