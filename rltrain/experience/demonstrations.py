"""Demonstrations: an expert's recorded steps, for GAIL, behavioural cloning and replay."""

from collections.abc import Sequence
from pathlib import Path
from typing import Generic, NamedTuple

import numpy as np

from rltrain.experience.ring import Data
from rltrain.specs import Array


class Moves(NamedTuple, Generic[Data]):
    """A batch of observations and the actions taken on them, by an expert or a policy."""

    observations: tuple[Data, ...]
    continuous: Data  # in [-1, 1], as the environment got it
    discrete: Data
    terminal: Data  # the action truly ended its episode


class RecordedOutcomes(NamedTuple):
    """What replay needs to know of an expert's N steps in E episodes, besides the moves."""

    reward: Array  # [N] with the group's
    mask: Array  # [N, C] true where a choice was allowed
    last_observations: tuple[Array, ...]  # [E, *shape] after each episode's last action


class Demonstrations:
    """An expert's steps, one episode after another. `begins` is true at each episode's first."""

    def __init__(
        self,
        moves: Moves[Array],
        begins: Array,
        idle_files: Sequence[Path] = (),
        outcomes: RecordedOutcomes | None = None,  # if the rewards were recorded
    ) -> None:
        self.moves, self.outcomes = moves, outcomes
        self.idle_files = idle_files  # Unity's recordings among them whose actions are all zero
        self.firsts = np.flatnonzero(begins)  # the position of each episode's first step

    def __len__(self) -> int:
        return len(self.moves.terminal)

    def gather(self, positions: Array) -> Moves[Array]:
        observations, *rest = self.moves
        observed = tuple(each[positions] for each in observations)
        return Moves(observed, *(each[positions] for each in rest))

    def sequences(self, length: int) -> tuple[Array, Array]:
        """Cut each episode into sequences of this length.

        Returns the positions of their steps, and a mask that is 0 for padding, both [T, B].
        """
        positions, sizes = np.arange(len(self)), np.diff(self.firsts, append=len(self))
        first, last = self.firsts.repeat(sizes), (self.firsts + sizes - 1).repeat(sizes)
        starts = positions[(positions - first) % length == 0]
        grid = starts + np.arange(length)[:, None]
        return np.minimum(grid, last[starts]), (grid <= last[starts]).astype(np.float32)
