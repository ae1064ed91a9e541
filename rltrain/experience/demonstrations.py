"""An expert's steps, for learners to imitate."""

from typing import Generic, NamedTuple

import numpy as np

from rltrain.experience.ring import Data
from rltrain.specs import Array


class Moves(NamedTuple, Generic[Data]):
    """Observations and the actions that answered them, whether an expert's or a policy's."""

    observations: tuple[Data, ...]
    continuous: Data  # in [-1, 1], as the environment got it
    discrete: Data
    terminal: Data  # the action truly ended its episode


class Demonstrations:
    """N moves, episode after episode."""

    def __init__(self, moves: Moves[Array], begins: Array) -> None:
        self.moves = moves
        self.firsts = np.flatnonzero(begins)  # of each episode

    def __len__(self) -> int:
        return len(self.moves.terminal)

    def gather(self, places: Array) -> Moves[Array]:
        observations, *rest = self.moves
        return Moves(tuple(each[places] for each in observations), *(each[places] for each in rest))

    def sequences(self, length: int) -> tuple[Array, Array]:
        """Each episode in pieces, [T, B]: their places, and which are real rather than padding."""
        places, sizes = np.arange(len(self)), np.diff(self.firsts, append=len(self))
        first, last = self.firsts.repeat(sizes), (self.firsts + sizes - 1).repeat(sizes)
        starts = places[(places - first) % length == 0]
        grid = starts + np.arange(length)[:, None]
        return np.minimum(grid, last[starts]), (grid <= last[starts]).astype(np.float32)
