"""Copies of a built-in task in lockstep: their keywords, seeds, time limit and batches."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rltrain.config.findings import suggest
from rltrain.config.parameters import Sampler
from rltrain.environments.builtin.abc_chain import ABCChain
from rltrain.environments.builtin.crowd import Crowd
from rltrain.environments.builtin.duel import Duel
from rltrain.environments.builtin.group import Group
from rltrain.environments.builtin.masks import Masks
from rltrain.environments.builtin.memory import Memory
from rltrain.environments.builtin.sacrifice import Sacrifice
from rltrain.environments.builtin.simple import Simple
from rltrain.environments.builtin.sparse import Sparse
from rltrain.environments.builtin.task import Action, Report, Task
from rltrain.environments.interface import Environment, News
from rltrain.environments.parameter_draws import ParameterDraws
from rltrain.environments.seeds import seed_for
from rltrain.errors import UsageError
from rltrain.specs import (
    Actions,
    Array,
    BehaviorSpec,
    Decisions,
    Endings,
    Statistic,
    Steps,
    identify,
)

logger = logging.getLogger(__name__)

TASKS: dict[str, type[Task]] = {
    "simple": Simple,
    "memory": Memory,
    "masks": Masks,
    "crowd": Crowd,
    "group": Group,
    "sacrifice": Sacrifice,
    "duel": Duel,
    "sparse": Sparse,
    "abc": ABCChain,
}

Rows: TypeAlias = list[tuple[int, Report]]  # each with the number of its copy


class BuiltinEnvironment(Environment):
    def __init__(
        self,
        name: str,
        keywords: Mapping[str, Any],
        *,
        copies: Sequence[int],
        seed: int,
        max_episode_steps: int | None = None,
    ) -> None:
        if name not in TASKS:
            raise UsageError(f"There is no built-in task {name!r}; {suggest(name, TASKS)}")
        self._name = name
        keywords = _complete(name, keywords)
        self._tasks = {
            copy: TASKS[name](
                keywords, np.random.default_rng(seed_for(seed, copy)), ParameterDraws(seed, copy)
            )
            for copy in copies
        }
        self.specs = self._tasks[copies[0]].specs()
        self._max_episode_steps = max_episode_steps
        self._ages: dict[tuple[int, int], int] = {}  # decisions so far, by copy and agent
        self._asking: list[Rows] = []  # for each of the steps last reported
        self._unread_parameters: set[str] = set()
        self._was_reset = False
        self._news = News(())

    def reset(self) -> None:
        abandoned = list(self._tasks) if self._was_reset else []
        self._was_reset = True
        self._ages.clear()
        steps = self._batch({copy: task.start() for copy, task in self._tasks.items()})
        self._news = News(steps, abandoned)

    def poll(self) -> News:
        return self._news

    def send(self, actions: Sequence[Actions]) -> None:
        answers: dict[int, dict[int, Action]] = {copy: {} for copy in self._tasks}
        for rows, batch in zip(self._asking, actions, strict=True):
            each = map(Action, batch.continuous.tolist(), batch.discrete.tolist())
            for (copy, report), action in zip(rows, each, strict=True):
                answers[copy][report.agent] = action
        reports = {copy: task.step(answers[copy]) for copy, task in self._tasks.items()}
        self._news = News(self._batch(reports), statistics=self._take_statistics())

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        known = TASKS[self._name].PARAMETERS
        for name in sorted(parameters.keys() - {*known} - self._unread_parameters):
            self._unread_parameters.add(name)
            hint = suggest(name, known)
            logger.warning(f"builtin:{self._name} reads no environment parameter {name!r}; {hint}")
        for task in self._tasks.values():
            task.parameters.update(parameters)

    def close(self) -> None:
        """A built-in task holds nothing to release."""

    def _take_statistics(self) -> list[Statistic]:
        statistics = []
        for task in self._tasks.values():
            statistics += task.statistics
            task.statistics.clear()
        return statistics

    def _batch(self, reports: Mapping[int, Iterable[Report]]) -> list[Steps]:
        teams: dict[tuple[str, int], tuple[Rows, Rows]] = defaultdict(lambda: ([], []))
        for copy, of_copy in reports.items():
            for report in self._with_turnover(copy, of_copy):
                ending, asking = teams[report.behavior, report.team]
                (asking if report.kind == "decision" else ending).append((copy, report))
        self._asking = [asking for _, asking in teams.values()]
        steps = []
        for (behavior, team), (ending, asking) in teams.items():
            spec = self.specs[behavior]
            steps.append(Steps(behavior, team, _endings(spec, ending), _decisions(spec, asking)))
        return steps

    def _with_turnover(self, copy: int, reports: Iterable[Report]) -> Iterator[Report]:
        """Cut off episodes at the time limit, and let the task replace the agents that leave."""
        for report in list(reports):  # so that the task has finished its step before `replace`
            age = self._ages.pop((copy, report.agent), 0)
            if report.kind == "decision" and age == self._max_episode_steps:
                report = report._replace(kind="interrupted")
            yield report
            if report.kind == "decision":
                self._ages[copy, report.agent] = age + 1
            else:
                yield from self._with_turnover(copy, self._tasks[copy].replace(report.agent))


def _complete(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a task's keywords, and add the defaults."""
    known = TASKS[name].KEYWORDS
    faults = []
    for key, value in given.items():
        where = f"env_settings.env_kwargs.{key}"
        if key not in known:
            faults.append(f"{where}: builtin:{name} has no such keyword; {suggest(key, known)}")
        elif not known[key].accepts(value):
            faults.append(f"{where}: expected {known[key].expected}, but got {value!r}.")
    if faults:
        raise UsageError("\n".join(faults))
    return {key: given.get(key, keyword.default) for key, keyword in known.items()}


def _endings(spec: BehaviorSpec, rows: Rows) -> Endings:
    if not rows:
        return Endings.empty(spec)
    interrupted = np.array([report.kind == "interrupted" for _, report in rows])
    return Endings(*_columns(spec, rows), interrupted)


def _decisions(spec: BehaviorSpec, rows: Rows) -> Decisions:
    if not rows:
        return Decisions.empty(spec)
    everything = [True] * spec.actions.mask_size
    masks = np.array([report.mask or everything for _, report in rows], bool)
    return Decisions(*_columns(spec, rows), masks)


def _columns(
    spec: BehaviorSpec, rows: Rows
) -> tuple[Array, tuple[Array, ...], Array, Array, Array]:
    copies, reports = zip(*rows, strict=True)
    agents, groups = identify(
        copies, [[report.agent for report in reports], [report.group for report in reports]]
    )
    observations = tuple(
        np.array([report.observations[index] for report in reports], sensor.dtype)
        for index, sensor in enumerate(spec.observations)
    )
    return (
        agents,
        observations,
        np.array([report.reward for report in reports], np.float32),
        groups * [report.group != 0 for report in reports],
        np.array([report.group_reward for report in reports], np.float32),
    )
