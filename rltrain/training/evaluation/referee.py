"""Deciding who won a set number of games between two teams."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from rltrain.environments.interface import News
from rltrain.training.evaluation.sides import Game, Side, SideTracker, games_of, margin


class Referee:
    """Follows the first `count` games to begin. The first to end would favour short ones.

    The team with the higher return wins. A group's game ends with its last member.
    """

    def __init__(self, teams: Collection[int], count: int) -> None:
        self._awaited = 0  # sides that count and are still playing
        self._count, self._sides = count, SideTracker()
        self._begun = dict.fromkeys(sorted(teams), 0)  # sides that count, by team
        self._finished: list[Side] = []  # those that count, and others that may be their rivals

    @property
    def is_done(self) -> bool:
        return not (self._needs_games() or self._awaited)

    def watch(self, news: News) -> int:
        """Take in one poll, and return how many of the sides that count have ended in it."""
        playing = [steps for steps in news.steps if steps.team in self._begun]
        abandoned, ended, begun = self._sides.watch(playing, news.abandoned)
        for side in abandoned:
            self._begun[side.team] -= side.counts
        needs_games = self._needs_games()
        for side in begun:
            side.counts = needs_games
            self._begun[side.team] += needs_games
        self._finished += ended
        self._awaited += needs_games * len(begun) - sum(side.counts for side in abandoned + ended)
        return sum(side.counts for side in ended)

    def games(self) -> list[Game]:
        """The games that count, each with the sides of the lower-numbered team first."""
        games = games_of(self._finished, min(self._begun))
        counted = [game for game in games if any(x.counts for sides in game for x in sides)]
        return sorted(counted, key=lambda game: min(x[0].order for x in game))[: self._count]

    def results(self) -> Counter[int]:
        """How often the lower-numbered team won (1), drew (0) and lost (-1)."""
        return Counter(int(np.sign(margin(game))) for game in self.games())

    def _needs_games(self) -> bool:
        return min(self._begun.values()) < self._count
