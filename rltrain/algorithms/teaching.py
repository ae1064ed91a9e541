"""Kickstarting (Schmitt et al. 2018): an earlier policy teaches a new one, less and less.

The teacher says what it would do in the states that the student meets, and the student clones that.
"""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from rltrain.algorithms.base import Algorithm
from rltrain.algorithms.cloning import Cloning
from rltrain.config.behavior import CloningSettings
from rltrain.environments.spec_spaces import stored_like
from rltrain.experience.demonstrations import Demonstrations, Moves
from rltrain.experience.replay import UniformReplaySampler, follow
from rltrain.experience.ring import Ring, Rows
from rltrain.networks.policy import ActingPolicy
from rltrain.networks.transfer.matching import NEW, Axis, SceneChange
from rltrain.specs import Actions, Array

INTERVAL, ROWS, BATCH = 128, 512, 128  # new rows between two lessons; rows of one; of a minibatch
LEARNING_RATE = 1e-3
TEACHERS_SEQUENCE = 16  # steps, if only the teacher has memory


class Teacher:
    """An earlier policy, which observes and acts in the terms of the present scene."""

    def __init__(self, policy: ActingPolicy, change: SceneChange, means: Sequence[Array]) -> None:
        self.policy, self._change, self._means = policy, change, means
        self._decide: Callable[..., list[Array]] = policy.decider()

    def actions(self, rows: Rows[Array], state: Array) -> tuple[Actions, Array]:
        """Its best actions and next state. Where it has no say, the student's actions stay."""
        change, count = self._change, len(state)
        seen = [np.repeat(mean[None], count, 0) for mean in self._means]
        for values, match in zip(rows.observations, change.sensors, strict=False):
            if match:
                seen[match.number] = _as_before(values, match.values, seen[match.number])
        observations = tuple(map(stored_like, change.old.observations, seen))
        mask = _as_before(
            rows.mask, change.choices, np.ones((count, len(change.choices.means)), bool)
        )
        noise = np.zeros((count, self.policy.noise_size), np.float32)
        state, *taken = self._decide(count, observations, mask, state, noise)[:3]

        actions = Actions(rows.continuous.copy(), rows.discrete.copy())
        for own, chosen, axis in zip(
            actions, taken, (change.continuous, change.branches), strict=True
        ):
            own[:, axis.source != NEW] = chosen[:, axis.source[axis.source != NEW]]
        still_exists = actions.discrete < change.new.actions.branches
        return actions._replace(
            discrete=np.where(still_exists, actions.discrete, rows.discrete)
        ), state


def _as_before(values: Array, axis: Axis, usual: Array) -> Array:
    """The present values in the earlier layout. What is gone keeps its `usual` value."""
    if values.ndim == 4:  # an image, which has not changed
        return values
    kept, shared = axis.source != NEW, tuple(map(slice, np.minimum(values.shape, usual.shape)[:-1]))
    usual[(*shared, axis.source[kept])] = values[(*shared, kept)]
    return usual


class Teaching(Cloning):
    """Clones the teacher's actions between the algorithm's own updates, for `steps` steps."""

    def __init__(self, algorithm: Algorithm, teacher: Teacher, ring: Ring, steps: int) -> None:
        memory = algorithm.settings.network_settings.memory
        self._length = (
            memory.sequence_length
            if memory
            else TEACHERS_SEQUENCE
            if teacher.policy.state_size
            else 1
        )
        super().__init__(algorithm, CloningSettings(demo_path="", steps=steps, batch_size=BATCH))
        self._teacher, self._ring, self._taught = teacher, ring, 0

    def teach(self, step: int) -> dict[str, float]:
        """Give a lesson if one is due, and return statistics by tag."""
        if step >= self.settings.steps or self._ring.count < self._taught + INTERVAL:
            return {}
        self._taught = self._ring.count
        self.set_demonstrations(self._lesson())
        with self.algorithm.training_mode():
            [loss] = self.update(step).values()
        return {"Losses/Teaching Loss": loss}

    def learning_rate(self, step: int) -> float:
        return LEARNING_RATE * (1 - step / self.settings.steps)

    def gradient(self, moves: Moves[Tensor], valid: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return super().gradient(moves, valid, 0 * noise)  # the student keeps its own spread

    def _lesson(self) -> Demonstrations:
        ring, length, count = self._ring, self._length, max(1, ROWS // self._length)
        starts, _ = UniformReplaySampler(ring, length, self.algorithm.random).draw(count, 0)
        chains = follow(ring, starts, length + 1)
        state, steps = (
            np.zeros((count, self._teacher.policy.state_size), np.float32),
            list[list[Array]](),
        )
        for numbers in chains.numbers[:-1]:
            rows = ring.gather(numbers)
            actions, state = self._teacher.actions(rows, state)
            sensed = rows.observations[: len(self.policy.spec.observations)]
            steps.append([*sensed, *actions, rows.terminal, np.full(count, not steps)])
        is_real = chains.moves().T  # [B, T], so that each sequence's steps follow one another
        *observations, continuous, discrete, terminal, begins = (
            np.stack(x, 1)[is_real] for x in zip(*steps, strict=True)
        )
        return Demonstrations(Moves(tuple(observations), continuous, discrete, terminal), begins)
