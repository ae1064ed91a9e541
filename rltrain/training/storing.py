"""What the trainers that replay their experience have in common."""

from collections.abc import Iterator
from pathlib import Path

from rltrain.config.hyperparameters import ACERSettings, ReplaySettings
from rltrain.errors import RunError, UsageError
from rltrain.experience.replay import UniformSampler
from rltrain.experience.saving import SavedReplay, fits, load_ring, ring_state
from rltrain.outputs.replay_file import open_replay
from rltrain.processes.memory import in_words, memory_in_use, memory_limit
from rltrain.specs import Array
from rltrain.training.trainer import Trainer


class StoringTrainer(Trainer):
    hyper: ReplaySettings | ACERSettings
    sampler: UniformSampler

    def replay(self) -> dict[str, Array] | None:
        """The experience that is to be saved with a checkpoint, if any."""
        return self._replay_state() if self.hyper.save_replay_buffer else None

    def restore_replay(self, path: Path) -> None:
        """Fill the buffer from a saved replay, once the checkpoint is loaded and before any step.

        Raises UsageError if the file is missing, is damaged or does not fit, and RunError if memory
        runs short or the file cannot be read just now. Either leaves the buffer empty and usable.
        """
        try:
            with open_replay(path) as replay:
                if not fits(self.ring, replay):
                    raise UsageError(f"{path} does not fit {self.name}.")
                self._check_room_for(len(replay["rows"]), path)
                self.load_replay(replay)
        except BaseException:
            self._empty_buffer()
            raise

    def load_replay(self, replay: SavedReplay) -> None:
        load_ring(self.ring, replay)
        self.sampler.load(replay)
        self.normalized = self.ring.count

    def _check_room_for(self, rows: int, path: Path) -> None:
        """A system that runs out of memory may kill the process, with no error to catch."""
        size = min(rows, self.ring.capacity) * self.ring.layout.itemsize
        in_use, limit = memory_in_use(), memory_limit()
        if in_use + size > limit.size:
            raise RunError(
                f"There is not enough memory to load {path}: it needs {in_words(size)} besides the "
                f"{in_words(in_use)} in use, and {limit}. Resume with more memory, or lower "
                "hyperparameters.buffer_size, which keeps the newest steps."
            )

    def _empty_buffer(self) -> None:
        """Undo as much of `load_replay` as was done."""
        self.ring.clear()
        self.sampler.clear()
        self.normalized = 0

    def _replay_state(self) -> dict[str, Array]:
        return ring_state(self.ring) | self.sampler.state()

    def _single_steps(self, batches: int) -> Iterator[Array]:
        """Row numbers for the reward models."""
        sampler = UniformSampler(self.ring, 1, self.random)
        return (sampler.draw(self.hyper.batch_size, 0)[0] for _ in range(batches))
