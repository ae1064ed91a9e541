"""Bringing rewards to a size that a critic learns well, whatever the game pays."""

import torch
from torch import Tensor, nn

from rltrain.maths.returns import linked_sum
from rltrain.specs import Array


class RewardScale(nn.Module):
    """The root mean square of all discounted returns so far, each up to its trajectory's end.

    All signals share it, so that their strengths keep their meaning.
    """

    count: Tensor
    mean_square: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean_square", torch.tensor(0.0))

    def update(self, reward: Array, discount: Array, successor: Array) -> float:
        """Take in a rollout's [N, S] rewards and discounts, and return what to divide them by."""
        columns = reward, discount * (successor >= 0)[:, None], successor
        returns = linked_sum(*map(torch.from_numpy, columns)).sum(-1)
        self.count += len(returns)
        share = len(returns) / int(self.count)
        self.mean_square += share * (float(returns.square().mean()) - self.mean_square)
        return float(self.mean_square.sqrt()) or 1.0
