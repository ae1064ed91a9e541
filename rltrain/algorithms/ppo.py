"""Proximal policy optimisation (Schulman et al. 2017), in the form that ML-Agents gave it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.base import OnPolicyAlgorithm
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import OnPolicySettings, PPOSettings
from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.maths.losses import clipped_policy_loss, masked_mean
from rltrain.maths.returns import generalized_advantage, linked_sum, standardized
from rltrain.maths.schedules import BETA_FLOOR, EPSILON_FLOOR
from rltrain.networks.body import build_body
from rltrain.networks.critics import ValueCritic
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.policy import GaussianPolicy
from rltrain.specs import Array, BehaviorSpec


class ProximalAlgorithm(OnPolicyAlgorithm):
    """The actor's half of PPO, which serves with any critic."""

    policy: GaussianPolicy
    optimizer: Optimizer
    loss_tags: tuple[str, ...] = ("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy")

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, OnPolicySettings)
        self.hyper = settings.hyperparameters
        self.policy = GaussianPolicy(spec, settings.network_settings, self.hyper.initial_std)
        self.reward_scale = RewardScale() if self.hyper.normalize_rewards else None

    def reward_unit(self, reward: Array, discount: Array, successor: Array) -> float:
        """The reward that the critic counts as 1, from this rollout on."""
        return self.reward_scale.update(reward, discount, successor) if self.reward_scale else 1.0

    def policy_losses(
        self, features: Tensor, rows: Rows[Tensor], advantage: Tensor, valid: Tensor, clip: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The clipped surrogate, and the entropy."""
        distribution = self.policy.distribution(features, rows.mask)
        new, old = distribution.log_prob(rows.sample, rows.discrete), rows.log_prob  # by dimension
        if self.hyper.joint_ratio:
            new, old = new.sum(-1, keepdim=True), old.sum(-1, keepdim=True)
        surrogate = clipped_policy_loss(new, old, advantage, clip)
        return masked_mean(surrogate.mean(-1), valid), masked_mean(distribution.entropy(), valid)

    def optimize(
        self,
        rollout: Rollout,
        gradient_of: Captured[tuple[Tensor, Tensor]],
        extra_arguments: Callable[
            [Array], tuple[object, ...]
        ],  # its other arguments, for these decisions
        step: int,
    ) -> dict[str, float]:
        """Take a gradient step on each minibatch of each epoch. Return statistics by tag."""
        hyper, learning_rate = self.hyper, self.learning_rate(step)
        clip = self.scheduled(hyper.epsilon, hyper.epsilon_schedule, step, EPSILON_FLOOR)
        beta = self.scheduled(hyper.beta, hyper.beta_schedule, step, BETA_FLOOR)
        totals, updates = self.optimizer.flat.new_zeros(len(self.loss_tags)), 0
        for rows, positions, valid in rollout.minibatches(
            hyper.batch_size, hyper.num_epoch, self.random
        ):
            gradient, losses = gradient_of(rows, *extra_arguments(positions), valid, clip, beta)
            self.optimizer.apply_gradient(gradient, learning_rate)
            totals += losses
            updates += 1
        self.gradient_steps += updates
        schedules = {
            "Policy/Learning Rate": learning_rate,
            "Policy/Epsilon": clip,
            "Policy/Beta": beta,
        }
        return schedules | dict(zip(self.loss_tags, (totals / updates).tolist(), strict=True))


class PPO(ProximalAlgorithm):
    hyper: PPOSettings

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        shared, network = self.hyper.shared_critic, settings.network_settings
        body = self.policy.body if shared else build_body(spec, network, "critic")
        self.critic = ValueCritic(body, len(self.signals))
        self.critic_memory_size = body.memory_size
        self.optimizer = Optimizer(self.parameters(), self.hyper)
        self._estimate = self.critic.estimator(self.policy)
        self._gradient = Captured(self.gradient, self.policy.device)

    def learn(
        self, rollout: Rollout, reward: Array, discount: Array, step: int
    ) -> dict[str, float]:
        value, next_value = rollout.estimate(self._estimate)  # [N, S]
        unit = self.reward_unit(reward, discount, rollout.successor)
        columns = reward / unit, discount, value, next_value, rollout.successor
        advantages = generalized_advantage(*map(torch.from_numpy, columns), lambd=self.hyper.lambd)
        target = value + advantages.numpy()
        advantage = standardized(advantages.mean(-1, keepdim=True)).numpy()  # [N, 1]
        losses = self.optimize(
            rollout,
            self._gradient,
            lambda positions: (advantage[positions], target[positions]),
            step,
        )
        return losses | self.means("Value Estimate", unit * value)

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

        policy_loss, entropy = self.policy_losses(features, rows, advantage, valid, clip)
        value_loss = masked_mean((target - value).square().mean(-1), valid)
        loss = policy_loss + 0.5 * value_loss - beta * entropy
        losses = torch.stack([policy_loss.abs(), value_loss, entropy]).detach()
        return self.optimizer.gradient(loss), losses


class RewardScale(nn.Module):
    """The root mean square of all discounted returns so far, each up to its trajectory's end.

    All signals share it, so that their strengths keep their meaning.
    """

    count: Tensor
    mean_square: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean_square", torch.tensor(0.0))

    def update(self, reward: Array, discount: Array, successor: Array) -> float:
        """Take in a rollout's [N, S] rewards and discounts, and return what to divide them by."""
        columns = reward, discount * (successor >= 0)[:, None], successor
        returns = linked_sum(*map(torch.from_numpy, columns)).sum(-1)
        self.count += len(returns)
        share = len(returns) / int(self.count)
        self.mean_square += share * (float(returns.square().mean()) - self.mean_square)
        return float(self.mean_square.sqrt()) or 1.0
