"""Proximal policy optimisation (Schulman et al. 2017), in the form that ML-Agents gave it."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.accumulation import Accumulator, rows_in_cache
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

MOVED_TAGS = "Policy/Approximate KL", "Policy/Clipped Fraction"  # from the policy that acted
VALUE_SCALE_RATE = 0.1  # the weight of the newest round
MOST_STEERING = 30.0  # the factor by which `target_kl` may raise or lower the learning rate
HIGHEST_STEERED_RATE = 0.01
LARGEST_WEIGHT = 2.0  # of a step that an older policy took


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
        self.value_scale = ValueScale(len(self.signals)) if self.hyper.normalize_values else None
        self.steering = RateSteering(self.hyper.target_kl) if self.hyper.target_kl else None
        self._parts = Accumulator()
        self._most_rows = rows_in_cache(self.policy, settings.network_settings)
        self._log_prob = Captured(self.log_prob, self.policy.device)

    def as_returns(self, outputs: Array) -> Array:  # [..., S]
        """The returns that the critic's outputs stand for."""
        return self.value_scale.unscaled(outputs) if self.value_scale else outputs

    def as_outputs(self, returns: Array) -> Array:  # [..., S]
        return self.value_scale.scaled(returns) if self.value_scale else returns

    def value_targets(self, returns: Array, head: nn.Linear) -> Array:  # [N, S]
        """The outputs that the critic is to learn. Any scale first moves toward these returns."""
        if self.value_scale:
            self.value_scale.update(returns, head)
        return self.as_outputs(returns)

    def reward_unit(self, reward: Array, discount: Array, successor: Array) -> float:
        """The reward that the critic counts as 1, from this rollout on."""
        return self.reward_scale.update(reward, discount, successor) if self.reward_scale else 1.0

    def corrected_for_lag(self, rollout: Rollout, advantage: Array) -> Array:  # [N, 1]
        """Make the present policy the one that updates stay near (Hilton et al. 2021).

        Clipping around the older policy that acted would hold learning back. So the rollout takes
        the present log-probabilities, and importance weights make up for the difference. The result
        has a column for each probability ratio.
        """
        if not self.actors_lag:
            return advantage
        stored, slots = rollout.ring.columns.policy_info, rollout.ring.slots(rollout.numbers)
        acted = stored[slots]
        for positions, valid in rollout.in_order(min(self.hyper.batch_size, self._most_rows)):
            present = self._log_prob(rollout.gather(positions)).numpy(force=True)
            stored[slots[positions[valid > 0]]] = present[valid > 0]
        log_weight = stored[slots] - acted
        if self.hyper.joint_ratio:
            log_weight = log_weight.sum(-1, keepdims=True)
        return advantage * np.exp(np.minimum(log_weight, math.log(LARGEST_WEIGHT)))

    @torch.no_grad()
    def log_prob(self, rows: Rows[Tensor]) -> Tensor:  # [T, B, dimensions and branches]
        features, _ = self.policy.body(self.policy.preprocess(rows.observations), rows.memory[0])
        return self.policy.distribution(features, rows.mask).log_prob(rows.sample, rows.discrete)

    def policy_losses(
        self, features: Tensor, rows: Rows[Tensor], advantage: Tensor, valid: Tensor, clip: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The clipped surrogate, the entropy, and the measures that `MOVED_TAGS` name."""
        distribution = self.policy.distribution(features, rows.mask)
        new, old = distribution.log_prob(rows.sample, rows.discrete), rows.log_prob  # by dimension
        log_ratio = (new - old).sum(-1).detach()
        kl = masked_mean(log_ratio.exp() - 1 - log_ratio, valid)  # an estimate, never negative
        if self.hyper.joint_ratio:
            new, old = new.sum(-1, keepdim=True), old.sum(-1, keepdim=True)
        surrogate = clipped_policy_loss(new, old, advantage, clip)
        entropy = masked_mean(distribution.entropy(), valid)
        is_clipped = (((new - old).detach().exp() - 1).abs() > clip).to(valid.dtype)
        moved = torch.stack([kl, masked_mean(is_clipped.mean(-1), valid)])
        return masked_mean(surrogate.mean(-1), valid), entropy, moved

    def optimize(
        self,
        rollout: Rollout,
        gradient_of: Captured[tuple[Tensor, Tensor, Tensor]],
        extra_arguments: Callable[[Array], tuple[object, ...]],
        step: int,
        team_size: int = 1,
    ) -> dict[str, float]:
        """Take a gradient step on each minibatch of each epoch. Return statistics by tag.

        `extra_arguments` gives what `gradient_of` needs for these positions in the rollout.
        """
        hyper, scheduled_rate = self.hyper, self.learning_rate(step)
        clip = self.scheduled(hyper.epsilon, hyper.epsilon_schedule, step, EPSILON_FLOOR)
        beta = self.scheduled(hyper.beta, hyper.beta_schedule, step, BETA_FLOOR)
        history = []

        def arguments(positions: Array, valid: Array) -> tuple[object, ...]:
            return rollout.gather(positions), *extra_arguments(positions), valid, clip, beta

        for positions, valid in rollout.shuffled(hyper.batch_size, hyper.num_epoch, self.random):
            gradient, losses, moved = self._parts.mean(
                gradient_of, arguments, positions, valid, self._most_rows // team_size
            )
            learning_rate = (
                self.steering.rate(scheduled_rate, moved[0]) if self.steering else scheduled_rate
            )
            self.optimizer.apply_gradient(gradient, learning_rate)
            history.append(torch.cat([losses, moved]))
        self.gradient_steps += len(history)
        table = torch.stack(history)
        table[:, 0].abs_()  # ML-Agents reports the size of the policy's loss
        schedules = {
            "Policy/Learning Rate": learning_rate,
            "Policy/Epsilon": clip,
            "Policy/Beta": beta,
        }
        return schedules | dict(
            zip((*self.loss_tags, *MOVED_TAGS), table.mean(0).tolist(), strict=True)
        )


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
        value, next_value = map(self.as_returns, rollout.estimate(self._estimate))  # [N, S]
        unit = self.reward_unit(reward, discount, rollout.successor)
        columns = reward / unit, discount, value, next_value, rollout.successor
        advantages = generalized_advantage(*map(torch.from_numpy, columns), lambd=self.hyper.lambd)
        returns = value + advantages.numpy()
        target = self.value_targets(returns, self.critic.head)
        advantage = standardized(advantages.mean(-1, keepdim=True)).numpy()  # [N, 1]
        advantage = self.corrected_for_lag(rollout, advantage)
        losses = self.optimize(
            rollout,
            self._gradient,
            lambda positions: (advantage[positions], target[positions]),
            step,
        )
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

        policy_loss, entropy, moved = self.policy_losses(features, rows, advantage, valid, clip)
        value_loss = masked_mean((target - value).square().mean(-1), valid)
        loss = policy_loss + 0.5 * value_loss - beta * entropy
        losses = torch.stack([policy_loss, value_loss, entropy]).detach()
        return self.optimizer.gradient(loss), losses, moved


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


class ValueScale(nn.Module):
    """The running mean and deviation of each signal's value targets (van Hasselt et al. 2016)."""

    rounds: Tensor
    mean: Tensor  # [S]
    deviation: Tensor  # [S]

    def __init__(self, signals: int) -> None:
        super().__init__()
        self.register_buffer("rounds", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(signals))
        self.register_buffer("deviation", torch.ones(signals))

    def scaled(self, returns: Array) -> Array:
        return (returns - self.mean.numpy(force=True)) / self.deviation.numpy(force=True)

    def unscaled(self, outputs: Array) -> Array:
        if not self.rounds:  # an untrained critic's outputs would drown small rewards
            return np.zeros_like(outputs)
        return outputs * self.deviation.numpy(force=True) + self.mean.numpy(force=True)

    @torch.no_grad()
    def update(self, targets: Array, head: nn.Linear) -> None:  # [N, S]
        """Move toward these targets, and change the critic's last layer so that its values stay."""
        variance, mean = torch.var_mean(torch.from_numpy(targets).to(self.mean), 0, correction=0)
        share = max(VALUE_SCALE_RATE, 1 / (int(self.rounds) + 1))
        shift = share * (mean - self.mean)
        old_part = (1 - share) * (self.deviation.square() + shift * (mean - self.mean))
        deviation = (old_part + share * variance).sqrt()
        deviation = deviation.maximum(1e-4 * mean.abs() + 1e-8)  # above the error of rounding
        if self.rounds:
            head.weight *= (self.deviation / deviation)[:, None]
            head.bias.copy_((head.bias * self.deviation - shift) / deviation)
        else:  # whatever it was started from, it knew nothing of this scale
            head.weight.zero_()
            head.bias.zero_()
        self.rounds += 1
        self.mean += shift
        self.deviation.copy_(deviation)


class RateSteering(nn.Module):
    """Slows learning when the policy has moved too far from the one that acted, and the reverse.

    The rule is that of Rudin et al. 2022. It steers a factor on the scheduled rate, and so makes
    up for a falling schedule until the factor is at its limit.
    """

    factor: Tensor

    def __init__(self, target_kl: float) -> None:
        super().__init__()
        self.target_kl = target_kl
        self.register_buffer("factor", torch.tensor(1.0))

    def rate(self, scheduled_rate: float, kl: Tensor) -> float:
        """The learning rate for a minibatch on which the KL divergence is `kl`."""
        excess, factor = kl.item() / self.target_kl, self.factor.item()
        factor *= 1 / 1.5 if excess > 2 else 1.5 if excess < 0.5 else 1
        if factor > 1 and factor * scheduled_rate > HIGHEST_STEERED_RATE:
            factor = max(1, HIGHEST_STEERED_RATE / scheduled_rate)
        self.factor.fill_(min(max(factor, 1 / MOST_STEERING), MOST_STEERING))
        return scheduled_rate * self.factor.item()
