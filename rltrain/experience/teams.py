"""Groups in a rollout: who was there at each decision, and what they earned together.

A row stands from its own time until that of its agent's next row, and a final row for an instant.
The team at a row is the rows of its group that stand at its time, so a team is a gather:

    A  a0------a1------|              At a1 the team is a1, b0. At b1 it is b1 alone.
    B  b0------------------b1-----|   A's return goes on from a1 through b0, its heir, to b1.

R counts the rows in view, which are known by their places among those, and M a team's members.
"""

import numpy as np

from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.specs import Array

NOBODY = -1
# What a member's row knows of the game that goes on after an agent's end, from least to most.
NOTHING, WAS_PAID, WAS_CUT_OFF, PLAYS_ON = range(4)


class Teams:
    def __init__(self, rollout: Rollout) -> None:
        self._rollout, self._ring = rollout, rollout.ring
        ring, columns = rollout.ring, rollout.ring.columns
        pending = np.sort(~np.flatnonzero(ring.pending.time))
        self._numbers = numbers = np.concatenate([pending, np.arange(ring.oldest, ring.count)])
        slots = ring.slots(numbers)

        self._final, self._terminal = columns.final[slots], columns.terminal[slots]
        self._complete = complete = ~self._final & (numbers >= 0)  # its outcome is known
        self._next = self._places(np.where(complete, columns.next[slots], numbers))  # or itself
        self._reward = complete * columns.reward[slots]
        self._group_reward = complete * columns.group_reward[slots]

        self._start, never = columns.time[slots], ring.time + 2
        ends = self._start[self._next], self._start + 1
        self._end = np.select([complete, self._final], ends, never)
        # Adding its origin to a row's times lays the groups one after another on a single axis.
        self._origin = (never + 1) * _numbered(columns.group[slots])
        self._members = _standing(self._origin + self._start, self._origin + self._end)

    @property
    def size(self) -> int:
        """Of the largest team."""
        return int(self._members.shape[1])

    def gather(self, numbers: Array, size: int) -> tuple[Rows[Array], Array]:
        """Each row followed by its groupmates', [..., size], and which of those are real."""
        members = np.full((*numbers.shape, size), NOBODY)
        members[..., : self.size] = self._members[self._places(numbers)]
        return self._ring.gather(self._numbers[_padded(members)]), members != NOBODY

    def outcomes(self) -> tuple[Array, Array]:
        """For each decision of the rollout: the team's reward, and the number of the next row.

        The reward is the group's, plus every member's own. The step of an agent that leaves its
        group lasts until its heir's next row, so it shares in what it made possible.
        """
        first, heirs = self._places(self._rollout.numbers), self._heirs()
        last, following, shared = first.copy(), self._next[first], self._group_reward[first]
        while len(leavers := np.flatnonzero(heirs[following] != NOBODY)):  # an heir may leave too
            heir = heirs[following[leavers]]
            following[leavers] = self._next[heir]
            leavers, heir = leavers[self._complete[heir]], heir[self._complete[heir]]
            # An heir who has stood for as long was paid whatever the leaver was paid.
            overlap = self._start[heir] <= self._start[last[leavers]]
            shared[leavers] += (
                self._group_reward[heir] - overlap * self._group_reward[last[leavers]]
            )
            last[leavers] = heir
        return shared + self._own_rewards(first, last), self._numbers[following]

    def keep_rows(self) -> None:
        """Have the ring hold the rows that stand beside those of later rollouts."""
        ring, numbers = self._ring, self._numbers
        needed = ring.needed_from or 0
        unused = (numbers < 0) | (numbers >= needed)
        beside = (numbers >= 0) & (self._end > self._start[unused].min(initial=ring.time + 2))
        # An agent that fell silent must not make the ring grow for ever.
        most_rows = 4 * (self._rollout.least_size + ring.agent_capacity)
        ring.keep_from(max(int(numbers[beside].min(initial=needed)), needed - most_rows))

    def _own_rewards(self, first: Array, last: Array) -> Array:
        """All that a group's members were paid after `first` started, until `last` ended."""
        paid_at = self._origin + self._end
        order = paid_at.argsort()
        total = np.concatenate([[0], self._reward[order].cumsum(dtype=float)])
        span = [self._origin[first] + self._start[first], paid_at[last]]
        since, until = paid_at[order].searchsorted(span, "right")
        return (total[until] - total[since]).astype(np.float32)

    def _heirs(self) -> Array:  # [R]
        """For each true end, the latest decision of the members who know most of what followed.

        A member that ended in the same message knows something if it was paid a group reward,
        since Unity pays none to an agent that leaves in the very step that wins.
        """
        decision = np.arange(len(self._numbers))  # for a final row, the one before it
        closing = np.flatnonzero(self._complete & self._final[self._next])
        decision[self._next[closing]] = closing
        knows = np.select(
            [~self._final, ~self._terminal, self._group_reward[decision] != 0],
            [PLAYS_ON, WAS_CUT_OFF, WAS_PAID],
            NOTHING,
        )
        merit = knows * (self._ring.time + 2) + self._start[decision]
        members = _padded(self._members)
        best = members[np.arange(len(members)), merit[members].argmax(1)]
        return np.where(self._terminal & (knows[best] > knows), decision[best], NOBODY)

    def _places(self, numbers: Array) -> Array:
        return self._numbers.searchsorted(numbers)


def _numbered(groups: Array) -> Array:
    """Small numbers in place of the groups' ids. A row without a group is one of its own."""
    return np.where(groups == 0, ~np.arange(len(groups)), np.unique(groups, return_inverse=True)[1])


def _standing(start: Array, end: Array) -> Array:  # [R, M]
    """For each span: itself, then the others that hold its start, then NOBODY."""
    order = start.argsort()
    low, high = start[order].searchsorted([start, end])
    member = np.repeat(np.arange(len(start)), high - low)  # once for each start that it holds
    row = order[low[member] + _ranks(member)]
    by_row = np.lexsort([member != row, row])
    row, member = row[by_row], member[by_row]
    rank = _ranks(row)
    members = np.full((len(start), rank.max() + 1), NOBODY)
    members[row, rank] = member
    return members


def _padded(members: Array) -> Array:
    """With a team's first member in its empty places."""
    return np.where(members == NOBODY, members[..., :1], members)


def _ranks(ascending: Array) -> Array:
    """Each value's position among its equals."""
    return np.arange(len(ascending)) - ascending.searchsorted(ascending)
