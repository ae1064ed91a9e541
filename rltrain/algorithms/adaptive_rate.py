"""Learning rates that follow the KL divergence from the policy that acted."""

import torch
from torch import Tensor, nn

FACTOR_STEP = 1.5
LARGEST_FACTOR = 30.0  # by which the scheduled rate may be raised or lowered
HIGHEST_RATE = 0.01  # to which it may be raised
STEEPEST_CUT, STEEPEST_RECOVERY = 0.7, 1.2  # of a limited rate, in one round


class AdaptiveKLRate(nn.Module):
    """Steers the rate of each minibatch toward a target divergence (Rudin et al. 2022).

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


class KLRateLimit(nn.Module):
    """Holds the rate down for as long as rounds of updates would move the policy too far.

    As a Gaussian policy narrows, the same change of its mean is an ever larger divergence. At a
    fixed rate, each round would in the end undo what the last had learned.
    """

    highest_rate: Tensor

    def __init__(self, max_kl: float) -> None:
        super().__init__()
        self.max_kl = max_kl
        self.register_buffer("highest_rate", torch.tensor(1.0))

    def rate(self, scheduled_rate: float) -> float:
        return min(scheduled_rate, self.highest_rate.item())

    def follow(self, scheduled_rate: float, kl: float) -> None:
        """Take in the mean divergence of a round."""
        rate = self.rate(scheduled_rate)
        if kl > self.max_kl or rate < scheduled_rate:
            # The divergence grows as the rate's square, so this goes half of the way.
            change = (self.max_kl / kl) ** 0.25 if kl > 0 else STEEPEST_RECOVERY
            self.highest_rate.fill_(rate * min(max(STEEPEST_CUT, change), STEEPEST_RECOVERY))
