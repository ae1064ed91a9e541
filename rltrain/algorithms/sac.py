"""Soft actor-critic with learned temperatures (Haarnoja et al. 2018), for hybrid actions too.

A critic takes the continuous action and values each choice of each branch. An action is worth
the mean over its branches, so the expectation over choices is a sum and needs no sample.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.accumulation import Accumulator, PerStep
from rltrain.algorithms.base import ReplayAlgorithm, Transitions, following_memory
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import SACSettings
from rltrain.maths.distributions import (
    largest_entropies,
    one_hot,
    squashed_log_prob,
)
from rltrain.maths.losses import masked_mean, regression_loss
from rltrain.networks.critics import ActionCritic
from rltrain.networks.optimizer import Optimizer, Target
from rltrain.networks.squashed_gaussian_policy import SquashedGaussianPolicy
from rltrain.specs import Array, BehaviorSpec

BRANCH_ENTROPY = 0.2  # the target, as a share of the most that a branch can have
TAGS = (
    *("Losses/Policy Loss", "Losses/Value Loss", "Losses/Q1 Loss", "Losses/Q2 Loss"),
    *("Policy/Entropy", "Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff"),
)


class Proposal(NamedTuple):
    """What the policy would do now."""

    continuous: Tensor  # [T, B, A] a fresh sample, through which gradients pass
    probabilities: Tensor  # [T, B, C] of the choices
    entropies: Tensor  # [T, B, 1 + branches] of the continuous part, by that sample; of each branch


class SAC(ReplayAlgorithm):
    policy: SquashedGaussianPolicy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, SACSettings)
        self.hyper = hyper = settings.hyperparameters
        self.size, self.branches = spec.actions.continuous_size, spec.actions.branches
        shape = self.size, len(self.signals), max(1, sum(self.branches))
        self.policy = SquashedGaussianPolicy(spec, settings.network_settings)
        self.critics = nn.ModuleList(
            ActionCritic(spec, settings.network_settings, *shape) for _ in range(2)
        )
        self.targets = Target(self.critics)
        start = math.log(max(hyper.init_entcoef, 1e-10))
        self.log_temperatures = nn.Parameter(torch.full((1 + len(self.branches),), start))
        # Values are means over the branches, and so is the entropy that they include.
        self.shares = torch.tensor([1.0] + [1 / len(self.branches) for _ in self.branches])
        self.actor_optimizer = Optimizer(self.policy.actor_parameters(), hyper)
        critic_weights = *self.critics.parameters(), *self.policy.preprocess.parameters()
        self.critic_optimizer = Optimizer(critic_weights, hyper)
        self.entcoef_optimizer = Optimizer([self.log_temperatures], hyper)
        self._gradients = Captured(self.gradients, self.policy.device)
        self._accumulator = Accumulator.for_policy(self.policy, settings.network_settings)
        self.tags = (*TAGS, *self.value_tags)

    def update(self, batch: Transitions[Array], step: int) -> tuple[Tensor, dict[str, float]]:
        hyper = self.hyper
        noise = self.random.standard_normal((2, *batch.valid.shape, self.size), np.float32)
        actor, critic, temperature, errors, measures = self._accumulator.mean_of_transitions(
            self._gradients, batch, *noise
        )
        critic_rate = hyper.critic_learning_rate, hyper.critic_learning_rate_schedule
        entcoef_rate = hyper.entcoef_learning_rate, hyper.entcoef_learning_rate_schedule
        self.actor_optimizer.apply_gradient(actor, rate := self.learning_rate(step))
        self.critic_optimizer.apply_gradient(critic, self.learning_rate(step, *critic_rate))
        self.entcoef_optimizer.apply_gradient(temperature, self.learning_rate(step, *entcoef_rate))
        self.targets.follow(self.critic_optimizer, hyper.tau)
        self.gradient_steps += 1
        statistics = dict(zip(self.tags, measures.tolist(), strict=True))
        return errors.values, statistics | {"Policy/Learning Rate": rate}

    def gradients(
        self, batch: Transitions[Tensor], noise: Tensor, next_noise: Tensor
    ) -> tuple[Tensor | PerStep, ...]:
        rows, valid = batch.rows, batch.valid
        inputs = self.policy.preprocess(rows.observations)
        memory = rows.memory[0]  # critics have none stored, and start from the policy's
        temperatures = self.log_temperatures.detach().exp()

        # The critics regress on the soft Bellman target (eq. 5).
        target = self.soft_target(batch, inputs, next_noise)
        taken = one_hot(rows.discrete, self.branches)
        values = [self.mix(each(inputs, memory, rows.continuous), taken) for each in self.critics]
        losses = (regression_loss(each - target, self.hyper.value_loss).mean(-1) for each in values)
        first_loss, second_loss = (masked_mean(each * batch.importance, valid) for each in losses)

        # The actor maximises value plus entropy (eq. 9). As in ML-Agents, to which init_entcoef is
        # tuned, each branch counts in full, and a hybrid action counts its value twice.
        continuous, probabilities, entropies = self.propose(inputs, memory, rows.mask, noise)
        twins = (self.mix(each(inputs, memory, continuous), probabilities) for each in self.critics)
        weight = max(1, len(self.branches)) * (bool(self.size) + bool(self.branches))
        worth = weight * torch.minimum(*twins).mean(-1) + (entropies * temperatures).sum(-1)
        policy_loss = -masked_mean(worth, valid)

        # Each temperature moves its entropy toward a target (eq. 18).
        excess = entropies.detach() - self.wanted_entropies(rows.mask.to(valid.dtype))
        entcoef_loss = masked_mean((self.log_temperatures * self.shares * excess).sum(-1), valid)

        measures = [
            *(policy_loss, (first_loss + second_loss) / 2, first_loss, second_loss),
            masked_mean(entropies.sum(-1), valid),
            *(temperatures[0], (temperatures * self.shares)[1:].sum()),
            *(masked_mean(each, valid) for each in values[0].unbind(-1)),
        ]
        return (
            self.actor_optimizer.gradient(policy_loss),
            self.critic_optimizer.gradient(first_loss + second_loss),
            self.entcoef_optimizer.gradient(entcoef_loss),
            PerStep((values[0] - target).abs().mean(-1).detach()),
            torch.stack(measures).detach(),
        )

    @torch.no_grad()
    def soft_target(
        self, batch: Transitions[Tensor], inputs: Sequence[Tensor], noise: Tensor
    ) -> Tensor:  # [T, B, S]
        """The reward, plus the lesser target's value of what follows, plus entropy (eq. 3)."""
        next_inputs = self.policy.preprocess(batch.following.observations)
        mask = batch.following.mask
        memory = following_memory(self.policy.body, batch, inputs, self.hyper.n_step)
        continuous, probabilities, entropies = self.propose(next_inputs, memory, mask, noise)
        twins = []
        for critic in self.targets.network:
            assert isinstance(critic, ActionCritic)
            memory = following_memory(critic.body, batch, inputs, self.hyper.n_step)
            twins.append(self.mix(critic(next_inputs, memory, continuous), probabilities))
        bonus = (entropies * (self.log_temperatures.exp() * self.shares)).sum(-1, keepdim=True)
        return batch.reward + batch.discount * (torch.minimum(*twins) + bonus)

    def wanted_entropies(self, mask: Tensor) -> Tensor:  # [T, B, 1 + branches]
        """Counts only the allowed choices, or a temperature would chase what cannot be had."""
        largest = largest_entropies(mask, self.branches)
        continuous = mask.new_zeros(mask.shape[:-1]) - self.size
        return torch.stack([continuous, *(BRANCH_ENTROPY * each for each in largest)], -1)

    def propose(
        self, inputs: Sequence[Tensor], memory: Tensor, mask: Tensor, noise: Tensor
    ) -> Proposal:
        distribution = self.policy.distribution(self.policy.body(inputs, memory)[0], mask)
        sample = distribution.shifted(noise)
        log_prob = squashed_log_prob(noise, distribution.log_std, sample)
        entropies = torch.stack([-log_prob, *distribution.branch_entropies()], -1)
        return Proposal(sample.tanh(), distribution.flat_log_probs().exp(), entropies)

    def mix(self, values: Tensor, probabilities: Tensor) -> Tensor:  # [T, B, S, C] -> [T, B, S]
        """The expected value of an action whose choices have these probabilities."""
        if not self.branches:
            return values[..., 0]
        return (values * probabilities[..., None, :]).sum(-1) / len(self.branches)
