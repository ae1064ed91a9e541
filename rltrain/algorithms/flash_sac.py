"""FlashSAC (2026), with layer norm in place of batch norm, and extended to branches and memory.

Two critics learn the distribution of the return on Z fixed atoms, and rewards are scaled so that
returns fit those. An action's logits are a shared part plus one part for each branch's choice. So
a single pass values every choice of a branch, and the actor's loss sums over them exactly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.accumulation import Accumulator, PerStep
from rltrain.algorithms.base import ReplayAlgorithm, Transitions, following_memory
from rltrain.algorithms.scaling import ReturnScale
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import FlashSACSettings
from rltrain.maths.distributions import (
    best_choices,
    largest_entropies,
    one_hot,
    split_branches,
    squashed_log_prob,
)
from rltrain.maths.losses import masked_mean, project_onto_even_atoms
from rltrain.networks.flash_networks import CategoricalCritic, HeldNoisePolicy
from rltrain.networks.layers import ExpandingBlock
from rltrain.networks.optimizer import Optimizer, Target
from rltrain.specs import Array, BehaviorSpec

LARGEST_ATOM = 5.0
BRANCH_ENTROPY_FLOOR = 0.1
TAGS = (
    *("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy", "Policy/Clipped Target Mass"),
    *("Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff"),
)


class Draw(NamedTuple):
    """An action that the policy would take now."""

    recalled: Tensor  # [T, B, memory_size / 2] the output of the policy's LSTM, if it has one
    continuous: Tensor  # [T, B, A] through which gradients pass
    choices: Tensor  # [T, B, C] one-hot in each branch
    probabilities: Tensor  # [T, B, C] of the choices
    entropies: Tensor  # [T, B, 1 + branches] of the continuous part, by this draw; of each branch


class FlashSAC(ReplayAlgorithm):
    policy: HeldNoisePolicy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, FlashSACSettings)
        self.hyper = hyper = settings.hyperparameters
        self.size, self.branches = spec.actions.continuous_size, spec.actions.branches
        network, signals = settings.network_settings, len(self.signals)
        self.policy = HeldNoisePolicy(spec, network, hyper.warm_up, hyper.initial_std)
        self.critics = nn.ModuleList(
            CategoricalCritic(spec, network, signals, hyper.atoms) for _ in range(2)
        )
        self.targets = Target(self.critics)
        self.atoms = torch.linspace(-LARGEST_ATOM, LARGEST_ATOM, hyper.atoms)
        self.return_scale = ReturnScale()
        start = math.log(hyper.init_entcoef)
        self.log_temperatures = nn.Parameter(torch.full((1 + len(self.branches),), start))
        self.actor_optimizer = Optimizer(self.policy.actor_parameters(), hyper)
        critic_weights = *self.critics.parameters(), *self.policy.preprocess.parameters()
        self.critic_optimizer = Optimizer(critic_weights, hyper)
        self.entcoef_optimizer = Optimizer([self.log_temperatures], hyper)
        trained = *self.policy.modules(), *self.critics.modules()
        blocks = (each for each in trained if isinstance(each, ExpandingBlock))
        self._matrices = [matrix.detach() for block in blocks for matrix in block.matrices()]
        self._gradients = Captured(self.gradients, self.policy.device)
        self._accumulator = Accumulator.for_policy(self.policy, network)

    def update(self, batch: Transitions[Array], step: int) -> tuple[Tensor, dict[str, float]]:
        hyper, shape = self.hyper, (2, *batch.valid.shape)
        normal = self.random.standard_normal((*shape, self.size), np.float32)
        gumbel = self.random.gumbel(size=(*shape, sum(self.branches)))
        noise = np.concatenate([normal, gumbel], -1, dtype=np.float32)
        unit = self.return_scale.unit(at_least=float(np.abs(batch.reward).max()))
        scaled = batch._replace(reward=batch.reward / unit)
        share = self.scheduled(
            hyper.branch_entropy, hyper.branch_entropy_schedule, step, BRANCH_ENTROPY_FLOOR
        )
        actor, critic, temperature, errors, measures, values = (
            self._accumulator.mean_of_transitions(self._gradients, scaled, *noise, share)
        )

        self.actor_optimizer.apply_gradient(actor, rate := self.learning_rate(step))
        self.critic_optimizer.apply_gradient(critic, rate)
        self.entcoef_optimizer.apply_gradient(temperature, hyper.entcoef_learning_rate)
        # Weights that a norm follows would only grow, and learning would slow down as they did.
        for matrix in self._matrices:
            matrix /= torch.linalg.vector_norm(matrix, dim=1, keepdim=True)
        self.targets.follow(self.critic_optimizer, hyper.tau)
        self.gradient_steps += 1

        statistics = dict(zip(TAGS, measures.tolist(), strict=True))
        statistics |= zip(self.value_tags, (unit * values).tolist(), strict=True)
        return errors.values, statistics | {"Policy/Learning Rate": rate}

    def gradients(
        self, batch: Transitions[Tensor], noise: Tensor, next_noise: Tensor, branch_entropy: Tensor
    ) -> tuple[Tensor | PerStep, ...]:
        rows, valid = batch.rows, batch.valid
        inputs = self.policy.preprocess(rows.observations)
        draw = self.draw(inputs, rows.memory[0], rows.mask, noise)
        temperatures = self.log_temperatures.detach().exp()

        # The critics minimise the cross-entropy with the target distribution.
        target, clipped = self.target_distribution(batch, inputs, next_noise)
        taken = one_hot(rows.discrete, self.branches)
        parts = [critic(inputs, draw.recalled, rows.continuous) for critic in self.critics]
        logits = [of_action(each, taken) for each in parts]
        cross_entropy = -sum((target * each.log_softmax(-1)).sum(-1).mean(-1) for each in logits)
        value_loss = masked_mean(cross_entropy * batch.importance, valid)

        # The actor maximises value plus entropy: through its sample for the continuous action, and
        # by the exact sum over each branch, with the other branches at their drawn choices.
        worth = (draw.entropies * temperatures).sum(-1)
        if self.size:
            recalled = draw.recalled.detach()
            parts = [critic(inputs, recalled, draw.continuous) for critic in self.critics]
            twins = (self.mean(of_action(each, draw.choices)) for each in parts)
            worth = worth + torch.minimum(*twins).mean(-1)
        if self.branches:
            first, second = (self.choice_values(each.detach(), draw.choices) for each in parts)
            worth = worth + (draw.probabilities * (first + second) / 2).sum(-1)
        policy_loss = -masked_mean(worth, valid)

        # Each temperature moves its entropy toward a target.
        wanted = self.wanted_entropies(rows.mask.to(valid.dtype), branch_entropy)
        excess = draw.entropies.detach() - wanted
        entcoef_loss = masked_mean((self.log_temperatures.exp() * excess).sum(-1), valid)

        value = self.mean(logits[0]).detach()  # [T, B, S]
        measures = [
            *(policy_loss, value_loss / 2, masked_mean(draw.entropies.sum(-1), valid)),
            masked_mean(clipped, valid),
            *(temperatures[0], temperatures[1:].sum() / max(1, len(self.branches))),
        ]
        # With memory, the critics' loss reaches the policy's body through `recalled`.
        actor_loss = policy_loss + value_loss if self.policy.memory_size else policy_loss
        return (
            self.actor_optimizer.gradient(actor_loss),
            self.critic_optimizer.gradient(value_loss),
            self.entcoef_optimizer.gradient(entcoef_loss),
            PerStep((value - (target * self.atoms).sum(-1)).abs().mean(-1)),
            torch.stack(measures).detach(),
            torch.stack([masked_mean(each, valid) for each in value.unbind(-1)]),
        )

    @torch.no_grad()
    def target_distribution(
        self, batch: Transitions[Tensor], inputs: Sequence[Tensor], noise: Tensor
    ) -> tuple[Tensor, Tensor]:  # [T, B, S, Z], and [T, B] the mass that fell outside the atoms
        next_inputs = self.policy.preprocess(batch.following.observations)
        memory = following_memory(self.policy.body, batch, inputs, self.hyper.n_step)
        draw = self.draw(next_inputs, memory, batch.following.mask, noise)
        first, second = (
            of_action(critic(next_inputs, draw.recalled, draw.continuous), draw.choices).softmax(-1)
            for critic in self.targets.network
        )
        if self.size:  # the whole distribution of the twin with the lower mean
            first_is_lower = ((first - second) * self.atoms).sum(-1, keepdim=True) < 0
            mass = torch.where(first_is_lower, first, second)
        else:  # with choices alone, the lower twin underestimates (Zhou et al. 2022)
            mass = (first + second) / 2
        # The branches' entropy is left out, or it would pay the agent for not ending its episode.
        bonus = (self.log_temperatures[0].exp() * draw.entropies[..., :1])[..., None]
        moved = batch.reward[..., None] + batch.discount[..., None] * (self.atoms + bonus)
        clipped = (mass * (moved.abs() > LARGEST_ATOM).to(mass.dtype)).sum(-1).mean(-1)
        return project_onto_even_atoms(moved, mass, LARGEST_ATOM), clipped

    def draw(self, inputs: Sequence[Tensor], memory: Tensor, mask: Tensor, noise: Tensor) -> Draw:
        features, _ = self.policy.body(inputs, memory)
        distribution = self.policy.distribution(features, mask)
        normal, gumbel = self.policy.split_noise(noise)
        sample, log_probs = distribution.shifted(normal), distribution.flat_log_probs()
        log_prob = squashed_log_prob(normal, distribution.log_std, sample)
        return Draw(
            recalled=features[..., : self.policy.memory_size // 2],
            continuous=sample.tanh(),
            choices=one_hot(best_choices(log_probs + gumbel, mask, self.branches), self.branches),
            probabilities=log_probs.exp(),
            entropies=torch.stack([-log_prob, *distribution.branch_entropies()], -1),
        )

    def mean(self, logits: Tensor) -> Tensor:  # [..., Z] -> [...]
        return (logits.softmax(-1) * self.atoms).sum(-1)

    def choice_values(self, parts: Tensor, choices: Tensor) -> Tensor:  # [T, B, C]
        """The value of each choice, if it replaced the one that `choices` has in its branch."""
        logits, values = of_action(parts, choices)[..., None, :], []
        by_branch = parts[..., 1:, :].split_with_sizes(self.branches, -2)
        for options, chosen in zip(by_branch, split_branches(choices, self.branches), strict=True):
            values.append(self.mean(logits - chosen[..., None, None, :] @ options + options))
        return torch.cat(values, -1).mean(-2)

    def wanted_entropies(self, mask: Tensor, share: Tensor) -> Tensor:  # [T, B, 1 + branches]
        """A branch's target is a share of the most entropy that its allowed choices can have."""
        largest = largest_entropies(mask, self.branches)
        gaussian = 0.5 * math.log(math.tau * math.e * self.hyper.target_std**2)
        continuous = mask.new_zeros(mask.shape[:-1]) + self.size * gaussian
        return torch.stack([continuous, *(share * each for each in largest)], -1)


def of_action(parts: Tensor, choices: Tensor) -> Tensor:
    """An action's logits: [T, B, S, 1 + C, Z] and one-hot [T, B, C] -> [T, B, S, Z]"""
    weights = torch.cat([choices.new_ones(*choices.shape[:-1], 1), choices], -1)
    return (parts * weights[..., None, :, None]).sum(-2)
