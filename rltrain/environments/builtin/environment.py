"""Copies of a built-in task in lockstep: their keywords, seeds and time limit."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from typing import Any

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
from rltrain.environments.builtin.task import Action, Task
from rltrain.environments.interface import News
from rltrain.environments.lockstep import AgentReport, Lockstep, Row
from rltrain.environments.parameter_draws import ParameterDraws
from rltrain.errors import UsageError
from rltrain.seeds import derive_seed
from rltrain.specs import Actions, Array, Statistic, Steps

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


class BuiltinEnvironment(Lockstep):
    """The environment `builtin:NAME`, with one task for each of the `copies`."""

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
                deepcopy(keywords),
                np.random.default_rng(derive_seed(seed, copy)),
                ParameterDraws(seed, copy),
            )
            for copy in copies
        }
        self.specs = self._tasks[copies[0]].specs()
        self._max_episode_steps = max_episode_steps
        self._ages: dict[tuple[int, int], int] = {}  # decisions so far, by copy and agent
        self._unread_parameters: set[str] = set()
        self._was_reset = False

    def reset(self) -> None:
        abandoned = list(self._tasks) if self._was_reset else []
        self._was_reset = True
        self._ages.clear()
        steps = self._steps({copy: task.start() for copy, task in self._tasks.items()})
        self._news = News(steps, abandoned)

    def send(self, actions: Sequence[Actions]) -> None:
        answers: dict[int, dict[int, Action]] = {copy: {} for copy in self._tasks}
        for rows, batch in zip(self._asking, actions, strict=True):
            each = map(Action, batch.continuous.tolist(), batch.discrete.tolist())
            for (copy, report), action in zip(rows, each, strict=True):
                answers[copy][report.agent] = action
        reports = {copy: task.step(answers[copy]) for copy, task in self._tasks.items()}
        self._news = News(self._steps(reports), statistics=self._take_statistics())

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
        return [each for task in self._tasks.values() for each in task.take_statistics()]

    def _observations(self, behavior: str, reports: Sequence[AgentReport]) -> tuple[Array, ...]:
        return tuple(
            np.array([report.observations[index] for report in reports], sensor.dtype)
            for index, sensor in enumerate(self.specs[behavior].observations)
        )

    def _masks(self, behavior: str, reports: Sequence[AgentReport]) -> Array:
        everything = [True] * self.specs[behavior].actions.mask_size
        return np.array([report.mask or everything for report in reports], bool)

    def _steps(self, reports: Mapping[int, Iterable[AgentReport]]) -> list[Steps]:
        return self._batch(chain(*map(self._with_replacements, reports, reports.values())))

    def _with_replacements(self, copy: int, reports: Iterable[AgentReport]) -> Iterator[Row]:
        """Cut off episodes at the time limit, and let the task replace the agents that leave."""
        for report in list(reports):  # so that the task has finished its step before `replace`
            age = self._ages.pop((copy, report.agent), 0)
            if report.kind == "decision" and age == self._max_episode_steps:
                report = report._replace(kind="interrupted")
            yield copy, report
            if report.kind == "decision":
                self._ages[copy, report.agent] = age + 1
            else:
                yield from self._with_replacements(copy, self._tasks[copy].replace(report.agent))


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
