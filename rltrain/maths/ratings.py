"""Elo ratings from one fit over all games (Bradley and Terry 1952), with their uncertainty."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rltrain.specs import Array

MEAN_RATING = 1200.0
SCALE = 400 / math.log(10)  # rating points for one unit of log odds
PRIOR_DEVIATION = 1000.0  # which keeps the rating of a player finite who wins every game
VERSION_DEVIATION = 150.0  # of a player from its version before, until games say otherwise
NORMAL_95 = 1.96


class Tally(NamedTuple):
    """The games between two players, by their numbers, as the first of them saw it."""

    first: int
    second: int
    wins: int
    draws: int
    losses: int


class Ratings(NamedTuple):
    """Each player's rating, and the covariance of those estimates."""

    values: Array
    covariance: Array

    @property
    def margins(self) -> Array:
        """Half of the 95% interval of each rating, measured from the mean of all."""
        centring = np.eye(len(self.values)) - 1 / len(self.values)
        return NORMAL_95 * np.sqrt(np.diag(centring @ self.covariance @ centring))

    def differ(self, first: int, second: int) -> bool:
        """Whether two ratings lie further apart than chance would put them one time in twenty."""
        contrast = np.eye(len(self.values))[first] - np.eye(len(self.values))[second]
        error = math.sqrt(contrast @ self.covariance @ contrast)
        return bool(abs(contrast @ self.values) > NORMAL_95 * error)


def fit_ratings(players: int, tallies: Sequence[Tally], versions: int = 1) -> Ratings:
    """The likeliest ratings, by Newton's method. A draw counts as half a win for each side.

    The first `versions` players are one player at successive times (Coulom 2008).
    """
    first, second, wins, draws, losses = np.array(tallies).T
    sides = np.eye(players)[first] - np.eye(players)[second]  # [pairings, players]
    games, points = wins + draws + losses, wins + draws / 2
    # The prior expects each row of `deviations` times the strengths to be standard normal.
    deviations = np.eye(players) * SCALE / PRIOR_DEVIATION
    deviations[1:versions] = np.diff(np.eye(players)[:versions], axis=0) * SCALE / VERSION_DEVIATION
    strengths, prior = np.zeros(players), deviations.T @ deviations
    for _ in range(100):
        expected = 1 / (1 + np.exp(-sides @ strengths))
        slope = sides.T @ (points - games * expected) - prior @ strengths
        curvature = sides.T * (games * expected * (1 - expected)) @ sides + prior
        step = np.linalg.solve(curvature, slope)
        strengths += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    ratings = MEAN_RATING + SCALE * (strengths - strengths.mean())
    return Ratings(ratings, SCALE**2 * np.linalg.inv(curvature))
