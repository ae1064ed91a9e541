"""Deep Q-learning (Mnih et al. 2015), and with all its parts on, Rainbow (Hessel et al. 2018)."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.base import ReplayAlgorithm, Transitions, following_memory
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import DQNSettings
from rltrain.maths.distributions import one_hot
from rltrain.maths.losses import masked_mean, project_onto_atoms, regression_loss
from rltrain.networks.optimizer import Optimizer, Target
from rltrain.networks.q_policy import QPolicy
from rltrain.specs import ActionSpec, Array, BehaviorSpec

logger = logging.getLogger(__name__)

TOLERATED_OVERFLOW = 0.01  # the atoms are widened if a return passes their range by this share
LONGEST_HORIZON = 1000  # in steps: stands in for 1 / (1 - discount) where the discount is near 1


class DQN(ReplayAlgorithm):
    policy: QPolicy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, DQNSettings)
        self.hyper = hyper = settings.hyperparameters
        network, signals = settings.network_settings, len(self.signals)
        self.policy = QPolicy(spec, network, hyper, signals, settings.planned_steps)
        self.target = Target(self.policy)
        self.optimizer = Optimizer(self.policy.parameters(), hyper)
        self._gradient = Captured(self.gradient, self.policy.device)
        self._errors = Captured(lambda *given: self.gradient(*given)[1], self.policy.device)
        self.tags = ("Losses/Value Loss", *self.value_tags)

    @staticmethod
    def suits(actions: ActionSpec) -> bool:
        return not actions.continuous_size

    def update(self, batch: Transitions[Array], step: int) -> tuple[Tensor, dict[str, float]]:
        hyper, policy, optimizer = self.hyper, self.policy, self.optimizer
        noise = policy.draw_weight_noise(self.random, 3)
        gradient, errors, measures = self._gradient(batch, noise)
        overflow, *means = measures.tolist()
        optimizer.apply_gradient(gradient, rate := self.learning_rate(step))
        self.gradient_steps += 1
        if hyper.target_update_interval is None:
            self.target.follow(optimizer, hyper.tau)
        elif self.gradient_steps % hyper.target_update_interval == 0:
            self.target.follow(optimizer, 1.0)
        if overflow > TOLERATED_OVERFLOW:
            logger.debug("The atoms are widened to reach from %.3g to %.3g.", *policy.widen_atoms())
        statistics = {"Policy/Learning Rate": rate, "Policy/Exploration": policy.exploration(step)}
        return errors, statistics | dict(zip(self.tags, means, strict=True))

    def errors(self, batch: Transitions[Array]) -> Tensor:
        return self._errors(batch, self.policy.draw_weight_noise(self.random, 3))

    def gradient(
        self,
        batch: Transitions[Tensor],
        noise: Tensor,  # [3, n] for noisy layers, one draw for each pass through a network
    ) -> tuple[Tensor, Tensor, Tensor]:
        policy, rows = self.policy, batch.rows
        reward, discount = batch.reward[..., None], batch.discount[..., None]  # [T, B, S, 1]
        inputs = policy.preprocess(rows.observations)
        features, _ = policy.body(inputs, rows.memory[0])
        head = policy.head(features, noise[0])  # [T, B, S, Z, C]
        predicted = self.of_action(head, rows.discrete)
        bootstrap = self.bootstrap(batch, inputs, noise)

        if self.hyper.atoms == 1:
            error = predicted - (reward + discount * bootstrap)
            loss = regression_loss(error, self.hyper.value_loss).mean((-2, -1))
            priority, overflow = error.abs().mean((-2, -1)), loss.new_zeros(())
        else:  # the cross-entropy with the moved distribution (Bellemare et al. 2017)
            atoms = policy.atoms
            moved = reward + discount * atoms
            target = project_onto_atoms(moved, bootstrap, atoms)
            priority = loss = -(target * predicted).sum(-1).mean(-1)
            # Only the mean counts: a young network has stray mass on the outermost atoms.
            mean = (moved * bootstrap).sum(-1)
            cut = (mean - atoms[-1]).relu() + (atoms[0] - mean).relu()
            overflow = _lost_value(cut, batch) / (atoms[-1] - atoms[0])
        total = masked_mean(loss * batch.importance, batch.valid)

        values = self.of_action(policy.values(head)[..., None, :], rows.discrete)[..., 0]
        measures = [overflow, total]
        measures += [masked_mean(each, batch.valid) for each in values.unbind(-1)]
        return self.optimizer.gradient(total), priority.detach(), torch.stack(measures).detach()

    @torch.no_grad()
    def bootstrap(
        self, batch: Transitions[Tensor], inputs: Sequence[Tensor], noise: Tensor
    ) -> Tensor:  # [T, B, S, Z]
        """The value of the best next action or, with several atoms, its distribution."""
        rows, mode = batch.following, self.hyper.mode
        next_inputs = self.policy.preprocess(rows.observations)

        def look(network: QPolicy, noise: Tensor) -> Tensor:
            memory = following_memory(network.body, batch, inputs, self.hyper.n_step)
            return network.head(network.body(next_inputs, memory)[0], noise)

        judged = look(self.policy if mode == "vanilla" else self.target.network, noise[1])
        # Choosing with one network and judging with another (van Hasselt et al. 2016).
        choosing = look(self.policy, noise[2]) if mode == "double" else judged
        best = self.policy.best(self.policy.values(choosing).sum(-2), rows.mask)
        return self.of_action(judged if self.hyper.atoms == 1 else judged.exp(), best)

    def of_action(self, head: Tensor, discrete: Tensor) -> Tensor:  # [T, B, S, Z]
        """The mean, over the branches, of the entries for these choices."""
        branches = self.spec.actions.branches
        return (head * (one_hot(discrete, branches) / len(branches))[..., None, None, :]).sum(-1)


def _lost_value(cut: Tensor, batch: Transitions[Tensor]) -> Tensor:
    """How much of a return the outermost atoms cut off, from the [T, B, S] cuts of the targets.

    A rare large reward shows in one target. Small cuts at every step add up by bootstrapping.
    """
    added_up = cut / (1 - batch.discount).clamp(min=1 / LONGEST_HORIZON)
    largest = (cut.amax(-1) * batch.valid).amax()
    return torch.maximum(largest, masked_mean(added_up.amax(-1), batch.valid))
