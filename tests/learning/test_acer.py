"""ACER on the ABC task, with asynchronous workers, and on CartPole with its defaults."""

from itertools import combinations, product
from typing import NamedTuple

import pytest

import rltrain
from rltrain.workflows.evaluate import evaluate
from tests.learning.harness import SEEDS

LSTM = 5  # the horizon that comes with memory, and with a partly observable task


class Setting(NamedTuple):
    continuous: bool
    episodic: bool
    replays: int
    on_policy: bool
    trust_region: bool
    horizon: int

    def __str__(self):
        return "-".join(f"{name}={int(value)}" for name, value in self._asdict().items())


BOTH = False, True
GRID = [
    setting
    for setting in map(Setting._make, product(BOTH, BOTH, (0, 2), BOTH, BOTH, (1, 2, LSTM)))
    if setting.replays or setting.on_policy
]
DOZEN = [
    Setting(False, True, 0, True, True, 1),
    Setting(False, False, 2, False, False, 1),
    Setting(True, True, 2, True, False, 1),
    Setting(True, False, 2, False, True, 1),
    Setting(False, True, 2, False, True, 2),
    Setting(False, False, 2, True, False, 2),
    Setting(True, True, 2, True, True, 2),
    Setting(True, False, 0, True, False, 2),
    Setting(False, True, 2, True, True, LSTM),
    Setting(False, False, 0, True, False, LSTM),
    Setting(True, True, 2, False, False, LSTM),
    Setting(True, False, 2, True, True, LSTM),
]


def test_the_dozen_covers_the_grid_pair_by_pair():
    def pairs(settings):
        return {pair for each in settings for pair in combinations(enumerate(each), 2)}

    assert len(GRID) == 72
    assert len(set(DOZEN) & set(GRID)) == 12
    assert pairs(DOZEN) == pairs(GRID)


def train(behavior, environment, results):
    config = {
        "behaviors": {"A": {"trainer_type": "acer", **behavior}},
        "env_settings": environment,
        "torch_settings": {"threads": 1},
        "checkpoint_settings": {"results_dir": str(results), "run_id": "run"},
    }
    summary = rltrain.train(config)
    return summary["stopped_because"], summary["behaviors"]["A"]["steps"]


def play_abc(setting, workers, results, *, memory=True, steps=100_000):
    """Why the run stopped, and the kept model's mean over five episodes."""
    hidden = setting.horizon == LSTM
    form = {"continuous": setting.continuous, "partially_observable": hidden}
    exam = form | {"deterministic": True}
    network = {"hidden_units": 20, "num_layers": 1}
    if hidden and memory:
        network["memory"] = {"memory_size": 40, "sequence_length": LSTM}
    behavior = {
        "hyperparameters": {
            "batch_size": setting.horizon,  # one window
            "buffer_size": 10_000,
            "buffer_init_steps": 100,
            "learning_rate": 1e-3,
            "optimizer": {"type": "rmsprop"},
            "beta": 1e-5,
            "on_policy": setting.on_policy,
            "replay_ratio": setting.replays,
            "trust_region": 1 if setting.trust_region else None,
        },
        "network_settings": network,
        "reward_signals": {"extrinsic": {"gamma": 0.5}},
        "time_horizon": setting.horizon,
        "max_steps": steps,
        "evaluation": {"interval": 500, "episodes": 5, "env_kwargs": exam},
        "stop": {"reward": 1},
    }
    environment = {
        "env": "builtin:abc",
        "env_kwargs": form | {"episodic": setting.episodic},
        "max_episode_steps": 2,
        "num_envs": workers,
        "num_workers": workers,
        "seed": 1,
    }
    reason, taken = train(behavior, environment, results)
    overrides = {"env_settings.env_kwargs": exam}
    [score] = evaluate(results / "run/A/best.onnx", episodes=5, overrides=overrides).values()
    assert score["episodes"] == 5
    print(f"{setting}, {workers} workers: {score['mean_reward']} after {taken} steps")
    return reason, score["mean_reward"]


@pytest.mark.learn
@pytest.mark.parametrize("setting", DOZEN, ids=str)
def test_two_workers_solve_abc(setting, tmp_path):
    assert play_abc(setting, 2, tmp_path) == ("reward", 1)


@pytest.mark.learn
def test_eight_workers_solve_abc(tmp_path):
    assert play_abc(DOZEN[8], 8, tmp_path) == ("reward", 1)


@pytest.mark.learn
def test_partly_observable_abc_stays_unsolved_without_memory(tmp_path):
    reason, score = play_abc(DOZEN[8], 2, tmp_path, memory=False, steps=10_000)
    assert reason == "max_steps"
    assert score <= 3 / 5  # one of the two shifts, which alternate


@pytest.mark.learn
def test_the_defaults_balance_the_pole_on_four_of_five_seeds(tmp_path):
    behavior = {
        "max_steps": 100_000,
        "evaluation": {"interval": 2500, "episodes": 10},
        "stop": {"reward": 475},  # above the mark, since the evaluation that stops a run is lucky
    }
    verdicts = []
    for seed in SEEDS:
        results = tmp_path / str(seed)
        _, taken = train(behavior, {"env": "gym:CartPole-v1", "seed": seed}, results)
        [score] = evaluate(results / "run/A/best.onnx", episodes=20, seed=1000 + seed).values()
        print(f"seed {seed}: {score['mean_reward']:.0f} after {taken} steps")
        verdicts.append(score["mean_reward"] >= 400)
    assert sum(verdicts) >= 4
