"""ACER's policy, which stores its whole distribution with each action, and its critic."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rltrain.config.network import NetworkSettings
from rltrain.maths.distributions import Distribution, best_choices
from rltrain.networks.body import build_body
from rltrain.networks.layers import dense, perceptron, scaled_dense
from rltrain.networks.policy import Choice, Policy
from rltrain.specs import BehaviorSpec

LEAST_VARIANCE = 1e-4
LARGEST_SPREAD = 20.0  # before the softplus, whose exponential must stay finite


class ACERPolicy(Policy):
    """A Gaussian whose spread depends on the state, and a softmax per branch.

    Its samples are kept as drawn, and clipped only for the environment.
    """

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        super().__init__(spec, settings)
        size, choices = spec.actions.continuous_size, spec.actions.mask_size
        self.mean = scaled_dense(self.body.size, size, gain=0.2)
        self.spread = scaled_dense(self.body.size, size, gain=0.2)
        self.logits = scaled_dense(self.body.size, choices, gain=0.1)
        self.parts = size, size, choices
        self.sample_size, self.info_size = size, sum(self.parts)

    def statistics(self, features: Tensor) -> Tensor:  # [..., 2A + C]
        """All that defines the distribution: means, log deviations and logits."""
        spread = self.spread(features).clamp(-LARGEST_SPREAD, LARGEST_SPREAD)
        log_std = 0.5 * ((1 + spread.exp()).log() + LEAST_VARIANCE).log()  # variance by softplus
        return torch.cat([self.mean(features), log_std, self.logits(features)], -1)

    def distribution(self, statistics: Tensor, mask: Tensor) -> Distribution:
        mean, log_std, logits = statistics.split_with_sizes(self.parts, -1)
        return Distribution.masked(mean, log_std, logits, mask, self.spec.actions.branches)

    def draw(
        self, distribution: Distribution, mask: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The continuous sample and the choices to which this noise leads."""
        normal, gumbel = self.split_noise(noise)
        scores = distribution.flat_log_probs() + gumbel
        return distribution.shifted(normal), best_choices(scores, mask, self.spec.actions.branches)

    def choose(self, features: Tensor, mask: Tensor, noise: Tensor) -> Choice:
        statistics = self.statistics(features)
        sample, discrete = self.draw(self.distribution(statistics, mask), mask, noise)
        return Choice(sample.clamp(-1, 1), discrete, sample, statistics)

    def cloning_outputs(self, features: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std, logits = self.statistics(features).split_with_sizes(self.parts, -1)
        return mean + log_std.exp() * normal, logits


class Estimate(NamedTuple):
    """The terms of Q, for each of S signals."""

    base: Tensor  # [T, B, S]
    choices: Tensor  # [T, B, S, C] what each choice of each branch adds
    continuous: Tensor  # [K, T, B, S] what each of K continuous actions adds, up to a constant

    def discrete(self, probabilities: Tensor) -> Tensor:  # [T, B, C] -> [T, B, S]
        """The expected Q of choices with these probabilities, and an average continuous action."""
        return self.base + (self.choices * probabilities[..., None, :]).sum(-1)


class DuelingCritic(nn.Module):
    """Q as a sum over the parts of an action, so that branches need no product."""

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, signals: int, shared_size: int = 0
    ) -> None:
        """With `shared_size` it has no body, and reads so many features of the policy's."""
        super().__init__()
        self.body = None if shared_size else build_body(spec, settings, "critic")
        features, size = self.body.size if self.body else shared_size, spec.actions.continuous_size
        self.base = dense(features, signals)
        self.choices = scaled_dense(features, signals * spec.actions.mask_size, gain=0.1)
        self.outputs = signals, spec.actions.mask_size
        self.advantage = None
        if size:
            own = settings.for_role("critic")
            width = own.widths[-1]
            hidden = perceptron(features + size, [width], own.activation, normalized=own.layer_norm)
            self.advantage = hidden.append(dense(width, signals))

    def forward(
        self,
        inputs: Sequence[Tensor],  # [T, B, *shape] each
        memory: Tensor,  # [B, memory_size]
        samples: Tensor,  # [K, T, B, A]
        shared: Tensor | None = None,  # [T, B, shared_size]
    ) -> Estimate:
        features = self.body(inputs, memory)[0] if self.body else shared
        assert features is not None
        base, choices = self.base(features), self.choices(features).unflatten(-1, self.outputs)
        if self.advantage is None:
            return Estimate(base, choices, base.new_zeros(len(samples), *base.shape))
        pairs = torch.cat([features.expand(len(samples), -1, -1, -1), samples.clamp(-1, 1)], -1)
        return Estimate(base, choices, self.advantage(pairs))
