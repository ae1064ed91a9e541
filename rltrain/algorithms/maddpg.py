"""Multi-agent DDPG (Lowe et al. 2017), for the agents of one behaviour.

They share an actor, which sees one agent's observations. Each has a critic of its own, which also
sees the observations and actions of the other agents on its visible list.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Generic, NamedTuple

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.base import ReplayAlgorithm, Transitions
from rltrain.algorithms.ddpg import LOGIT_PENALTY, regress
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import MADDPGSettings
from rltrain.experience.joint import Member, PeerRows
from rltrain.experience.ring import Data, Rows
from rltrain.maths.losses import masked_mean
from rltrain.networks.critics import ActionCritic
from rltrain.networks.ensemble import Ensemble
from rltrain.networks.optimizer import Optimizer, Target
from rltrain.specs import Array, BehaviorSpec, ObservationSpec


class Peers(NamedTuple, Generic[Data]):
    """The others on an agent's visible list, at both ends of its transitions."""

    now: tuple[PeerRows[Data], ...] = ()
    later: tuple[PeerRows[Data], ...] = ()


ALONE: Peers[Array] = Peers()


class MADDPG(ReplayAlgorithm):
    """It begins with a policy alone, as a saved model needs. `add_agent` adds the critics."""

    policy: Ensemble

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, MADDPGSettings)
        self.hyper = hyper = settings.hyperparameters
        self.policy = Ensemble(spec, settings.network_settings, hyper)
        self.target_policy = Target(self.policy)
        self.actor_optimizer = Optimizer(self.policy.parameters(), hyper)
        self.critics = nn.ModuleList()  # by agent
        self.algorithms: dict[str, MADDPG] = {}  # by behaviour, this one too
        self.tags = ("Losses/Value Loss", *self.value_tags)

    def join(self, agents: int, algorithms: dict[str, "MADDPG"]) -> None:
        """Take part in a group of so many agents, whose algorithms will be found by behaviour."""
        self.team_size, self.algorithms = agents, algorithms

    def add_agent(self, others: Sequence[Member], specs: Sequence[BehaviorSpec]) -> None:
        """Give the next agent its critic, which sees these others."""
        with torch.random.fork_rng(devices=[]), self.policy.device:
            torch.manual_seed(int(self.random.integers(2**63)))
            self.critics.append(Critic(self, others, specs))

    def update(
        self, batch: Transitions[Array], step: int, agent: int = 0, peers: Peers[Array] = ALONE
    ) -> tuple[Tensor, dict[str, float]]:
        """One agent's turn in the paper's Algorithm 1, on a batch of its own transitions."""
        hyper, critic = self.hyper, self.critics[agent]
        assert isinstance(critic, Critic)
        noise = self.random.standard_normal(batch.rows.sample.shape, np.float32)
        gradient, errors, measures = critic.own_gradient(batch, peers, noise)
        critic_rate = hyper.critic_learning_rate, hyper.critic_learning_rate_schedule
        critic.optimizer.apply_gradient(gradient, self.learning_rate(step, *critic_rate))
        self.gradient_steps += 1
        critic.updates += 1
        statistics = dict(zip(self.tags, measures.tolist(), strict=True))

        if critic.updates % hyper.policy_delay == 0:
            gradient, loss = critic.actor_gradient(batch.rows, peers.now, batch.valid)
            self.actor_optimizer.apply_gradient(gradient, rate := self.learning_rate(step))
            self.target_policy.follow(self.actor_optimizer, hyper.tau)
            critic.targets.follow(critic.optimizer, hyper.tau)
            statistics |= {"Losses/Policy Loss": loss.item(), "Policy/Learning Rate": rate}
        return errors, statistics

    def critic_gradient(
        self, critic: "Critic", batch: Transitions[Tensor], peers: Peers[Tensor], noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Regress Q(x, a_1, ..., a_N) on its target (eq. 6)."""
        rows, target = batch.rows, self.bellman_target(critic, batch, peers.later, noise)
        state = self.state(critic, rows, peers.now, [each.rows.sample for each in peers.now])
        values = [each(state, rows.memory[0], rows.sample)[..., 0] for each in critic.networks]
        loss, priority, measures = regress(values, target, batch, self.hyper)
        return critic.optimizer.gradient(loss), priority, measures

    @torch.no_grad()
    def bellman_target(
        self,
        critic: "Critic",
        batch: Transitions[Tensor],
        others: Sequence[PeerRows[Tensor]],
        noise: Tensor,
    ) -> Tensor:  # [T, B, S]
        """The critic's target. Agents that decide next use their target policies."""
        hyper, following, actions = self.hyper, batch.following, []
        for member, (rows, _, deciding) in zip(critic.others, others, strict=True):
            action = self.algorithms[member.behavior].target_action(
                rows, torch.zeros_like(rows.sample)
            )
            actions.append(torch.where(deciding[..., None], action, rows.sample))
        bound = hyper.target_noise_clip
        own = self.target_action(following, (hyper.target_noise * noise).clamp(-bound, bound))
        state, memory = self.state(critic, following, others, actions), following.memory[0]
        values = [each(state, memory, own)[..., 0] for each in critic.targets.network]
        return batch.reward + batch.discount * reduce(torch.minimum, values)

    def target_action(self, rows: Rows[Tensor], noise: Tensor) -> Tensor:
        inputs = self.policy.preprocess(rows.observations)
        return self.target_policy.network.act(inputs, rows.mask, noise, rows.policy_info)[0]

    def actor_gradient(
        self,
        critic: "Critic",
        rows: Rows[Tensor],
        others: Sequence[PeerRows[Tensor]],
        valid: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Only the agent's own action is chosen anew, by the sub-policy that played (eq. 5, 9)."""
        state = self.state(critic, rows, others, [each.rows.sample for each in others])
        inputs, no_noise = state[: len(rows.observations)], torch.zeros_like(rows.sample)
        action, logits = self.policy.act(inputs, rows.mask, no_noise, rows.policy_info)
        value = critic.networks[0](state, rows.memory[0], action).mean((-2, -1))
        loss = masked_mean(LOGIT_PENALTY * logits.square().sum(-1) - value, valid)
        return self.actor_optimizer.gradient(loss), loss.detach()

    def state(
        self,
        critic: "Critic",
        rows: Rows[Tensor],
        others: Sequence[PeerRows[Tensor]],
        actions: Sequence[Tensor],
    ) -> list[Tensor]:
        """All that a critic takes besides the agent's own action. An absent agent is zeros."""
        state = self.policy.preprocess(rows.observations)
        for member, other, action in zip(critic.others, others, actions, strict=True):
            inputs = self.algorithms[member.behavior].policy.preprocess(other.rows.observations)
            flags = torch.stack([other.present, other.deciding], -1).to(action.dtype)
            for each in (*inputs, torch.cat([action, flags], -1)):
                state.append(each * flags[..., 0].view(*action.shape[:2], *[1] * (each.ndim - 2)))
        return state


class Critic(nn.Module):
    """One agent's critic. It takes the others' observations and actions as further sensors."""

    def __init__(
        self, learner: MADDPG, others: Sequence[Member], specs: Sequence[BehaviorSpec]
    ) -> None:
        super().__init__()
        self.others, self.updates = others, 0
        sensors, policy = list(learner.spec.observations), learner.policy
        for spec in specs:
            sensors += [attrs.evolve(each, is_goal=False) for each in spec.observations]
            size = spec.actions.continuous_size + spec.actions.mask_size
            sensors.append(ObservationSpec("action, present, deciding", (size + 2,)))
        joint = attrs.evolve(learner.spec, observations=tuple(sensors))
        shape = learner.settings.network_settings, policy.sample_size, len(learner.signals)
        self.networks = nn.ModuleList(
            ActionCritic(joint, *shape) for _ in range(1 + learner.hyper.twin_critics)
        )
        self.targets = Target(self.networks)
        self.optimizer = Optimizer(self.networks.parameters(), learner.hyper)
        # By this name, a checkpoint does not pass for that of another list with the same shapes.
        self.register_buffer("_".join(["sees", *(str(each.id) for each in others)]), torch.ones(1))
        self.own_gradient = Captured(partial(learner.critic_gradient, self), policy.device)
        self.actor_gradient = Captured(partial(learner.actor_gradient, self), policy.device)
