"""Joint replay for a fixed set of agents, of any behaviours, as MADDPG needs it.

A row is its agent's current row from its own time until that of the agent's next row. Each row's
`team` column has one entry for every agent of the set: the number of that agent's current row at
the time, in the same copy of the environment. The number refers to the ring of that agent's
behaviour. While that agent's decision is pending, the entry is `~agent_index`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple

import numpy as np

from rltrain.experience.ring import Data, Ring, Rows
from rltrain.specs import Array, copy_of

ABSENT = np.iinfo(np.int64).max  # the agent was not playing
LOST = ABSENT - 1  # it was, but its decision never reached the ring


class Member(NamedTuple):
    """One agent of the fixed set."""

    id: int  # within a copy of the environment
    name: str
    behavior: str


class PeerRows(NamedTuple, Generic[Data]):
    """Another agent's current rows, at the times of a batch of rows."""

    rows: Rows[Data]  # meaningless where it is absent
    present: Data
    deciding: Data  # it decided at the same step; otherwise its row is an earlier decision


class JointReplay:
    """Links the rings of several behaviours, so that a row can be sampled with its peers' rows.

    The rings share one clock: each is set to `time` before it takes in a message from the
    environment. An agent's `place` is its position in `members` and in the `team` column.
    """

    def __init__(self, members: Iterable[Member]) -> None:
        self.members = sorted(members)  # by id
        self.rings: dict[str, Ring] = {}
        self.time = 0
        self._ids = np.array([member.id for member in self.members])
        self._sizes = Counter(member.behavior for member in self.members)
        self._copies = 0
        self._seen: dict[str, int] = {}  # by behaviour: how many rows have been linked
        self._open: dict[str, Array] = {}  # by behaviour: the rows that link to a pending decision
        self._first = [0] * len(self.members)  # by place: older rows have lost their peers

    def add(self, behavior: str, ring: Ring, seen: int = 0) -> None:
        """Add a behaviour's ring. After loading, add it again with its row count as `seen`."""
        self.rings[behavior], self._seen[behavior] = ring, seen
        still_open = [
            numbers[(ring.columns.team[ring.slots(numbers)] < 0).any(1)]
            for numbers in ring.spans(ring.oldest, seen)
        ]
        self._open[behavior] = np.concatenate([np.zeros(0, np.int64), *still_open])
        self.time = max(self.time, ring.time)

    def link(self) -> None:
        """Fill in the `team` column of the new rows, once all rings have taken in a message."""
        now = max(ring.time for ring in self.rings.values())
        if now <= self.time:
            return
        self.time, updates = now, []
        for behavior, ring in self.rings.items():
            added = np.arange(max(self._seen[behavior], ring.oldest), ring.count)
            new = np.concatenate([added, ~np.flatnonzero(ring.pending.time)])
            still_open = self._open[behavior][self._open[behavior] >= ring.oldest]
            numbers = np.concatenate([new, still_open])
            slots = ring.slots(numbers)
            copies = copy_of(ring.columns.agent[slots])
            self._copies = max(self._copies, copies.max(initial=-1) + 1)
            updates.append((behavior, ring, new, numbers, slots, copies))

        # The current rows of each copy, as seen by new decisions, by endings and by earlier rows.
        deciding, ending, earlier = views = np.full((3, self._copies, len(self._ids)), ABSENT)
        earlier[:] = LOST
        for _, ring, new, *_ in updates:
            columns, slots = ring.columns, ring.slots(new)
            agents, time = columns.agent[slots], columns.time[slots]
            cells = copy_of(agents) * len(self._ids) + self._ids.searchsorted(_id_of(agents))
            for view, chosen in (
                (deciding, new < 0),
                # Endings come first in time, so they see nothing of the episodes that then begin.
                (ending, (new < 0) & ((time < now) | (columns.age[slots] > 0))),
                (ending, (time == now) & ~columns.terminal[slots]),
                (earlier, time < now),
            ):
                view.put(cells[chosen], new[chosen])

        for behavior, ring, _, numbers, slots, copies in updates:
            time, team = ring.columns.time[slots], ring.columns.team[slots]
            view = np.where(time < now, 2, time == now)
            team = np.where((team < 0) | (time >= now)[:, None], views[view, copies], team)
            ring.columns.team[slots] = team
            self._seen[behavior] = ring.count
            self._open[behavior] = numbers[(numbers >= 0) & (team < 0).any(1)]

    def draw(
        self, place: int, others: Sequence[int], count: int, random: np.random.Generator
    ) -> Array:
        """Sample `count` row numbers of one agent, whose peers' rows are still held, or none."""
        member = self.members[place]
        ring, first = self.rings[member.behavior], self._first[place]
        tries = 3 * count * self._sizes[member.behavior] + 32
        numbers = random.integers(max(ring.oldest, first), ring.count, tries)
        columns, slots = ring.columns, numbers % ring.capacity
        fit = (_id_of(columns.agent[slots]) == member.id) & ~columns.final[slots]
        numbers, slots = numbers[fit], slots[fit]
        whole = numbers[self.is_whole(columns.team[slots], columns.time[slots], others)]
        # Another ring may reach less far back, and it is no use looking there again.
        self._first[place] = numbers[numbers < whole.min(initial=ring.count)].max(initial=first)
        return np.resize(whole, count) if len(whole) else whole

    def is_whole(self, team: Array, time: Array, places: Sequence[int]) -> Array:
        """For each row, whether the rings still hold the rows of the peers in these places."""
        whole = np.ones(time.shape, bool)
        for place in places:
            ring, numbers = self.rings[self.members[place].behavior], team[..., place]
            held = (numbers < 0) | ((ring.oldest <= numbers) & (numbers < ring.count))
            # A ring that was not saved along with this one has given the number to a later row.
            since = ring.columns.time[ring.slots(numbers)]
            whole &= (numbers == ABSENT) | (held & (since <= time | 1))
        return whole

    def peer_rows(self, rows: Rows[Array], place: int) -> PeerRows[Array]:
        """The rows of the agent in this place, at the times of the given rows."""
        numbers = rows.team[..., place]
        theirs, present = self.rings[self.members[place].behavior].gather(numbers), numbers < LOST
        return PeerRows(theirs, present, present & (theirs.time // 2 == rows.time // 2))


def _id_of(agents: Array) -> Array:
    return agents.astype(np.int32)
