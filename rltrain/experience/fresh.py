"""Rollouts for one gradient step on the very latest decisions, as A2C takes it."""

import numpy as np

from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout, Rollouts
from rltrain.specs import Array


class FreshRollouts(Rollouts):
    """Cuts every trajectory as soon as there are `buffer_size` decisions, and leaves none open."""

    def take_if_full(self) -> Rollout | None:
        ring, columns = self.ring, self.ring.columns
        if ring.count - self._taken < self.buffer_size:
            return None
        numbers = np.arange(self._taken, ring.count)
        numbers = numbers[~columns.final[ring.slots(numbers)]]
        if len(numbers) < self.buffer_size:
            return None
        ring.needed_from = self._taken = ring.count
        following = columns.next[slots := ring.slots(numbers)]
        at_horizon = (columns.age[slots] + 1) % self.horizon == 0
        closes = at_horizon | (following < 0) | columns.final[ring.slots(following)]
        return Rollout(ring, numbers, closes, self.sequence_length, self.buffer_size)


def one_batch(rollout: Rollout) -> tuple[Rows[Array], Array, Array]:
    """All its sequences as one minibatch, padded to one of a few widths."""
    places, valid = rollout.sequences()
    padding = (0, 0), (0, -places.shape[1] % 8)
    places = np.pad(places, padding)
    return rollout.ring.gather(rollout.numbers[places]), places, np.pad(valid, padding)
