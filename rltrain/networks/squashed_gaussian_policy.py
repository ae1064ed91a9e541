"""SAC's policy: a Gaussian whose spread depends on the state, squashed by tanh."""

from torch import Tensor

from rltrain.config.network import NetworkSettings
from rltrain.maths.distributions import Distribution, best_choices
from rltrain.networks.layers import scaled_dense
from rltrain.networks.policy import Choice, Policy
from rltrain.specs import BehaviorSpec

LOG_STD_RANGE = -20.0, 2.0


class SquashedGaussianPolicy(Policy):
    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, *, residual: bool = False
    ) -> None:
        super().__init__(spec, settings, residual=residual)
        self.mean = scaled_dense(self.body.size, spec.actions.continuous_size, gain=0.2)
        self.log_std = scaled_dense(self.body.size, spec.actions.continuous_size, gain=0.2)
        self.logits = scaled_dense(self.body.size, spec.actions.mask_size, gain=0.1)

    def distribution(self, features: Tensor, mask: Tensor) -> Distribution:
        """Of the continuous actions before they are squashed."""
        mean, log_std = self.mean(features), self.log_std(features).clamp(*LOG_STD_RANGE)
        branches = self.spec.actions.branches
        return Distribution.masked(mean, log_std, self.logits(features), mask, branches)

    def choose(self, features: Tensor, mask: Tensor, noise: Tensor) -> Choice:
        distribution, (normal, gumbel) = self.distribution(features, mask), self.split_noise(noise)
        scores = distribution.flat_log_probs() + gumbel
        discrete = best_choices(scores, mask, self.spec.actions.branches)
        return Choice(distribution.shifted(normal).tanh(), discrete, noise[:, :0], noise[:, :0])

    def cloning_outputs(self, features: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        spread = self.log_std(features).clamp(*LOG_STD_RANGE).exp()
        return (self.mean(features) + spread * normal).tanh(), self.logits(features)
