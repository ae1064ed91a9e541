"""The base class of the reward signals that learn: curiosity, RND and GAIL."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.captured import Captured, RowWise
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.reward_signals import RewardModelSettings
from rltrain.experience.demonstrations import Moves
from rltrain.experience.ring import Data, Rows
from rltrain.maths.distributions import one_hot
from rltrain.maths.schedules import Annealing
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.preprocessing import Preprocessor
from rltrain.pytree import map_leaves
from rltrain.rewards.signal import RewardSignal
from rltrain.specs import Array, BehaviorSpec


class PolicySteps(NamedTuple, Generic[Data]):
    """A batch of the policy's transitions, without their rewards."""

    moves: Moves[Data]
    outcomes: tuple[Data, ...]  # the next observations

    @staticmethod
    def of(rows: Rows[Array], following: Rows[Array]) -> "PolicySteps[Array]":
        moves = Moves(rows.observations, rows.continuous, rows.discrete, following.terminal)
        return PolicySteps(moves, following.observations)


class RewardModel(RewardSignal, ABC):
    """A reward signal with networks, a normaliser and an optimiser of its own."""

    optimizer: Optimizer
    tags: tuple[str, ...]  # the TensorBoard tags of the statistics that `loss` returns

    def __init__(
        self,
        settings: RewardModelSettings,
        spec: BehaviorSpec,
        behavior: BehaviorSettings,
        random: np.random.Generator,
    ) -> None:
        super().__init__(settings)
        self.settings, self.spec, self.behavior, self.random = settings, spec, behavior, random
        self.annealing = Annealing(end=behavior.step_limit)  # a trainer gives it the algorithm's
        sparse = settings.network_settings.sparse_features
        self.preprocess = Preprocessor(spec.observations, self.normalizes, sparse)
        self.action_size = spec.actions.continuous_size + spec.actions.mask_size

    @property
    def normalizes(self) -> bool:
        return self.settings.network_settings.normalize

    @abstractmethod
    def score(self, batch: PolicySteps[Tensor]) -> Tensor:  # [B]
        """The reward, times the strength."""

    @abstractmethod
    def loss(self, *arguments: Any) -> tuple[Tensor, Sequence[Tensor]]:
        """The loss for the arguments of `gradient_step`, and one statistic for each of `tags`."""

    def reward(self, rows: Rows[Array], following: Rows[Array]) -> Array:  # [T, B]
        shape, count = rows.reward.shape, rows.reward.size
        flat = map_leaves(lambda x: x.reshape(count, *x.shape[2:]), PolicySteps.of(rows, following))
        [reward] = self._score(count, flat)
        return reward.reshape(shape)

    def update(self, batch: PolicySteps[Array], step: int) -> dict[str, float]:
        """Learn from B transitions, without padding, and return statistics by tag."""
        self.preprocess.update(batch.moves.observations)
        return self.gradient_step(step, batch)

    def gradient_step(self, step: int, *arguments: Any) -> dict[str, float]:
        gradient, statistics = self._gradient(*arguments)
        start, schedule = self.settings.learning_rate, self.settings.learning_rate_schedule
        rate = self.annealing.value(start, schedule, step)
        self.optimizer.apply_gradient(gradient, rate)
        return dict(zip(self.tags, statistics.tolist(), strict=True))

    def gradient(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        loss, statistics = self.loss(*arguments)
        return self.optimizer.gradient(loss), torch.stack([*statistics]).detach()

    def action(self, moves: Moves[Tensor]) -> Tensor:  # [B, action_size]
        """The continuous actions, followed by a one-hot vector for each discrete branch."""
        return torch.cat(
            [moves.continuous, one_hot(moves.discrete, self.spec.actions.branches)], -1
        )

    @cached_property
    def _score(self) -> RowWise:
        return RowWise(lambda batch: (self.score(batch),), self.optimizer.flat.device)

    @cached_property
    def _gradient(self) -> Captured[tuple[Tensor, Tensor]]:
        return Captured(self.gradient, self.optimizer.flat.device)
