"""What the trainers that replay their experience have in common."""

from collections.abc import Iterator, Mapping

from rltrain.config.hyperparameters import ACERSettings, ReplaySettings
from rltrain.experience.replay import UniformSampler
from rltrain.experience.saving import load_ring, ring_state
from rltrain.specs import Array
from rltrain.training.trainer import Trainer


class StoringTrainer(Trainer):
    hyper: ReplaySettings | ACERSettings
    sampler: UniformSampler

    def replay(self) -> dict[str, Array] | None:
        """The experience that is to be saved with a checkpoint, if any."""
        return self._replay_state() if self.hyper.save_replay_buffer else None

    def load_replay(self, replay: Mapping[str, Array]) -> None:
        load_ring(self.ring, replay)
        self.sampler.load(replay)
        self.normalized = self.ring.count

    def _replay_state(self) -> dict[str, Array]:
        return ring_state(self.ring) | self.sampler.state()

    def _single_steps(self, batches: int) -> Iterator[Array]:
        """Row numbers for the reward models."""
        sampler = UniformSampler(self.ring, 1, self.random)
        return (sampler.draw(self.hyper.batch_size, 0)[0] for _ in range(batches))
