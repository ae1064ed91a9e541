"""Deep deterministic policy gradient (Lillicrap et al. 2016).

With twin critics, smoothed targets and a delayed actor it is TD3 (Fujimoto et al. 2018).
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.base import ReplayAlgorithm, Transitions, following_memory
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import DDPGSettings
from rltrain.experience.ring import Rows
from rltrain.maths.losses import hysteretic_target, masked_mean, regression_loss
from rltrain.networks.critics import ActionCritic
from rltrain.networks.deterministic_policy import DeterministicPolicy
from rltrain.networks.optimizer import Optimizer, Target
from rltrain.specs import Array, BehaviorSpec

LOGIT_PENALTY = 1e-3  # a saturated softmax would neither explore nor pass gradients


class DDPG(ReplayAlgorithm):
    policy: DeterministicPolicy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, DDPGSettings)
        self.hyper = hyper = settings.hyperparameters
        self.policy = DeterministicPolicy(spec, settings.network_settings, hyper)
        self.critics = nn.ModuleList(
            ActionCritic(
                spec, settings.network_settings, self.policy.sample_size, len(self.signals)
            )
            for _ in range(1 + hyper.twin_critics)
        )
        self.target_policy, self.target_critics = Target(self.policy), Target(self.critics)
        self.actor_optimizer = Optimizer(self.policy.parameters(), hyper)
        self.critic_optimizer = Optimizer(self.critics.parameters(), hyper)
        self._critic_gradient = Captured(self.critic_gradient, self.policy.device)
        self._actor_gradient = Captured(self.actor_gradient, self.policy.device)
        self._errors = Captured(lambda *given: self.critic_gradient(*given)[1], self.policy.device)
        self.tags = ("Losses/Value Loss", *self.value_tags)

    def update(self, batch: Transitions[Array], step: int) -> tuple[Tensor, dict[str, float]]:
        hyper = self.hyper
        noise = self.random.standard_normal(batch.rows.sample.shape, np.float32)
        gradient, errors, measures = self._critic_gradient(batch, noise)
        critic_rate = hyper.critic_learning_rate, hyper.critic_learning_rate_schedule
        self.critic_optimizer.apply_gradient(gradient, self.learning_rate(step, *critic_rate))
        self.gradient_steps += 1
        statistics = dict(zip(self.tags, measures.tolist(), strict=True))

        if self.gradient_steps % hyper.policy_delay == 0:
            gradient, loss = self._actor_gradient(batch.rows, batch.valid)
            self.actor_optimizer.apply_gradient(gradient, rate := self.learning_rate(step))
            self.target_policy.follow(self.actor_optimizer, hyper.tau)
            self.target_critics.follow(self.critic_optimizer, hyper.tau)
            statistics |= {"Losses/Policy Loss": loss.item(), "Policy/Learning Rate": rate}
        return errors, statistics

    def errors(self, batch: Transitions[Array]) -> Tensor:
        return self._errors(batch, np.zeros_like(batch.rows.sample))

    def critic_gradient(
        self, batch: Transitions[Tensor], noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        hyper, rows = self.hyper, batch.rows
        inputs = self.policy.preprocess(rows.observations)
        target = self.bellman_target(batch, inputs, noise)
        # Critics have no memory stored, and start from the policy's.
        values = [critic(inputs, rows.memory[0], rows.sample)[..., 0] for critic in self.critics]
        loss, priority, measures = regress(values, target, batch, hyper)
        return self.critic_optimizer.gradient(loss), priority, measures

    @torch.no_grad()
    def bellman_target(
        self, batch: Transitions[Tensor], inputs: Sequence[Tensor], noise: Tensor
    ) -> Tensor:  # [T, B, S]
        hyper, policy, following = self.hyper, self.target_policy.network, batch.following
        next_inputs = self.policy.preprocess(following.observations)
        memory = following_memory(policy.body, batch, inputs, hyper.n_step)
        features, _ = policy.body(next_inputs, memory)
        bound = hyper.target_noise_clip
        action = policy.action(
            features, following.mask, (hyper.target_noise * noise).clamp(-bound, bound)
        )
        values = []
        for critic in self.target_critics.network:
            assert isinstance(critic, ActionCritic)
            memory = following_memory(critic.body, batch, inputs, hyper.n_step)
            values.append(critic(next_inputs, memory, action)[..., 0])
        return batch.reward + batch.discount * reduce(torch.minimum, values)

    def actor_gradient(self, rows: Rows[Tensor], valid: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.policy.preprocess(rows.observations)
        features, _ = self.policy.body(inputs, rows.memory[0])
        action = self.policy.action(features, rows.mask, torch.zeros_like(rows.sample))
        value = self.critics[0](inputs, rows.memory[0], action).mean((-2, -1))
        penalty = LOGIT_PENALTY * self.policy.logits(features).square().sum(-1)
        loss = masked_mean(penalty - value, valid)
        return self.actor_optimizer.gradient(loss), loss.detach()


def regress(
    values: Sequence[Tensor],  # [T, B, S] by each twin
    target: Tensor,
    batch: Transitions[Tensor],
    hyper: DDPGSettings,
) -> tuple[Tensor, Tensor, Tensor]:
    """The critics' loss, the [T, B] priorities, and that loss followed by the mean values."""
    rates = hyper.q_increase_rate, hyper.q_decrease_rate
    errors = torch.cat([each - hysteretic_target(target, each, *rates) for each in values], -1)
    losses = regression_loss(errors, hyper.value_loss).mean(-1)
    loss = masked_mean(losses * batch.importance, batch.valid)

    priority = (values[0] - target).abs().mean(-1).detach()
    measures = [loss, *(masked_mean(each, batch.valid) for each in values[0].unbind(-1))]
    return loss, priority, torch.stack(measures).detach()
