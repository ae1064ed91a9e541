"""A ring as named arrays, to be saved with a checkpoint."""

from collections.abc import Mapping

import numpy as np

from rltrain.experience.ring import Ring
from rltrain.specs import Array


def ring_state(ring: Ring) -> dict[str, Array]:
    table = ring.raw.view(ring.layout)
    counters = ("count", "oldest", "capacity", "time")
    return {
        "rows": table[: min(ring.count, ring.capacity)],
        "waiting": table[ring.capacity :],
        "previous": ring.previous,
        **{name: np.array(getattr(ring, name)) for name in counters},
    }


def fits(ring: Ring, state: Mapping[str, Array]) -> bool:
    return ring_state(ring).keys() <= state.keys() and state["rows"].dtype == ring.layout


def load_ring(ring: Ring, state: Mapping[str, Array]) -> None:
    """Take over the rows of a ring with the same layout. Its open episodes are cut off."""
    capacity, rows, ring.previous = ring.capacity, state["rows"], state["previous"].copy()
    ring.allocate(int(state["capacity"]), len(ring.previous))
    ring.raw[: len(rows)] = rows.view(ring.raw.dtype)
    ring.raw[ring.capacity :] = state["waiting"].view(ring.raw.dtype)
    ring.count, ring.oldest, ring.time = (int(state[name]) for name in ("count", "oldest", "time"))
    ring.cut_off(np.arange(ring.seats))
    ring.previous = ring.previous[:0]
    ring.resize(capacity, seats=0)
