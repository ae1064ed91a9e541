"""Multi-agent posthumous credit assignment (Cohen et al. 2022): PPO's actor, with a team's critic.

An agent's advantage is the team's return, less a baseline that knows everything but its action.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.ppo import ProximalAlgorithm
from rltrain.capture.captured import Captured, RowWise
from rltrain.config.behavior import BehaviorSettings
from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.experience.teams import Teams
from rltrain.maths.distributions import one_hot
from rltrain.maths.losses import masked_mean
from rltrain.maths.returns import generalized_advantage, standardized
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.team_critic import TeamCritic
from rltrain.pytree import map_leaves
from rltrain.specs import Array, BehaviorSpec

Team = tuple[Rows[Tensor], Tensor]  # [..., M] rows with the agent's own first, and which are real


class POCA(ProximalAlgorithm):
    loss_tags = (*ProximalAlgorithm.loss_tags, "Losses/Baseline Loss")
    learns_in_groups = True

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        self.critic = TeamCritic(spec, settings.network_settings, len(self.signals))
        self.critic_memory_size = 2 * self.policy.memory_size
        self.optimizer = Optimizer(self.parameters(), self.hyper)
        self._estimate = RowWise(self.estimate, self.policy.device)
        self._gradient = Captured(self.gradient, self.policy.device)

    def learn(
        self, rollout: Rollout, reward: Array, discount: Array, step: int
    ) -> dict[str, float]:
        teams, signals = Teams(rollout), self.settings.reward_signals
        teams.keep_rows()
        self.critic.largest_team.clamp_(min=teams.size)
        size = int(self.critic.largest_team)
        gather = partial(teams.gather, size=size)
        outputs = rollout.estimate(self._estimate, gather, size)
        estimates, next_estimates = map(self.value_scale.unscaled, outputs)  # [N, 2, S]
        value, baseline, next_value = estimates[:, 0], estimates[:, 1], next_estimates[:, 0]

        team_reward, following = teams.outcomes()
        if extrinsic := signals.get("extrinsic"):
            reward[:, list(signals).index("extrinsic")] = extrinsic.strength * team_reward

        # The return of an agent that left its group goes on through a groupmate's rows.
        successor = rollout.successor.copy()
        for leavers in rollout.ring.chunks(np.flatnonzero(following != rollout.following), size):
            onward = following[leavers]
            rows = rollout.ring.gather(onward)
            then, _ = self._estimate(len(onward), gather(onward), rows.critic_memory)
            next_value[leavers] = self.value_scale.unscaled(then[:, 0])
            successor[leavers] = rollout.places(onward)
            gammas = [signal.gamma for signal in signals.values()]
            discount[leavers] = np.where(rows.terminal[:, None], discount[leavers], gammas)

        unit = self.reward_scale.update(reward, discount, successor)
        columns = map(torch.from_numpy, (reward / unit, discount, value, next_value, successor))
        # The lambda-return is the value plus GAE.
        target = value + generalized_advantage(*columns, lambd=self.hyper.lambd).numpy()
        advantage = standardized(torch.from_numpy(target - baseline).mean(-1, keepdim=True)).numpy()
        self.value_scale.update(target, self.critic.head)
        scaled_target, old_baseline = map(self.value_scale.scaled, (target, baseline))

        def critic_arguments(positions: Array) -> tuple[object, ...]:
            team = gather(rollout.numbers[positions])
            return team, scaled_target[positions], old_baseline[positions]

        return (
            self.optimize(rollout, advantage, self._gradient, critic_arguments, step, size)
            | self.means("Value Estimate", unit * value)
            | self.means("Baseline Estimate", unit * baseline)
            | self.explained(value, target)
        )

    def value_and_baseline(self, team: Team, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The value and the baseline, [T, B, S], and the critic's next memory."""
        rows, present = team
        choices = one_hot(rows.discrete, self.spec.actions.branches)
        actions = torch.cat([rows.continuous, choices], -1)
        return self.critic(self.policy.preprocess(rows.observations), actions, present, memory)

    def estimate(self, team: Team, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the baseline of one step, as [B, 2, S], and the next memory."""
        value, baseline, memory = self.value_and_baseline(
            map_leaves(lambda each: each[None], team), memory
        )
        return torch.stack([value[0], baseline[0]], 1), memory

    def gradient(
        self,
        rows: Rows[Tensor],  # [T, B]
        advantage: Tensor,  # [T, B, 1], or one for each ratio
        team: Team,  # [T, B, M]
        target: Tensor,  # [T, B, S]
        old_baseline: Tensor,  # [T, B, S]
        valid: Tensor,  # [T, B] zero for padding
        clip: Tensor,
        beta: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        features, _ = self.policy.body(self.policy.preprocess(rows.observations), rows.memory[0])
        policy_loss, entropy, drift = self.policy_losses(features, rows, advantage, valid, clip)

        value, baseline, _ = self.value_and_baseline(team, rows.critic_memory[0])
        value_loss = masked_mean((target - value).square().mean(-1), valid)
        trusted = old_baseline + (baseline - old_baseline).clamp(-clip, clip)
        errors = torch.maximum((target - baseline).square(), (target - trusted).square())
        baseline_loss = masked_mean(errors.mean(-1), valid)

        loss = policy_loss + 0.5 * value_loss + 0.25 * baseline_loss - beta * entropy
        losses = torch.stack([policy_loss, value_loss, entropy, baseline_loss]).detach()
        return self.optimizer.gradient(loss), losses, drift
