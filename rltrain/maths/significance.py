"""Whether the best of several noisy scores beats another by more than chance."""

import math
from typing import NamedTuple

SIGNIFICANCE = 0.05
PRIOR_FREEDOM = 2  # the typical variance weighs as much as this many episodes


class Score(NamedTuple):
    """The mean of some episodes' results, and the variance of one result about that mean."""

    mean: float
    variance: float
    episodes: int


def beats(best: Score, other: Score, *, tries: int, typical_variance: float) -> bool:
    """A one-sided t-test, with Bonferroni's correction since `best` is the highest of `tries`.

    A few episodes may agree by luck, so their variance is drawn toward `typical_variance`.
    """
    lead, freedom = best.mean - other.mean, best.episodes + other.episodes - 2 + PRIOR_FREEDOM
    squares = sum(each.variance * each.episodes for each in (best, other))
    variance = (squares + PRIOR_FREEDOM * typical_variance) / freedom
    error = math.sqrt(variance * (1 / best.episodes + 1 / other.episodes))
    if lead <= 0 or math.isclose(best.mean, other.mean, rel_tol=1e-6):
        return False
    return error == 0 or t_tail(lead / error, freedom // 2 * 2) < SIGNIFICANCE / tries


def t_tail(t: float, freedom: int) -> float:
    """The chance that Student's t exceeds `t`, for an even number of degrees of freedom."""
    angle = math.atan(t / math.sqrt(freedom))
    total, term = 0.0, 1.0
    for k in range(1, freedom // 2 + 1):
        total += term
        term *= math.cos(angle) ** 2 * (2 * k - 1) / (2 * k)
    return (1 - math.sin(angle) * total) / 2
