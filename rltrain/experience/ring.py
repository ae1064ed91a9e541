"""One behaviour's experience: a ring of rows, each an observation linked to the agent's next.

Rows have numbers that only grow; a row's slot is its number modulo the capacity. A decision
waits in its agent's seat, outside the ring, until its outcome is known. Links call that place
`~seat`, a negative number, and the seats lie at the end of the array, where it points.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from rltrain.experience.roster import Index, extended
from rltrain.processes.memory import check_room
from rltrain.specs import Array, BehaviorSpec, Decisions

Data = TypeVar("Data", Array, Tensor)


class Rows(NamedTuple, Generic[Data]):
    """Columns of rows. Their leading axes are those of the row numbers that were gathered."""

    observations: tuple[Data, ...]
    mask: Data  # true where a choice is allowed
    memory: Data  # the policy's, before this observation
    critic_memory: Data
    continuous: Data  # this and the next three are the policy's `Choice`
    discrete: Data
    sample: Data
    log_prob: Data
    reward: Data  # for this row's action
    group_reward: Data
    agent: Data
    team: Data  # in a fixed cast, the rows that stood beside this one
    group: Data  # 0 for an agent on its own
    time: Data  # of the observation, on the ring's clock
    age: Data  # the decisions before this one in its episode
    final: Data  # the last observation of an episode: no action, and no next row
    terminal: Data  # final, and the episode truly ended
    next: Data  # the number of the agent's next row


class Ring:
    def __init__(
        self,
        spec: BehaviorSpec,
        capacity: int,
        *,
        memory: int,
        critic_memory: int,
        sample: int,
        log_prob: int,
        team: int = 0,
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
                ("log_prob", np.float32, (log_prob,)),
                ("memory", np.float32, (memory,)),
                ("critic_memory", np.float32, (critic_memory,)),
                ("reward", np.float32),
                ("group_reward", np.float32),
                ("age", np.int32),
                *((name, sensor.dtype, sensor.shape) for name, sensor in sensors),
                ("mask", bool, (spec.actions.mask_size,)),
                ("final", bool),
                ("terminal", bool),
            ],
            align=True,
        )
        size, fix = capacity * self.layout.itemsize, "Lower hyperparameters.buffer_size."
        check_room(size, f"A buffer of {capacity:,} steps", fix)
        self.time = 0  # even for a message's endings, odd for its decisions
        self.count = 0  # rows ever added
        self.oldest = 0  # the first row that is still held
        self.needed_from: int | None = None  # if set, the ring grows rather than lose this row
        self.previous = np.zeros(0, np.int64)  # by seat: the row before the waiting one, or -1
        self.allocate(capacity, seats=0)

    def slots(self, numbers: Array) -> Array:
        """Where rows lie in `columns`."""
        return np.minimum(numbers, numbers % self.capacity)  # leaves the seats' numbers alone

    def gather(self, numbers: Array) -> Rows[Array]:
        return self._named(self.records(numbers))

    def records(self, numbers: Array) -> Array:
        return self.raw.take(self.slots(numbers)).view(self.layout)

    def write(self, numbers: Array, records: Array) -> None:
        self.raw[self.slots(numbers)] = records.view(self.raw.dtype)

    def extend(self, records: Array) -> None:
        """Add whole rows, whose links are the caller's to set."""
        self.write(self._claim(len(records)), records)

    def reserve(self, seats: int) -> None:
        self.previous = extended(self.previous + 1, seats) - 1
        self.resize(self.capacity, seats)

    def wait(
        self, seats: Index, decisions: Decisions, memory: Array, age: Array, choice: Sequence[Array]
    ) -> None:
        """Note these agents' decisions."""
        rows = self.waiting
        rows.time[seats], rows.agent[seats] = self.time + 1, decisions.agent
        columns = (*rows.observations, rows.mask, rows.group, rows.memory, rows.age)
        columns += (rows.continuous, rows.discrete, rows.sample, rows.log_prob)
        given = (*decisions.observations, decisions.mask, decisions.group, memory, age, *choice)
        for column, values in zip(columns, given, strict=True):
            if values.size:
                column[seats] = values

    def complete(self, seats: Index, reward: Array, group_reward: Array) -> None:
        """Move these agents' waiting decisions into the ring, now that their outcome is known."""
        self.waiting.reward[seats], self.waiting.group_reward[seats] = reward, group_reward
        self._append(seats)

    def finish(
        self, seats: Array, observations: Sequence[Array], memory: Array, terminal: Array
    ) -> None:
        """After `complete`, close these agents' episodes with their last observations."""
        rows = self.waiting
        for column, values in zip(rows.observations, observations, strict=True):
            column[seats] = values
        rows.mask[seats], rows.memory[seats], rows.terminal[seats] = True, memory, terminal
        rows.age[seats] += 1
        rows.time[seats] = self.time
        self.cut_off(seats)

    def cut_off(self, seats: Array) -> None:
        """Close these agents' episodes at their waiting observations."""
        self.waiting.final[seats] = True
        self._append(seats[self.previous[seats] >= 0])
        self.previous[seats] = -1
        self._raw_waiting[seats] = self._blank
        self.waiting.next[seats] = ~seats

    def _append(self, seats: Index) -> None:
        previous = self.previous[seats]
        numbers = self._claim(len(previous))
        linked = previous >= self.oldest
        self.columns.next[previous[linked] % self.capacity] = numbers[linked]
        self.raw[numbers % self.capacity] = self._raw_waiting[seats]
        self.previous[seats] = numbers

    def _claim(self, rows: int) -> Array:
        """The numbers of so many new rows."""
        first, count = self.count, self.count + rows
        if self.needed_from is not None and count - self.needed_from > self.capacity:
            self.resize(3 * (count - self.needed_from) // 2, self.seats)
        self.count, self.oldest = count, max(self.oldest, count - self.capacity)
        return np.arange(first, count)

    def allocate(self, capacity: int, seats: int) -> None:
        table = np.zeros(capacity + seats, self.layout)
        self.capacity, self.seats, self.columns = capacity, seats, self._named(table)
        # Whole rows are copied as plain bytes, which is many times faster than field by field.
        self.raw = table.view((np.void, self.layout.itemsize))
        self._blank = np.zeros((), self.raw.dtype)
        by_seat = np.s_[: capacity - 1 : -1]
        self.waiting, self._raw_waiting = self._named(table[by_seat]), self.raw[by_seat]
        self.waiting.next[:] = ~np.arange(seats)  # a row that leaves will be followed from its seat

    def resize(self, capacity: int, seats: int) -> None:
        old, old_capacity = self.raw, self.capacity
        self.allocate(capacity, seats)
        self.oldest = max(self.oldest, self.count - capacity)
        held = np.arange(self.oldest, self.count)
        for numbers in np.array_split(held, 16):  # in parts, to need little memory besides
            self.raw[numbers % capacity] = old[numbers % old_capacity]
        places = ~np.arange(min(seats, len(old) - old_capacity))
        self.raw[places] = old[places]

    def _named(self, table: Array) -> Rows[Array]:
        observations = tuple([table[name] for name in self._sensors])
        return Rows(observations, *[table[name] for name in Rows._fields[1:]])
