"""Seats: small numbers that index whatever is kept about each agent."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from rltrain.specs import Array, copy_of

Index: TypeAlias = Array | slice  # of seats

_NOBODY = np.iinfo(np.int64).max  # sorts last, so that every search lands on an entry


def extended(array: Array, length: int) -> Array:
    """The array, with rows of zeros added up to `length`."""
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])


class Roster:
    """Gives agents their seats. A seat may pass to another agent once its own is not playing."""

    def __init__(self) -> None:
        self.playing = np.zeros(0, bool)  # by seat: the agent awaits the outcome of a decision
        self._agents = np.array([_NOBODY])  # sorted
        self._seats = np.array([-1])  # of those agents
        self._latest: tuple[bytes, Index] = b"", slice(0)

    def seats(self, agents: Array) -> Array:
        places = self._agents.searchsorted(agents)
        unknown = self._agents[places] != agents
        if np.count_nonzero(unknown):
            self._admit(agents[unknown], present=places[~unknown])
            places = self._agents.searchsorted(agents)
        return self._seats[places]

    def index(self, agents: Array) -> Index:
        """Like `seats`, but a slice where it can be, which numpy handles many times faster."""
        if (key := agents.tobytes()) != self._latest[0]:
            seats = self.seats(agents)
            run = slice(seats[0], seats[0] + len(seats))
            in_a_row = np.array_equal(seats, np.arange(run.start, run.stop))
            self._latest = key, run if in_a_row else seats
        return self._latest[1]

    def playing_in(self, copies: Sequence[int] | None) -> Array:
        """The seats of the agents that are playing in these copies of the environment, or all."""
        seats = self._seats[:-1]
        if copies is not None:
            seats = seats[np.isin(copy_of(self._agents[:-1]), copies)]
        return seats[self.playing[seats]]

    def _admit(self, newcomers: Array, present: Array) -> None:
        staying = self.playing[self._seats[:-1]]
        staying[present] = True
        agents, seats = self._agents[:-1][staying], self._seats[:-1][staying]
        if len(seats) + len(newcomers) > len(self.playing):
            self.playing = extended(self.playing, 2 * (len(seats) + len(newcomers)))
        free = np.ones(len(self.playing), bool)
        free[seats] = False
        agents = np.concatenate([agents, newcomers, [_NOBODY]])
        seats = np.concatenate([seats, np.flatnonzero(free)[: len(newcomers)], [-1]])
        self._latest = b"", slice(0)
        order = agents.argsort(kind="stable")
        self._agents, self._seats = agents[order], seats[order]
