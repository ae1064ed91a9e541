"""The replay learners on CartPole and Pendulum."""

import pytest

from tests.learning.goals import BALANCE, SLOW_SWING, STAND, SWING, assert_reaches

pytestmark = pytest.mark.learn

SMALL = {"hidden_units": 64}

CASES = {  # a goal, a trainer, its hyperparameters and its network
    "dqn": (BALANCE, "dqn", {}, {}),
    "vanilla dqn": (BALANCE, "dqn", {"mode": "vanilla"}, SMALL),
    "fixed-target dqn": (BALANCE, "dqn", {"mode": "fixed_target"}, SMALL),
    "prioritized dqn": (BALANCE, "dqn", {"prioritized_replay": True}, SMALL),
    "rainbow": (BALANCE, "rainbow", {}, {}),
    "discrete ddpg": (STAND, "ddpg", {}, SMALL),
    "discrete sac": (STAND, "sac", {}, SMALL),
    "sac": (SWING, "sac", {}, {}),
    "ddpg": (SWING, "ddpg", {}, {}),
    "prioritized ddpg": (SWING, "ddpg", {"prioritized_replay": True}, SMALL),
    "hysteretic ddpg": (SWING, "ddpg", {"q_decrease_rate": 0.5}, SMALL),
    "td3": (SLOW_SWING, "td3", {}, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_reaches_its_mark(name, tmp_path):
    goal, kind, hyperparameters, network = CASES[name]
    behavior = {
        "trainer_type": kind,
        "hyperparameters": hyperparameters,
        "network_settings": network,
    }
    assert_reaches(goal, behavior, {}, tmp_path)
