"""What a goal would have earned: by a Gymnasium goal task's own rules, or by a distance."""

from contextlib import closing, suppress
from typing import Any

import numpy as np

from rltrain.config.hyperparameters import HindsightSettings
from rltrain.config.named_code import FAILURES, brief_failure
from rltrain.config.sensor_names import sensor_number
from rltrain.config.settings import EnvSettings
from rltrain.config.variables import revealed
from rltrain.environments.spaces.step_results import read_reward
from rltrain.errors import UsageError
from rltrain.specs import Array, BehaviorSpec

GYM_GOAL, GYM_ACHIEVED = "observation['desired_goal']", "observation['achieved_goal']"
_OWN_RULE = "Give hindsight a goal, achieved and distance, to have rltrain pay the goals."


class DistanceRules:
    """A step that ends near the goal earns 1, and counts as the end of its episode."""

    is_the_tasks_reward = False

    def __init__(self, spec: BehaviorSpec, goal: str, achieved: str, distance: float) -> None:
        self.goal, self.achieved = _find_sensors(spec, goal, achieved)
        self.distance = distance

    def reward(self, achieved: Array, goal: Array) -> Array:
        return np.linalg.norm(achieved - goal, axis=-1) <= self.distance

    def ends(self, achieved: Array, goal: Array, ended: Array) -> Array:
        return ended | self.reward(achieved, goal)


class GymGoalRules:
    """Asks a copy of the task, which is never stepped, as Gymnasium-Robotics' `GoalEnv` allows."""

    is_the_tasks_reward = True

    def __init__(self, spec: BehaviorSpec, settings: EnvSettings) -> None:
        from rltrain.environments.gym.registry import find, make

        env = str(settings.env)
        with closing(
            make(find(env.partition(":")[2], env), revealed(settings.env_kwargs), None, env)
        ) as task:
            self._task: Any = task.unwrapped
        names = {sensor.name for sensor in spec.observations}
        if not (hasattr(self._task, "compute_reward") and {GYM_GOAL, GYM_ACHIEVED} <= names):
            raise UsageError(
                f"{settings.env} is no goal task: that has compute_reward, and observes "
                "desired_goal and achieved_goal. Give hindsight a goal, achieved and distance."
            )
        self.goal, self.achieved = _find_sensors(spec, GYM_GOAL, GYM_ACHIEVED)
        self._takes_batches = True  # until `compute_reward` proves not to

    def reward(self, achieved: Array, goal: Array) -> Array:
        if self._takes_batches:
            # A function that is written for one pair of goals fails here, or gives another shape.
            # One more row rules out that it gives a number for each column.
            rows = np.arange(len(goal) + (len(goal) == goal.shape[1])) % len(goal)
            with suppress(*FAILURES):
                rewards = np.asarray(self._task.compute_reward(achieved[rows], goal[rows], {}))
                return rewards.reshape(len(rows))[: len(goal)]
            self._takes_batches = False
        try:
            pairs = zip(achieved, goal, strict=True)
            return np.array([read_reward(self._task.compute_reward(*x, {})) for x in pairs])
        except FAILURES as error:
            cause = brief_failure("`compute_reward`, given two goals and an empty info,", error)
            raise UsageError(f"hindsight: {cause}. {_OWN_RULE}") from error

    def ends(self, achieved: Array, goal: Array, ended: Array) -> Array:
        if not hasattr(self._task, "compute_terminated"):
            return ended
        # Unlike compute_reward, this need not take a batch.
        pairs = zip(achieved, goal, strict=True)
        return np.array([self._task.compute_terminated(*pair, {}) for pair in pairs], bool)


def goal_rules(
    hindsight: HindsightSettings, spec: BehaviorSpec, settings: EnvSettings
) -> DistanceRules | GymGoalRules:
    if hindsight.goal is None or hindsight.achieved is None or hindsight.distance is None:
        return GymGoalRules(spec, settings)
    return DistanceRules(spec, hindsight.goal, hindsight.achieved, hindsight.distance)


def _find_sensors(spec: BehaviorSpec, goal: str, achieved: str) -> tuple[int, int]:
    places = (
        sensor_number(spec.observations, goal, "hindsight.goal"),
        sensor_number(spec.observations, achieved, "hindsight.achieved"),
    )
    first, second = (spec.observations[place].shape for place in places)
    if first != second or len(first) != 1:
        raise UsageError(
            f"hindsight needs two vector sensors of one size, but {goal!r} has the shape {first} "
            f"and {achieved!r} has {second}."
        )
    return places
