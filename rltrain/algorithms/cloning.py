"""Behavioural cloning: supervised steps on any policy, between those of its algorithm."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.base import Algorithm
from rltrain.capture.captured import Captured
from rltrain.config.behavior import CloningSettings
from rltrain.config.hyperparameters import Hyperparameters
from rltrain.experience.demonstrations import Demonstrations, Moves
from rltrain.maths.distributions import chosen, split_branches
from rltrain.maths.losses import masked_mean
from rltrain.maths.schedules import Annealing
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.previous_action import encoded_action
from rltrain.specs import Array

EPOCHS = 3


class SecondOptimizer(Optimizer):
    """Moves weights that another optimiser holds. Its own flat tensor holds only each change."""

    def __init__(self, weights: Iterable[nn.Parameter], hyper: Hyperparameters) -> None:
        weights = [weight for weight in weights if weight.numel()]
        originals = [weight.data for weight in weights]
        super().__init__(weights, hyper)
        self._originals, self._changes = originals, [weight.data for weight in weights]
        for weight, original in zip(weights, originals, strict=True):
            weight.data = original
        self._addresses = []  # the other optimiser checks them

    def apply_gradient(self, gradient: Tensor, learning_rate: float) -> None:
        self.flat.zero_()
        super().apply_gradient(gradient, learning_rate)
        for original, change in zip(self._originals, self._changes, strict=True):
            original.add_(change)


class Cloning:
    def __init__(self, algorithm: Algorithm, settings: CloningSettings) -> None:
        self.algorithm, self.policy, self.settings = algorithm, algorithm.policy, settings
        self.optimizer = SecondOptimizer(
            self.policy.parameters(), algorithm.settings.hyperparameters
        )
        self._gradient = Captured(self.gradient, self.policy.device)

    def set_demonstrations(self, expert: Demonstrations) -> None:
        memory = self.algorithm.settings.network_settings.memory
        if self.policy.has_previous_action:
            moves, actions = expert.moves, self.policy.spec.actions
            taken = encoded_action(
                torch.tensor(moves.continuous), torch.tensor(moves.discrete), actions
            )
            previous = np.roll(taken.numpy(force=True), 1, 0)
            previous[expert.firsts] = 0
            expert = copy.copy(expert)  # GAIL may hold it too
            expert.moves = moves._replace(observations=(*moves.observations, previous))
        self.expert = expert
        self._places, self._valid = expert.sequences(memory.sequence_length if memory else 1)

    def learning_rate(self, step: int) -> float:
        settings, algorithm = self.settings, self.algorithm
        if 0 < settings.steps <= step:
            return 0.0
        schedule = settings.learning_rate_schedule or ("linear" if settings.steps else "constant")
        start = settings.strength * algorithm.learning_rate(0)
        annealing = Annealing(end=settings.steps) if settings.steps else algorithm.annealing
        return annealing.value(start, schedule, step)

    def update(self, step: int) -> dict[str, float]:
        """Make some passes over the demonstrations, and return statistics by tag."""
        if not (rate := self.learning_rate(step)):
            return {"Losses/Pretraining Loss": 0.0}
        total, updates = self.optimizer.flat.new_zeros(()), 0
        for moves, valid in self.minibatches():
            noise = self.algorithm.random.standard_normal(moves.continuous.shape, np.float32)
            gradient, loss = self._gradient(moves, valid, noise)
            self.optimizer.apply_gradient(gradient, rate)
            total += loss
            updates += 1
        return {"Losses/Pretraining Loss": total.item() / updates}

    def minibatches(self) -> Iterator[tuple[Moves[Array], Array]]:
        """Shuffled sequences, [T, B], and which of their steps are real."""
        settings, (length, sequences) = self.settings, self._places.shape
        batch_size = settings.batch_size or self.algorithm.settings.hyperparameters.batch_size
        width = min(max(1, batch_size // length), sequences)
        most = min(settings.samples_per_update or self._places.size, self._places.size)
        shape = max(1, most // (length * width)), width
        for _ in range(settings.num_epoch or EPOCHS):
            for batch in self.algorithm.random.choice(sequences, shape, replace=False):
                yield self.expert.gather(self._places[:, batch]), self._valid[:, batch]

    def gradient(self, moves: Moves[Tensor], valid: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        policy, actions = self.policy, self.policy.spec.actions
        memory = valid.new_zeros(valid.shape[1], policy.memory_size)
        features, _ = policy.body(policy.preprocess(moves.observations), memory)
        continuous, logits = policy.cloning_outputs(features, noise)

        # A sample is regressed rather than the mean, so the policy's spread shrinks too.
        errors = (continuous - moves.continuous).square() / max(1, actions.continuous_size)
        branches = split_branches(logits, actions.branches)
        entropies = chosen([-x.log_softmax(-1) / len(branches) for x in branches], moves.discrete)
        loss = masked_mean(torch.cat([errors, *entropies], -1).sum(-1), valid)
        return self.optimizer.gradient(loss), loss.detach()
