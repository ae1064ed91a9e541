"""What a behaviour learns with besides its algorithm: reward models, cloning and a teacher."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from torch import nn

from rltrain.algorithms.base import Algorithm
from rltrain.algorithms.cloning import Cloning
from rltrain.algorithms.distillation import Distillation
from rltrain.experience.demonstrations import Demonstrations
from rltrain.experience.ring import Ring, Rows, SavedReplay
from rltrain.networks.images import stored_spec
from rltrain.outputs.statistics import Statistics
from rltrain.rewards.build import build_signals
from rltrain.rewards.gail import GAIL
from rltrain.rewards.model import PolicySteps, RewardModel
from rltrain.rewards.novelty import Novelty
from rltrain.specs import Array
from rltrain.training.trainers.demonstrations import load_demonstrations, require_actions

MEASURING_INTERVAL = 512  # rows


class AuxiliaryLearners:
    """Adds their modules to the algorithm, so that its state dict holds them too."""

    def __init__(self, algorithm: Algorithm, ring: Ring) -> None:
        self.spec, self.settings, self.ring = algorithm.spec, algorithm.settings, ring
        self._shrink_factors = algorithm.policy.shrink_factors
        stored = stored_spec(self.spec, self.settings.network_settings)
        signals = build_signals(stored, self.settings, algorithm.random, algorithm.policy.device)
        algorithm.add_module("rewards", nn.ModuleDict(signals))
        self.signals = list(signals.values())
        self.models = {name: x for name, x in signals.items() if isinstance(x, RewardModel)}
        for model in self.models.values():
            model.annealing = algorithm.annealing
        self._intrinsic = {name: x for name, x in signals.items() if name != "extrinsic"}
        self.novelty = next((x for x in self.signals if isinstance(x, Novelty)), None)
        self.cloning = None
        if self.settings.behavioral_cloning:
            self.cloning = Cloning(algorithm, self.settings.behavioral_cloning)
            algorithm.add_module("cloning_optimizer", self.cloning.optimizer)
        self.distillation: Distillation | None = None  # while an earlier policy teaches
        self._measured = 0  # rows

    def read_demonstrations(self, behavior: str) -> None:
        """Load the demonstrations of GAIL and cloning. A run that only acts needs none."""

        @cache
        def read(path: str) -> Demonstrations:
            return load_demonstrations(Path(path), behavior, self.spec, self._shrink_factors)

        for model in self.models.values():
            if isinstance(model, GAIL):
                path = model.settings.demo_path
                if model.settings.use_actions:
                    require_actions(read(path), path)
                model.set_demonstrations(read(path))
        if self.cloning:
            path = self.cloning.settings.demo_path
            require_actions(read(path), path)
            self.cloning.set_demonstrations(read(path))

    def score_novelty(self) -> None:
        """Give the ring's new rows their novelty bonus, before anything learns from them."""
        if self.novelty:
            self.novelty.score_new_rows(self.ring)

    def rewards(self, rows: Rows[Array], following: Rows[Array]) -> tuple[Array, Array]:
        """The reward and the discount of each signal, [T, B, S]."""
        if self.models:
            rows, following = self._as_sensed(rows), self._as_sensed(following)
        rewards = [signal.reward(rows, following)[..., None] for signal in self.signals]
        discounts = [signal.discount(following)[..., None] for signal in self.signals]
        return np.concatenate(rewards, -1), np.concatenate(discounts, -1)

    def update_models(self, batches: Iterable[Array], step: int) -> dict[str, float]:
        """Step each reward model once for each batch of row numbers. Give the mean statistics."""
        if not self.models:
            return {}
        statistics = Statistics()
        for numbers in batches:
            batch = PolicySteps.of(*self._transitions(numbers))
            for model in self.models.values():
                statistics.add_means(model.update(batch, step))
        return statistics.scalars()

    def clone(self, step: int) -> dict[str, float]:
        return self.cloning.update(step) if self.cloning else {}

    def distill(self, step: int) -> dict[str, float]:
        if self.distillation and step >= self.distillation.last_step:
            self.distillation = None
        return self.distillation.update_if_due(step) if self.distillation else {}

    def replay_state(self) -> dict[str, Array]:
        """How far into the ring they have worked, to be saved with it."""
        taught = self.distillation.rows_at_last_round if self.distillation else 0
        return {"rewards_measured": np.array(self._measured), "rows_taught": np.array(taught)}

    def load_replay(self, replay: SavedReplay) -> None:
        self._measured = int(replay.get("rewards_measured", 0))
        if self.novelty:
            self.novelty.start_at(self.ring.count)
        if self.distillation:
            self.distillation.rows_at_last_round = int(replay.get("rows_taught", 0))

    def measure_rewards(self, statistics: Statistics) -> None:
        """Estimate each intrinsic return in recent episodes, as length times mean reward."""
        ring, interval = self.ring, min(MEASURING_INTERVAL, self.settings.summary_freq // 2)
        if not self._intrinsic or ring.count - self._measured <= min(interval, ring.capacity // 2):
            return
        first = max(self._measured, ring.oldest, ring.count - 2 * MEASURING_INTERVAL)
        numbers, self._measured = np.arange(first, ring.count), ring.count
        final = ring.columns.final[ring.slots(numbers)]
        if final.any() and not final.all():
            lengths = ring.columns.age[ring.slots(numbers[final])]
            for name, signal in self._intrinsic.items():
                chunks = ring.chunks(numbers[~final])
                rewards = [signal.reward(*self._transitions(each[None])) for each in chunks]
                per_step = np.concatenate(rewards, 1).mean()
                statistics.add(f"Policy/{name.capitalize()} Reward", (per_step * lengths).tolist())

    def _transitions(self, numbers: Array) -> tuple[Rows[Array], Rows[Array]]:
        rows = self.ring.gather(numbers)
        return self._as_sensed(rows), self._as_sensed(self.ring.gather(rows.next))

    def _as_sensed(self, rows: Rows[Array]) -> Rows[Array]:
        """Without a previous action among the observations, which reward models do not read."""
        return rows._replace(observations=rows.observations[: len(self.spec.observations)])
