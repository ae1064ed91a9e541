"""A fixed cast of M agents, of any behaviours: who stood where when each row was observed.

A decision stands from its own time until that of its agent's next row. A row's `team` holds, for
each place in the cast, the number of the row that stood then in the same copy of the environment,
in the ring of that agent's behaviour. While that decision waits, its number is `~seat`.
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
    id: int  # within a copy of the environment
    name: str
    behavior: str


class PeerRows(NamedTuple, Generic[Data]):
    """Another agent, at the moments of some rows."""

    rows: Rows[Data]  # meaningless where it is absent
    present: Data
    deciding: Data  # at this very moment; otherwise an earlier decision stands


class JointReplay:
    """Its rings share one clock: each is set to `time` before it takes in a message."""

    def __init__(self, members: Iterable[Member]) -> None:
        self.members = sorted(members)  # by place
        self.rings: dict[str, Ring] = {}
        self.time = 0
        self._ids = np.array([member.id for member in self.members])
        self._sizes = Counter(member.behavior for member in self.members)
        self._copies = 0
        self._seen: dict[str, int] = {}  # rows
        self._open: dict[str, Array] = {}  # the rows that name a seat
        self._first = [0] * len(self.members)  # below this, a member's rows have lost their team

    def add(self, behavior: str, ring: Ring, seen: int = 0) -> None:
        """A loaded ring is added again, with the number of rows that it had when it was saved."""
        self.rings[behavior], self._seen[behavior] = ring, seen
        still_open = [
            numbers[(ring.columns.team[ring.slots(numbers)] < 0).any(1)]
            for numbers in ring.spans(ring.oldest, seen)
        ]
        self._open[behavior] = np.concatenate([np.zeros(0, np.int64), *still_open])
        self.time = max(self.time, ring.time)

    def link(self) -> None:
        """Once all rings have taken in a message, give its rows their teams."""
        now = max(ring.time for ring in self.rings.values())
        if now <= self.time:
            return
        self.time, news = now, []
        for behavior, ring in self.rings.items():
            added = np.arange(max(self._seen[behavior], ring.oldest), ring.count)
            new = np.concatenate([added, ~np.flatnonzero(ring.pending.time)])
            still_open = self._open[behavior][self._open[behavior] >= ring.oldest]
            numbers = np.concatenate([new, still_open])
            slots = ring.slots(numbers)
            copies = copy_of(ring.columns.agent[slots])
            self._copies = max(self._copies, copies.max(initial=-1) + 1)
            news.append((behavior, ring, new, numbers, slots, copies))

        # Three views of each copy: for its decisions, for its endings, and for earlier rows.
        standing, closing, earlier = views = np.full((3, self._copies, len(self._ids)), ABSENT)
        earlier[:] = LOST
        for _, ring, new, *_ in news:
            columns, slots = ring.columns, ring.slots(new)
            agents, time = columns.agent[slots], columns.time[slots]
            spots = copy_of(agents) * len(self._ids) + self._ids.searchsorted(_id_of(agents))
            for view, chosen in (
                (standing, new < 0),
                # Endings come first in time, so they see nothing of the episodes that then begin.
                (closing, (new < 0) & ((time < now) | (columns.age[slots] > 0))),
                (closing, (time == now) & ~columns.terminal[slots]),
                (earlier, time < now),
            ):
                view.put(spots[chosen], new[chosen])

        for behavior, ring, _, numbers, slots, copies in news:
            time, team = ring.columns.time[slots], ring.columns.team[slots]
            view = np.where(time < now, 2, time == now)
            team = np.where((team < 0) | (time >= now)[:, None], views[view, copies], team)
            ring.columns.team[slots] = team
            self._seen[behavior] = ring.count
            self._open[behavior] = numbers[(numbers >= 0) & (team < 0).any(1)]

    def draw(
        self, place: int, others: Sequence[int], count: int, random: np.random.Generator
    ) -> Array:
        """The numbers of `count` decisions of one member, or of none if none is found."""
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
        """Whether the rings still hold what stood in these places beside each row."""
        whole = np.ones(time.shape, bool)
        for place in places:
            ring, numbers = self.rings[self.members[place].behavior], team[..., place]
            held = (numbers < 0) | ((ring.oldest <= numbers) & (numbers < ring.count))
            # A ring that was not saved along with this one has given the number to a later row.
            since = ring.columns.time[ring.slots(numbers)]
            whole &= (numbers == ABSENT) | (held & (since <= time | 1))
        return whole

    def peer_rows(self, rows: Rows[Array], place: int) -> PeerRows[Array]:
        numbers = rows.team[..., place]
        theirs, present = self.rings[self.members[place].behavior].gather(numbers), numbers < LOST
        return PeerRows(theirs, present, present & (theirs.time // 2 == rows.time // 2))


def _id_of(agents: Array) -> Array:
    return agents.astype(np.int32)
