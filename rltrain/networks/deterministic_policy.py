"""DDPG's policy: one action for each state, explored by adding noise to it."""

import numpy as np
import torch
from torch import Tensor

from rltrain.config.hyperparameters import DDPGSettings
from rltrain.config.network import NetworkSettings
from rltrain.maths.distributions import FORBIDDEN, best_choices, split_branches
from rltrain.networks.layers import scaled_dense
from rltrain.networks.policy import Choice, Policy
from rltrain.specs import Array, BehaviorSpec


class DeterministicPolicy(Policy):
    """To the critic, a branch is a vector of probabilities; the environment gets its largest."""

    stochastic = False

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, hyper: DDPGSettings) -> None:
        super().__init__(spec, settings)
        self.hyper, self.sample_size = hyper, self.noise_size
        self.mean = scaled_dense(self.body.size, spec.actions.continuous_size, gain=0.2)
        self.logits = scaled_dense(self.body.size, spec.actions.mask_size, gain=0.1)

    def action(self, features: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
        """As a critic takes it: the continuous part, then each branch's Gumbel-softmax."""
        added, gumbel = self.split_noise(noise)
        continuous = (self.mean(features).tanh() + added).clamp(-1, 1)
        scores = torch.where(mask, self.logits(features) + gumbel, FORBIDDEN)
        branches = split_branches(scores, self.spec.actions.branches)
        return torch.cat([continuous, *(branch.softmax(-1) for branch in branches)], -1)

    def choose(self, features: Tensor, mask: Tensor, noise: Tensor) -> Choice:
        action = self.action(features, mask, noise)
        continuous, probabilities = self.split_noise(action)
        discrete = best_choices(probabilities, mask, self.spec.actions.branches)
        return Choice(continuous, discrete, action, noise[:, :0])

    def cloning_outputs(self, features: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean(features).tanh(), self.logits(features)

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        hyper, size = self.hyper, self.spec.actions.continuous_size
        noise = super().draw_noise(random, previous, step)
        added = noise[:, :size]  # standard normal so far
        if step < hyper.buffer_init_steps:  # untrained actions are near zero, so these are uniform
            added[:] = random.uniform(-1, 1, added.shape)
        elif hyper.noise == "uniform":
            added[:] = random.uniform(-hyper.noise_scale, hyper.noise_scale, added.shape)
        else:
            added *= hyper.noise_scale
            if hyper.noise == "clipped_normal":
                added.clip(-hyper.noise_clip, hyper.noise_clip, out=added)
            elif hyper.noise == "ornstein_uhlenbeck":
                added += (1 - hyper.noise_theta) * previous[:, :size]
        return noise
