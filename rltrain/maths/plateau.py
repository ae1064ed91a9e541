"""Whether a learning curve has stopped rising.

Single points are noisy, so the rule reads levels, which are means over the latest part of the run.
The curve has stalled once no level has set a record for a while. How long that while is depends on
how far the learning has come.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from rltrain.maths.significance import Score

WINDOW = 0.15  # the share of the steps so far that a level covers
LEAST_EPISODES = 20  # in a level
TOLERANCE = 0.01  # the share of the whole rise by which a level must beat the record
# Learning has begun once the rise is this many standard errors, and deviations of episodes.
LEAST_ERRORS, LEAST_DEVIATIONS = 5.0, 0.25
SETTLED_DEVIATION = 0.03  # as a share of the rise; episodes that differ less are all alike
AFTER_TARGET = 2.0  # a curve goes on to at most this multiple of the steps that met its target


class ScoredStep(NamedTuple):
    """The results of some episodes, which had ended by this step."""

    step: int
    score: Score


class Patience(NamedTuple):
    """How long to wait for a new record: the longer of these two."""

    units: float  # each is the steps of a few updates
    share: float  # of the steps that the last record took


NOT_BEGUN = Patience(100, 0.0)  # no level is clearly above an earlier one
EXPECTING_MORE = Patience(50, 1.0)
USUAL = Patience(15, 0.5)
SETTLED = Patience(3, 0.2)  # every episode earns about the same, and more than nothing
AT_TARGET = Patience(2, 0.2)


class Trend(NamedTuple):
    """What a curve has done so far."""

    rise: float = 0.0  # the largest, from one level to a later one
    has_begun: bool = False  # whether that is more than chance
    record_step: int = 0  # of the last level that beat the record
    is_settled: bool = False
    level: float = -math.inf  # the latest
    fall: float = 0.0  # the share of the rise that it has lost again, if learning has begun


def pooled(scores: Iterable[Score]) -> Score:
    """The score of all their episodes together."""
    scores = list(scores)
    count = sum(each.episodes for each in scores)
    mean = sum(each.mean * each.episodes for each in scores) / count
    squares = sum((each.variance + (each.mean - mean) ** 2) * each.episodes for each in scores)
    return Score(mean, squares / count, count)


def levels_of(points: Sequence[ScoredStep]) -> list[ScoredStep]:
    """A level for each point, from the first that has enough episodes behind it."""
    levels, first = [], 0
    counts = [0, *accumulate(each.score.episodes for each in points)]
    for end, point in enumerate(points, 1):
        while (
            points[first].step <= (1 - WINDOW) * point.step
            and counts[end] - counts[first + 1] >= LEAST_EPISODES
        ):
            first += 1
        if counts[end] >= LEAST_EPISODES:
            levels.append(ScoredStep(point.step, pooled(each.score for each in points[first:end])))
    return levels


def is_clearly_above(high: Score, low: Score) -> bool:
    variance = (high.variance + low.variance) / 2
    error = math.sqrt(variance * (1 / high.episodes + 1 / low.episodes))
    least = max(LEAST_ERRORS * error, LEAST_DEVIATIONS * math.sqrt(variance))
    return high.mean - low.mean > least and not math.isclose(high.mean, low.mean, rel_tol=1e-4)


def trend_of(points: Sequence[ScoredStep], least_gain: float = 0) -> Trend:
    """Records count from the foot of the largest rise, since a curve may dip before it climbs."""
    if not (levels := levels_of(points)):
        return Trend()
    means = [each.score.mean for each in levels]
    lows = list(accumulate(means, min))
    top = max(range(len(means)), key=lambda n: means[n] - lows[n])
    foot, rise = means.index(lows[top]), means[top] - lows[top]
    record = levels[foot]
    for level in levels[foot:]:
        if level.score.mean > record.score.mean + max(TOLERANCE * rise, least_gain):
            record = level
    latest, has_begun = levels[-1].score, is_clearly_above(levels[top].score, levels[foot].score)
    return Trend(
        rise=rise,
        has_begun=has_begun,
        record_step=record.step,
        # An agent that has only learned to avoid costs may have yet to find the reward.
        is_settled=math.sqrt(latest.variance) <= SETTLED_DEVIATION * rise < latest.mean,
        level=latest.mean,
        fall=(means[top] - latest.mean) / rise if has_begun else 0.0,
    )


def stalls_at(
    trend: Trend,
    unit: float,  # in steps
    *,
    start: int = 0,  # the step at which the curve began
    is_trained: bool = False,  # whether the agent had learned before that
    expects_more: bool = False,  # whether a higher score is known to be possible
    target_step: int | None = None,  # at which a target score was first met
) -> float:
    """The step at which the curve counts as stalled, unless it sets another record by then."""
    if target_step is not None:
        patience = AT_TARGET
    elif not (trend.has_begun or is_trained):
        patience = NOT_BEGUN
    elif expects_more:
        patience = EXPECTING_MORE
    else:
        patience = SETTLED if trend.is_settled else USUAL
    since = trend.record_step if trend.has_begun else start
    step = since + max(patience.units * unit, patience.share * since)
    return step if target_step is None else min(step, AFTER_TARGET * target_step)
