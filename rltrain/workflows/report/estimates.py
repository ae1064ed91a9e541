"""The report's statistics: means over seeds, and final scores with their intervals."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rltrain.outputs.curve_reader import Point
from rltrain.specs import Array

FINAL_SHARE = 0.1  # of a run's steps
CONFIDENCE = 0.95
MOST_POINTS = 300  # in a line, which is about all that a chart can show


class FinalScore(NamedTuple):
    """A config's mean reward at the end of training, with its confidence interval."""

    mean: float
    margin: float | None  # the interval's half width
    basis: str  # what the interval is over
    seeds: Sequence[float]  # each run's own score


def final_score(curves: Sequence[Sequence[Point]]) -> FinalScore:
    """Average the end of each curve. The interval is over seeds or, for one run, over episodes."""
    ends = [[p for p in curve if p.step > (1 - FINAL_SHARE) * curve[-1].step] for curve in curves]
    ends = [end or list(curve[-1:]) for end, curve in zip(ends, curves, strict=True)]
    seeds = [fmean([p.value for p in end], [p.samples or 1 for p in end]) for end in ends]
    mean = fmean(seeds)
    if len(seeds) > 1:
        return FinalScore(mean, _margin(stdev(seeds), len(seeds)), f"{len(seeds)} seeds", seeds)
    [end] = ends
    episodes = sum(point.samples for point in end)
    if episodes < 2:
        return FinalScore(mean, None, "too few episodes", seeds)
    squares = sum(p.samples * (p.deviation**2 + (p.value - mean) ** 2) for p in end)
    deviation = (squares / (episodes - 1)) ** 0.5
    return FinalScore(mean, _margin(deviation, episodes), f"{episodes:,} episodes", seeds)


def _margin(deviation: float, count: int) -> float:
    """The half width of the confidence interval of a mean, by Student's t-distribution."""
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * deviation / count**0.5


def line_of(curve: Sequence[Point], axis: str) -> Array:  # [2, points]
    """Values against `step` or `seconds`. In a long curve, neighbours are averaged."""
    points = np.array([(getattr(point, axis), point.value) for point in curve], float)
    chunks = np.array_split(points, min(len(points), MOST_POINTS))
    return np.array([chunk.mean(0) for chunk in chunks]).T


def aligned(lines: Sequence[Array]) -> tuple[Array, Array]:  # [points], [seeds, points]
    """Interpolate the seeds' lines at common points, over the range that all of them cover.

    Beyond that range, a mean of only the seeds that got further would mislead.
    """
    start, end = max(x[0] for x, _ in lines), min(x[-1] for x, _ in lines)
    shared = np.unique(np.concatenate([x for x, _ in lines]))
    shared = shared[(start <= shared) & (shared <= end)]
    if len(shared) > MOST_POINTS:
        shared = np.linspace(start, end, MOST_POINTS)
    return shared, np.array([np.interp(shared, x, y) for x, y in lines])
