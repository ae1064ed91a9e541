"""Whether an evaluation's scores reach a mark, and a baseline's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from attrs import frozen

from rltrain.errors import UsageError
from rltrain.maths.estimates import chance_of_shortfall, least_chance
from rltrain.maths.significance import Score
from rltrain.training.evaluation.statistics import REWARD, unknown_measure
from rltrain.workflows.eval_results import Performance

# The most often that a model which is as good as its baseline fails, in all rows together. A gate
# runs at every commit, and one that often fails for nothing is soon ignored.
FALSE_ALARMS = 0.01


class Row(NamedTuple):
    """One behaviour's results with some values of the environment parameters."""

    parameters: Mapping[str, float]
    model: Performance
    baseline: Performance | None


@frozen(kw_only=True)
class Gate:
    """The measure that is an evaluation's score, and the checks that it must pass in each row."""

    measure: str | None
    at_least: float | None
    comparisons: int  # with a baseline, among which the false alarms are shared; 0 without one

    def __attrs_post_init__(self) -> None:
        if self.at_least is not None and not math.isfinite(self.at_least):
            raise UsageError(f"--at-least needs a finite number, but got {self.at_least}.")

    @property
    def has_checks(self) -> bool:
        return self.at_least is not None or self.comparisons > 0

    def require_enough(self, count: int) -> None:
        """Refuse a comparison of so few results that even the worst would be within chance."""
        if self.comparisons and least_chance(count, count) >= FALSE_ALARMS / self.comparisons:
            raise UsageError(
                f"--baseline cannot tell a worse model from chance with {count} independent "
                "results. Raise --episodes."
            )

    def report(self, behaviors: Mapping[str, Sequence[Row]]) -> dict[str, dict[str, Any]]:
        """Each behaviour's results as plain data. One that never got the measure is not judged."""
        judged = {name for name, rows in behaviors.items() if any(map(self._is_measured, rows))}
        if not judged:
            tags = {tag for rows in behaviors.values() for x in rows for tag in x.model.statistics}
            raise unknown_measure(str(self.measure), " or ".join(behaviors), tags)
        return {name: self._of_rows(rows, name in judged) for name, rows in behaviors.items()}

    def _of_rows(self, rows: Sequence[Row], is_judged: bool) -> dict[str, Any]:
        reports = [self._of_row(row, is_judged) for row in rows]
        if not rows[0].parameters:
            return reports[0]
        whole = self._described(Performance.joined([row.model for row in rows]))
        if is_judged and self.has_checks:
            whole["passed"] = all(each["passed"] for each in reports)
        pairs = zip(rows, reports, strict=True)
        return whole | {"rows": [{"parameters": row.parameters} | each for row, each in pairs]}

    def _of_row(self, row: Row, is_judged: bool) -> dict[str, Any]:
        report = self._described(row.model)
        if row.baseline:
            report["baseline"] = self._described(row.baseline)
        if is_judged and self.has_checks:
            failures = self._failures(self._score(row.model), self._score(row.baseline))
            report |= {"passed": not failures, "failures": failures}
        return report

    def _described(self, performance: Performance) -> dict[str, Any]:
        plain, score = performance.to_plain(), self._score(performance)
        if self.measure or self.has_checks:
            plain |= {"measure": self.measure or REWARD, "score": score.mean if score else None}
        return plain

    def _failures(self, score: Score | None, baseline: Score | None) -> list[str]:
        if not score:
            return ["the game did not send it"]
        failures = []
        if self.at_least is not None and _is_below(score.mean, self.at_least):
            failures.append(f"below {self.at_least:g}")
        if baseline and _is_below(score.mean, baseline.mean):
            self.require_enough(min(score.episodes, baseline.episodes))
            if chance_of_shortfall(score, baseline) < FALSE_ALARMS / self.comparisons:
                failures.append("below the baseline by more than chance")
        return failures

    def _is_measured(self, row: Row) -> bool:
        return bool(self._score(row.model) or self._score(row.baseline))

    def _score(self, performance: Performance | None) -> Score | None:
        return performance.score(self.measure or REWARD) if performance else None


def _is_below(value: float, mark: float) -> bool:
    """Rewards and statistics come as float32, in which 0.9 is a little less than 0.9."""
    return value < mark and not math.isclose(value, mark, rel_tol=1e-6)
