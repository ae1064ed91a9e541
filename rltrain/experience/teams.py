"""Groups in a rollout: who was there at each decision, and what they earned together.

A decision stands from its own time until that of its agent's next row. So the team at any row
is a gather of the rows of its group that stand at that time. M counts the places in a team.
"""

import numpy as np

from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.specs import Array


class Teams:
    def __init__(self, rollout: Rollout) -> None:
        self.rollout = rollout
        self.ring = ring = rollout.ring
        # Everything here is indexed by place in `numbers`: the waiting rows, then the ring's.
        waiting = ~np.flatnonzero(ring.waiting.time)[::-1]
        self._numbers = numbers = np.concatenate([waiting, np.arange(ring.oldest, ring.count)])
        columns, slots = ring.columns, ring.slots(numbers)
        self._final, self._terminal = columns.final[slots], columns.terminal[slots]
        self._complete = ~self._final & (numbers >= 0)
        self._next = self._place(np.where(self._complete, columns.next[slots], numbers))
        self._rewards = columns.reward[slots] * self._complete, columns.group_reward[slots]

        # One axis for group and time, on which the groups lie one after another.
        time, never = columns.time[slots], ring.time + 2
        end = np.select([self._complete, self._final], [time[self._next], time + 1], never)
        alone = -1 - np.arange(len(numbers))
        group = np.where(columns.group[slots] == 0, alone, columns.group[slots])
        origin = np.unique(group, return_inverse=True)[1] * (never + 1)
        self._start, self._end = origin + time, origin + end
        self._mates = self._find_mates()

        # Keep the rows that stood beside those of later rollouts, but not for ever.
        needed = ring.needed_from or 0
        earliest = time[(numbers < 0) | (numbers >= needed)].min(initial=never)
        beside = numbers[(numbers >= 0) & (end > earliest)].min(initial=needed)
        ring.needed_from = max(int(beside), needed - 4 * (rollout.least_size + ring.seats))

    @property
    def size(self) -> int:
        """Of the largest team."""
        return 1 + self._mates.shape[1]

    def gather(self, numbers: Array, size: int) -> tuple[Rows[Array], Array]:
        """Each row followed by its groupmates', [..., size], and which places are taken."""
        own = self._place(numbers)[..., None]
        places = np.full((*numbers.shape, size), -1)
        places[..., :1], places[..., 1 : self.size] = own, self._mates[own[..., 0]]
        return self.ring.gather(self._numbers[np.where(places < 0, own, places)]), places >= 0

    def outcomes(self) -> tuple[Array, Array]:
        """For each decision of the rollout: the team's reward, and the row that comes next.

        The reward is the group's, plus every member's own, each counted once. An agent that
        leaves its group goes on through a survivor's rows, and so shares in what it made possible.
        """
        first = self._place(self.rollout.numbers)
        own_reward, group_reward = self._rewards
        last, shared = first.copy(), group_reward[first]
        following, heirs = self._next[first], self._heirs()
        while len(leavers := np.flatnonzero(heirs[following] >= 0)):
            heir = heirs[following[leavers]]
            following[leavers] = self._next[heir]  # a waiting row is its own next
            leavers, heir = leavers[self._complete[heir]], heir[self._complete[heir]]
            # Both were paid the group's reward for the time that they stood together.
            later = self._start[heir] > self._start[last[leavers]]
            shared[leavers] += group_reward[heir] - ~later * group_reward[last[leavers]]
            last[leavers] = heir

        order = self._end.argsort()
        paid = np.concatenate([[0], own_reward[order].cumsum(dtype=float)])
        since, until = self._end[order].searchsorted([self._start[first], self._end[last]], "right")
        return (paid[until] - paid[since] + shared).astype(np.float32), self._numbers[following]

    def _heirs(self) -> Array:
        """For each row that truly ends an episode, a groupmate's decision that saw more; or -1.

        Best is one who plays on, and then one who was cut off. Last comes one who ended in the
        same message but was paid a group reward: Unity pays none to an agent that has just left.
        """
        decision = np.arange(len(self._next))  # for a final row, the one before it
        before_final = np.flatnonzero(self._complete & self._final[self._next])
        decision[self._next[before_final]] = before_final
        paid = self._rewards[1][decision] != 0
        sight = np.select(
            [~self._final, ~self._terminal, paid & (decision != self._next)], [3, 2, 1]
        )
        own = np.arange(len(sight))[:, None]
        candidates = np.concatenate([own, np.where(self._mates < 0, own, self._mates)], 1)
        latest = self._start[decision[candidates]] - self._start[own]  # within one group's span
        merit = sight[candidates] * (2 * self.ring.time + 8) + latest
        best = candidates[own[:, 0], merit.argmax(1)]
        return np.where(self._terminal & (sight[best] > sight), decision[best], -1)

    def _find_mates(self) -> Array:  # [rows, M - 1] places, then -1
        order = self._start.argsort()
        low, high = self._start[order].searchsorted([self._start, self._end])
        member = np.repeat(np.arange(len(order)), high - low)
        row = order[low[member] + _ranks(member)]
        pairs = np.flatnonzero(row != member)
        pairs = pairs[row[pairs].argsort(kind="stable")]
        row, rank = row[pairs], _ranks(row[pairs])
        mates = np.full((len(order), rank.max(initial=-1) + 1), -1)
        mates[row, rank] = member[pairs]
        return mates

    def _place(self, numbers: Array) -> Array:
        return self._numbers.searchsorted(numbers)


def _ranks(ascending: Array) -> Array:
    """Each value's position among its equals."""
    return np.arange(len(ascending)) - ascending.searchsorted(ascending)
