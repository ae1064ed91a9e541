"""Rollouts for on-policy learners, which use each trajectory once.

A trajectory is one agent's consecutive decisions. It closes at the time horizon or at the end of
the episode.
"""

from collections.abc import Callable, Iterator

import numpy as np

from rltrain.experience.ring import Ring, Rows, SavedReplay
from rltrain.specs import Array

# The most rows given to a network at a time, and their size, which is to fit a CPU's cache.
CHUNK, CACHE_BYTES = 512, 1_500_000


class Rollout:
    """N decisions in whole trajectories. Arrays of their values or advantages share their order."""

    def __init__(
        self, ring: Ring, numbers: Array, closes: Array, sequence_length: int, min_rollout_size: int
    ) -> None:
        self.ring, self.numbers, self.sequence_length = ring, numbers, sequence_length
        self.min_rollout_size = min_rollout_size  # in the whole run; larger batches shrink to it
        self.following = ring.columns.next[ring.slots(numbers)]  # [N] row numbers
        # The rows that need a value: the decisions, then those that are only bootstrapped from.
        places = self.places(self.following)
        outside = places < 0
        places[outside] = len(numbers) + np.arange(outside.sum())
        self.states = np.concatenate([numbers, self.following[outside]])
        self.next_state = places  # [N] index into `states`
        self.successor = np.where(closes, -1, places)  # [N] within the trajectory, or -1

    def __len__(self) -> int:
        return len(self.numbers)

    def places(self, numbers: Array) -> Array:
        """Where these rows are among the N decisions, or -1."""
        places = self.numbers.searchsorted(numbers).clip(max=len(self) - 1)
        return np.where(self.numbers[places] == numbers, places, -1)

    def transitions(self) -> Iterator[tuple[Rows[Array], Rows[Array]]]:
        """All decisions in order, with the rows that follow them, a chunk [1, B] at a time."""
        size = self._chunk_size()
        for start in range(0, len(self), size):
            part = np.s_[None, start : start + size]
            yield self.ring.gather(self.numbers[part]), self.ring.gather(self.following[part])

    def estimate(
        self,
        critic: Callable[..., list[Array]],
        inputs: Callable[[Array], object] | None = None,
        rows_each: int = 1,
    ) -> tuple[Array, Array]:
        """The values of the decisions, and of the rows that follow them.

        The critic maps (count, inputs, memory) to values and the next memory. That is left in
        each agent's next row, where training and later rollouts find it. The inputs are the
        observations, unless a function gathers others for row numbers, from `rows_each` rows each.
        """
        ring, order, values = self.ring, [], []
        for places in self._in_order_of_time(self._chunk_size(rows_each)):
            rows = ring.gather(self.states[places])
            given = inputs(self.states[places]) if inputs else rows.observations
            value, memory = critic(len(places), given, rows.critic_memory)
            decided = places < len(self)
            ring.columns.critic_memory[ring.slots(rows.next[decided])] = memory[decided]
            order.append(places)
            values.append(value)
        value = np.concatenate(values)[np.concatenate(order).argsort()]
        return value[: len(self)], value[self.next_state]

    def _chunk_size(self, rows_each: int = 1) -> int:
        rows = min(CHUNK, self.ring.chunk_rows, CACHE_BYTES // self.ring.layout.itemsize)
        return max(1, rows // rows_each)

    def _in_order_of_time(self, size: int) -> Iterator[Array]:
        """Batches of positions in `states`, each after those whose critic memory it needs."""
        recurrent = self.ring.columns.critic_memory.shape[-1] > 0
        followers = self.next_state if recurrent else self.next_state[:0]
        ready = np.setdiff1d(np.arange(len(self.states)), followers, assume_unique=True)
        while len(ready):
            yield from np.split(ready, range(size, len(ready), size))
            ready = followers[ready[ready < len(followers)]]

    def minibatches(
        self, batch_size: int, epochs: int, random: np.random.Generator
    ) -> Iterator[tuple[Rows[Array], Array, Array]]:
        """Yield shuffled sequences, [T, B]: their rows, their positions among the N, and a mask.

        The mask is 0 for padding, which repeats a sequence's last row and counts toward the batch
        size.
        """
        for positions, valid in self.shuffled(batch_size, epochs, random):
            yield self.gather(positions), positions, valid

    @property
    def log_prob(self) -> Array:  # [N, dimensions and branches] under the policy that acted
        return self.ring.columns.log_prob[self.ring.slots(self.numbers)]

    def gather(self, positions: Array) -> Rows[Array]:
        return self.ring.gather(self.numbers[positions])

    def shuffled(
        self, batch_size: int, epochs: int, random: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """The positions and masks of `minibatches`, for a caller that gathers the rows itself."""
        places, valid = self.sequences()
        width = self._sequences_in(batch_size)
        count = max(1, places.shape[1] // width)
        for _ in range(epochs):
            order = np.resize(random.permutation(places.shape[1]), (count, width))
            yield from zip(*(x[:, order].swapaxes(0, 1) for x in (places, valid)), strict=True)

    def in_order(self, batch_size: int) -> Iterator[tuple[Array, Array]]:
        """Positions and masks, [T, B], that hold each sequence once. All have one shape."""
        width = self._sequences_in(batch_size)
        padded = [np.pad(x, [(0, 0), (0, -x.shape[1] % width)]) for x in self.sequences()]
        places, valid = (np.hsplit(x, x.shape[1] // width) for x in padded)
        return zip(places, valid, strict=True)

    def _sequences_in(self, batch_size: int) -> int:
        return max(1, min(batch_size, self.min_rollout_size) // self.sequence_length)

    def sequences(self) -> tuple[Array, Array]:
        """Cut the trajectories into sequences: their positions and padding mask, both [T, B]."""
        last, distance = _chain_ends(self.successor)
        length = np.bincount(last)[last]
        places = [np.flatnonzero((length - 1 - distance) % self.sequence_length == 0)]
        for _ in range(1, self.sequence_length):
            successor = self.successor[places[-1]]
            places.append(np.where(successor < 0, places[-1], successor))
        grid = np.stack(places)
        return grid, np.diff(grid, axis=0, prepend=-1).astype(bool).astype(np.float32)


class Rollouts:
    """Collects a ring's closed trajectories into rollouts of more than `buffer_size` rows."""

    def __init__(self, ring: Ring, buffer_size: int, horizon: int, sequence_length: int) -> None:
        self.ring, self.buffer_size = ring, buffer_size
        self.horizon, self.sequence_length = horizon, sequence_length
        ring.keep_from(ring.count)
        self._counted = self._taken = ring.count
        self._closed = 0  # rows in closed trajectories, with the padding of their last sequences
        self._open = np.zeros(0, np.int64)  # the rows that the last rollout left behind

    def take_if_full(self) -> Rollout | None:
        """The closed trajectories, once they hold more than `buffer_size` rows."""
        ring, columns = self.ring, self.ring.columns
        if (len(self._open) + ring.count - self._taken) * self.sequence_length <= self.buffer_size:
            return None  # not even if every row were a whole sequence
        slots = np.arange(self._counted, ring.count) % ring.capacity
        self._counted = ring.count
        position = columns.age[slots] % self.horizon
        at_horizon = position == self.horizon - 1
        length = np.where(columns.final[slots], position, at_horizon * self.horizon)
        self._closed += int((length + -length % self.sequence_length).sum())
        return self._take() if self._closed > self.buffer_size else None

    def state(self) -> dict[str, Array]:
        """Which rows await a rollout, to be saved with the ring."""
        counters = [self._counted, self._taken, self._closed, self.ring.needed_from]
        return {"counters": np.array(counters), "open": self._open}

    def load(self, state: SavedReplay) -> None:
        """Called once the ring is loaded, which may by then have lost its oldest rows."""
        self._counted, taken, self._closed, needed_from = state["counters"].tolist()
        oldest = self.ring.oldest
        self._taken, self._open = max(taken, oldest), state["open"][state["open"] >= oldest]
        self.ring.keep_from(max(needed_from, oldest))

    def _take(self) -> Rollout:
        ring, columns = self.ring, self.ring.columns
        added = np.arange(self._taken, ring.count)
        numbers = np.concatenate([self._open, added[~columns.final[ring.slots(added)]]])
        following = columns.next[ring.slots(numbers)]
        at_horizon = (columns.age[ring.slots(numbers)] + 1) % self.horizon == 0
        closes = at_horizon | columns.final[ring.slots(following)]
        last, _ = _chain_ends(
            np.where(closes | (following < 0), -1, numbers.searchsorted(following))
        )
        # An agent that reports rarely or never must not make the ring grow for ever.
        most_rows = 4 * (self.buffer_size + ring.agent_capacity * self.horizon)
        closes[last[numbers < ring.count - most_rows]] = True
        closed = closes[last]
        self._open, self._taken, self._closed = numbers[~closed], ring.count, 0
        ring.keep_from(int(self._open.min(initial=ring.count)))
        return Rollout(
            ring, numbers[closed], closes[closed], self.sequence_length, self.buffer_size
        )


def _chain_ends(successor: Array) -> tuple[Array, Array]:
    """Follow `successor` from each item until -1. Returns the last item and the steps to it."""
    last = np.where(successor < 0, np.arange(len(successor)), successor)
    distance = (successor >= 0).astype(np.int64)
    while (further := distance[last]).any():
        distance, last = distance + further, last[last]
    return last, distance


class NStepRollouts(Rollouts):
    """Rollouts that close every trajectory as soon as there are `buffer_size` decisions."""

    def take_if_full(self) -> Rollout | None:
        ring, columns = self.ring, self.ring.columns
        if ring.count - self._taken < self.buffer_size:
            return None
        numbers = np.arange(self._taken, ring.count)
        numbers = numbers[~columns.final[ring.slots(numbers)]]
        if len(numbers) < self.buffer_size:
            return None
        ring.keep_from(ring.count)
        self._taken = ring.count
        following = columns.next[slots := ring.slots(numbers)]
        at_horizon = (columns.age[slots] + 1) % self.horizon == 0
        closes = at_horizon | (following < 0) | columns.final[ring.slots(following)]
        return Rollout(ring, numbers, closes, self.sequence_length, self.buffer_size)


def one_batch(rollout: Rollout) -> tuple[Rows[Array], Array, Array]:
    """A whole rollout as one minibatch, padded to one of a few widths so that it is captured."""
    places, valid = rollout.sequences()
    padding = (0, 0), (0, -places.shape[1] % 8)
    places = np.pad(places, padding)
    return rollout.ring.gather(rollout.numbers[places]), places, np.pad(valid, padding)
