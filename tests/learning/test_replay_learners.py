"""The replay learners on CartPole and Pendulum: 20 fresh episodes at the mark, on 4 of 5 seeds."""

from typing import NamedTuple

import pytest

import rltrain
from rltrain.workflows.evaluate import evaluate
from tests.learning.harness import SEEDS

pytestmark = pytest.mark.learn


class Goal(NamedTuple):
    env: str
    steps: int
    mark: float
    stop: float  # above the mark, since the evaluation that stops a run tends to be a lucky one
    interval: int
    episodes: int = 10


BALANCE = Goal("gym:CartPole-v1", 100_000, 400, 475, 2500)
STAND = Goal("gym:CartPole-v1", 100_000, 200, 240, 1000)
SWING = Goal("gym:Pendulum-v1", 20_000, -250, -200, 1000)
# A delayed actor is half trained for longer, and ten episodes with easy starts would flatter it.
SLOW_SWING = SWING._replace(interval=2000, episodes=30)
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


def score(name, seed, results):
    goal, kind, hyperparameters, network = CASES[name]
    behavior = {
        "trainer_type": kind,
        "hyperparameters": hyperparameters,
        "network_settings": network,
        "max_steps": goal.steps,
        "evaluation": {"interval": goal.interval, "episodes": goal.episodes},
        "stop": {"reward": goal.stop},
    }
    summary = rltrain.train(
        {
            "behaviors": {"A": behavior},
            "env_settings": {"env": goal.env, "seed": seed},
            "torch_settings": {"threads": 1},
            "checkpoint_settings": {"results_dir": str(results), "run_id": str(seed)},
        }
    )
    best = results / str(seed) / "A" / "best.onnx"
    reward = evaluate(best, episodes=20, seed=1000 + seed)["A"]["mean_reward"]
    print(f"{name}, seed {seed}: {reward:.0f} after {summary['behaviors']['A']['steps']} steps")
    return reward


@pytest.mark.parametrize("name", CASES)
def test_it_reaches_its_mark(name, tmp_path):
    verdicts = []
    for seed in SEEDS:
        verdicts.append(score(name, seed, tmp_path) >= CASES[name][0].mark)
        assert verdicts.count(False) < 2
        if verdicts.count(True) == 4:
            break
