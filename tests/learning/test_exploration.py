"""Intrinsic rewards find the exit of a corridor, which the task's own reward alone does not."""

import pytest

from tests.learning.harness import Task, assert_learns, assert_stays_below

pytestmark = pytest.mark.learn

SMALL = {"num_layers": 1, "hidden_units": 32}
PPO = {
    "hyperparameters": {
        "learning_rate": 3e-3,
        "learning_rate_schedule": "constant",
        "batch_size": 128,
        "buffer_size": 512,
    },
    "network_settings": SMALL,
}
SIGNALS = {
    "curiosity": {"strength": 0.1, "learning_rate": 1e-3, "network_settings": SMALL},
    "rnd": {"strength": 0.1, "learning_rate": 1e-3, "network_settings": SMALL},
    "novelty": {},
}


def corridor(**signals):
    behavior = PPO | {"reward_signals": {"extrinsic": {}, **signals}}
    return Task("builtin:sparse", {}, behavior, 40_000, num_envs=8)


@pytest.mark.parametrize("name", SIGNALS)
def test_an_intrinsic_reward_leads_to_the_exit(name, tmp_path):
    assert_learns(corridor(**{name: SIGNALS[name]}), tmp_path)


def test_without_one_the_exit_is_never_found(tmp_path):
    assert_stays_below(corridor(), 0.1, tmp_path)
