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


def regression_loss(error: Tensor, kind: str) -> Tensor:
    """Half the squared error; `huber` continues it as a straight line beyond an error of 1."""
    slope = error.detach().clamp(-1, 1) if kind == "huber" else error.detach()
    return slope * (error - 0.5 * slope)


def hysteretic_target(target: Tensor, value: Tensor, increase: float, decrease: float) -> Tensor:
    """A target moved toward the value, so that good and bad news count at different rates."""
    error = target - value.detach()
    return target + torch.where(error > 0, increase - 1, decrease - 1) * error


def project_onto_atoms(
    moved: Tensor,  # [..., Z] where each atom's mass now lies
    mass: Tensor,  # [..., Z]
    atoms: Tensor,  # [Z] ascending
) -> Tensor:  # [..., Z]
    """Share each mass between the two atoms beside it (Bellemare et al. 2017, eq. 7)."""
    # How much of each mass lies beyond each atom but the last: [..., Z, Z - 1]
    share = ((moved[..., None] - atoms[:-1]) * (1 / (atoms[1:] - atoms[:-1]))).clamp(0, 1)
    beyond, total = (mass[..., None, :] @ share)[..., 0, :], mass.sum(-1, keepdim=True)
    return torch.cat([total, beyond], -1) - torch.cat([beyond, torch.zeros_like(total)], -1)


def project_onto_even_atoms(
    moved: Tensor,  # [..., Z] where each atom's mass now lies
    mass: Tensor,  # [..., Z]
    bound: float,  # the atoms lie evenly from minus this to this
) -> Tensor:  # [..., Z]
    """`project_onto_atoms` for even atoms, whose neighbours can be found in Z steps and not Z^2."""
    last = mass.shape[-1] - 1
    position = ((moved + bound) * (last / (2 * bound))).clamp(0, last)
    below = position.clamp(max=last - 0.5).long()
    upper_share = mass * (position - below.to(position.dtype))
    lower = torch.zeros_like(mass).scatter_add(-1, below, mass - upper_share)
    return lower.scatter_add(-1, below + 1, upper_share)
