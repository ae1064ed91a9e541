"""Three ways to bring returns of any size into the range that a critic learns well.

RewardScale  PPO's `normalize_rewards`  divides each rollout's rewards
PopArt       PPO's `normalize_values`   standardises the critic's targets, and keeps its values
ReturnScale  FlashSAC                   divides replayed rewards by a number that never falls

All reward signals share one divisor, so that their strengths keep their meaning.
"""

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.maths.returns import linked_sum
from rltrain.specs import Array

POP_ART_RATE = 0.1  # the weight of the newest rollout
# The largest return seen is scaled to at most this. FlashSAC's atoms reach a little further, since
# bootstrapping past a time limit leads to values above any return that was seen.
LARGEST_RETURN = 4.0


class FixedRewardScale(nn.Module):
    """Leaves rewards as they are."""

    def update(self, reward: Array, discount: Array, successor: Array) -> float:
        """Take in a rollout's [N, S] rewards and discounts, and return what to divide them by."""
        return 1.0


class RewardScale(FixedRewardScale):
    """The root mean square of all discounted returns so far, each up to its trajectory's end."""

    count: Tensor
    mean_square: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean_square", torch.tensor(0.0))

    def update(self, reward: Array, discount: Array, successor: Array) -> float:
        columns = reward, discount * (successor >= 0)[:, None], successor
        returns = linked_sum(*map(torch.from_numpy, columns)).sum(-1)
        self.count += len(returns)
        share = len(returns) / int(self.count)
        self.mean_square += share * (float(returns.square().mean()) - self.mean_square)
        return float(self.mean_square.sqrt()) or 1.0


class FixedValueScale(nn.Module):
    """Has the critic's outputs be the returns themselves."""

    def scaled(self, returns: Array) -> Array:  # [..., S]
        """The critic's outputs that stand for these returns."""
        return returns

    def unscaled(self, outputs: Array) -> Array:  # [..., S]
        return outputs

    def update(self, targets: Array, head: nn.Linear) -> None:  # [N, S]
        """Move toward these targets, and change the critic's last layer so that its values stay."""


class PopArt(FixedValueScale):
    """The running mean and deviation of each signal's value targets (van Hasselt et al. 2016)."""

    rounds: Tensor
    mean: Tensor  # [S]
    deviation: Tensor  # [S]

    def __init__(self, signals: int) -> None:
        super().__init__()
        self.register_buffer("rounds", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(signals))
        self.register_buffer("deviation", torch.ones(signals))

    def scaled(self, returns: Array) -> Array:
        return (returns - self.mean.numpy(force=True)) / self.deviation.numpy(force=True)

    def unscaled(self, outputs: Array) -> Array:
        if not self.rounds:  # an untrained critic's outputs would drown small rewards
            return np.zeros_like(outputs)
        return outputs * self.deviation.numpy(force=True) + self.mean.numpy(force=True)

    @torch.no_grad()
    def update(self, targets: Array, head: nn.Linear) -> None:  # [N, S]
        variance, mean = torch.var_mean(torch.from_numpy(targets).to(self.mean), 0, correction=0)
        share = max(POP_ART_RATE, 1 / (int(self.rounds) + 1))
        shift = share * (mean - self.mean)
        old_part = (1 - share) * (self.deviation.square() + shift * (mean - self.mean))
        deviation = (old_part + share * variance).sqrt()
        deviation = deviation.maximum(1e-4 * mean.abs() + 1e-8)  # above the error of rounding
        if self.rounds:
            head.weight *= (self.deviation / deviation)[:, None]
            head.bias.copy_((head.bias * self.deviation - shift) / deviation)
        else:  # whatever it was started from, it knew nothing of this scale
            head.weight.zero_()
            head.bias.zero_()
        self.rounds += 1
        self.mean += shift
        self.deviation.copy_(deviation)


class ReturnScale(nn.Module):
    """The deviation of the returns, or more if the largest return would not fit the critic's atoms.

    Rewards are stored as they came, so that old ones follow a change of the scale.
    """

    deviation: Tensor
    largest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("deviation", torch.tensor(0.0))
        self.register_buffer("largest", torch.tensor(0.0))

    def add(self, returns: Array) -> None:  # [N, S] discounted
        """The scale never shrinks, since the critics would have to relearn every value."""
        self.deviation.clamp_(min=float(returns.std(0).max()))
        self.largest.clamp_(min=float(np.abs(returns).max()))

    def unit(self, at_least: float) -> float:
        """`at_least` is the size of a return that has to fit, whether or not it was added."""
        self.largest.clamp_(min=at_least)
        return max(self.deviation.item(), self.largest.item() / LARGEST_RETURN) or 1.0
