"""Proximal policy optimisation (Schulman et al. 2017), in the form that ML-Agents gave it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.base import OnPolicyAlgorithm
from rltrain.capture.captured import Captured, RowWise
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import PPOSettings
from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.maths.losses import clipped_policy_loss, masked_mean
from rltrain.maths.returns import generalized_advantage, standardized
from rltrain.maths.schedules import BETA_FLOOR, EPSILON_FLOOR
from rltrain.networks.body import Body
from rltrain.networks.critics import ValueCritic
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.policy import GaussianPolicy
from rltrain.specs import Array, BehaviorSpec


class PPO(OnPolicyAlgorithm):
    policy: GaussianPolicy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, PPOSettings)
        self.hyper, network = settings.hyperparameters, settings.network_settings
        self.policy = GaussianPolicy(spec, network)
        body = self.policy.body if self.hyper.shared_critic else Body(spec.observations, network)
        self.critic = ValueCritic(body, len(self.signals))
        self.optimizer = Optimizer(self.parameters(), self.hyper)
        self._estimate = RowWise(self.estimate, self.policy.device)
        self._gradient = Captured(self.gradient, self.policy.device)

    def learn(
        self, rollout: Rollout, reward: Array, discount: Array, step: int
    ) -> dict[str, float]:
        hyper = self.hyper
        learning_rate = self.learning_rate(step)
        clip = self.scheduled(hyper.epsilon, hyper.epsilon_schedule, step, EPSILON_FLOOR)
        beta = self.scheduled(hyper.beta, hyper.beta_schedule, step, BETA_FLOOR)

        value, next_value = rollout.estimate(self._estimate)  # [N, S]
        columns = map(torch.from_numpy, (reward, discount, value, next_value, rollout.successor))
        advantages = generalized_advantage(*columns, lambd=hyper.lambd)
        target = value + advantages.numpy()
        advantage = standardized(advantages.mean(-1, keepdim=True)).numpy()  # [N, 1]

        totals, updates = self.optimizer.flat.new_zeros(3), 0
        for rows, at, valid in rollout.minibatches(hyper.batch_size, hyper.num_epoch, self.random):
            gradient, losses = self._gradient(rows, advantage[at], target[at], valid, clip, beta)
            self.optimizer.apply_gradient(gradient, learning_rate)
            totals += losses
            updates += 1
        self.gradient_steps += updates

        policy_loss, value_loss, entropy = (totals / updates).tolist()
        estimates = zip(self.signals, value.mean(0).tolist(), strict=True)
        return {
            "Losses/Policy Loss": policy_loss,
            "Losses/Value Loss": value_loss,
            "Policy/Entropy": entropy,
            "Policy/Learning Rate": learning_rate,
            "Policy/Epsilon": clip,
            "Policy/Beta": beta,
            **{f"Policy/{signal} Value Estimate": mean for signal, mean in estimates},
        }

    def estimate(self, observations: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        value, memory = self.critic([x[None] for x in self.policy.preprocess(observations)], memory)
        return value[0], memory

    def gradient(
        self,
        rows: Rows[Tensor],  # [T, B]
        advantage: Tensor,  # [T, B, 1]
        target: Tensor,  # [T, B, S]
        valid: Tensor,  # [T, B] zero for padding
        clip: Tensor,
        beta: Tensor,
    ) -> tuple[Tensor, Tensor]:
        inputs = self.policy.preprocess(rows.observations)
        features, _ = self.policy.body(inputs, rows.memory[0])
        if self.hyper.shared_critic:
            value = self.critic.head(features)
        else:
            value, _ = self.critic(inputs, rows.critic_memory[0])
        distribution = self.policy.distribution(features, rows.mask)

        # Each action dimension has a ratio of its own: a joint one would be clipped far sooner.
        log_prob = distribution.log_prob(rows.sample, rows.discrete)  # [T, B, dimensions]
        surrogate = clipped_policy_loss(log_prob, rows.log_prob, advantage, clip)
        policy_loss = masked_mean(surrogate.mean(-1), valid)
        value_loss = masked_mean((target - value).square().mean(-1), valid)
        entropy = masked_mean(distribution.entropy(), valid)

        loss = policy_loss + 0.5 * value_loss - beta * entropy
        losses = torch.stack([policy_loss.abs(), value_loss, entropy]).detach()
        return self.optimizer.gradient(loss), losses
