"""Training on replayed experience."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

from rltrain.algorithms.base import Algorithm, ReplayAlgorithm, Transitions
from rltrain.config.hyperparameters import Hyperparameters, ReplaySettings
from rltrain.config.hyperparameters.replay import DemonstrationSettings
from rltrain.environments.gym.goals import goal_rules
from rltrain.experience.hindsight import HindsightSampler
from rltrain.experience.replay import PrioritizedReplaySampler, UniformReplaySampler, follow, n_step
from rltrain.experience.ring import Ring, SavedReplay
from rltrain.experience.shifts import with_shifted_images
from rltrain.pytree import combine_leaves, map_leaves
from rltrain.specs import Array
from rltrain.training.trainers.base import RunContext, Trainer
from rltrain.training.trainers.demonstration_replay import demonstration_ring
from rltrain.training.trainers.demonstrations import load_demonstrations, require_actions

BATCHES_DRAWN_AT_ONCE = 16  # at most
BYTES_DRAWN_AT_ONCE = 100_000  # at most, unless one batch is larger
REFILLING_STEPS = 5000  # that trained networks wait for, at most, when their buffer is empty

Batches = Iterator[tuple[Array, Transitions[Array]]]  # each after the rows at which it starts


class OffPolicyTrainer(Trainer):
    """Keeps a replay buffer, which it can save and restore."""

    hyper: Hyperparameters
    sampler: UniformReplaySampler

    def load_replay(self, replay: SavedReplay) -> None:
        super().load_replay(replay)
        self.sampler.load(replay)

    def _replay_state(self) -> dict[str, Array]:
        return super()._replay_state() | self.sampler.state()

    def _empty_buffer(self) -> None:
        super()._empty_buffer()
        self.sampler.clear()

    def _single_steps(self, batches: int) -> Iterator[Array]:
        """Batches of row numbers, drawn uniformly, on which to update the reward models."""
        sampler = UniformReplaySampler(self.ring, 1, self.random)
        return (sampler.draw(self.hyper.batch_size, 0)[0] for _ in range(batches))


class ReplayTrainer(OffPolicyTrainer):
    """Makes one update on a batch of replayed steps after every `steps_per_update` steps."""

    algorithm: ReplayAlgorithm
    hyper: ReplaySettings

    def __init__(
        self, name: str, algorithm: ReplayAlgorithm, max_episode_steps: int | None
    ) -> None:
        super().__init__(name, algorithm, max_episode_steps)
        assert isinstance(self.settings.hyperparameters, ReplaySettings)
        self.hyper = hyper = self.settings.hyperparameters
        shared = self.ring, self.sequence_length, self.random
        self.sampler = UniformReplaySampler(*shared)
        if hyper.prioritized_replay:
            self.sampler = PrioritizedReplaySampler(*shared, **attrs.asdict(hyper.priority))
        self.hindsight: HindsightSampler | None = None
        self.demonstrations: Ring | None = None
        self._batches = self._draw_batches(self.sampler, hyper.batch_size // self.sequence_length)
        self._next_update = float(hyper.warm_up)  # the step at which it is due

    @classmethod
    def for_run(cls, name: str, behavior: str, algorithm: Algorithm, run: RunContext) -> Self:
        trainer = super().for_run(name, behavior, algorithm, run)
        if hindsight := trainer.hyper.hindsight:
            rules = goal_rules(hindsight, trainer.spec, run.settings.env_settings)
            horizon = trainer.settings.time_horizon
            trainer.hindsight = HindsightSampler(rules, hindsight.share, horizon, trainer.random)
        if trainer.hyper.demonstrations and not run.settings.checkpoint_settings.inference:
            trainer._replay_demonstrations(trainer.hyper.demonstrations)
        return trainer

    def _replay_demonstrations(self, settings: DemonstrationSettings) -> None:
        """From now on, fill a share of each batch with an expert's steps."""
        path, network = settings.demo_path, self.settings.network_settings
        expert = load_demonstrations(Path(path), self.name, self.spec, self.policy.shrink_factors)
        require_actions(expert, path)
        ring = self.demonstrations = demonstration_ring(expert, path, self.spec, network, self.ring)
        if novelty := self.auxiliary.novelty:
            novelty.score_new_rows(ring)
            novelty.start_at(self.ring.count)
        count = self.hyper.batch_size // self.sequence_length
        shown = min(math.ceil(settings.share * count), count - 1)
        sampler = UniformReplaySampler(ring, self.sequence_length, self.random)
        self._batches = _side_by_side(
            self._draw_batches(self.sampler, count - shown), self._draw_batches(sampler, shown)
        )

    def _update(self) -> None:
        while self.steps >= self._next_update:
            due = self._next_update
            self._next_update += self.hyper.steps_per_update
            self._replay_batch()
            if self.auxiliary.models or self.auxiliary.cloning:
                self._update_auxiliary_between(due, until=self._next_update)

    def _replay_batch(self) -> None:
        starts, batch = next(self._batches)
        with self.algorithm.training_mode():
            errors, statistics = self.algorithm.update(batch, self.steps)
        self._record(statistics)
        if self.hyper.prioritized_replay:
            worst = (errors.numpy(force=True) * batch.valid).max(0)
            self.sampler.update(starts, worst[: len(starts)])

    def _prioritize(self, numbers: Array, errors: Array | None) -> None:
        if errors is not None and not self.hindsight:  # a worker knows only the real goals
            self.sampler.update(numbers, errors)

    def errors(self, numbers: Array) -> Array:
        """How badly the sequences that start at these rows are predicted, without learning."""
        count = self.hyper.batch_size // self.sequence_length
        errors = [np.zeros(0, np.float32)]
        for starts in np.resize(numbers, (math.ceil(len(numbers) / count), count)):
            batch = self._transitions(starts, np.ones(count, np.float32))
            errors.append((self.algorithm.errors(batch).numpy(force=True) * batch.valid).max(0))
        return np.concatenate(errors)[: len(numbers)]

    def _draw_batches(self, sampler: UniformReplaySampler, count: int) -> Batches:
        """Batches of `count` sequences from the sampler's ring.

        Small batches are drawn several at once, for the cost of one, unless priorities move.
        """
        hyper = self.hyper
        fitting = BYTES_DRAWN_AT_ONCE // (hyper.batch_size * self.ring.layout.itemsize)
        together = 1 if hyper.prioritized_replay else max(1, min(fitting, BATCHES_DRAWN_AT_ONCE))
        while True:
            progress = self.algorithm.annealing.progress(self.steps)
            starts, importance = sampler.draw(together * count, progress)
            columns = self._transitions(starts, importance, sampler.ring)[:-1]  # those of [T, B]
            for first in range(0, len(starts), count):
                part = np.s_[first : first + count]
                batch = map_leaves(itemgetter(np.s_[:, part]), columns)
                yield starts[part], Transitions._make((*batch, importance[part]))

    def _update_auxiliary_between(self, since: float, until: float) -> None:
        """Clone once, and make the updates of the reward models that fall between these steps."""
        period = self.hyper.reward_signal_steps_per_update
        self._update_auxiliary(self._single_steps(int(until // period) - int(since // period)))

    def _transitions(
        self, starts: Array, importance: Array, ring: Ring | None = None
    ) -> Transitions[Array]:
        """The sequences that start at these rows of the ring, by default the agent's own."""
        length, ahead = self.sequence_length, self.hyper.n_step
        played, hindsight = follow(ring or self.ring, starts, length + ahead), self.hindsight
        # A recording keeps its goals if it can, since it may lack what its last step achieved.
        if hindsight and played.ring is not self.ring and hindsight.rules.is_the_tasks_reward:
            hindsight = None
        chains = hindsight.relabel(played) if hindsight else played
        rows, following, moves = (
            chains.window(0, length),
            chains.window(ahead, length),
            chains.moves(),
        )
        # With one step of lookahead, these are all the transitions there are to score.
        span = length + ahead - 1
        scored = (
            (rows, following) if ahead == 1 else (chains.window(0, span), chains.window(1, span))
        )
        reward, discount = n_step(*self.auxiliary.rewards(*scored), moves, ahead)
        valid = moves[:length].astype(np.float32)
        if most := self.hyper.random_shift:
            cameras = [n for n, sensor in enumerate(self.spec.observations) if sensor.is_camera]
            rows = with_shifted_images(rows, cameras, most, self.random)
            following = with_shifted_images(following, cameras, most, self.random)
        return Transitions(rows, following, reward, discount, valid, importance)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        super().load_state_dict(saved)
        self._wait_for_refill()

    def start_trained(self, steps: int) -> None:
        super().start_trained(steps)
        self._wait_for_refill()

    def _wait_for_refill(self) -> None:
        """Put off the next update until the buffer holds enough steps.

        Updates on a nearly empty buffer would make trained critics forget all other states.
        """
        trained, hyper = self.actor.earlier_steps + self.steps, self.hyper
        enough = min(REFILLING_STEPS, self.settings.planned_steps // 10, hyper.buffer_size, trained)
        self._next_update = self.steps + max(0, max(hyper.warm_up, enough) - self.ring.count)

    def _replay_state(self) -> dict[str, Array]:
        return super()._replay_state() | {"next_update": np.array(self._next_update)}

    def load_replay(self, replay: SavedReplay) -> None:
        super().load_replay(replay)
        due = float(replay["next_update"])
        if due >= self.steps:
            self._next_update = max(due, self.steps + self.hyper.warm_up - self.ring.count)
        else:  # the replay is older than the checkpoint, or the behaviour had finished
            self._wait_for_refill()

    def _empty_buffer(self) -> None:
        super()._empty_buffer()
        self._wait_for_refill()


def _side_by_side(played: Batches, shown: Batches) -> Batches:
    """Batches of the agent's own sequences, and then an expert's, which have no priorities."""
    for (starts, own), (_, expert) in zip(played, shown, strict=True):
        columns = combine_leaves(partial(np.concatenate, axis=1), [own[:-1], expert[:-1]])
        importance = np.concatenate([own.importance, expert.importance])
        yield starts, Transitions._make((*columns, importance))
