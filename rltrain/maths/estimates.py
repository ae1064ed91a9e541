"""The mean of results that may not be independent, with an honest measure of its error."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

from rltrain.maths.significance import Score, t_tail


class Subtotal(NamedTuple):
    """One result: a sum of `weight` values. Those of one cluster, as of a team, may be alike."""

    total: float
    weight: float
    cluster: Hashable


def estimate(results: Sequence[Subtotal]) -> Score:
    """The mean of all values. Its `episodes` are the independent results that these are worth."""
    weight = math.fsum(each.weight for each in results)
    mean = math.fsum(each.total for each in results) / weight
    residuals = [(each.total - mean * each.weight) / weight for each in results]
    by_cluster: dict[Hashable, float] = defaultdict(float)
    for each, residual in zip(results, residuals, strict=True):
        by_cluster[each.cluster] += residual
    apart, together = _variance_of_sum(residuals), _variance_of_sum(list(by_cluster.values()))
    count = len(results)
    if together > apart:
        count = max(len(by_cluster), round(count * apart / together))
    return Score(mean, max(apart, together) * (count - 1), count)


def mean_of_means(scores: Sequence[Score]) -> Score:
    """The mean of the means of separate samples, each of which weighs the same."""
    count = sum(each.episodes for each in scores)
    error = math.fsum(each.variance / max(1, each.episodes - 1) for each in scores)
    mean = fmean(each.mean for each in scores)
    return Score(mean, error / len(scores) ** 2 * (count - 1), count)


def chance_of_shortfall(score: Score, baseline: Score) -> float:
    """The chance of so low a score, if it is truly as good as the baseline.

    This is Welch's one-sided t-test, with the degrees of freedom of the smaller sample, which errs
    toward chance. Each score needs three results or more.
    """
    error = math.sqrt(sum(each.variance / (each.episodes - 1) for each in (score, baseline)))
    freedom = min(score.episodes, baseline.episodes) - 1
    if error:
        chance = t_tail((baseline.mean - score.mean) / error, freedom // 2 * 2)
    else:
        chance = float(score.mean >= baseline.mean)
    return max(chance, least_chance(score.episodes, baseline.episodes))  # few may agree by luck


def least_chance(count: int, other_count: int) -> float:
    """The chance that all results of one sample lie below all of another's, by luck alone."""
    orders = math.lgamma(count + 1) + math.lgamma(other_count + 1)
    return math.exp(orders - math.lgamma(count + other_count + 1))


def _variance_of_sum(residuals: Sequence[float]) -> float:
    count = len(residuals)
    return math.fsum(x * x for x in residuals) * count / (count - 1) if count > 1 else 0.0
