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


def highest_rate_after(rate: float, scheduled: float, kl: float, max_kl: float) -> float | None:
    """The ceiling on the learning rate, after a round at `rate` whose mean divergence was `kl`.

    As a Gaussian policy narrows, the same change of its mean is an ever larger divergence. At a
    fixed rate, each round would in the end undo what the last had learned.
    """
    if kl <= max_kl and rate >= scheduled:
        return None
    # The divergence grows as the rate's square, so this goes half of the way.
    change = (max_kl / kl) ** 0.25 if kl > 0 else STEEPEST_RECOVERY
    lowest = scheduled / LARGEST_FACTOR  # a normaliser that moves causes divergence too
    return max(lowest, rate * min(max(STEEPEST_CUT, change), STEEPEST_RECOVERY))
