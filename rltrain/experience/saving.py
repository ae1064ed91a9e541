"""A ring as named arrays, to be saved with a checkpoint."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from rltrain.experience.ring import Ring
from rltrain.specs import Array

# Its values are arrays. "rows" and "waiting" may instead stand for arrays in a file: they need only
# a dtype, a length and slicing, and are read once, from front to back.
SavedReplay: TypeAlias = Mapping[str, Any]


def ring_state(ring: Ring) -> dict[str, Array]:
    """The rows are views of the ring, and not copies."""
    table = ring.raw.view(ring.layout)
    counters = ("count", "oldest", "capacity", "time")
    return {
        "rows": table[: min(ring.count, ring.capacity)],
        "waiting": table[len(table) - ring.seats :],
        "previous": ring.previous,
        **{name: np.array(getattr(ring, name)) for name in counters},
    }


def fits(ring: Ring, state: SavedReplay) -> bool:
    return ring_state(ring).keys() <= state.keys() and state["rows"].dtype == ring.layout


def load_ring(ring: Ring, state: SavedReplay) -> None:
    """Take over the newest rows of a ring with the same layout. Its open episodes are cut off.

    The rows are copied a chunk at a time, straight to their slots, whatever the saved capacity.
    Raises ValueError if the counters contradict the arrays.
    """
    rows, waiting, previous = state["rows"], state["waiting"], state["previous"]
    count, oldest, capacity = (int(state[name]) for name in ("count", "oldest", "capacity"))
    if not (
        max(0, count - capacity) <= oldest <= count
        and len(rows) == min(count, capacity)
        and len(waiting) == len(previous)
        and waiting.dtype == rows.dtype
    ):
        raise ValueError("the counters of a saved ring do not match its rows")

    ring.clear()
    ring.reserve(len(previous))
    ring.count, ring.oldest = count, max(oldest, count - ring.capacity)
    ring.previous[:], ring.time = previous, int(state["time"])
    for first in range(0, len(rows), ring.chunk_rows):
        records = rows[first : first + ring.chunk_rows].view(ring.raw.dtype)
        numbers = oldest + (first + np.arange(len(records)) - oldest) % capacity
        kept = (ring.oldest <= numbers) & (numbers < count)
        ring.write(numbers[kept], records[kept])
    for first in range(0, len(waiting), ring.chunk_rows):
        records = waiting[first : first + ring.chunk_rows]
        ring.write(first - len(waiting) + np.arange(len(records)), records)

    for seats in ring.chunks(np.arange(ring.seats)):
        ring.cut_off(seats)
    ring.oldest = max(ring.oldest, ring.count - capacity)  # as it would be in the saved ring
    ring.remove_seats()
