"""Losses. Each gives a value per step, so that masks and weights stay with the caller."""

import torch
from torch import Tensor


def clipped_policy_loss(
    log_prob: Tensor,  # of the action taken, under the policy being trained
    old_log_prob: Tensor,  # of the same action, under the policy that took it
    advantage: Tensor,
    clip: Tensor,
) -> Tensor:
    """PPO's pessimistic surrogate, negated (Schulman et al. 2017, eq. 7)."""
    ratio = (log_prob - old_log_prob).exp()
    # The smaller of the clipped and the plain surrogate: the ratio is bounded on one side only.
    bound = 1 + clip * advantage.sign()
    return -torch.where(ratio * advantage > bound * advantage, bound, ratio) * advantage


def masked_mean(loss: Tensor, valid: Tensor) -> Tensor:
    """The mean of [T, B] losses over the steps that are not padding."""
    return (loss * (valid / valid.sum())).sum()
