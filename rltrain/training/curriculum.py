"""Moving each environment parameter through its lessons."""

import logging
import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

import attrs

from rltrain.config.parameters import CompletionCriteria, ParameterSettings, Sampler

logger = logging.getLogger(__name__)


class Curriculum:
    """Keeps each environment parameter's lesson, and advances it when its criteria are met."""

    def __init__(
        self, parameters: Mapping[str, ParameterSettings], lessons: Mapping[str, int]
    ) -> None:
        """`lessons` holds the numbers reached so far, if the run is resumed."""
        self._curricula = {name: each.curriculum for name, each in parameters.items()}
        self.lessons = {
            name: min(lessons.get(name, 0), len(curriculum) - 1)
            for name, curriculum in self._curricula.items()
        }
        lengths: dict[str, int] = {}
        for lesson in (each for curriculum in self._curricula.values() for each in curriculum):
            if criteria := lesson.completion_criteria:
                longest = max(lengths.get(criteria.behavior, 1), criteria.min_lesson_length)
                lengths[criteria.behavior] = longest
        # Each watched behaviour's latest returns, since the last change of any lesson.
        self._returns = {name: deque[float](maxlen=length) for name, length in lengths.items()}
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
        for name in (each for each in self.watched if each not in present):
            logger.warning(
                "A lesson waits for the behavior %r, but so far there is only %s.",
                *(name, ", ".join(map(repr, present))),
            )

    def has_passed_all_lessons(self, behavior: str) -> bool:
        """Whether no lesson is left that this behaviour has to pass."""
        return not any(
            lesson.completion_criteria and lesson.completion_criteria.behavior == behavior
            for name, curriculum in self._curricula.items()
            for lesson in curriculum[self.lessons[name] : -1]
        )

    def advance(
        self, behavior: str, progress: float, returns: Sequence[float], elo: float | None = None
    ) -> dict[str, CompletionCriteria]:
        """Take in a behaviour's progress, new returns and rating.

        Return the criteria that were met, by parameter.
        """
        if behavior not in self._returns:
            return {}
        window = self._returns[behavior]
        window += returns
        met = {}
        for name, curriculum in self._curricula.items():
            criteria = curriculum[self.lessons[name]].completion_criteria
            if criteria is None or self.lessons[name] == len(curriculum) - 1:
                continue
            if criteria.behavior != behavior or len(window) < criteria.min_lesson_length:
                continue
            if criteria.measure == "progress":
                self._measures[name] = progress
            elif criteria.measure == "elo":
                self._measures[name] = -math.inf if elo is None else elo
            elif returns:
                mean, weight = fmean(window), 0.25 * criteria.signal_smoothing
                self._measures[name] = mean + weight * (self._measures.get(name, mean) - mean)
            if self._measures.get(name, criteria.threshold) > criteria.threshold:
                met[name] = criteria
                self.lessons[name] += 1
                self._announce(name)
        if met:
            self._measures.clear()
            for each in self._returns.values():
                each.clear()
        return met
