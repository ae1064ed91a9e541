"""MADDPG's policy: K sub-policies, of which each agent draws one for an episode."""

from collections.abc import Sequence

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from rltrain.config.hyperparameters import MADDPGSettings
from rltrain.config.network import NetworkSettings
from rltrain.maths.distributions import best_choices
from rltrain.networks.deterministic_policy import DeterministicPolicy
from rltrain.networks.policy import Choice
from rltrain.specs import Array, BehaviorSpec


class Ensemble(DeterministicPolicy):
    """Several policies. This object is the first, which plays without noise and is exported.

    The draw is a one-hot vector. It travels at the end of the noise, and is kept as `policy_info`.
    """

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, hyper: MADDPGSettings
    ) -> None:
        super().__init__(spec, settings, hyper)
        settings = attrs.evolve(settings, normalize=False)  # the first one's inputs serve all
        self.others = nn.ModuleList(
            DeterministicPolicy(spec, settings, hyper) for _ in range(hyper.sub_policies - 1)
        )
        self.info_size = hyper.sub_policies
        self.noise_size += hyper.sub_policies

    def act(
        self,
        inputs: Sequence[Tensor],  # [T, B, *shape] for each sensor
        mask: Tensor,
        noise: Tensor,  # [T, B, sample_size]
        drawn: Tensor,  # [T, B, K]
    ) -> tuple[Tensor, Tensor]:
        """The action of each row's sub-policy, as a critic takes it, and its logits."""

        def of(policy: nn.Module) -> Tensor:
            assert isinstance(policy, DeterministicPolicy)
            features, _ = policy.body(inputs, noise[0, :, :0])
            return torch.cat([policy.action(features, mask, noise), policy.logits(features)], -1)

        outputs = of(self)
        for n, other in enumerate(self.others, 1):
            outputs = torch.where(drawn[..., n : n + 1] > 0, of(other), outputs)
        return outputs[..., : self.sample_size], outputs[..., self.sample_size :]

    def decide(
        self, observations: Sequence[Tensor], mask: Tensor, memory: Tensor, noise: Tensor
    ) -> tuple[Tensor, ...]:
        noise, drawn = noise[:, : self.sample_size], noise[:, self.sample_size :]
        inputs = [each[None] for each in self.preprocess(observations)]
        action = self.act(inputs, mask[None], noise[None], drawn[None])[0][0]
        continuous, probabilities = self.split_noise(action)
        discrete = best_choices(probabilities, mask, self.spec.actions.branches)
        return memory, *Choice(continuous, discrete, action, drawn)

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        kept, count = previous[:, self.sample_size :], self.info_size
        fresh = np.eye(count)[random.integers(count, size=len(previous))]
        drawn = np.where(kept.any(1, keepdims=True), kept, fresh)
        return np.concatenate([super().draw_noise(random, previous, step), drawn], 1)
