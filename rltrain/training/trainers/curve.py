"""A behaviour's learning curve in its present lessons, and what has been decided from it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs

from rltrain.maths.plateau import LEAST_EPISODES, ScoredStep, levels_of, pooled
from rltrain.maths.significance import Score

NO_EPISODES = Score(0.0, 0.0, 0)
FIRST_EPISODES = 20  # at most, of a run, which stand for random play
RATING_VARIANCE = 350.0**2  # one game tells a rating to about 350 points
GAMES_IN_SNAPSHOT = 35  # that the rating of a snapshot is worth, whose error is about 60 points


def score_of_rating(rating: float) -> Score:
    """A snapshot's rating, with its usual error."""
    return Score(rating, RATING_VARIANCE, GAMES_IN_SNAPSHOT)


@attrs.define(kw_only=True)
class LearningCurve:
    """The results of training episodes, by one measure. Only `max_steps: auto` keeps one."""

    measure: str
    start: int  # the step at which it began
    points: list[ScoredStep] = attrs.Factory(list)
    pending: Score = NO_EPISODES  # since the last point
    first: Score = NO_EPISODES  # of the run's first episodes, if the curve began with them
    random_episodes: int = FIRST_EPISODES  # that `first` may hold: those begun before any update
    next_point: int = 0  # this and the next are the steps at which those are due
    next_evaluation: int = 0
    is_stalled: bool = False
    has_collapsed: bool = False
    target_step: int | None = None  # at which the score first met its target
    finish: tuple[int, int] | None = None  # the steps between which it finishes its schedules

    @property
    def episode_steps(self) -> float:
        """The mean length of the latest episodes, or 0 if too few have ended."""
        episodes = 0
        for before, point in zip(self.points[-2::-1], self.points[::-1], strict=False):
            episodes += point.score.episodes
            if episodes >= LEAST_EPISODES:
                return (self.points[-1].step - before.step) / episodes
        return 0.0

    def latest_level(self, step: int) -> Score | None:
        """The score of the latest episodes, unless too few have followed the first ones."""
        points = [*self.points, ScoredStep(step, self.pending)]
        later = sum(each.score.episodes for each in points) - self.first.episodes
        return levels_of(points)[-1].score if later >= LEAST_EPISODES else None

    def add(self, results: Sequence[float | None], serials: Sequence[int]) -> None:
        """`serials` give the order in which the episodes began. The first to end are too short."""
        variance = RATING_VARIANCE if self.measure == "elo" else 0.0
        for result, serial in zip(results, serials, strict=True):
            if result is None:
                continue
            score = Score(result, variance, 1)
            self.pending = pooled([self.pending, score])
            if not self.start and max(serial, self.first.episodes) < self.random_episodes:
                self.first = pooled([self.first, score])

    def replace_ratings(self, snapshots: Sequence[tuple[int, float]]) -> None:
        """Take these steps and ratings as the points, since later games revise earlier ratings."""
        self.points = [
            ScoredStep(step, score_of_rating(rating))
            for step, rating in snapshots
            if step >= self.start
        ]

    def close_point(self, step: int) -> None:
        if self.pending.episodes:
            self.points.append(ScoredStep(step, self.pending))
            self.pending = NO_EPISODES

    def state_dict(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False) | {
            "points": [(step, tuple(score)) for step, score in self.points],
            "pending": tuple(self.pending),
            "first": tuple(self.first),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        scores = {key: Score(*state[key]) for key in ("pending", "first")}
        points = [ScoredStep(step, Score(*score)) for step, score in state["points"]]
        return cls(**{**state, **scores, "points": points})
