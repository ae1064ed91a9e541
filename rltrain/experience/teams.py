"""Teams in a rollout, for POCA: who was in an agent's group at each decision, and their reward.

A row is its agent's current row from its own time until that of the agent's next row. A final row
is current for an instant. The team at a row is the rows of its group that are current at its time:

    A  a0------a1------|              At a1 the team is a1, b0. At b1 it is b1 alone.
    B  b0------------------b1-----|   A's return goes on from a1 to b1, through b0: B survives A.

R is the number of rows, pending ones included, and M the size of the largest team. In this module
a row is known by its position among the R rows.
"""

import numpy as np

from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.specs import Array

NOBODY = -1
# How much a teammate's row tells about the game after an agent's episode ends, from least to most.
NOTHING, WAS_PAID, WAS_CUT_OFF, PLAYS_ON = range(4)


class Teams:
    """Finds the teammates and the team's reward for each decision of a rollout."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout, self._ring = rollout, rollout.ring
        ring, columns = rollout.ring, rollout.ring.columns
        pending = np.sort(~np.flatnonzero(ring.pending.time))
        self._numbers = numbers = np.concatenate([pending, np.arange(ring.oldest, ring.count)])
        slots = ring.slots(numbers)

        self._final, self._terminal = columns.final[slots], columns.terminal[slots]
        self._complete = complete = ~self._final & (numbers >= 0)  # its outcome is known
        self._next = self._positions(np.where(complete, columns.next[slots], numbers))  # or itself
        self._reward = complete * columns.reward[slots]
        self._group_reward = complete * columns.group_reward[slots]

        self._start, never = columns.time[slots], ring.time + 2
        ends = self._start[self._next], self._start + 1
        self._end = np.select([complete, self._final], ends, never)
        # Adding its origin to a row's times lays the groups one after another on a single axis.
        self._origin = (never + 1) * _numbered(columns.group[slots])
        self._members = _current_at_start(self._origin + self._start, self._origin + self._end)

    @property
    def size(self) -> int:
        """The number of agents in the largest team."""
        return int(self._members.shape[1])

    def gather(self, numbers: Array, size: int) -> tuple[Rows[Array], Array]:
        """Each row and then its teammates', [..., size], and a mask that is false for padding."""
        members = np.full((*numbers.shape, size), NOBODY)
        members[..., : self.size] = self._members[self._positions(numbers)]
        return self._ring.gather(self._numbers[_padded(members)]), members != NOBODY

    def outcomes(self) -> tuple[Array, Array]:
        """For each decision of the rollout: the team's reward, and the number of the next row.

        The reward is the group's, plus every member's own. If an agent's episode ends while its
        group plays on, its last step lasts until a surviving teammate's next row. So it shares in
        the later rewards that it made possible.
        """
        first, survivors = self._positions(self._rollout.numbers), self._surviving_teammates()
        last, following, shared = first.copy(), self._next[first], self._group_reward[first]
        # A surviving teammate may leave in its turn.
        while len(leavers := np.flatnonzero(survivors[following] != NOBODY)):
            survivor = survivors[following[leavers]]
            following[leavers] = self._next[survivor]
            complete = self._complete[survivor]
            leavers, survivor = leavers[complete], survivor[complete]
            # A survivor whose row began no later was also paid the leaver's group reward.
            overlap = self._start[survivor] <= self._start[last[leavers]]
            shared[leavers] += (
                self._group_reward[survivor] - overlap * self._group_reward[last[leavers]]
            )
            last[leavers] = survivor
        return shared + self._own_rewards(first, last), self._numbers[following]

    def keep_rows(self) -> None:
        """Make the ring keep the old rows that later rollouts will need as teammates."""
        ring, numbers = self._ring, self._numbers
        needed = ring.needed_from or 0
        unused = (numbers < 0) | (numbers >= needed)
        overlapping = (numbers >= 0) & (self._end > self._start[unused].min(initial=ring.time + 2))
        # An agent that has stopped reporting must not make the ring grow for ever.
        most_rows = 4 * (self._rollout.min_rollout_size + ring.agent_capacity)
        ring.keep_from(max(int(numbers[overlapping].min(initial=needed)), needed - most_rows))

    def _own_rewards(self, first: Array, last: Array) -> Array:
        """All that a group's members were paid after `first` started, until `last` ended."""
        paid_at = self._origin + self._end
        order = paid_at.argsort()
        total = np.concatenate([[0], self._reward[order].cumsum(dtype=float)])
        span = [self._origin[first] + self._start[first], paid_at[last]]
        since, until = paid_at[order].searchsorted(span, "right")
        return (total[until] - total[since]).astype(np.float32)

    def _surviving_teammates(self) -> Array:  # [R]
        """For each terminal row, the teammate's decision that its return continues through.

        A teammate that plays on is preferred, then one that was truncated, and then one that ended
        in the same message with a group reward that this agent did not get: Unity pays none to an
        agent that leaves in the very step that wins. Among equals, the latest decision is taken.
        Rows that are not terminal, or have no such teammate, get NOBODY.
        """
        decision = np.arange(len(self._numbers))  # for a final row, the one before it
        closing = np.flatnonzero(self._complete & self._final[self._next])
        decision[self._next[closing]] = closing
        knows = np.select(
            [~self._final, ~self._terminal, self._group_reward[decision] != 0],
            [PLAYS_ON, WAS_CUT_OFF, WAS_PAID],
            NOTHING,
        )
        preference = knows * (self._ring.time + 2) + self._start[decision]
        members = _padded(self._members)
        best = members[np.arange(len(members)), preference[members].argmax(1)]
        return np.where(self._terminal & (knows[best] > knows), decision[best], NOBODY)

    def _positions(self, numbers: Array) -> Array:
        return self._numbers.searchsorted(numbers)


def _numbered(groups: Array) -> Array:
    """Small numbers in place of the groups' ids. A row without a group is one of its own."""
    return np.where(groups == 0, ~np.arange(len(groups)), np.unique(groups, return_inverse=True)[1])


def _current_at_start(start: Array, end: Array) -> Array:  # [R, M]
    """For each span of time: its own index, the spans that contain its start, then NOBODY."""
    order = start.argsort()
    low, high = start[order].searchsorted([start, end])
    member = np.repeat(np.arange(len(start)), high - low)  # once for each start in its span
    row = order[low[member] + _ranks(member)]
    by_row = np.lexsort([member != row, row])
    row, member = row[by_row], member[by_row]
    rank = _ranks(row)
    members = np.full((len(start), rank.max() + 1), NOBODY)
    members[row, rank] = member
    return members


def _padded(members: Array) -> Array:
    """Replace NOBODY with the team's first member, so that every entry can be gathered."""
    return np.where(members == NOBODY, members[..., :1], members)


def _ranks(ascending: Array) -> Array:
    """Each value's position among its equals."""
    return np.arange(len(ascending)) - ascending.searchsorted(ascending)
