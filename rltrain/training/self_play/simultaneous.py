"""Self-play in which all teams learn at once: one behaviour's opponents, and its rating.

Opponents are drawn as in prioritised fictitious self-play (Vinyals et al. 2019). The games against
them also rate the policy. Those played between two snapshots count for the later one, and one fit
over all of a run's games rates every snapshot, measured from the first.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rltrain.config.self_play import SelfPlaySettings
from rltrain.maths.ratings import Tally, fit_ratings
from rltrain.networks.policy import ActingPolicy
from rltrain.training.actor import Actor
from rltrain.training.self_play.base import SelfPlay, Snapshot

Player: TypeAlias = int | str  # a snapshot by its number, or a fixed opponent by its name

LEAST_WEIGHT = 0.03  # of a beaten opponent, since the policy may forget how to beat it
# Snapshots are at least this share of the run apart, so a long run has only a few hundred to rate.
LEAST_SPACING = 0.02


class SimultaneousPlay(SelfPlay):
    """Draws one behaviour's opponents, and rates its policy by the results against them."""

    def __init__(
        self,
        settings: SelfPlaySettings,
        learner: Actor,
        random: np.random.Generator,
        fixed: Mapping[str, ActingPolicy],  # by name
    ) -> None:
        super().__init__(settings, learner, random)
        self.fixed, self.rating_is_void = fixed, not settings.meets_opponents
        self.rounds = 0  # in which it has given an opponent
        self.best = 0  # the snapshot that was last found to have the highest rating
        self.best_is_better = False  # than the newest, by more than chance
        self.curve: list[tuple[int, float]] = []  # every snapshot's step and rating
        self._numbers: list[int] = []  # of the snapshots in the pool
        self._scores: dict[Player, float] = {}  # the live policy's recent share of the points
        self._games: dict[tuple[int, Player], Counter[int]] = {}  # by snapshot and opponent

    @property
    def newest(self) -> int:
        """The number of the newest snapshot, which has the rating that is shown."""
        return self._numbers[-1] if self._numbers else 0

    def draw(self) -> tuple[Player, Snapshot | None]:
        """An opponent, with its weights unless it is fixed. Those that still win come oftener."""
        if not self.pool:  # by now the weights are those that the run starts from
            self._take_snapshot()
        players: list[Player] = [*self._numbers, *self.fixed]
        weights = np.array([(1 - self._score(each)) ** 2 + LEAST_WEIGHT for each in players])
        drawn = self.random.choice(len(players), p=weights / weights.sum())
        self.rounds += 1
        return players[drawn], self.pool[drawn] if drawn < len(self.pool) else None

    def add_results(self, opponent: Player, results: Sequence[int]) -> None:
        """Take in games of the live policy: 1 for a win, 0 for a draw and -1 for a loss."""
        self._games.setdefault((self.newest + 1, opponent), Counter()).update(results)
        share = (sum(results) / len(results) + 1) / 2
        self._scores[opponent] = (self._score(opponent) + share) / 2
        steps = self.learner.steps
        if steps - self.saved_at > max(self.settings.save_steps, LEAST_SPACING * steps):
            self._take_snapshot()
            self._rate()
            self._thin_pool()

    def _take_snapshot(self) -> None:
        super()._take_snapshot()
        self._numbers.append(len(self.curve))
        self.curve.append((self.saved_at, self.latest.rating))

    def _score(self, opponent: Player) -> float:
        return self._scores.get(opponent, 0.5)

    def _rate(self) -> None:
        snapshots = range(self.newest + 1)
        players = list(dict.fromkeys([*snapshots, *(opponent for _, opponent in self._games)]))
        tallies = [
            Tally(number, players.index(opponent), results[1], results[0], results[-1])
            for (number, opponent), results in self._games.items()
        ]
        fit = fit_ratings(len(players), tallies, versions=len(snapshots))
        ratings = (fit.values - fit.values[0] + self.pool[0].rating).tolist()
        self.curve = [(step, ratings[number]) for number, (step, _) in enumerate(self.curve)]
        for number, snapshot in zip(self._numbers, self.pool, strict=True):
            snapshot.rating = ratings[number]
        self.latest.rating = ratings[self.newest]
        if not self.best or ratings[self.newest] >= ratings[self.best]:
            self.best = self.newest
        self.best_is_better = fit.differ(self.best, self.newest)

    def _thin_pool(self) -> None:
        """Drop the snapshots that are beaten most surely. The first, best and newest stay."""
        spare = [each for each in self._numbers if each not in (0, self.best, self.newest)]
        excess = max(0, len(self.pool) - self.settings.window)
        for number in sorted(spare, key=self._score, reverse=True)[:excess]:
            del self.pool[self._numbers.index(number)]
            self._numbers.remove(number)
            self._scores.pop(number, None)

    def state_dict(self) -> dict[str, Any]:
        games = [(*pair, x[1], x[0], x[-1]) for pair, x in self._games.items()]
        record = {
            "curve": list(self.curve),
            "numbers": list(self._numbers),
            "scores": list(self._scores.items()),
            "games": games,
            "rounds": self.rounds,
            "best": self.best,
            "best_is_better": self.best_is_better,
        }
        return super().state_dict() | {"record": record}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A run whose teams took turns has no record of its games, so its pool begins anew."""
        if not (record := state.get("record")):
            self.start_from_rating(state["rating"])
            return
        super().load_state_dict(state)
        self.rating_is_void = not self.settings.meets_opponents
        self._numbers, self._scores = list(record["numbers"]), dict(record["scores"])
        self.curve, self.rounds, self.best = list(record["curve"]), record["rounds"], record["best"]
        self.best_is_better = record["best_is_better"]
        self._games = {
            (number, opponent): +Counter({1: wins, 0: draws, -1: losses})
            for number, opponent, wins, draws, losses in record["games"]
        }
