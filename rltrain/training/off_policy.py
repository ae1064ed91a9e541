"""Training on replayed experience."""

from collections.abc import Iterator
from operator import itemgetter

import attrs
import numpy as np

from rltrain.algorithms.base import ReplayAlgorithm, Transitions
from rltrain.capture.captured import map_leaves
from rltrain.config.hyperparameters import ReplaySettings
from rltrain.experience.replay import PrioritizedSampler, UniformSampler, follow, n_step
from rltrain.experience.saving import SavedReplay
from rltrain.specs import Array
from rltrain.training.storing import StoringTrainer

BATCHES_DRAWN_AT_ONCE, BYTES_DRAWN_AT_ONCE = 16, 100_000


class ReplayTrainer(StoringTrainer):
    algorithm: ReplayAlgorithm
    hyper: ReplaySettings

    def __init__(
        self, name: str, algorithm: ReplayAlgorithm, max_episode_steps: int | None
    ) -> None:
        super().__init__(name, algorithm, max_episode_steps)
        assert isinstance(self.settings.hyperparameters, ReplaySettings)
        self.hyper = hyper = self.settings.hyperparameters
        shared = self.ring, self.sequence_length, self.random
        self.sampler = UniformSampler(*shared)
        if hyper.prioritized_replay:
            self.sampler = PrioritizedSampler(*shared, **attrs.asdict(hyper.priority))
        self._batches = self._draw_batches()
        self._warm_up = max(hyper.buffer_init_steps, hyper.batch_size)
        self._next_update = float(self._warm_up)  # the step at which it is due

    def _update(self) -> None:
        while self.steps >= self._next_update:
            due = self._next_update
            self._next_update += self.hyper.steps_per_update
            self._replay_batch()
            if self.teachers.models or self.teachers.cloning:
                self._teach(due, until=self._next_update)

    def _replay_batch(self) -> None:
        starts, batch = next(self._batches)
        errors, statistics = self.algorithm.update(batch, self.steps)
        self._record(statistics)
        if self.hyper.prioritized_replay:
            self.sampler.update(starts, (errors.numpy(force=True) * batch.valid).max(0))

    def errors(self, numbers: Array) -> Array:
        """How badly the sequences that start at these rows are predicted, without learning."""
        count = self.hyper.batch_size // self.sequence_length
        errors = [np.zeros(0, np.float32)]
        for starts in np.resize(numbers, (-(-len(numbers) // count), count)):
            batch = self._transitions(starts, np.ones(count, np.float32))
            errors.append((self.algorithm.errors(batch).numpy(force=True) * batch.valid).max(0))
        return np.concatenate(errors)[: len(numbers)]

    def _draw_batches(self) -> Iterator[tuple[Array, Transitions[Array]]]:
        """Small batches are drawn several at once, for the cost of one, unless priorities move."""
        hyper, count = self.hyper, self.hyper.batch_size // self.sequence_length
        fitting = BYTES_DRAWN_AT_ONCE // (hyper.batch_size * self.ring.layout.itemsize)
        together = 1 if hyper.prioritized_replay else max(1, min(fitting, BATCHES_DRAWN_AT_ONCE))
        while True:
            progress = self.steps / self.settings.max_steps
            starts, importance = self.sampler.draw(together * count, progress)
            columns = self._transitions(starts, importance)[:-1]  # those that are [T, B]
            for first in range(0, len(starts), count):
                part = np.s_[first : first + count]
                batch = map_leaves(itemgetter(np.s_[:, part]), columns)
                yield starts[part], Transitions._make((*batch, importance[part]))

    def _teach(self, since: float, until: float) -> None:
        """Clone once, and make the updates of the reward models that fall between these steps."""
        period = self.hyper.reward_signal_steps_per_update
        self._update_teachers(self._single_steps(int(until // period) - int(since // period)))

    def _transitions(self, starts: Array, importance: Array) -> Transitions[Array]:
        length, ahead = self.sequence_length, self.hyper.n_step
        chains = follow(self.ring, starts, length + ahead)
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
        reward, discount = n_step(*self.teachers.rewards(*scored), moves, ahead)
        valid = moves[:length].astype(np.float32)
        return Transitions(rows, following, reward, discount, valid, importance)

    def start_at(self, steps: int) -> None:
        super().start_at(steps)
        self._next_update = steps + self._warm_up

    def _replay_state(self) -> dict[str, Array]:
        return super()._replay_state() | {"next_update": np.array(self._next_update)}

    def load_replay(self, replay: SavedReplay) -> None:
        super().load_replay(replay)
        # A behaviour that finished before the others went on taking steps, and owes no updates.
        earliest = self.steps + max(0, self._warm_up - self.ring.count)
        self._next_update = max(float(replay["next_update"]), earliest)

    def _empty_buffer(self) -> None:
        super()._empty_buffer()
        self.start_at(self.steps)
