"""What trainers ask of an algorithm."""

from abc import ABC, abstractmethod

import numpy as np
from torch import nn

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import Schedule
from rltrain.experience.rollouts import Rollout
from rltrain.maths.schedules import LEARNING_RATE_FLOOR, scheduled
from rltrain.networks.policy import Policy
from rltrain.specs import Array, BehaviorSpec


class Algorithm(nn.Module, ABC):
    """A policy and the means to improve it. Its state dict holds all that it has learned."""

    policy: Policy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__()
        self.spec, self.settings, self.random = spec, settings, random
        self.signals = [name.capitalize() for name in settings.reward_signals]  # as in the tags
        self.gradient_steps = 0

    def scheduled(
        self, start: float, schedule: Schedule, step: int, floor: float = LEARNING_RATE_FLOOR
    ) -> float:
        return scheduled(start, schedule, step, self.settings.max_steps, floor)


class OnPolicyAlgorithm(Algorithm):
    @abstractmethod
    def learn(
        self,
        rollout: Rollout,
        reward: Array,  # [N, S] of each signal, times its strength
        discount: Array,  # [N, S] the signal's gamma, or zero where it does not bootstrap
        step: int,
    ) -> dict[str, float]:
        """Update from fresh experience, and return statistics by tag."""
