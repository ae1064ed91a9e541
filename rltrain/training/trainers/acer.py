"""ACER's training, on windows of episodes: each when it is new, and again from the buffer."""

import numpy as np

from rltrain.algorithms.acer import ACER, Windows
from rltrain.config.hyperparameters import ACERSettings
from rltrain.experience.replay import Chains, UniformReplaySampler, follow
from rltrain.experience.ring import SavedReplay
from rltrain.experience.rollouts import Rollouts
from rltrain.specs import Array
from rltrain.training.trainers.off_policy import OffPolicyTrainer


class ACERTrainer(OffPolicyTrainer):
    """A window is up to `time_horizon` consecutive steps of one agent."""

    algorithm: ACER
    hyper: ACERSettings

    def __init__(self, name: str, algorithm: ACER, max_episode_steps: int | None) -> None:
        super().__init__(name, algorithm, max_episode_steps)
        self.hyper = hyper = algorithm.hyper
        longest = self.sequence_length if self.policy.memory_size else hyper.batch_size
        self.length = min(self.settings.time_horizon, longest)  # of a window
        self.width = hyper.batch_size // self.length  # windows in a batch
        self.sampler = UniformReplaySampler(self.ring, self.length, self.random)
        self._watch_ring()

    def _watch_ring(self) -> None:
        self.rollouts = Rollouts(self.ring, self.width * self.length - 1, self.length, self.length)
        self._fresh = np.zeros(0, np.int64)  # the first rows of closed windows that await a batch

    def _update(self) -> None:
        if rollout := self.rollouts.take_if_full():
            ages = self.ring.columns.age[self.ring.slots(rollout.numbers)]
            pending = self._fresh[self._fresh >= self.ring.oldest]
            self._fresh = np.concatenate([pending, rollout.numbers[ages % self.length == 0]])
            while len(self._fresh) >= self.width:
                fresh, self._fresh = np.split(self._fresh, [self.width])
                self._round(fresh)

    def _round(self, fresh: Array) -> None:
        """One update on these windows, then several on replayed ones."""
        hyper = self.hyper
        replays = hyper.replay_ratio if self.ring.count >= hyper.buffer_init_steps else 0
        updates = replays + 1 if hyper.on_policy else replays
        if not updates:
            return
        replayed, _ = self.sampler.draw(replays * self.width, 0)
        starts = np.concatenate([fresh, replayed]) if hyper.on_policy else replayed
        for numbers in np.split(follow(self.ring, starts, self.length + 1).numbers, updates, 1):
            batch = self.windows(Chains(self.ring, numbers))
            with self.algorithm.training_mode():
                self._record(self.algorithm.update(batch, self.steps))
        self._update_auxiliary(self._single_steps(updates))

    def windows(self, chains: Chains) -> Windows[Array]:
        rewards = self.auxiliary.rewards(
            chains.window(0, self.length), chains.window(1, self.length)
        )
        valid = np.zeros(chains.numbers.shape, np.float32)
        valid[:-1] = chains.moves()
        return Windows(chains.window(0, self.length + 1), *rewards, valid)

    def load_replay(self, replay: SavedReplay) -> None:
        self.ring.keep_from(None)  # or it would grow to hold every row that it ever had
        super().load_replay(replay)
        self._watch_ring()
        if "fresh" in replay:
            self.rollouts.load(replay)
            self._fresh = replay["fresh"]

    def _replay_state(self) -> dict[str, Array]:
        return super()._replay_state() | self.rollouts.state() | {"fresh": self._fresh}

    def _empty_buffer(self) -> None:
        super()._empty_buffer()
        self._watch_ring()
