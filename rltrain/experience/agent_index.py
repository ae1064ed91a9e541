"""Agent indices: small numbers that say where each agent's data lies in per-agent arrays."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from rltrain.specs import Array, copy_of

Index: TypeAlias = Array | slice  # of agent indices

_SENTINEL = np.iinfo(
    np.int64
).max  # an agent id that sorts last, so that every search lands on an entry


def extended(array: Array, length: int) -> Array:
    """The array, with rows of zeros added up to `length`."""
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])


class AgentIndex:
    """Maps agent ids to agent indices. An index may be reused once its agent is not playing."""

    def __init__(self) -> None:
        self.playing = np.zeros(0, bool)  # by agent index: true while a decision is pending
        self._agents = np.array([_SENTINEL])  # their ids, sorted
        self._indices = np.array([-1])  # of those agents
        self._latest: tuple[bytes, Index] = b"", slice(0)

    def indices(self, agents: Array) -> Array:
        """The index of each of these agents. A new agent is given a free one."""
        places = self._agents.searchsorted(agents)
        unknown = self._agents[places] != agents
        if np.count_nonzero(unknown):
            self._add_agents(agents[unknown], present=places[~unknown])
            places = self._agents.searchsorted(agents)
        return self._indices[places]

    def index(self, agents: Array) -> Index:
        """Like `indices`, but a slice where it can be, which numpy handles many times faster."""
        if (key := agents.tobytes()) != self._latest[0]:
            indices = self.indices(agents)
            run = slice(indices[0], indices[0] + len(indices))
            consecutive = np.array_equal(indices, np.arange(run.start, run.stop))
            self._latest = key, run if consecutive else indices
        return self._latest[1]

    def set_playing(self, indices: Array, playing: Array | bool) -> None:
        self.playing[indices] = playing

    def playing_in(self, copies: Sequence[int] | None) -> Array:
        """The indices of the playing agents in these copies of the environment, or in all."""
        indices = self._indices[:-1]
        if copies is not None:
            indices = indices[np.isin(copy_of(self._agents[:-1]), copies)]
        return indices[self.playing[indices]]

    def _add_agents(self, new_agents: Array, present: Array) -> None:
        staying = self.playing[self._indices[:-1]]
        staying[present] = True
        agents, indices = self._agents[:-1][staying], self._indices[:-1][staying]
        if len(indices) + len(new_agents) > len(self.playing):
            self.playing = extended(self.playing, 2 * (len(indices) + len(new_agents)))
        free = np.ones(len(self.playing), bool)
        free[indices] = False
        agents = np.concatenate([agents, new_agents, [_SENTINEL]])
        indices = np.concatenate([indices, np.flatnonzero(free)[: len(new_agents)], [-1]])
        self._latest = b"", slice(0)
        order = agents.argsort(kind="stable")
        self._agents, self._indices = agents[order], indices[order]
