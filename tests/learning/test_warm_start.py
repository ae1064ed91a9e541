"""An agent that is carried into a scene with a new sensor learns it sooner than a new agent."""

from statistics import median

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete

import rltrain
from tests.learning.harness import SEEDS

pytestmark = pytest.mark.learn

LOCKS, CHOICES, MOST_STEPS = 4, 4, 30_000
TRAINERS = {
    "ppo": {"batch_size": 64, "buffer_size": 256, "learning_rate": 1e-3, "beta": 0.02},
    "flash_sac": {"batch_size": 64, "buffer_init_steps": 500, "steps_per_update": 8},
}


class Vault(gymnasium.Env):
    """Four locks each open to the action that they show, and a wrong one ends the episode.

    Then one of two chests pays 1. Only the sensor `sign` tells which, so 0.5 is best without it.
    """

    def __init__(self, sign=None):
        sensors = {"lock": Discrete(CHOICES + 1)} | ({"sign": Discrete(2)} if sign else {})
        self.observation_space, self.action_space, self.sign = (
            Dict(sensors),
            Discrete(CHOICES),
            sign,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.locks = [*self.np_random.integers(CHOICES, size=LOCKS), CHOICES]
        self.chest, noise = self.np_random.integers(2, size=2)
        self.shown = {"sign": self.chest if self.sign == "true" else noise} if self.sign else {}
        return self.shown | {"lock": self.locks[0]}, {}

    def step(self, action):
        if action == (lock := self.locks[0]):
            self.locks.pop(0)
        pay = float(lock == CHOICES and action % 2 == self.chest)
        return self.shown | {"lock": self.locks[0]}, pay, action != lock, False, {}


def steps_to(mark, trainer, seed, results, run_id, sign=None, start=None):
    behavior = {
        "trainer_type": trainer,
        "hyperparameters": TRAINERS[trainer] | {"learning_rate_schedule": "constant"},
        "network_settings": {"hidden_units": 32, "num_layers": 1},
        "max_steps": MOST_STEPS,
        "evaluation": {"interval": 500, "episodes": 200},
        "stop": {"reward": mark},
    }
    env = {"env": f"python:{__name__}:Vault", "env_kwargs": {"sign": sign}, "num_envs": 8}
    folder = {"results_dir": str(results / str(seed)), "run_id": run_id, "initialize_from": start}
    config = {"behaviors": {"A": behavior}, "env_settings": env | {"seed": seed, "num_workers": 0}}
    summary = rltrain.train(config | {"checkpoint_settings": folder})
    return summary["behaviors"]["A"]["steps"] if summary["stopped_because"] == "reward" else np.inf


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_carried_agent_learns_to_read_a_new_sensor_sooner_than_a_new_agent(trainer, tmp_path):
    carried, fresh = [], []
    for seed in SEEDS:
        assert steps_to(0.45, trainer, seed, tmp_path, "blind") < np.inf
        carried.append(steps_to(0.85, trainer, seed, tmp_path, "carried", "true", "blind"))
        fresh.append(steps_to(0.85, trainer, seed, tmp_path, "fresh", "true"))
    print(f"{trainer}: carried {carried}, fresh {fresh}")
    assert max(carried) < np.inf
    assert median(carried) < median(fresh)
    assert steps_to(0.85, trainer, seed, tmp_path, "control", "noise", "blind") == np.inf
