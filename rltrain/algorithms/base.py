"""What trainers ask of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import Schedule
from rltrain.experience.ring import Data, Rows
from rltrain.experience.rollouts import Rollout
from rltrain.maths.returns import explained_variance
from rltrain.maths.schedules import LEARNING_RATE_FLOOR, Annealing
from rltrain.networks.body import Body
from rltrain.networks.optimizer import Optimizer, keep_weights_in_place
from rltrain.networks.policy import Policy
from rltrain.specs import ActionSpec, Array, BehaviorSpec


class Algorithm(nn.Module, ABC):
    """A policy and the means to improve it. Its state dict holds all that it has learned.

    Its networks are in evaluation mode, except while the trainer calls `learn` or `update`.
    """

    policy: Policy
    critic_memory_size = team_size = 0  # the widths of those columns of the ring
    learns_in_groups = False
    actors_lag = False  # they play on during an update, with the weights from before it

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__()
        self.spec, self.settings, self.random = spec, settings, random
        self.signals = [name.capitalize() for name in settings.reward_signals]  # as in the tags
        self.gradient_steps = 0
        self.highest_rate: float | None = None  # to which `max_kl` has lowered the learning rate
        self.annealing = Annealing(end=settings.step_limit)
        self._trained: list[dict[str, object]] = []  # the attributes of modules that change mode

    @staticmethod
    def suits(actions: ActionSpec) -> bool:
        return True

    def named_optimizers(self) -> dict[str, Optimizer]:
        return {name: each for name, each in self.named_modules() if isinstance(each, Optimizer)}

    def protection(self) -> dict[str, dict[str, Any]]:
        """By optimiser, the ramp and the anchor of weights that were carried over."""
        return {name: each.protection() for name, each in self.named_optimizers().items()}

    def load_protection(self, saved: Mapping[str, Mapping[str, Any]]) -> None:
        for name, optimizer in self.named_optimizers().items():
            optimizer.load_protection(saved.get(name, {}), self.settings.carry_over.anchor)

    def add_gradient_steps(self, count: int) -> None:
        """Count steps that were taken elsewhere: by a worker, or before the run was resumed."""
        self.gradient_steps += count

    def enter_evaluation_mode(self) -> None:
        """Call this once modules were added. One that is in evaluation mode already stays so."""
        self._trained += [vars(module) for module in self.modules() if module.training]
        self.eval()
        keep_weights_in_place(self)

    @contextmanager
    def training_mode(self) -> Iterator[None]:
        # `train()` would take a tenth of a small network's update.
        for attributes in self._trained:
            attributes["training"] = True
        try:
            yield
        finally:
            for attributes in self._trained:
                attributes["training"] = False

    def learning_rate(
        self, step: int, start: float | None = None, schedule: Schedule | None = None
    ) -> float:
        """The learning rate at this step. `start` and `schedule` default to the policy's."""
        hyper = self.settings.hyperparameters
        if schedule is None:
            schedule = hyper.learning_rate_schedule
            if start is not None and not isinstance(schedule, str):
                schedule = "constant"  # a list holds the policy's own rates
        return self.scheduled(hyper.learning_rate if start is None else start, schedule, step)

    def scheduled(
        self, start: float, schedule: Schedule, step: int, floor: float = LEARNING_RATE_FLOOR
    ) -> float:
        return self.annealing.value(start, schedule, step, floor)


class OnPolicyAlgorithm(Algorithm):
    """Learns from rollouts of its own policy, each used once."""

    @abstractmethod
    def learn(
        self,
        rollout: Rollout,
        reward: Array,  # [N, S] of each signal, times its strength
        discount: Array,  # [N, S] the signal's gamma, or zero where it does not bootstrap
        step: int,
    ) -> dict[str, float]:
        """Update from fresh experience, and return statistics by tag."""

    def explained(self, value: Array, target: Array) -> dict[str, float]:  # [N, S] each
        totals = (torch.from_numpy(each.sum(-1, dtype=float)) for each in (value, target))
        return {"Policy/Explained Variance": explained_variance(*totals)}

    def means(self, what: str, estimates: Array) -> dict[str, float]:  # [N, S]
        means = zip(self.signals, estimates.mean(0).tolist(), strict=True)
        return {f"Policy/{signal} {what}": mean for signal, mean in means}


class Transitions(NamedTuple, Generic[Data]):
    """B sequences of T steps. Without memory, T is 1."""

    rows: Rows[Data]  # [T, B]
    following: Rows[Data]  # [T, B] n steps later, or the episode's last row if that comes first
    reward: Data  # [T, B, S] the discounted sum on the way there
    discount: Data  # [T, B, S] of the value there; zero after a true ending
    valid: Data  # [T, B] zero for padding
    importance: Data  # [B] makes up for a sampler's preferences


class ReplayAlgorithm(Algorithm):
    """Learns from batches that are drawn from a replay buffer."""

    @property
    def value_tags(self) -> list[str]:
        return [f"Policy/{signal} Value" for signal in self.signals]

    @abstractmethod
    def update(self, batch: Transitions[Array], step: int) -> tuple[Tensor, dict[str, float]]:
        """Take a gradient step. Return the [T, B] errors, as priorities, and statistics by tag."""

    def errors(self, batch: Transitions[Array]) -> Tensor:
        """The errors of `update`, with no step taken. Workers that give priorities use this."""
        raise NotImplementedError


def following_memory(
    body: Body,
    batch: Transitions[Tensor],
    inputs: Sequence[Tensor],  # [T, B, *shape] each, of `batch.rows`
    n_step: int,
) -> Tensor:  # [B, memory_size] before the first of `batch.following`
    """The memory with which to read `batch.following`, computed by the body where it can be.

    The stored memory was written by older weights, and may lack what the body has learned to keep.
    """
    if body.lstm is None or n_step > len(inputs[0]):
        return batch.following.memory[0]
    return body([each[:n_step] for each in inputs], batch.rows.memory[0])[1]
