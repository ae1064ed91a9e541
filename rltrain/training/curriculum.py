"""Moving each environment parameter through its lessons."""

import logging
import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import attrs

from rltrain.config.measures import is_statistic
from rltrain.config.parameters import CompletionCriteria, ParameterSettings, Sampler
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)

# How long a lesson waits for a behaviour that has not appeared.
LONGEST_WAIT_IN_PROGRESS = 0.1  # of max_steps
LONGEST_WAIT_IN_EPISODES = 1000


class Curriculum:
    """Keeps each environment parameter's lesson, and advances it when its criteria are met."""

    def __init__(
        self,
        parameters: Mapping[str, ParameterSettings],
        lessons: Mapping[str, int],
        may_come_late: Collection[str] = (),
    ) -> None:
        """`lessons` holds the numbers reached so far, if the run is resumed.

        A lesson waits without limit only for the behaviours that `may_come_late`.
        """
        self._may_come_late, self._absent = set(may_come_late), set[str]()
        self._waits: dict[str, tuple[float, int]] = {}  # first progress and episodes, by behaviour
        self._curricula = {name: each.curriculum for name, each in parameters.items()}
        self.lessons = {
            name: min(lessons.get(name, 0), len(curriculum) - 1)
            for name, curriculum in self._curricula.items()
        }
        lengths: dict[str, int] = {}
        measures: dict[str, set[str]] = {}
        for lesson in (each for curriculum in self._curricula.values() for each in curriculum):
            if criteria := lesson.completion_criteria:
                longest = max(lengths.get(criteria.behavior, 1), criteria.min_lesson_length)
                lengths[criteria.behavior] = longest
                measures.setdefault(criteria.behavior, set()).add(criteria.measure)
        # Each watched behaviour's latest results, since the last change of any lesson.
        self._returns = {name: deque[float](maxlen=length) for name, length in lengths.items()}
        self._statistics = {
            name: {
                x: deque[float](maxlen=length) for x in sorted(measures[name]) if is_statistic(x)
            }
            for name, length in lengths.items()
        }
        self._measures: dict[str, float] = {}  # by parameter
        for name in self.lessons:
            self._announce(name)

    def samplers(self, names: Iterable[str]) -> dict[str, Sampler]:
        return {name: self._curricula[name][self.lessons[name]].value for name in names}

    def present_parameters(self) -> dict[str, ParameterSettings]:
        """Each parameter with its present lesson alone, as a checkpoint keeps it for evaluation."""
        present = {name: each[self.lessons[name]] for name, each in self._curricula.items()}
        return {
            name: ParameterSettings(curriculum=(attrs.evolve(lesson, completion_criteria=None),))
            for name, lesson in present.items()
        }

    def state_dict(self) -> dict[str, Any]:
        """The progress within the present lessons, as plain data."""
        measures = {name: x for name, x in self._measures.items() if math.isfinite(x)}
        returns = {name: list(window) for name, window in self._returns.items()}
        statistics = {
            name: {measure: list(window) for measure, window in windows.items()}
            for name, windows in self._statistics.items()
        }
        return {"returns": returns, "statistics": statistics, "measures": measures}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, window in self._returns.items():
            window += state.get("returns", {}).get(name, ())
            for measure, values in self._statistics[name].items():
                values += state.get("statistics", {}).get(name, {}).get(measure, ())
        self._measures |= state.get("measures", {})

    def _announce(self, name: str) -> None:
        lesson = self._curricula[name][self.lessons[name]]
        values = attrs.asdict(lesson.value, filter=attrs.filters.exclude("seed"))
        shown = ", ".join(f"{key} {value}" for key, value in values.items())
        logger.info("Parameter '%s' is in lesson '%s': %s.", name, lesson.name, shown)

    @property
    def watched(self) -> Collection[str]:
        """The behaviours on which lessons depend."""
        return self._returns.keys()

    def warn_of_absent(self, present: Collection[str]) -> None:
        """Note which behaviours have appeared, and name those that the present lessons await."""
        self._absent = {name for name in self.watched if name not in present}
        for name in sorted(self._missing() & self._may_come_late):
            logger.warning(
                "A lesson waits for the behavior %r, but so far there is only %s.",
                *(name, ", ".join(map(repr, present))),
            )

    def has_passed_all_lessons(self, behavior: str) -> bool:
        """Whether no lesson is left that this behaviour has to pass."""
        return not self._left_to_pass(behavior)

    def waits_for(self, behavior: str, measure: str) -> bool:
        """Whether a lesson that this behaviour has yet to pass goes by this measure."""
        return measure in self.measures_of(behavior)

    def measures_of(self, behavior: str) -> set[str]:
        """The measures of the lessons that this behaviour has yet to pass."""
        return {criteria.measure for criteria in self._left_to_pass(behavior)}

    def present_measures(self, behavior: str) -> set[str]:
        """The measures of the present lessons that this behaviour has to pass."""
        return {each.measure for each in self._present_criteria() if each.behavior == behavior}

    def _present_criteria(self) -> list[CompletionCriteria]:
        return [
            criteria
            for name, curriculum in self._curricula.items()
            if self.lessons[name] < len(curriculum) - 1
            and (criteria := curriculum[self.lessons[name]].completion_criteria)
        ]

    def _left_to_pass(self, behavior: str) -> list[CompletionCriteria]:
        return [
            lesson.completion_criteria
            for name, curriculum in self._curricula.items()
            for lesson in curriculum[self.lessons[name] : -1]
            if lesson.completion_criteria and lesson.completion_criteria.behavior == behavior
        ]

    def _missing(self) -> set[str]:
        """The behaviours on which a present lesson depends, and which have not appeared."""
        return self._absent & {criteria.behavior for criteria in self._present_criteria()}

    def _refuse_endless_wait(self, behavior: str, progress: float, episodes: int) -> None:
        """Give a missing behaviour a while to appear, counted in the play of this `behavior`."""
        if not (missing := self._missing() - self._may_come_late):
            self._waits.clear()
            return
        began, played = self._waits.get(behavior, (progress, 0))
        self._waits[behavior] = began, played + episodes
        if progress - began > LONGEST_WAIT_IN_PROGRESS or played > LONGEST_WAIT_IN_EPISODES:
            raise UsageError(
                f"A lesson waits for the behavior {min(missing)!r}, which has not appeared, so it "
                f"would never end. Correct its completion_criteria.behavior, as to {behavior!r}. "
                "If that behavior joins a Unity scene late, give it an entry under `behaviors`."
            )

    def advance(
        self,
        behavior: str,
        progress: float,
        results: Mapping[str, Sequence[float]],  # of the episodes that have just ended, by measure
        elo: float | None = None,
    ) -> dict[str, CompletionCriteria]:
        """Take in a behaviour's progress, new results and rating.

        Return the criteria that were met, by parameter.
        """
        if self._absent:
            self._refuse_endless_wait(behavior, progress, len(results.get("reward", ())))
        if behavior not in self._returns:
            return {}
        windows = {"reward": self._returns[behavior], **self._statistics[behavior]}
        for measure, window in windows.items():
            window += results.get(measure, ())
        met = {}
        for name, curriculum in self._curricula.items():
            criteria = curriculum[self.lessons[name]].completion_criteria
            if criteria is None or self.lessons[name] == len(curriculum) - 1:
                continue
            window = windows.get(criteria.measure, windows["reward"])
            if criteria.behavior != behavior or len(window) < criteria.min_lesson_length:
                continue
            if criteria.measure == "progress":
                self._measures[name] = progress
            elif criteria.measure == "elo":
                self._measures[name] = -math.inf if elo is None else elo
            elif results.get(criteria.measure):
                mean, weight = fmean(window), 0.25 if criteria.signal_smoothing else 0.0
                self._measures[name] = mean + weight * (self._measures.get(name, mean) - mean)
            if self._measures.get(name, criteria.threshold) > criteria.threshold:
                met[name] = criteria
                self.lessons[name] += 1
                self._announce(name)
        if met:
            self._measures.clear()
            for name, returns in self._returns.items():
                for window in (returns, *self._statistics[name].values()):
                    window.clear()
        return met
