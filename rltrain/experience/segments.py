"""Moving experience from a worker's ring to the learner's, keeping the links between rows."""

from typing import NamedTuple

import numpy as np

from rltrain.experience.ring import Ring
from rltrain.specs import Array


class Segment(NamedTuple):
    """The rows that a worker's ring has gained since the last segment, as records.

    A row's `next` is a position in `rows`, or `~agent_index` if the next decision is pending.
    """

    rows: Array
    pending: Array  # the pending decisions, by agent index
    time: int


def cut_segment(ring: Ring, first: int) -> Segment:
    """Copy a ring's rows from the number `first` on, and its pending decisions."""
    rows = ring.records(np.arange(first, ring.count))
    rows["next"] -= first * (rows["next"] >= 0)
    return Segment(rows, ring.records(~np.arange(ring.agent_capacity)), ring.time)


class SegmentWriter:
    """Appends one worker's segments to a ring, in which it reserves its own agent indices."""

    def __init__(self, ring: Ring, worker: int) -> None:
        self.ring, self.worker = ring, worker
        self._indices = np.zeros(0, np.int64)  # the ring's agent index for each of the worker's

    def append(self, segment: Segment) -> Array:
        """Add a segment to the ring, and return the numbers of the new rows."""
        ring, (rows, pending, time) = self.ring, segment
        if (more := len(pending) - len(self._indices)) > 0:
            self._indices = np.concatenate([self._indices, ring.agent_capacity + np.arange(more)])
            ring.reserve(ring.agent_capacity + more)
        indices, numbers = self._indices[: len(pending)], ring.count + np.arange(len(rows))
        for records in (rows, pending):  # each worker numbers its copies from zero
            records["agent"] += self.worker << 48
            records["group"] += (records["group"] != 0) * (self.worker << 48)

        resumed, heads = self._continuations(rows)
        before = ring.previous[resumed]
        # Only the learner knows its critic's memory.
        rows["critic_memory"][heads] = ring.pending.critic_memory[resumed]
        unchanged = pending["time"] == ring.pending.time[indices]
        pending["critic_memory"][unchanged] = ring.pending.critic_memory[indices[unchanged]]

        links = rows["next"]  # a view
        inside = links >= 0
        links[inside], links[~inside] = numbers[links[inside]], ~indices[~links[~inside]]
        pending["next"] = ~indices
        ring.extend(rows)
        ring.write(~indices, pending)
        held = before >= ring.oldest
        ring.columns.next[ring.slots(before[held])] = numbers[heads[held]]
        tails = ~inside & ~rows["final"]
        ring.previous[resumed] = -1
        ring.previous[~links[tails]] = numbers[tails]
        ring.catch_up(time)
        return numbers

    def cut_off(self) -> None:
        """Truncate the open episodes of a worker that is gone, at the last step that it sent."""
        self.ring.cut_off(self._indices)

    def _continuations(self, rows: Array) -> tuple[Array, Array]:
        """The agent indices whose pending decisions these rows complete, and those rows."""
        is_head = rows["age"] > 0
        is_head[rows["next"][rows["next"] >= 0]] = False
        heads = np.flatnonzero(is_head)
        indices = self._indices[self.ring.previous[self._indices] >= 0]
        agents = self.ring.pending.agent[indices], rows["agent"][heads]
        _, among_indices, among_heads = np.intersect1d(*agents, return_indices=True)
        return indices[among_indices], heads[among_heads]
