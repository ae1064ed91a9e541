"""Advantage actor-critic (Mnih et al. 2016). Several of these on shared weights are A3C."""

import attrs
import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.base import OnPolicyAlgorithm
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import A2CSettings
from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout, one_batch
from rltrain.maths.losses import masked_mean
from rltrain.maths.returns import generalized_advantage
from rltrain.maths.schedules import BETA_FLOOR
from rltrain.networks.body import build_body
from rltrain.networks.critics import ValueCritic
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.policy import GaussianPolicy
from rltrain.specs import Array, BehaviorSpec

LOSS_TAGS = ("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy")


class A2C(OnPolicyAlgorithm):
    policy: GaussianPolicy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, A2CSettings)
        self.hyper, network = settings.hyperparameters, settings.network_settings
        self.policy = GaussianPolicy(spec, network)
        # Clipping plays down the few batches that hold an ending, so an unbounded critic that
        # bootstraps over a few steps drifts far above any return, and takes the policy with it.
        # `critic_settings.activation` still overrules this.
        bounded = build_body(spec, attrs.evolve(network, activation="tanh"), "critic")
        self.critic = ValueCritic(bounded, len(self.signals))
        self.critic_memory_size = self.critic.body.memory_size
        self.optimizer = Optimizer(self.parameters(), self.hyper)
        self._estimate = self.critic.estimator(self.policy)
        self._gradient = Captured(self.gradient, self.policy.device)

    def learn(
        self, rollout: Rollout, reward: Array, discount: Array, step: int
    ) -> dict[str, float]:
        hyper = self.hyper
        value, next_value = rollout.estimate(self._estimate)  # [N, S]
        columns = map(torch.from_numpy, (reward, discount, value, next_value, rollout.successor))
        advantage = generalized_advantage(*columns, lambd=hyper.lambd).numpy()

        rows, at, valid = one_batch(rollout)
        beta = self.scheduled(hyper.beta, hyper.beta_schedule, step, BETA_FLOOR)
        gradient, losses = self._gradient(rows, advantage[at], (value + advantage)[at], valid, beta)
        self.optimizer.apply_gradient(gradient, rate := self.learning_rate(step))
        self.gradient_steps += 1
        return (
            {"Policy/Learning Rate": rate, "Policy/Beta": beta}
            | dict(zip(LOSS_TAGS, losses.tolist(), strict=True))
            | self.means("Value Estimate", value)
            | self.explained(value, value + advantage)
        )

    def gradient(
        self,
        rows: Rows[Tensor],  # [T, B]
        advantage: Tensor,  # [T, B, S]
        target: Tensor,  # [T, B, S]
        valid: Tensor,  # [T, B] zero for padding
        beta: Tensor,
    ) -> tuple[Tensor, Tensor]:
        inputs = self.policy.preprocess(rows.observations)
        features, _ = self.policy.body(inputs, rows.memory[0])
        distribution = self.policy.distribution(features, rows.mask)
        value, _ = self.critic(inputs, rows.critic_memory[0])

        log_prob = distribution.log_prob(rows.sample, rows.discrete).sum(-1)  # of the whole action
        policy_loss = masked_mean(-log_prob * advantage.mean(-1), valid)
        value_loss = masked_mean((target - value).square().mean(-1), valid)
        entropy = masked_mean(distribution.entropy(), valid)
        loss = policy_loss + self.hyper.value_weight * value_loss - beta * entropy
        losses = torch.stack([policy_loss.abs(), value_loss, entropy]).detach()
        return self.optimizer.gradient(loss), losses
