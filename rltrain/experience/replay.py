"""Drawing batches from a ring for off-policy learners: sequences, with n-step lookahead."""

from typing import NamedTuple

import numpy as np

from rltrain.experience.ring import Ring, Rows, SavedReplay
from rltrain.specs import Array


class Chains(NamedTuple):
    """Rows of B agents, each followed through time. Past its episode's end a chain stays put."""

    ring: Ring
    numbers: Array  # [T + n, B]

    def window(self, first: int, length: int) -> Rows[Array]:  # [length, B]
        return self.ring.gather(self.numbers[first : first + length])

    def moves(self) -> Array:  # [T + n - 1, B]
        """Where a row is a real transition to the next one."""
        return self.numbers[1:] != self.numbers[:-1]


def follow(ring: Ring, starts: Array, length: int) -> Chains:
    numbers = np.empty((length, len(starts)), np.int64)
    numbers[0] = starts
    for now in range(1, length):
        rows = numbers[now - 1]
        slots = ring.slots(rows)
        ends = ring.columns.final[slots] | (rows < 0)  # a pending decision has no outcome yet
        numbers[now] = np.where(ends, rows, ring.columns.next[slots])
    return Chains(ring, numbers)


def n_step(reward: Array, discount: Array, moves: Array, steps: int) -> tuple[Array, Array]:
    """Fold [T + n - 1, B, S] one-step rewards and discounts into [T, B, S] n-step ones."""
    length = len(reward) - steps + 1
    total, factor = reward[:length], discount[:length]
    for ahead in range(1, steps):
        part = np.s_[ahead : ahead + length]
        real = moves[part, :, None]
        total = total + factor * reward[part] * real
        factor = np.where(real, factor * discount[part], factor)
    return total, factor


class UniformReplaySampler:
    """Chooses where sequences start: on the grid that cuts each episode into sequences."""

    bytes_per_row = 0

    def __init__(self, ring: Ring, sequence_length: int, random: np.random.Generator) -> None:
        self.ring, self.sequence_length, self.random = ring, sequence_length, random

    def draw(self, count: int, progress: float) -> tuple[Array, Array]:
        """Row numbers and their importance weights. `progress` runs from 0 to 1 over the run."""
        ring = self.ring
        # At most half of all rows are final, so this many candidates hold enough that are fit.
        candidates = self.random.integers(
            ring.oldest, ring.count, 3 * count * self.sequence_length + 32
        )
        best_first = self._unfitness(candidates % ring.capacity).argsort(kind="stable")
        return candidates[best_first[:count]], np.ones(count, np.float32)

    def _unfitness(self, slots: Array) -> Array:
        """0 for a row on the grid, 1 for another decision, 2 or more for a final row."""
        columns = self.ring.columns
        return np.uint8(2) * columns.final[slots] + (columns.age[slots] % self.sequence_length > 0)

    def update(self, numbers: Array, errors: Array) -> None:
        """Note how badly the sequences that were drawn are predicted."""

    def state(self) -> dict[str, Array]:
        return {}

    def load(self, state: SavedReplay) -> None:
        """Called once the ring is loaded."""

    def clear(self) -> None:
        """Called once the ring is cleared."""


class PrioritizedReplaySampler(UniformReplaySampler):
    """Draws sequences in proportion to their error (Schaul et al. 2016)."""

    bytes_per_row = 8

    def __init__(
        self,
        ring: Ring,
        sequence_length: int,
        random: np.random.Generator,
        *,
        alpha: float,
        beta: float,
        epsilon: float,
    ) -> None:
        super().__init__(ring, sequence_length, random)
        self.alpha, self.beta, self.epsilon = alpha, beta, epsilon
        self.priorities = SumTree(ring.capacity)  # by slot
        self.highest = 1.0
        self._seen = 0

    def draw(self, count: int, progress: float) -> tuple[Array, Array]:
        ring = self.ring
        self._admit_new_rows()
        if not self.priorities.total:
            return super().draw(count, progress)
        slots = self.priorities.find((np.arange(count) + self.random.random(count)) / count)
        priority, beta = self.priorities[slots], self.beta + (1 - self.beta) * min(progress, 1)
        weight = (priority.min() / priority) ** beta  # (N P)^-beta, over its largest in the batch
        return ring.oldest + (slots - ring.oldest) % ring.capacity, weight.astype(np.float32)

    def update(self, numbers: Array, errors: Array) -> None:
        self._admit_new_rows()
        held = numbers >= self.ring.oldest
        slots = numbers[held] % self.ring.capacity
        priority = (np.abs(errors[held]) + self.epsilon) ** self.alpha
        self.priorities[slots] = priority * (self.priorities[slots] > 0)
        self.highest = float(priority.max(initial=self.highest))

    def _admit_new_rows(self) -> None:
        ring = self.ring
        if self._seen < ring.count:
            for numbers in ring.spans(max(self._seen, ring.oldest), ring.count):
                slots = numbers % ring.capacity
                self.priorities[slots] = self.highest * (self._unfitness(slots) == 0)
            self._seen = ring.count

    def state(self) -> dict[str, Array]:
        ring = self.ring
        self._admit_new_rows()
        priorities = np.empty(ring.count - ring.oldest)  # from the oldest row on
        for numbers in ring.spans(ring.oldest, ring.count):
            priorities[numbers - ring.oldest] = self.priorities[numbers % ring.capacity]
        return {"priorities": priorities, "highest": np.array(self.highest)}

    def load(self, state: SavedReplay) -> None:
        if "priorities" in state:
            ring, oldest = self.ring, int(state["oldest"])
            self.highest = float(state["highest"])
            self._admit_new_rows()
            for numbers in ring.spans(ring.oldest, int(state["count"])):
                self.priorities[numbers % ring.capacity] = state["priorities"][numbers - oldest]

    def clear(self) -> None:
        self.priorities.clear()
        self.highest, self._seen = 1.0, 0


WIDTH = 32  # children of a node: a wide tree needs few calls to numpy


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # from the leaves up, each [nodes above, WIDTH]
        while not self._levels or size > 1:
            size = -(-size // WIDTH)
            self._levels.append(np.zeros((size, WIDTH)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def __getitem__(self, leaves: Array) -> Array:
        return self._levels[0].ravel()[leaves]

    def __setitem__(self, nodes: Array, weights: Array) -> None:
        for level in self._levels:
            level.ravel()[nodes] = weights
            nodes = nodes // WIDTH
            weights = level[nodes].sum(1)  # summed afresh, so that no rounding builds up

    def clear(self) -> None:
        if self.total:  # writing to an empty tree would only make it take memory
            for level in self._levels:
                level[:] = 0

    def find(self, fractions: Array) -> Array:
        """The leaves that lie at these fractions of the total. Never one of weight zero."""
        mass, rows = fractions * self.total, np.arange(len(fractions))
        nodes = np.zeros(len(fractions), np.int64)
        for level in reversed(self._levels):
            weights = level[nodes]
            ends = weights.cumsum(1)
            # Rounding must not carry a draw outside the children that have weight.
            mass = np.minimum(np.maximum(mass, 0), np.nextafter(ends[:, -1], 0))
            child = (ends > mass[:, None]).argmax(1)
            mass -= ends[rows, child] - weights[rows, child]
            nodes = nodes * WIDTH + child
        return nodes
