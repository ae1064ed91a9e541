"""Proximal policy optimisation (Schulman et al. 2017), in the form that ML-Agents gave it.

`ProximalAlgorithm` has the clipped objective (the paper's section 3) and the epochs over a rollout
(Algorithm 1). `PPO` adds a critic of the state's value and its advantages (section 5).
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.accumulation import Accumulator
from rltrain.algorithms.adaptive_rate import AdaptiveKLRate, highest_rate_after
from rltrain.algorithms.base import OnPolicyAlgorithm
from rltrain.algorithms.lag_correction import LagCorrection
from rltrain.algorithms.scaling import FixedRewardScale, FixedValueScale, PopArt, RewardScale
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import OnPolicySettings, PPOSettings
from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.maths.losses import clipped_policy_loss, masked_mean
from rltrain.maths.returns import generalized_advantage, standardized
from rltrain.maths.schedules import BETA_FLOOR, EPSILON_FLOOR
from rltrain.networks.body import build_body
from rltrain.networks.critics import ValueCritic
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.policy import GaussianPolicy
from rltrain.specs import Array, BehaviorSpec

KL_TAG = "Policy/Approximate KL"
DRIFT_TAGS = KL_TAG, "Policy/Clipped Fraction"  # how far the policy has moved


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
        self.hyper = hyper = settings.hyperparameters
        self.policy = GaussianPolicy(spec, settings.network_settings, hyper.initial_std)
        self.reward_scale = RewardScale() if hyper.normalize_rewards else FixedRewardScale()
        signals = len(self.signals)
        self.value_scale = PopArt(signals) if hyper.normalize_values else FixedValueScale()
        self.steering = AdaptiveKLRate(hyper.target_kl) if hyper.target_kl else None
        if hyper.target_kl or hyper.max_kl:  # for which rounding would pass for a change of policy
            self.policy.forbid_rounding()
        self._accumulator = Accumulator.for_policy(self.policy, settings.network_settings)
        rows = min(hyper.batch_size, self._accumulator.most_rows)
        self.lag_correction = LagCorrection(self.policy, rows, joint_ratio=hyper.joint_ratio)

    def policy_losses(
        self, features: Tensor, rows: Rows[Tensor], advantage: Tensor, valid: Tensor, clip: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The clipped surrogate (eq. 7), the entropy, and the measures that `DRIFT_TAGS` name."""
        distribution = self.policy.distribution(features, rows.mask)
        new, old = distribution.log_prob(rows.sample, rows.discrete), rows.log_prob  # by dimension
        log_ratio = (new - old).sum(-1).detach()
        if self.hyper.joint_ratio:
            new, old = new.sum(-1, keepdim=True), old.sum(-1, keepdim=True)
        surrogate = clipped_policy_loss(new, old, advantage, clip)
        entropy = masked_mean(distribution.entropy(), valid)

        kl = masked_mean(log_ratio.exp() - 1 - log_ratio, valid)  # an estimate, never negative
        is_clipped = (((new - old).detach().exp() - 1).abs() > clip).to(valid.dtype)
        drift = torch.stack([kl, masked_mean(is_clipped.mean(-1), valid)])
        return masked_mean(surrogate.mean(-1), valid), entropy, drift

    def optimize(
        self,
        rollout: Rollout,
        advantage: Array,  # [N, 1]
        gradient_of: Captured[tuple[Tensor, Tensor, Tensor]],
        critic_arguments: Callable[[Array], tuple[object, ...]],  # for positions in the rollout
        step: int,
        team_size: int = 1,
    ) -> dict[str, float]:
        """Take a gradient step on each minibatch of each epoch. Return statistics by tag."""
        hyper, scheduled_rate = self.hyper, self.learning_rate(step)
        ceiling = self.highest_rate if hyper.max_kl else None
        rate = min(scheduled_rate, ceiling or scheduled_rate)
        clip = self.scheduled(hyper.epsilon, hyper.epsilon_schedule, step, EPSILON_FLOOR)
        beta = self.scheduled(hyper.beta, hyper.beta_schedule, step, BETA_FLOOR)
        old_log_prob = rollout.log_prob
        if self.actors_lag:
            old_log_prob, weight = self.lag_correction(rollout)
            advantage = advantage * weight

        def arguments(positions: Array, valid: Array) -> tuple[object, ...]:
            rows = rollout.gather(positions)._replace(policy_info=old_log_prob[positions])
            return rows, advantage[positions], *critic_arguments(positions), valid, clip, beta

        history = []
        for positions, valid in rollout.shuffled(hyper.batch_size, hyper.num_epoch, self.random):
            gradient, losses, drift = self._accumulator.mean(
                gradient_of, arguments, positions, valid, team_size
            )
            used_rate = self.steering.rate(rate, kl=drift[0]) if self.steering else rate
            self.optimizer.apply_gradient(gradient, used_rate)
            history.append(torch.cat([losses, drift]))
        self.gradient_steps += len(history)

        table = torch.stack(history)
        table[:, 0].abs_()  # ML-Agents reports the size of the policy's loss
        means = dict(zip((*self.loss_tags, *DRIFT_TAGS), table.mean(0).tolist(), strict=True))
        if max_kl := hyper.max_kl:
            self.highest_rate = highest_rate_after(rate, scheduled_rate, means[KL_TAG], max_kl)
        schedules = {"Policy/Learning Rate": used_rate, "Policy/Epsilon": clip, "Policy/Beta": beta}
        return schedules | means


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
        # Each reward signal has its own value and generalised advantage (eq. 11): [N, S].
        value, next_value = map(self.value_scale.unscaled, rollout.estimate(self._estimate))
        unit = self.reward_scale.update(reward, discount, rollout.successor)
        columns = reward / unit, discount, value, next_value, rollout.successor
        advantages = generalized_advantage(*map(torch.from_numpy, columns), lambd=self.hyper.lambd)
        advantage = standardized(advantages.mean(-1, keepdim=True)).numpy()

        returns = value + advantages.numpy()
        self.value_scale.update(returns, self.critic.head)
        target = self.value_scale.scaled(returns)

        losses = self.optimize(rollout, advantage, self._gradient, lambda at: (target[at],), step)
        return losses | self.means("Value Estimate", unit * value) | self.explained(value, returns)

    def gradient(
        self,
        rows: Rows[Tensor],  # [T, B]
        advantage: Tensor,  # [T, B, 1], or one for each ratio
        target: Tensor,  # [T, B, S]
        valid: Tensor,  # [T, B] zero for padding
        clip: Tensor,
        beta: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self.policy.preprocess(rows.observations)
        features, _ = self.policy.body(inputs, rows.memory[0])
        if self.hyper.shared_critic:
            value = self.critic.head(features)
        else:
            value, _ = self.critic(inputs, rows.critic_memory[0])

        policy_loss, entropy, drift = self.policy_losses(features, rows, advantage, valid, clip)
        value_loss = masked_mean((target - value).square().mean(-1), valid)
        loss = policy_loss + 0.5 * value_loss - beta * entropy  # eq. 9
        losses = torch.stack([policy_loss, value_loss, entropy]).detach()
        return self.optimizer.gradient(loss), losses, drift
