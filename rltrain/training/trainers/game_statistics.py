"""The statistics that a game sends in training, as results of a behaviour's episodes."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean

from rltrain.specs import Statistic
from rltrain.training.evaluation.statistics import find_measure

MOST_PENDING = 100_000  # values of one statistic, in case episodes never end


class GameStatistics:
    """Gives each episode that ends its share of the values that came since the last ending.

    Unity does not say whose a value is. A game that sends one as each episode ends gets exact
    results, and any other gets the right mean.
    """

    def __init__(self) -> None:
        self.is_summed: dict[str, bool] = {}  # by the tag of each statistic of this launch
        self.own_tags: set[str] = set()  # of those that name this behaviour
        self.episodes = 0  # that have ended in this launch, since the lessons last changed
        self._pending: dict[str, deque[float]] = {}  # by measure
        self._tags: dict[str, str] = {}  # by measure, once it has been sent

    def watch(self, measures: Iterable[str]) -> None:
        self._pending |= {name: deque(maxlen=MOST_PENDING) for name in measures}

    def has_sent(self, measure: str) -> bool:
        return measure in self._tags

    def is_sum(self, measure: str) -> bool:
        """Whether it is known to be one, so that an episode in which it is not sent scores 0."""
        return self.has_sent(measure) and self.is_summed[self._tags[measure]]

    def add(self, statistic: Statistic) -> None:
        tag = statistic.tag
        self.is_summed[tag] = statistic.aggregation == "sum"
        if statistic.behavior is not None:
            self.own_tags.add(tag)
        for measure, values in self._pending.items():
            if measure not in self._tags and find_measure(measure, [tag]):
                self._tags[measure] = tag
            if self._tags.get(measure) == tag and math.isfinite(statistic.value):
                values.append(statistic.value)

    def end_episodes(self, count: int) -> dict[str, list[float | None]]:
        """By measure, a result for each episode. It is None if nothing was sent of a mean."""
        self.episodes += count
        results: dict[str, list[float | None]] = {}
        for measure, tag in self._tags.items():
            values = list(self._pending[measure])
            self._pending[measure].clear()
            borders = (len(values) * n // count for n in range(count + 1))
            shares = [values[first:end] for first, end in pairwise(borders)]
            if self.is_summed[tag]:
                results[measure] = [math.fsum(each) for each in shares]
            else:
                results[measure] = [fmean(each) if each else None for each in shares]
        return results
