"""A2C and the learners with workers, at their defaults."""

import pytest

from tests.learning.goals import BALANCE, SLOW_SWING, STAND, assert_reaches, score

pytestmark = pytest.mark.learn

SLOW_BALANCE = BALANCE._replace(steps=500_000, interval=10_000, episodes=20)
CASES = {  # a goal, the behaviour's settings, and the environment's
    "a2c": (SLOW_BALANCE, {"trainer_type": "a2c"}, {"num_envs": 8}),
    "a3c": (SLOW_BALANCE, {"trainer_type": "a3c"}, {"num_envs": 16, "num_workers": 2}),
    "apex_dqn": (BALANCE, {"trainer_type": "apex_dqn"}, {"num_envs": 8, "num_workers": 2}),
    "discrete apex_ddpg": (STAND, {"trainer_type": "apex_ddpg"}, {"num_envs": 8, "num_workers": 2}),
    "apex_ddpg": (
        SLOW_SWING,
        {"trainer_type": "apex_ddpg"},
        {"num_workers": 2},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_reaches_its_mark(name, tmp_path):
    assert_reaches(*CASES[name], tmp_path)


@pytest.mark.parametrize("name", ["a3c", "apex_dqn"])
def test_without_a_learning_rate_it_does_not(name, tmp_path):
    goal, behavior, environment = CASES[name]
    idle = behavior | {"hyperparameters": {"learning_rate": 0}}
    assert score(goal._replace(steps=2 * goal.interval), idle, environment, 1, tmp_path) < goal.mark
