"""Finding, by noisy measurements, the clumsiness at which a model has a wanted skill.

Skill is a score's share of the way from that of random play to that of the full model.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rltrain.maths.significance import Score
from rltrain.networks.export.clumsiness import Clumsiness

logger = logging.getLogger(__name__)

FIRST_EPISODES = 64  # of a measurement, which adds more until it is precise enough
# These three are in units of skill.
END_ERROR, TRIAL_ERROR = 0.02, 0.025  # the standard errors at which measuring ends
NEAR_ENOUGH = 0.035
CLEAR = 3  # standard errors, beyond which a difference is taken for real
TRIALS_PER_PATTERN, PATTERNS = 8, 6


class Measurement:
    """A mean score that gets more precise as more episodes are played."""

    def __init__(self, play: Callable[[int], Score], most_episodes: int) -> None:
        self._play, self._most_episodes = play, most_episodes
        self._played = min(FIRST_EPISODES, most_episodes)
        self._score = play(self._played)

    @property
    def mean(self) -> float:
        return self._score.mean

    @property
    def error(self) -> float:
        return math.sqrt(self._score.variance / max(1, self._score.episodes - 1))

    def refine(self, largest_error: Callable[[], float]) -> None:
        """Play on until the standard error is that small, or no more episodes are allowed.

        Batches are few and large, since each costs a reset and waits for its longest episode.
        """
        while self.error > (wanted := largest_error()) and self._played < self._most_episodes:
            growth = (self.error / wanted) ** 2 - 1 if wanted else math.inf
            count = round(self._played * min(max(growth, 0.5), 4))
            count = min(count, self._most_episodes - self._played)
            self._score = _pooled(self._score, self._played, self._play(count), count)
            self._played += count


def _pooled(one: Score, one_played: int, other: Score, other_played: int) -> Score:
    share = other_played / (one_played + other_played)
    gap = other.mean - one.mean
    variance = (1 - share) * one.variance + share * other.variance + share * (1 - share) * gap**2
    return Score(one.mean + share * gap, variance, one.episodes + other.episodes)


class MeasuredSkill(NamedTuple):
    """A clumsiness, and the skill that was measured with it."""

    clumsiness: Clumsiness
    skill: float
    error: float  # the standard one


class SkillScale:
    """The scores of random play and of the full model, between which skill is measured."""

    def __init__(self, random: Measurement, full: Measurement) -> None:
        self.random, self.full = random, full
        for end in (full, random):
            end.refine(lambda: END_ERROR * abs(self.width))

    @property
    def width(self) -> float:
        return self.full.mean - self.random.mean

    @property
    def has_distinct_ends(self) -> bool:
        is_rounding = math.isclose(self.full.mean, self.random.mean, rel_tol=1e-6)
        error = math.hypot(self.full.error, self.random.error)
        return not is_rounding and abs(self.width) > CLEAR * error

    def search(
        self, aim: float, measure: Callable[[Clumsiness], Measurement], first_level: float
    ) -> MeasuredSkill:
        """The first trial that is near enough to the aim, or else the nearest.

        Where few episodes differ, skill moves in jumps and may skip the aim. Another pattern of
        lapses has other jumps.
        """
        trials = []
        for pattern in range(PATTERNS):
            above, below = MeasuredSkill(Clumsiness(0), 1, 0), MeasuredSkill(Clumsiness(1), 0, 0)
            level = first_level
            for _ in range(TRIALS_PER_PATTERN):
                clumsiness = Clumsiness(level, pattern)
                trials.append(trial := self._trial(clumsiness, measure(clumsiness), aim))
                if abs(trial.skill - aim) <= max(NEAR_ENOUGH, trial.error):
                    return trial
                above, below = (trial, below) if trial.skill > aim else (above, trial)
                level = _level_between(above, below, aim)
        return min(trials, key=lambda each: abs(each.skill - aim))

    def _trial(self, clumsiness: Clumsiness, measurement: Measurement, aim: float) -> MeasuredSkill:
        measurement.refine(partial(self._error_that_decides, measurement, aim))
        skill = (measurement.mean - self.random.mean) / self.width
        errors = measurement.error, skill * self.full.error, (1 - skill) * self.random.error
        logger.info("Clumsiness %.3f gives skill %.2f.", clumsiness.level, skill)
        return MeasuredSkill(clumsiness, skill, math.hypot(*errors) / abs(self.width))

    def _error_that_decides(self, measurement: Measurement, aim: float) -> float:
        """A trial that is far from the aim need only show on which side it lies."""
        miss = abs(self.random.mean + aim * self.width - measurement.mean)
        return max(TRIAL_ERROR * abs(self.width), miss / CLEAR)


def _level_between(above: MeasuredSkill, below: MeasuredSkill, aim: float) -> float:
    """Where a line through two trials meets the aim, but not so near either that little is won."""
    share = min(max((above.skill - aim) / (above.skill - below.skill), 0.2), 0.8)
    return above.clumsiness.level + share * (below.clumsiness.level - above.clumsiness.level)
