"""Policies: small objects that turn observations into actions, and can be copied."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.capture.captured import RowWise
from rltrain.config.network import NetworkSettings
from rltrain.maths.distributions import Distribution, best_choices
from rltrain.networks.body import build_body
from rltrain.networks.images import shrink_factors
from rltrain.networks.layers import scaled_dense
from rltrain.networks.precision import MixedPrecision
from rltrain.networks.previous_action import (
    encoded_action,
    previous_action_size,
    split_state,
)
from rltrain.networks.shared_encoder import EncodingPreprocessor
from rltrain.specs import Array, BehaviorSpec


class ActingPolicy(Protocol):
    """What an actor needs of a policy. Both a `Policy` and an exported model offer it."""

    spec: BehaviorSpec
    memory_size: int
    state_size: int  # what an agent keeps between steps: its memory, and any previous action
    noise_size: int
    stochastic: bool
    shrink_factors: list[int]  # by sensor; images are averaged down by them before it decides

    @property
    def has_previous_action(self) -> bool: ...

    def decider(self) -> Callable[..., list[Array]]:
        """`Policy.decide` for arrays, with the number of agents as a first argument."""

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array: ...


ACTION_RANGE = 3.0  # a Gaussian sample of this size is a full action


class Choice(NamedTuple):
    """An action, and what the policy knew when it took it."""

    continuous: Tensor  # [B, A] in [-1, 1], as the environment gets it
    discrete: Tensor  # [B, branches]
    sample: Tensor  # [B, sample_size] the action as it was drawn, if learning needs that
    policy_info: Tensor  # [B, info_size] whatever else learning needs, such as log-probabilities


class Policy(nn.Module, ABC):
    """A network that chooses actions.

    It draws no random numbers itself: it is given a row of noise for each agent, and zero noise
    gives the best action.
    """

    sample_size = info_size = 0
    stochastic = True  # otherwise its noise is only for exploring, and ends with training

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, *, residual: bool = False
    ) -> None:
        super().__init__()
        self.spec = spec
        self.preprocess = EncodingPreprocessor(spec, settings)
        self.shrink_factors = shrink_factors(spec, settings)
        self.body = build_body(spec, settings, "actor", residual=residual)
        self.memory_size = self.body.memory_size
        self.state_size = self.memory_size + previous_action_size(spec.actions, settings)
        self.noise_size = spec.actions.continuous_size + spec.actions.mask_size

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def has_previous_action(self) -> bool:
        return self.state_size > self.memory_size

    def decider(self) -> Callable[..., list[Array]]:
        """Acts in full precision, as the exported model does."""
        return RowWise(MixedPrecision.suspended()(self.decide), self.device)

    def forbid_rounding(self) -> None:
        """Stay out of bfloat16 in updates too, unless the user has asked for it."""
        self.preprocess.tolerates_rounding = self.body.encoder.tolerates_rounding = False

    def actor_parameters(self) -> list[nn.Parameter]:
        """All weights but those of the shared encoders, which the critics' loss is to train."""
        shared = set(self.preprocess.parameters())
        return [weight for weight in self.parameters() if weight not in shared]

    def decide(
        self, observations: Sequence[Tensor], mask: Tensor, memory: Tensor, noise: Tensor
    ) -> tuple[Tensor, ...]:
        """One step for a batch of agents: their next state, then the fields of a `Choice`.

        Images come as they are stored: averaged down by `shrink_factors`.
        """
        features, memory = self.perceive(observations, memory)
        choice = self.choose(features, mask, noise)
        if self.has_previous_action:
            action = encoded_action(choice.continuous, choice.discrete, self.spec.actions)
            memory = torch.cat([memory, action], -1)
        return memory, *choice

    def perceive(self, observations: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """The features of one step, and the LSTM's next memory."""
        observations, memory = split_state(observations, state, self.memory_size)
        features, memory = self.body([x[None] for x in self.preprocess(observations)], memory)
        return features[0], memory

    @abstractmethod
    def choose(self, features: Tensor, mask: Tensor, noise: Tensor) -> Choice: ...

    @abstractmethod
    def cloning_outputs(self, features: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        """For cloning: a continuous action on the environment's scale, and the choices' logits."""

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        """New noise for each agent. Its `previous` row is zero as an episode begins.

        Here it is normal for continuous actions, and Gumbel for choices: the largest of
        logits plus Gumbel noise is a sample of their softmax.
        """
        count, actions = len(previous), self.spec.actions
        normal = random.standard_normal((count, actions.continuous_size))
        return np.concatenate([normal, random.gumbel(size=(count, actions.mask_size))], 1)

    def split_noise(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        size = self.spec.actions.continuous_size
        return noise[..., :size], noise[..., size : size + self.spec.actions.mask_size]


class GaussianPolicy(Policy):
    """A Gaussian whose spread is learned but the same everywhere, and a softmax per branch."""

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, initial_std: float = 1.0
    ) -> None:
        super().__init__(spec, settings)
        actions = spec.actions
        self.mean = scaled_dense(self.body.size, actions.continuous_size, gain=0.2)
        self.log_std = nn.Parameter(torch.full([actions.continuous_size], math.log(initial_std)))
        self.logits = scaled_dense(self.body.size, actions.mask_size, gain=0.1)
        self.sample_size = actions.continuous_size
        self.info_size = actions.continuous_size + len(actions.branches)

    def distribution(self, features: Tensor, mask: Tensor) -> Distribution:
        mean, logits = self.mean(features), self.logits(features)
        return Distribution.masked(mean, self.log_std, logits, mask, self.spec.actions.branches)

    def choose(self, features: Tensor, mask: Tensor, noise: Tensor) -> Choice:
        distribution, (normal, gumbel) = self.distribution(features, mask), self.split_noise(noise)
        sample = distribution.shifted(normal)
        scores = distribution.flat_log_probs() + gumbel
        discrete = best_choices(scores, mask, self.spec.actions.branches)
        continuous = sample.clamp(-ACTION_RANGE, ACTION_RANGE) / ACTION_RANGE
        return Choice(continuous, discrete, sample, distribution.log_prob(sample, discrete))

    def cloning_outputs(self, features: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        sample = self.mean(features) + self.log_std.exp() * normal
        return sample / ACTION_RANGE, self.logits(features)
