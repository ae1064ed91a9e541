"""The distribution of a hybrid action: independent Gaussians, and a softmax for each branch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

FORBIDDEN = -1e8  # a masked logit; finite, so that a fully masked branch gives no NaN
LOG_SQRT_TAU = 0.5 * math.log(math.tau)


def split_branches(flat: Tensor, branches: Sequence[int]) -> Sequence[Tensor]:
    """Cut [..., sum of the branches] into one tensor for each branch."""
    return flat.split_with_sizes(branches, -1)


def largest_entropies(mask: Tensor, branches: Sequence[int]) -> list[Tensor]:  # [...] each
    """The most entropy that each branch can have, where `mask` is 1 for an allowed choice."""
    return [each.sum(-1).clamp(min=1).log() for each in split_branches(mask, branches)]


def best_choices(scores: Tensor, mask: Tensor, branches: Sequence[int]) -> Tensor:
    """The allowed choice with the highest score in each branch: [..., branches]."""
    allowed = split_branches(torch.where(mask, scores, FORBIDDEN), branches)
    choices = [branch.argmax(-1, keepdim=True) for branch in allowed]
    return torch.cat([mask[..., :0].long(), *choices], -1)


def chosen(branches: Sequence[Tensor], discrete: Tensor) -> list[Tensor]:
    """Each branch's entry for the choice that was made in it, as [..., 1]."""
    return [each.gather(-1, discrete[..., n : n + 1]) for n, each in enumerate(branches)]


class Distribution(NamedTuple):
    """Either part may be empty."""

    mean: Tensor  # [..., A]
    log_std: Tensor  # [..., A], or [A] for all alike
    branches: Sequence[Tensor]  # [..., choices] log-probabilities

    @classmethod
    def masked(
        cls, mean: Tensor, log_std: Tensor, logits: Tensor, mask: Tensor, sizes: Sequence[int]
    ) -> "Distribution":
        allowed = split_branches(torch.where(mask, logits, FORBIDDEN), sizes)
        return cls(mean, log_std, [branch.log_softmax(-1) for branch in allowed])

    def shifted(self, noise: Tensor) -> Tensor:
        """The continuous sample to which standard normal noise leads."""
        return self.mean + self.log_std.exp() * noise

    def log_prob(self, sample: Tensor, discrete: Tensor) -> Tensor:  # [..., A + branches]
        """One log-probability for each continuous dimension and each branch."""
        distance = (sample - self.mean) * (-self.log_std).exp()
        gaussian = -0.5 * distance.square() - (self.log_std + LOG_SQRT_TAU)
        return torch.cat([gaussian, *chosen(self.branches, discrete)], -1)

    def flat_log_probs(self) -> Tensor:  # [..., sum of the branches]
        return torch.cat([self.mean[..., :0], *self.branches], -1)

    def branch_entropies(self) -> list[Tensor]:
        return [-(branch.exp() * branch).sum(-1) for branch in self.branches]

    def entropy(self) -> Tensor:  # broadcasts to [...]
        """The mean over dimensions plus the sum over branches, to which `beta` is tuned."""
        dimensions = self.log_std + (0.5 + LOG_SQRT_TAU)
        return sum(self.branch_entropies(), dimensions.sum(-1) / max(1, self.mean.shape[-1]))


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
