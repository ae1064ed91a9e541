"""Returns and advantages over rows that are linked in time, rather than laid out in a grid."""

import torch
from torch import Tensor


def linked_sum(
    term: Tensor,  # [N, S]
    factor: Tensor,  # [N, S], zero at the last row of each chain
    successor: Tensor,  # [N] the next row of the chain; any row where the factor is zero
) -> Tensor:  # [N, S]
    """Solve total = term + factor * total[successor], doubling the reach at each round."""
    total = term
    while factor.any():
        total = total + factor * total[successor]
        factor = factor * factor[successor]
        successor = successor[successor]
    return total


def generalized_advantage(
    reward: Tensor,  # [N, S]
    discount: Tensor,  # [N, S] gamma, or zero where the episode truly ended
    value: Tensor,  # [N, S]
    next_value: Tensor,  # [N, S]
    successor: Tensor,  # [N] the next row of the trajectory, or -1 at its last
    *,
    lambd: float,
) -> Tensor:  # [N, S]
    """GAE (Schulman et al. 2016, eq. 16)."""
    error = reward + discount * next_value - value
    return linked_sum(error, lambd * discount * (successor >= 0)[:, None], successor)


def standardized(advantage: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(advantage, correction=0)
    return (advantage - mean) / (deviation + 1e-10)


def explained_variance(estimate: Tensor, target: Tensor) -> float:
    """The share of the targets' variance that the estimates account for: 1 at best."""
    spread = float(target.var(correction=0))
    return 1 - float((target - estimate).var(correction=0)) / spread if spread else 0.0
