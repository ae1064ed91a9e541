"""A learning rate that follows the KL divergence of each minibatch (Rudin et al. 2022)."""

import torch
from torch import Tensor, nn

FACTOR_STEP = 1.5
LARGEST_FACTOR = 30.0  # by which the scheduled rate may be raised or lowered
HIGHEST_RATE = 0.01  # to which it may be raised


class AdaptiveKLRate(nn.Module):
    """Slows learning when the policy has moved too far from the one that acted, and the reverse.

    It adapts a factor on the scheduled rate, and so makes up for a falling schedule until the
    factor is at its limit.
    """

    factor: Tensor

    def __init__(self, target_kl: float) -> None:
        super().__init__()
        self.target_kl = target_kl
        self.register_buffer("factor", torch.tensor(1.0))

    def rate(self, scheduled_rate: float, kl: Tensor) -> float:
        """The learning rate for a minibatch on which the KL divergence is `kl`."""
        excess, factor = kl.item() / self.target_kl, self.factor.item()
        if excess > 2:
            factor *= 1 / FACTOR_STEP
        elif excess < 0.5:
            factor *= FACTOR_STEP
        if factor > 1 and factor * scheduled_rate > HIGHEST_RATE:
            factor = max(1, HIGHEST_RATE / scheduled_rate)
        self.factor.fill_(min(max(factor, 1 / LARGEST_FACTOR), LARGEST_FACTOR))
        return scheduled_rate * self.factor.item()
