"""What a built-in task implements: one copy of a small world, written agent by agent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rltrain.environments.lockstep import AgentReport
from rltrain.environments.parameter_draws import ParameterDraws
from rltrain.specs import ActionSpec, BehaviorSpec, Statistic


class Action(NamedTuple):
    """One agent's action."""

    continuous: list[float]
    discrete: list[int]

    def choice(self, count: int) -> int:
        """Which of `count` choices was made, for an action spec from `one_of`."""
        if self.discrete:
            return self.discrete[0]
        return max(math.ceil((self.continuous[0] + 1) / 2 * count) - 1, 0)


def one_of(count: int, continuous: bool) -> ActionSpec:
    """A branch, or a continuous action whose range is cut into `count` equal parts."""
    return ActionSpec(1) if continuous else ActionSpec(branches=(count,))


class Keyword(NamedTuple):
    """One of a task's `env_kwargs`."""

    default: Any
    expected: str
    accepts: Callable[[Any], bool]


def whole_number(default: int | None, low: int, high: int) -> Keyword:
    expected = f"a whole number from {low} to {high}"
    return Keyword(default, expected, lambda value: type(value) is int and low <= value <= high)


def switch(default: bool) -> Keyword:
    return Keyword(default, "true or false", lambda value: isinstance(value, bool))


def list_of(default: Sequence[Any], item: Keyword, shortest: int, longest: int) -> Keyword:
    def accepts(value: Any) -> bool:
        fits = isinstance(value, list | tuple) and shortest <= len(value) <= longest
        return fits and all(map(item.accepts, value))

    length = shortest if shortest == longest else f"{shortest} to {longest}"
    return Keyword(default, f"a list of {length} items, each {item.expected}", accepts)


class Task(ABC):
    """One copy of a built-in task, which reports each agent's decisions and endings."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]]
    PARAMETERS: ClassVar[Sequence[str]] = ()  # the environment parameters that it reads

    def __init__(
        self, keywords: Mapping[str, Any], random: np.random.Generator, parameters: ParameterDraws
    ) -> None:
        self.keywords = keywords  # checked, and complete with defaults
        self.random = random
        self.parameters = parameters
        self.statistics: list[Statistic] = []  # that have yet to be reported

    def take_statistics(self) -> list[Statistic]:
        statistics, self.statistics = self.statistics, []
        return statistics

    @abstractmethod
    def specs(self) -> dict[str, BehaviorSpec]: ...

    @abstractmethod
    def start(self) -> Iterable[AgentReport]:
        """Forget every agent and begin afresh."""

    @abstractmethod
    def step(self, actions: Mapping[int, Action]) -> Iterable[AgentReport]:
        """Advance the task, given an action for each agent that asked for one."""

    @abstractmethod
    def replace(self, agent: int) -> Iterable[AgentReport]:
        """Remove an agent whose episode is over, by its report or by `max_episode_steps`."""
