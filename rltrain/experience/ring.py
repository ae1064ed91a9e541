"""One behaviour's experience: a ring of rows, each an observation linked to the agent's next.

Rows have numbers that only grow; a row's slot is its number modulo the capacity. A decision
is pending until its reward is known. Until then it lies outside the ring, in a row that belongs to
its agent index. A link to that row is `~agent_index`, a negative number, which numpy counts from
the end of the array: that is where the pending rows lie. Unused rows lie between the slots and the
pending rows, so that agents can be added without moving the ring.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from torch import Tensor

from rltrain.errors import RunError
from rltrain.experience.agent_index import Index, extended
from rltrain.processes.resources import address_space_left, check_room, in_words, installed_memory
from rltrain.specs import Array, BehaviorSpec, Decisions

Data = TypeVar("Data", Array, Tensor)

# Work on many rows goes by chunks, so that it never holds a second copy of the ring.
CHUNK_BYTES = 12 * 2**20  # which holds 512 color images of 84 by 84
SMALLEST_COUNTED_ROW = 256  # bytes; the row numbers and sums that go with a row take about as much
GROWTH_BYTES = 256 * 2**20  # see `capacity_for`

# A ring's saved state, whose values are arrays. "waiting" is the stored key of the pending rows.
# It and "rows" may instead be arrays in a file: they need only a dtype, a length and slicing, and
# are read once, from front to back.
SavedReplay: TypeAlias = Mapping[str, Any]


class Rows(NamedTuple, Generic[Data]):
    """A batch of rows, by column. The leading axes are those of the gathered row numbers."""

    observations: tuple[Data, ...]
    mask: Data  # true where a choice is allowed
    memory: Data  # the policy's, before this observation
    critic_memory: Data
    continuous: Data  # this and the next three are the policy's `Choice`
    discrete: Data
    sample: Data
    policy_info: Data
    reward: Data  # for this row's action
    group_reward: Data
    bonus: Data  # for its novelty, if the behaviour has that reward signal
    agent: Data
    team: Data  # for a fixed set of agents, each one's current row number; see `joint.py`
    group: Data  # 0 for an agent on its own
    time: Data  # of the observation, on the ring's clock
    age: Data  # the decisions before this one in its episode
    final: Data  # the last observation of an episode: no action, and no next row
    terminal: Data  # final, and the episode truly ended
    next: Data  # the number of the agent's next row

    @property
    def log_prob(self) -> Data:
        """A `GaussianPolicy`'s info: the log-probability of each dimension and branch taken."""
        return self.policy_info


# The ring's field for each column after the observations. Saved replays fix these names.
COLUMN_FIELDS = [name.replace("policy_info", "log_prob") for name in Rows._fields[1:]]


class Ring:
    """A circular buffer of one behaviour's rows, which serves rollouts and replay alike."""

    def __init__(
        self,
        spec: BehaviorSpec,
        capacity: int,
        *,
        memory: int,
        critic_memory: int,
        sample: int,
        policy_info: int,
        team: int = 0,
        bonus: int = 0,
    ) -> None:
        """The keywords give the widths of those columns."""
        self._sensors = [f"observation_{n}" for n in range(len(spec.observations))]
        sensors = zip(self._sensors, spec.observations, strict=True)
        self.layout = np.dtype(
            [
                ("next", np.int64),
                ("agent", np.int64),
                ("team", np.int64, (team,)),
                ("group", np.int64),
                ("time", np.int64),
                ("discrete", np.int64, (len(spec.actions.branches),)),
                ("continuous", np.float32, (spec.actions.continuous_size,)),
                ("sample", np.float32, (sample,)),
                ("log_prob", np.float32, (policy_info,)),  # see COLUMN_FIELDS
                ("memory", np.float32, (memory,)),
                ("critic_memory", np.float32, (critic_memory,)),
                ("reward", np.float32),
                ("group_reward", np.float32),
                ("bonus", np.float32, (bonus,)),
                ("age", np.int32),
                *((name, sensor.dtype, sensor.shape) for name, sensor in sensors),
                ("mask", bool, (spec.actions.mask_size,)),
                ("final", bool),
                ("terminal", bool),
            ],
            align=True,
        )
        # Rows that are never written take no memory, so a container's limit does not apply here.
        check_room(
            capacity * self.layout.itemsize,
            f"A buffer of {capacity:,} steps",
            "Lower hyperparameters.buffer_size.",
            min(installed_memory(), address_space_left()),
        )
        self.time = 0  # even for a message's endings, odd for its decisions
        self.count = 0  # rows ever added
        self.oldest = 0  # the first row that is still held
        self.needed_from: int | None = None  # if set, the ring grows rather than lose this row
        self.previous = np.zeros(0, np.int64)  # by agent index: the last completed row, or -1
        self.chunk_rows = max(1, CHUNK_BYTES // max(self.layout.itemsize, SMALLEST_COUNTED_ROW))
        self._blank = np.zeros((), (np.void, self.layout.itemsize))
        self._arrange(self.allocate(capacity, indices=0), capacity, indices=0)

    def tick(self) -> None:
        """Advance the clock to the next message from the environment."""
        self.time += 2

    def catch_up(self, time: int) -> None:
        """Advance the clock to that of another ring, if that is ahead."""
        self.time = max(self.time, time)

    def keep_from(self, number: int | None) -> None:
        """From now on, grow rather than overwrite this row or a later one. None keeps no row."""
        self.needed_from = number

    def slots(self, numbers: Array) -> Array:
        """Where rows lie in `columns`."""
        return np.minimum(numbers, numbers % self.capacity)  # negative numbers stay as they are

    def newest_slots(self, most: int) -> Array:
        """The slots of the newest rows, oldest first."""
        return self.slots(np.arange(max(self.oldest, self.count - most), self.count))

    def gather(self, numbers: Array) -> Rows[Array]:
        """A copy of the rows with these numbers, by column."""
        return self._named(self.records(numbers))

    def records(self, numbers: Array) -> Array:
        """A copy of the rows with these numbers, as one structured array."""
        return self.raw.take(self.slots(numbers)).view(self.layout)

    def chunks(self, numbers: Array, rows_each: int = 1) -> Iterator[Array]:
        """These numbers in parts small enough to gather, if each stands for `rows_each` rows."""
        size = max(1, self.chunk_rows // rows_each)
        return (numbers[first : first + size] for first in range(0, len(numbers), size))

    def spans(self, first: int, end: int) -> Iterator[Array]:
        """The numbers from `first` up to `end`, in parts small enough to gather."""
        size = self.chunk_rows
        return (np.arange(start, min(start + size, end)) for start in range(first, end, size))

    def write(self, numbers: Array, records: Array) -> None:
        self.raw[self.slots(numbers)] = records.view(self.raw.dtype)

    def extend(self, records: Array) -> None:
        """Add whole rows, whose links are the caller's to set."""
        self.write(self._claim(len(records)), records)

    def reserve(self, indices: int) -> None:
        """Make room for the pending decisions of this many agents."""
        if self.capacity + indices <= len(self.raw):
            self._arrange(self.raw, self.capacity, indices)
        else:
            self.resize(self.capacity, indices)
        self.previous = extended(self.previous + 1, indices) - 1

    def remove_pending(self) -> None:
        """Drop all pending decisions, and the room for them."""
        self._raw_pending[:] = self._blank
        self.previous = self.previous[:0]
        self._arrange(self.raw, self.capacity, indices=0)

    def clear(self) -> None:
        """Drop all rows and pending decisions."""
        self.time = self.count = self.oldest = 0
        self.remove_pending()

    def add_pending(
        self,
        indices: Index,
        decisions: Decisions,
        memory: Array,
        age: Array,
        choice: Sequence[Array],
    ) -> None:
        """Store these agents' decisions, which are pending until `complete`."""
        rows = self.pending
        rows.time[indices], rows.agent[indices] = self.time + 1, decisions.agent
        columns = (*rows.observations, rows.mask, rows.group, rows.memory, rows.age)
        columns += (rows.continuous, rows.discrete, rows.sample, rows.policy_info)
        given = (*decisions.observations, decisions.mask, decisions.group, memory, age, *choice)
        for column, values in zip(columns, given, strict=True):
            if values.size:
                column[indices] = values

    def complete(self, indices: Index, reward: Array, group_reward: Array) -> None:
        """Move these agents' pending decisions into the ring, now that their outcome is known."""
        self.pending.reward[indices], self.pending.group_reward[indices] = reward, group_reward
        self._append(indices)

    def finish(
        self, indices: Array, observations: Sequence[Array], memory: Array, terminal: Array
    ) -> None:
        """After `complete`, close these agents' episodes with their last observations."""
        self._note_endings(indices, observations, memory, terminal)
        self.cut_off(indices)

    def _note_endings(
        self, indices: Array, observations: Sequence[Array], memory: Array, terminal: Array
    ) -> None:
        """Write the final rows. This is a method so that its views are gone if the ring grows."""
        rows = self.pending
        for column, values in zip(rows.observations, observations, strict=True):
            column[indices] = values
        rows.mask[indices], rows.memory[indices], rows.terminal[indices] = True, memory, terminal
        rows.age[indices] += 1
        rows.time[indices] = self.time

    def cut_off(self, indices: Array) -> None:
        """Close these agents' episodes, with their pending observations as the final rows."""
        self.pending.final[indices] = True
        self._append(indices[self.previous[indices] >= 0])
        self.previous[indices] = -1
        self._raw_pending[indices] = self._blank
        self.pending.next[indices] = ~indices

    def _append(self, indices: Index) -> None:
        previous = self.previous[indices]
        numbers = self._claim(len(previous))
        linked = previous >= self.oldest
        self.columns.next[previous[linked] % self.capacity] = numbers[linked]
        self.raw[numbers % self.capacity] = self._raw_pending[indices]
        self.previous[indices] = numbers

    def _claim(self, rows: int) -> Array:
        """Make room for so many new rows, and return their numbers."""
        first, count = self.count, self.count + rows
        if self.needed_from is not None and count - self.needed_from > self.capacity:
            self.resize(self.capacity_for(count - self.needed_from), self.agent_capacity)
        self.count, self.oldest = count, max(self.oldest, count - self.capacity)
        return np.arange(first, count)

    def capacity_for(self, rows: int) -> int:
        """The capacity to grow to for so many rows: half more, or an eighth more if it is large."""
        return rows + min(rows // 2, max(rows // 8, GROWTH_BYTES // self.layout.itemsize))

    def allocate(self, capacity: int, indices: int) -> Array:
        """Blank rows for a ring of this size, with room for more pending rows."""
        rows = capacity + indices + max(indices, capacity // 16)
        try:
            # Whole rows are copied as plain bytes, which is many times faster than field by field.
            return np.zeros(rows, self._blank.dtype)
        except MemoryError as error:
            raise RunError(
                f"There is not enough memory for a buffer of {capacity:,} steps, which takes "
                f"{in_words(rows * self.layout.itemsize)}. Free some memory, or lower "
                "hyperparameters.buffer_size, time_horizon or the number of agents."
            ) from error

    def resize(self, capacity: int, indices: int) -> None:
        """Move to a larger array. The old one gives up its memory as fast as the new one fills."""
        old, old_capacity, old_indices = self.raw, self.capacity, self.agent_capacity
        self._arrange(self.allocate(capacity, indices), capacity, indices)
        self.raw[len(self.raw) - old_indices :] = old[len(old) - old_indices :]
        for first in reversed(range(0, min(self.count, old_capacity), self.chunk_rows)):
            slots = np.arange(first, min(first + self.chunk_rows, old_capacity))
            numbers = self.oldest + (slots - self.oldest) % old_capacity
            held = numbers < self.count
            self.raw[numbers[held] % capacity] = old[slots[held]]
            with suppress(ValueError):  # numpy refuses while there is a view of the array
                old.resize(first)

    def _arrange(self, raw: Array, capacity: int, indices: int) -> None:
        """Lay the slots over the start of this array, and the pending rows over its end."""
        table, by_index = raw.view(self.layout), np.s_[: -indices - 1 : -1]
        self.raw, self.capacity, self.agent_capacity = raw, capacity, indices
        self.columns = self._named(table)
        self.pending, self._raw_pending = self._named(table[by_index]), raw[by_index]
        # A row that moves into the ring then links to its agent's next pending decision.
        self.pending.next[:] = ~np.arange(indices)

    def _named(self, table: Array) -> Rows[Array]:
        observations = tuple([table[name] for name in self._sensors])
        return Rows(observations, *[table[name] for name in COLUMN_FIELDS])

    def state_dict(self) -> dict[str, Array]:
        """The ring's state for saving. Its arrays are views of the ring, and not copies."""
        table = self.raw.view(self.layout)
        counters = ("count", "oldest", "capacity", "time")
        return {
            "rows": table[: min(self.count, self.capacity)],
            "waiting": table[len(table) - self.agent_capacity :],  # the pending rows
            "previous": self.previous,
            **{name: np.array(getattr(self, name)) for name in counters},
        }

    def fits(self, state: SavedReplay) -> bool:
        """Whether a saved ring has the same columns as this one. Empty columns do not count."""
        if not self.state_dict().keys() <= state.keys():
            return False
        return _filled_part(state["rows"].dtype) == _filled_part(self.layout)

    def load_state_dict(self, state: SavedReplay) -> None:
        """Take over the newest rows of a ring with the same layout. Its open episodes are cut off.

        The rows are copied a chunk at a time, straight to their slots, whatever the saved capacity.
        A ring that keeps its rows (see `keep_from`) takes them all.
        Raises ValueError if the counters contradict the arrays.
        """
        rows, pending, previous = state["rows"], state["waiting"], state["previous"]
        count, oldest, capacity = (int(state[name]) for name in ("count", "oldest", "capacity"))
        if not (
            max(0, count - capacity) <= oldest <= count
            and len(rows) == min(count, capacity)
            and len(pending) == len(previous)
            and pending.dtype == rows.dtype
        ):
            raise ValueError("the counters of a saved ring do not match its rows")

        self.clear()
        keeps_all = self.needed_from is not None
        if keeps_all:  # with room for the rows that end the open episodes
            self.resize(max(self.capacity, capacity + len(previous)), indices=0)
            self.keep_from(oldest)
        self.reserve(len(previous))
        self.count, self.oldest = count, max(oldest, count - self.capacity)
        self.previous[:], self.time = previous, int(state["time"])
        for first in range(0, len(rows), self.chunk_rows):
            records = rows[first : first + self.chunk_rows].view(self.raw.dtype)
            numbers = oldest + (first + np.arange(len(records)) - oldest) % capacity
            kept = (self.oldest <= numbers) & (numbers < count)
            self.write(numbers[kept], records[kept])
        for first in range(0, len(pending), self.chunk_rows):
            records = pending[first : first + self.chunk_rows]
            self.write(first - len(pending) + np.arange(len(records)), records)

        for indices in self.chunks(np.arange(self.agent_capacity)):
            self.cut_off(indices)
        if not keeps_all:  # drop what the saved ring would have overwritten
            self.oldest = max(self.oldest, self.count - capacity)
        self.remove_pending()


def _filled_part(layout: np.dtype[Any]) -> np.dtype[Any]:
    """The layout without its columns of width zero. The others keep their places."""
    return layout[[name for name in layout.names or () if layout[name].itemsize]]
