"""An episodic novelty bonus: a reward for reaching what the agent has not seen in this episode.

Observations are standardised, and shortened to codes by a fixed random matrix (Seo et al. 2021).
The bonus is the distance to the nearest of the episode's earlier codes (Badia et al. 2020). Nothing
is trained, and the bonus does not wear off when each episode has a new level.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.captured import RowWise
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.reward_signals import NoveltySettings
from rltrain.experience.agent_index import AgentIndex, extended
from rltrain.experience.ring import Ring, Rows
from rltrain.networks.preprocessing import Preprocessor
from rltrain.rewards.signal import RewardSignal
from rltrain.specs import Array, BehaviorSpec

CODE_SIZE = 16
CALIBRATION_INTERVAL = 2048  # rows; shorter at the start, when the statistics move most
CALIBRATION_ROWS = 256


class EpisodeMemory:
    """The latest codes of each agent's present episode."""

    def __init__(self, steps: int) -> None:
        self._index = AgentIndex()
        self._codes = np.zeros((0, steps, CODE_SIZE), np.float32)  # by agent index

    def distances(self, rows: Rows[Array], before: Array, after: Array) -> Array:  # [N]
        """Remember each row's code, and measure how far its outcome is from all remembered ones.

        The N rows are in the order of time. `before` and `after` are [N, CODE_SIZE].
        """
        distances, left = np.zeros(len(before), np.float32), np.arange(len(before))
        while len(left):
            agents, firsts = np.unique(rows.agent[left], return_index=True)
            now, left = left[firsts], np.delete(left, firsts)  # each agent's earliest row
            indices = self._index.indices(agents)
            if len(self._index.playing) > len(self._codes):
                self._codes = extended(self._codes, len(self._index.playing))
            begins = ~self._index.playing[indices]
            self._codes[indices[begins]] = before[now[begins], None]
            self._codes[indices, rows.age[now] % self._codes.shape[1]] = before[now]
            offsets = self._codes[indices] - after[now, None]  # [B, steps, CODE_SIZE]
            distances[now] = np.einsum("bsc,bsc->bs", offsets, offsets).min(1)
            self._index.set_playing(indices, ~rows.final[now])
        return np.sqrt(distances)


class Novelty(RewardSignal):
    """Rewards a step with its distance from the episode so far, in usual steps, and at most 1.

    The bonus depends on earlier steps, so it is computed once and kept in the ring's `bonus`.
    """

    stops_at_endings = False  # or the agent would avoid ending an episode, even by winning
    projection: Tensor  # [inputs, CODE_SIZE]
    usual_step: Tensor  # the mean distance between two consecutive codes
    calibrations: Tensor

    def __init__(
        self,
        settings: NoveltySettings,
        spec: BehaviorSpec,
        behavior: BehaviorSettings,
        random: np.random.Generator,
    ) -> None:
        super().__init__(settings)
        self.settings, self._sensors = settings, len(spec.observations)
        self.preprocess = Preprocessor(spec.observations, normalize=True)
        inputs = sum(math.prod(sensor.shape) for sensor in spec.observations)
        self.register_buffer("projection", torch.randn(inputs, CODE_SIZE))
        self.register_buffer("usual_step", torch.zeros(()))
        self.register_buffer("calibrations", torch.tensor(0))
        self.start_at(0)

    def reward(self, rows: Rows[Array], following: Rows[Array]) -> Array:  # [T, B]
        return self.strength * rows.bonus[..., 0]

    def start_at(self, number: int) -> None:
        """Forget all open episodes. The ring's rows before this number have their bonuses."""
        self._memory = EpisodeMemory(self.settings.memory_steps)
        self._scored = self._calibrated = number

    def score_new_rows(self, ring: Ring) -> None:
        """Write the bonus of each row that the ring has gained since the last call."""
        if ring.count - self._calibrated > min(self._calibrated // 2, CALIBRATION_INTERVAL):
            self._calibrate(ring)
        for numbers in ring.spans(max(self._scored, ring.oldest), ring.count):
            rows = ring.gather(numbers)
            distances = self._memory.distances(rows, *self._codes(rows, ring))
            bonus = np.minimum(distances / (self.usual_step.item() or math.inf), 1)
            ring.columns.bonus[ring.slots(numbers), 0] = bonus * ~rows.final
        self._scored = ring.count

    def encode(self, observations: Sequence[Tensor]) -> Tensor:  # [B, CODE_SIZE]
        inputs = [each.flatten(1) for each in self.preprocess(observations)]
        return torch.cat(inputs, 1) @ self.projection

    def _calibrate(self, ring: Ring) -> None:
        """Add the newest rows to the statistics of observations and of steps."""
        first = max(self._calibrated, ring.oldest, ring.count - CALIBRATION_ROWS)
        rows, self._calibrated = ring.gather(next(ring.spans(first, ring.count))), ring.count
        self.preprocess.update(rows.observations[: self._sensors])
        before, after = self._codes(rows, ring)
        if len(steps := np.linalg.norm(after - before, axis=1)[~rows.final]):
            self.calibrations += 1
            self.usual_step += (float(steps.mean()) - self.usual_step) / self.calibrations

    def _codes(self, rows: Rows[Array], ring: Ring) -> list[Array]:
        """The codes before each row's action, and after it."""
        sides = (each.observations[: self._sensors] for each in (rows, ring.gather(rows.next)))
        return self._encode(len(rows.next), *sides)

    @cached_property
    def _encode(self) -> RowWise:
        return RowWise(lambda *sides: tuple(map(self.encode, sides)), self.projection.device)
