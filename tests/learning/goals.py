"""Marks on CartPole and Pendulum: the best model, on 20 fresh episodes, for 4 of 5 seeds."""

from typing import NamedTuple

import rltrain
from rltrain.workflows.evaluate import evaluate
from tests.learning.harness import SEEDS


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


def score(goal, behavior, environment, seed, results):
    behavior = behavior | {
        "max_steps": goal.steps,
        "evaluation": {"interval": goal.interval, "episodes": goal.episodes},
        "stop": {"reward": goal.stop},
    }
    summary = rltrain.train(
        {
            "behaviors": {"A": behavior},
            "env_settings": environment | {"env": goal.env, "seed": seed},
            "torch_settings": {"threads": 1},
            "checkpoint_settings": {"results_dir": str(results), "run_id": str(seed)},
        }
    )
    best = results / str(seed) / "A" / "best.onnx"
    reward = evaluate(best, episodes=20, seed=1000 + seed)["A"]["mean_reward"]
    print(f"seed {seed}: {reward:.0f} after {summary['behaviors']['A']['steps']} steps")
    return reward


def assert_reaches(goal, behavior, environment, results):
    verdicts = []
    for seed in SEEDS:
        verdicts.append(score(goal, behavior, environment, seed, results) >= goal.mark)
        assert verdicts.count(False) < 2
        if verdicts.count(True) == 4:
            break
