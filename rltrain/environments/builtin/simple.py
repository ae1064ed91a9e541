"""Walk to the wall that the observation names. Any learner should solve this in seconds.

Each action moves its own position between walls at -1 and 1. The episode ends when all positions
touch a wall. The best return is 1.06 - 0.01 * (ceil(1 / step_size) - 1), and chance earns below 0.
"""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from statistics import fmean
from typing import ClassVar

import numpy as np
from attrs import define

from rltrain.environments.builtin.task import Action, Keyword, Task, list_of, switch, whole_number
from rltrain.environments.lockstep import AgentReport
from rltrain.errors import RunError, UsageError
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec

TIME_PENALTY = 0.01
PRIZE = 1.06
ENTITY_LIST_SHAPE = (10, 5)
VISIBLE_MOVES = 2  # with `memory`; a step makes one move for each action
WALL = 1 - 1e-6  # ten steps of 0.1 add up to just under 1

_NAME = Keyword(None, "a name", lambda value: isinstance(value, str) and value != "")


@define
class Walker:
    """The state of one agent."""

    behavior: str
    team: int
    goal: int
    step_size: float
    positions: list[float]
    steps: int = 0


class Simple(Task):
    """`builtin:simple`, which tests every kind of observation and action."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        "continuous": whole_number(None, 0, 100),
        "branches": whole_number(0, 0, 100),
        "step_size": Keyword(
            0.2, "a number above 0", lambda value: type(value) in (int, float) and value > 0
        ),
        "vectors": whole_number(1, 0, 100),
        "images": whole_number(0, 0, 10),
        "image_shape": list_of((3, 20, 20), whole_number(None, 1, 256), 3, 3),
        "entity_lists": whole_number(0, 0, 10),
        "goal": switch(False),
        "memory": switch(False),
        "behaviors": list_of(["Simple"], _NAME, 1, 100),
        "teams": whole_number(1, 1, 100),
    }
    PARAMETERS = ("step_size",)

    def specs(self) -> dict[str, BehaviorSpec]:
        return dict.fromkeys(self.keywords["behaviors"], self._spec)

    def start(self) -> Iterator[AgentReport]:
        self._ids = itertools.count()
        self._walkers: dict[int, Walker] = {}
        behaviors, teams = list(self.specs()), self.keywords["teams"]
        for index in range(max(len(behaviors), teams)):
            yield self._enter(next(self._ids), behaviors[index % len(behaviors)], index % teams)

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        for agent, action in actions.items():
            walker = self._walkers[agent]
            size = walker.step_size
            moves = [_clip(push, size) for push in action.continuous]
            moves += [size if choice else -size for choice in action.discrete]
            walker.positions = [
                _clip(position + move, 1)
                for position, move in zip(walker.positions, moves, strict=True)
            ]
            walker.steps += 1
            report = self._report(agent, -TIME_PENALTY)
            if all(abs(position) >= WALL for position in walker.positions):
                prize = PRIZE * walker.goal * fmean(walker.positions)
                report = report._replace(reward=prize, kind="ended")
            yield report

    def replace(self, agent: int) -> Iterator[AgentReport]:
        walker = self._walkers.pop(agent)
        yield self._enter(next(self._ids), walker.behavior, walker.team)

    def _draw_goal(self) -> int:
        return 1 if self.random.random() < 0.5 else -1

    def _enter(self, agent: int, behavior: str, team: int, goal: int | None = None) -> AgentReport:
        step_size = self.parameters.draw().get("step_size", self.keywords["step_size"])
        if step_size <= 0:
            raise RunError(f"The environment parameter step_size is {step_size}. Keep it above 0.")
        actions = self._spec.actions
        positions = [0.0] * (actions.continuous_size + len(actions.branches))
        goal = goal or self._draw_goal()
        self._walkers[agent] = Walker(behavior, team, goal, step_size, positions)
        return self._report(agent, 0.0)

    def _report(self, agent: int, reward: float) -> AgentReport:
        walker = self._walkers[agent]
        hidden = self.keywords["memory"] and walker.steps * len(walker.positions) > VISIBLE_MOVES
        shown = 0 if hidden else walker.goal
        observations = [np.full(each.shape, shown, np.float32) for each in self._spec.observations]
        return AgentReport(walker.behavior, agent, observations, reward, team=walker.team)

    @cached_property
    def _spec(self) -> BehaviorSpec:
        keywords = self.keywords
        continuous, branches = keywords["continuous"], keywords["branches"]
        if continuous is None:
            continuous = 0 if branches else 1
        shapes = [(1,)] * keywords["vectors"] + [tuple(keywords["image_shape"])] * keywords[
            "images"
        ]
        shapes += [ENTITY_LIST_SHAPE] * keywords["entity_lists"]
        if not shapes or continuous + branches == 0:
            needed = "continuous or branches" if shapes else "vectors, images or entity_lists"
            raise UsageError(f"env_settings.env_kwargs: set {needed} to at least 1.")
        sensors = tuple(
            ObservationSpec(f"sensor_{index}", shape, is_goal=keywords["goal"] and index == 0)
            for index, shape in enumerate(shapes)
        )
        return BehaviorSpec(sensors, ActionSpec(continuous, (2,) * branches))


def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
