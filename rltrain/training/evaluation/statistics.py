"""The means of a game's own statistics, over the episodes that an evaluation counts.

Agents play on while the last counted episodes end, and what they send then must not count: their
episodes are the short ones. A value from `info` names its agent. Unity's `StatsRecorder` does not,
so a statistic that arrives with endings is taken to be about those, and any other to be about all
the agents that are playing.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from attrs import Factory, define

from rltrain.config.findings import suggest
from rltrain.errors import UsageError
from rltrain.maths.estimates import Subtotal, estimate
from rltrain.maths.significance import Score
from rltrain.specs import SUCCESS, Statistic

REWARD = "reward"
OTHER_NAMES = {"success": (SUCCESS, "is_success"), "is_success": (SUCCESS,)}
USUALLY = 0.9  # a statistic is about endings if this share of its values arrives with one


def find_measure(measure: str, tags: Collection[str]) -> str | None:
    """The tag that a measure names. A key of `info` may go without its `Info/`."""
    names = *OTHER_NAMES.get(measure, ()), measure, f"Info/{measure}"
    return next((name for name in names if name in tags), None)


def unknown_measure(measure: str, behavior: str, tags: Collection[str]) -> UsageError:
    """The error for a measure that the game never sent, which lists those that it did."""
    if measure == "success":
        sent = "Send one named `is_success` as each episode ends, or choose another measure."
    elif not tags:
        sent = "It sent none. Send one with Unity's StatsRecorder, or as a number in `info`."
    else:
        sent = (
            f"It sent {', '.join(sorted(tags))}; {suggest(measure, tags, 'choose one of those.')}"
        )
    return UsageError(f"The game sent no statistic {measure!r} for {behavior}. {sent}")


@define
class WeightedSums:
    """Weighted sums of values, by the number of an episode or a round."""

    totals: dict[int, float] = Factory(lambda: defaultdict(float))
    weights: dict[int, float] = Factory(lambda: defaultdict(float))

    def add(self, number: int, values: Sequence[float], share: float = 1.0) -> None:
        self.totals[number] += share * sum(values)
        self.weights[number] += share * len(values)


@define
class TagSums:
    """One statistic's values, kept in both ways until it shows what they are about."""

    is_summed: bool
    of_episodes: WeightedSums = Factory(WeightedSums)  # the values that arrived with endings
    between_endings: WeightedSums = Factory(WeightedSums)  # the others, by round
    of_rounds: WeightedSums = Factory(WeightedSums)  # all of them
    count: int = 0
    count_with_endings: int = 0


class EpisodeStatistics:
    """Gathers one behaviour's statistics, a poll at a time.

    A round lasts for as many episodes as are played at once, so rounds are nearly independent.
    """

    def __init__(self) -> None:
        self._tags: dict[str, TagSums] = {}
        self._rounds = Counter[int]()  # the counted episodes that ended in each
        self._round = self._most_playing = 0

    def add(
        self,
        statistics: Iterable[Statistic],
        ended: Mapping[int, int | None],  # by agent: its episode's number, if that is counted
        playing: int,  # episodes that were open before this poll
        counted: int,  # among those
    ) -> None:
        unnamed: dict[str, list[float]] = defaultdict(list)
        for tag, value, aggregation, _, agent in statistics:
            if not math.isfinite(value):
                continue
            if tag not in self._tags:
                self._tags[tag] = TagSums(is_summed=aggregation == "sum")
            if agent is None:
                unnamed[tag].append(value)
            elif (number := ended.get(agent)) is not None:
                self._tags[tag].of_episodes.add(number, [value])
        if playing:  # what comes as the game is reset is about episodes that were dropped
            for tag, values in unnamed.items():
                self._share(self._tags[tag], values, list(ended.values()), counted / playing)

        self._most_playing = max(self._most_playing, playing)
        if ended:
            self._rounds[self._round] += sum(number is not None for number in ended.values())
            self._round += self._rounds[self._round] >= self._most_playing

    def scores(self, clusters: Sequence[Hashable]) -> dict[str, Score]:
        """Each statistic's mean, given each episode's cluster. A sum's is for one episode."""
        results = {tag: self._results(tag, clusters) for tag in sorted(self._tags)}
        return {tag: estimate(x) for tag, x in results.items() if any(each.weight for each in x)}

    def _share(
        self, sums: TagSums, values: list[float], ended: list[int | None], counted_share: float
    ) -> None:
        sums.count += len(values)
        sums.of_rounds.add(self._round, values, counted_share)
        if not ended:
            sums.between_endings.add(self._round, values, counted_share)
            return
        sums.count_with_endings += len(values)
        for place, number in enumerate(ended):
            if number is None:
                continue
            if len(values) == len(ended):  # Unity sends both in the order in which they happened
                sums.of_episodes.add(number, [values[place]])
            else:
                sums.of_episodes.add(number, values, 1 / len(ended))

    def _results(self, tag: str, clusters: Sequence[Hashable]) -> list[Subtotal]:
        sums = self._tags[tag]
        if sums.count_with_endings < USUALLY * sums.count:
            totals, weights = sums.of_rounds.totals, sums.of_rounds.weights
            sizes = self._rounds if sums.is_summed else weights
            return [Subtotal(totals[n], sizes[n], n) for n in sorted({*totals, *sizes})]
        totals, weights = sums.of_episodes.totals, sums.of_episodes.weights
        # An episode that does not mention a sum adds nothing to it, or did not succeed.
        if sums.is_summed or (tag == SUCCESS and not sums.count):
            weights = dict.fromkeys(range(len(clusters)), 1.0)
        results = [Subtotal(totals[n], weight, clusters[n]) for n, weight in weights.items()]
        others = sums.between_endings
        return results + [
            Subtotal(total, 0 if sums.is_summed else others.weights[n], n)
            for n, total in others.totals.items()
        ]
