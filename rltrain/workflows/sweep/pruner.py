"""The median rule: a run stops when its best score so far is below the median of earlier trials."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.settings import RunSettings

PARTS = 5  # of a run, at the end of each of which it is evaluated
PRUNING_PARTS = (2, 3, 4)  # earlier would lose slow starters, and later would save no time
FEWEST_CURVES = 4


def pruning_thresholds(curves: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """The score to reach by the end of each part, where enough trials have got that far."""
    scores = {part: [curve[part] for curve in curves if part in curve] for part in PRUNING_PARTS}
    return {part: median(each) for part, each in scores.items() if len(each) >= FEWEST_CURVES}


class Pruner:
    """Follows the evaluations of one run, and says when to stop it."""

    def __init__(
        self, run: RunSettings, behavior: str | None, thresholds: Mapping[int, float]
    ) -> None:
        self.run, self.behavior, self.thresholds = run, behavior, thresholds
        self.curve: dict[int, float] = {}
        self.pruned = False
        self._parts: dict[str, int] = {}
        self._scores: dict[str, float] = {}

    def __call__(self, behavior: str, step: int, score: float) -> bool:
        part = self.note(behavior, step, score)
        if part is not None and part in self.thresholds:
            self.pruned |= max(self.curve.values()) < self.thresholds[part]
        return self.pruned

    def note(self, behavior: str, step: int, score: float) -> int | None:
        """Record an evaluation. If all behaviours have now finished a new part, return it."""
        if self.behavior not in (None, behavior):
            return None
        if behavior not in self._scores:
            self.curve.clear()  # means without this behaviour are on another scale
        longest = max(1, entry_of(self.run, behavior).planned_steps)
        self._parts[behavior], self._scores[behavior] = PARTS * step // longest, score
        if (part := min(self._parts.values())) in self.curve:
            return None
        self.curve[part] = fmean(self._scores.values())
        return part


def entry_of(run: RunSettings, behavior: str) -> BehaviorSettings:
    return run.behaviors.get(behavior) or run.default_settings or BehaviorSettings()
