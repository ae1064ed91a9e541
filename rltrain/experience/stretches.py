"""Carrying experience from a worker's ring to the learner's, with every link kept."""

from typing import NamedTuple

import numpy as np

from rltrain.experience.ring import Ring
from rltrain.specs import Array


class Stretch(NamedTuple):
    """The rows that a ring has gained, as records. A link is a place among them, or `~seat`."""

    rows: Array
    waiting: Array  # by seat
    time: int


def cut_stretch(ring: Ring, first: int) -> Stretch:
    rows = ring.records(np.arange(first, ring.count))
    rows["next"] -= first * (rows["next"] >= 0)
    return Stretch(rows, ring.records(~np.arange(ring.seats)), ring.time)


class Inlet:
    """Where one worker's stretches enter a ring. It has seats of its own there."""

    def __init__(self, ring: Ring, worker: int) -> None:
        self.ring, self.worker = ring, worker
        self._seats = np.zeros(0, np.int64)  # by the worker's seat

    def append(self, stretch: Stretch) -> Array:
        """Give the numbers of the new rows."""
        ring, (rows, waiting, time) = self.ring, stretch
        if (more := len(waiting) - len(self._seats)) > 0:
            self._seats = np.concatenate([self._seats, ring.seats + np.arange(more)])
            ring.reserve(ring.seats + more)
        seats, numbers = self._seats[: len(waiting)], ring.count + np.arange(len(rows))
        for records in (rows, waiting):  # each worker numbers its copies from zero
            records["group"] += (records["group"] != 0) * (self.worker << 48)

        resumed, heads = self._continuations(rows)
        before = ring.previous[resumed]
        # Only the learner knows its critic's memory.
        rows["critic_memory"][heads] = ring.waiting.critic_memory[resumed]
        unchanged = waiting["time"] == ring.waiting.time[seats]
        waiting["critic_memory"][unchanged] = ring.waiting.critic_memory[seats[unchanged]]

        links = rows["next"]  # a view
        inside = links >= 0
        links[inside], links[~inside] = numbers[links[inside]], ~seats[~links[~inside]]
        waiting["next"] = ~seats
        ring.extend(rows)
        ring.write(~seats, waiting)
        held = before >= ring.oldest
        ring.columns.next[ring.slots(before[held])] = numbers[heads[held]]
        tails = ~inside & ~rows["final"]
        ring.previous[resumed] = -1
        ring.previous[~links[tails]] = numbers[tails]
        ring.time = max(ring.time, time)
        return numbers

    def cut_off(self) -> None:
        """The worker is gone, and its open episodes end where they were last heard of."""
        self.ring.cut_off(self._seats)

    def _continuations(self, rows: Array) -> tuple[Array, Array]:
        """The seats whose waiting decisions are among these rows, and where."""
        is_head = rows["age"] > 0
        is_head[rows["next"][rows["next"] >= 0]] = False
        heads = np.flatnonzero(is_head)
        seats = self._seats[self.ring.previous[self._seats] >= 0]
        agents = self.ring.waiting.agent[seats], rows["agent"][heads]
        _, among_seats, among_heads = np.intersect1d(*agents, return_indices=True)
        return seats[among_seats], heads[among_heads]
