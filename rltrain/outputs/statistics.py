"""The statistics that a behaviour gathers between two summaries."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rltrain.specs import Aggregation


class Statistics:
    """Gathers values by tag, and reduces each tag to a mean, a sum or its latest value."""

    def __init__(self) -> None:
        self.histograms: dict[str, list[float]] = {}
        self._totals: dict[str, tuple[float, int]] = {}  # a sum, and what to divide it by

    def add(self, tag: str, values: Sequence[float], aggregation: Aggregation = "mean") -> None:
        if not tag.isascii():  # no file or service takes a lone surrogate
            tag = tag.encode(errors="backslashreplace").decode()
        total, count = self._totals.get(tag, (0.0, 0))
        if aggregation == "latest":
            self._totals[tag] = values[-1], 1
        else:
            count = 1 if aggregation == "sum" else count + len(values)
            self._totals[tag] = total + sum(values), count
        if aggregation == "histogram":
            self.histograms.setdefault(tag, []).extend(values)

    def add_means(self, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.add(tag, (value,))

    def scalars(self) -> dict[str, float]:
        return {tag: total / count for tag, (total, count) in self._totals.items()}

    def state(self) -> dict[str, Any]:
        """Return the statistics as plain data for a checkpoint, without any that are not finite."""
        return {
            tag: (float(total), count, list(map(float, self.histograms.get(tag, ()))))
            for tag, (total, count) in self._totals.items()
            if math.isfinite(total)
        }

    def load(self, state: Mapping[str, Any]) -> None:
        self._totals = {tag: (total, max(1, count)) for tag, (total, count, _) in state.items()}
        self.histograms = {tag: list(samples) for tag, (*_, samples) in state.items() if samples}

    def clear(self) -> None:
        self.histograms.clear()
        self._totals.clear()
