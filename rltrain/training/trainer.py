"""One behaviour's training: its actor, experience, algorithm and counters."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import attrs
import numpy as np
from torch import nn

from rltrain.algorithms.base import Algorithm
from rltrain.experience.ring import Ring, Rows
from rltrain.outputs.statistics import Statistics
from rltrain.rewards.table import SIGNALS
from rltrain.specs import Actions, Array, Decisions, Steps
from rltrain.training.actor import Actor, Episodes
from rltrain.training.finite import Diverged, check_statistics, check_steps, is_finite

RECENT = 100  # episodes, over which the mean reward is taken
NORMALIZER_INTERVAL = 512  # rows; shorter at the start, when the statistics move most


@attrs.define
class Standing:
    """How a behaviour has done in evaluations, since its lessons last changed."""

    lessons: dict[str, int] = attrs.Factory(dict)
    best: float | None = None
    since_best: int = 0  # evaluations


class Trainer(ABC):
    """Its kinds differ in when they learn, and from which rows."""

    def __init__(self, name: str, algorithm: Algorithm, max_episode_steps: int | None) -> None:
        self.name, self.algorithm, self.policy = name, algorithm, algorithm.policy
        self.spec, self.settings, self.random = algorithm.spec, algorithm.settings, algorithm.random
        signals = {name: SIGNALS[name](each) for name, each in self.settings.reward_signals.items()}
        algorithm.add_module("rewards", nn.ModuleDict(signals))  # to be saved along with it
        self.signals = list(signals.values())
        memory = self.settings.network_settings.memory
        self.sequence_length = memory.sequence_length if memory else 1
        self.ring = Ring(
            self.spec,
            self.settings.hyperparameters.buffer_size,
            memory=self.policy.memory_size,
            sample=self.policy.sample_size,
            log_prob=self.policy.log_prob_size,
        )
        random = None if self.settings.network_settings.deterministic else self.random
        self.actor = Actor(self.policy, random, self._score, self.ring, max_episode_steps)
        self.statistics = Statistics()
        self.episodes = 0
        self.returns: deque[float] = deque(maxlen=RECENT)
        self.new_returns: list[float] = []  # until the controller takes them
        self.standing = Standing()
        self.latest = Decisions.empty(self.spec)  # real inputs, on which exports are checked
        self._normalized = 0  # the rows that the normaliser has seen

    @property
    def steps(self) -> int:
        return self.actor.steps

    @property
    def learning(self) -> bool:
        return self.actor.ring is not None

    @property
    def mean_reward(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    @property
    def buffer_bytes(self) -> int:
        return self.ring.capacity * self.ring.layout.itemsize

    @property
    def modules(self) -> nn.Module:
        """Everything that has weights or optimiser state."""
        return self.algorithm

    def stop_learning(self) -> None:
        """From now on, only act."""
        self.actor.ring = None

    def act(self, steps: Steps) -> Actions:
        check_steps(steps, self.spec, self.name, self.steps)
        if len(steps.decisions.agent):
            self.latest = steps.decisions
        actions = self.actor.step(steps)
        if not is_finite(actions.continuous):
            raise Diverged("An action", self.name, self.steps)
        return actions

    def abandon(self, copies: Sequence[int]) -> None:
        self.actor.abandon(copies)

    def learn(self) -> None:
        """Do whatever learning is due."""
        if self.settings.network_settings.normalize:
            self._update_normalizer()
        self._update()

    @abstractmethod
    def _update(self) -> None: ...

    def _update_normalizer(self) -> None:
        ring, seen = self.ring, self._normalized
        if ring.count - seen > min(self.steps // 2, ring.capacity // 2, NORMALIZER_INTERVAL):
            rows = ring.gather(np.arange(max(seen, ring.oldest), ring.count))
            self.policy.preprocess.update(rows.observations)
            self._normalized = ring.count

    def _rewards(self, rows: Rows[Array], following: Rows[Array]) -> tuple[Array, Array]:
        """The reward and the discount of each signal, [T, B, S]."""
        rewards = [signal.reward(rows, following)[..., None] for signal in self.signals]
        discounts = [signal.discount(following)[..., None] for signal in self.signals]
        return np.concatenate(rewards, -1), np.concatenate(discounts, -1)

    def _record(self, statistics: Mapping[str, float]) -> None:
        check_statistics(statistics, self.name, self.steps)
        self.statistics.add_means(statistics)

    def _score(self, episodes: Episodes) -> None:
        returns, add = episodes.reward.tolist(), self.statistics.add
        self.episodes += len(returns)
        self.returns += returns
        self.new_returns += returns
        add("Environment/Cumulative Reward", returns, "histogram")
        add("Environment/Episode Length", (episodes.length - 1).tolist())  # as ML-Agents counts
        if extrinsic := self.settings.reward_signals.get("extrinsic"):
            earned = extrinsic.strength * (episodes.reward + episodes.group_reward)
            add("Policy/Extrinsic Reward", earned.tolist())

    def replay(self) -> dict[str, Array] | None:
        """The experience that is to be saved with a checkpoint, if any."""
        return None

    def progress(self) -> dict[str, Any]:
        """What a resumed run needs besides the state of `modules`, as plain data."""
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "gradient_steps": self.algorithm.gradient_steps,
            "returns": list(self.returns),
            "standing": attrs.asdict(self.standing),
            "random": self.random.bit_generator.state,
        }

    def resume(self, progress: Mapping[str, Any]) -> None:
        self.actor.steps, self.episodes = progress["steps"], progress["episodes"]
        self.algorithm.gradient_steps = progress["gradient_steps"]
        self.returns += progress["returns"]
        self.standing = Standing(**progress["standing"])
        self.random.bit_generator.state = progress["random"]
