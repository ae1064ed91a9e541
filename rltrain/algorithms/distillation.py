"""Kickstarting (Schmitt et al. 2018): an earlier policy teaches a new one, less and less.

The teacher says what it would do in the states that the student meets, and the student clones that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rltrain.algorithms.base import Algorithm
from rltrain.algorithms.cloning import Cloning
from rltrain.config.behavior import CloningSettings
from rltrain.environments.spaces.from_spec import stored_like
from rltrain.experience.demonstrations import Demonstrations, Moves
from rltrain.experience.replay import UniformReplaySampler, follow
from rltrain.experience.ring import Ring, Rows
from rltrain.networks.images import enlarged, shrunk
from rltrain.networks.policy import ActingPolicy
from rltrain.networks.transfer.scene_change import NEW, Axis, SceneChange
from rltrain.specs import Actions, Array

ROWS_BETWEEN_ROUNDS = 128  # of new experience
ROWS_PER_ROUND = 512  # that the teacher labels
BATCH_SIZE = 128
LEARNING_RATE = 1e-3  # at the start
TEACHER_SEQUENCE_LENGTH = 16  # if the teacher has memory and the student has none


class Teacher:
    """An earlier policy, which observes and acts in the terms of the present scene.

    `means` stand in for what it saw and the scene now lacks. `stored` is the plain data from which
    a resumed run builds it again.
    """

    def __init__(
        self,
        policy: ActingPolicy,
        change: SceneChange,
        means: Sequence[Array],
        stored: Mapping[str, Any],
    ) -> None:
        self.policy, self.stored, self._change, self._means = policy, stored, change, means
        self._decide: Callable[..., list[Array]] = policy.decider()

    def actions(self, rows: Rows[Array], state: Array) -> tuple[Actions, Array]:
        """The teacher's best actions in these rows, and its next memory.

        An action or choice that only one of the two scenes has stays as the student took it.
        """
        change, count = self._change, len(state)
        seen = [np.repeat(mean[None], count, 0) for mean in self._means]
        for values, match in zip(rows.observations, change.sensors, strict=False):
            if match:
                seen[match.number] = _as_before(values, match.values, seen[match.number])
        sensed = tuple(map(stored_like, change.old.observations, seen))
        observations = shrunk(sensed, self.policy.shrink_factors)
        all_allowed = np.ones((count, change.old.actions.mask_size), bool)
        mask = _as_before(rows.mask, change.choices, all_allowed)
        noise = np.zeros((count, self.policy.noise_size), np.float32)
        state, best, chosen = self._decide(count, observations, mask, state, noise)[:3]

        continuous, discrete = rows.continuous.copy(), rows.discrete.copy()
        source, (factor, offset) = change.continuous.source, change.rescaling
        continuous[:, source != NEW] = factor * best[:, source[source != NEW]] + offset
        source = change.branches.source
        discrete[:, source != NEW] = chosen[:, source[source != NEW]]
        still_exists = discrete < change.new.actions.branches
        discrete = np.where(still_exists, discrete, rows.discrete)
        return Actions(continuous.clip(-1, 1), discrete), state


def _as_before(values: Array, axis: Axis, usual: Array) -> Array:
    """The present values in the earlier layout. What is gone keeps its `usual` value."""
    if values.ndim == 4:  # an image, which has not changed
        return values
    kept, shared = axis.source != NEW, tuple(map(slice, np.minimum(values.shape, usual.shape)[:-1]))
    usual[(*shared, axis.source[kept])] = values[(*shared, kept)]
    return usual


class Distillation(Cloning):
    """Clones a teacher's actions between the algorithm's own updates.

    It begins at `first_step`, and fades out over `carry_over.teaching_steps`.
    """

    def __init__(self, algorithm: Algorithm, teacher: Teacher, ring: Ring, first_step: int) -> None:
        steps = algorithm.settings.carry_over.teaching_steps
        super().__init__(algorithm, CloningSettings(demo_path="", batch_size=BATCH_SIZE))
        self.teacher, self._ring = teacher, ring
        self.first_step, self.last_step = first_step, first_step + steps
        self.rows_at_last_round = 0
        self._length = TEACHER_SEQUENCE_LENGTH if teacher.policy.state_size else 1
        if memory := algorithm.settings.network_settings.memory:
            self._length = memory.sequence_length

    def update_if_due(self, step: int) -> dict[str, float]:
        """Clone a round of the teacher's actions, and return statistics by tag."""
        if self._ring.count < self.rows_at_last_round + ROWS_BETWEEN_ROUNDS:
            return {}
        self.rows_at_last_round = self._ring.count
        self.set_demonstrations(self._labelled_rows())
        with self.algorithm.training_mode():
            [loss] = self.update(step).values()
        return {"Losses/Teaching Loss": loss}

    def learning_rate(self, step: int) -> float:
        return LEARNING_RATE * (self.last_step - step) / (self.last_step - self.first_step)

    def state_dict(self) -> dict[str, Any]:
        return {
            "teacher": self.teacher.stored,
            "first_step": self.first_step,
            "optimizer": {key: each.cpu() for key, each in self.optimizer.state_dict().items()},
        }

    def gradient(self, moves: Moves[Tensor], valid: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return super().gradient(moves, valid, 0 * noise)  # the student keeps its own spread

    def _at_full_size(self, rows: Rows[Array]) -> Rows[Array]:
        """The teacher takes images as the sensors give them."""
        sensors, factors = self.policy.spec.observations, self.policy.shrink_factors
        return rows._replace(observations=tuple(map(enlarged, rows.observations, factors, sensors)))

    def _labelled_rows(self) -> Demonstrations:
        """Sequences from the student's experience, with the teacher's actions."""
        ring, length, count = self._ring, self._length, max(1, ROWS_PER_ROUND // self._length)
        starts, _ = UniformReplaySampler(ring, length, self.algorithm.random).draw(count, 0)
        chains = follow(ring, starts, length + 1)
        state = np.zeros((count, self.teacher.policy.state_size), np.float32)
        steps: list[list[Array]] = []
        for numbers in chains.numbers[:-1]:
            rows = ring.gather(numbers)
            actions, state = self.teacher.actions(self._at_full_size(rows), state)
            sensed = rows.observations[: len(self.policy.spec.observations)]
            steps.append([*sensed, *actions, rows.terminal, np.full(count, not steps)])
        is_real = chains.moves().T  # [B, T], so that each sequence's steps follow one another
        *observations, continuous, discrete, terminal, begins = (
            np.stack(x, 1)[is_real] for x in zip(*steps, strict=True)
        )
        return Demonstrations(Moves(tuple(observations), continuous, discrete, terminal), begins)
