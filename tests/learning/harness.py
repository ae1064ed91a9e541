"""When a learner passes a task: 100 evaluation episodes above the mark, on 4 of 5 seeds."""

from typing import NamedTuple

import rltrain
from rltrain.workflows.evaluate import evaluate

SEEDS = range(1, 6)
# The tasks have no time limit, but a deterministic policy may stand still for ever.
LONGEST_EPISODE = 200


class Task(NamedTuple):
    env: str
    env_kwargs: dict
    behavior: dict
    steps: int  # a learner gets twice as many
    mark: float = 0.9
    num_envs: int = 1


class Score(NamedTuple):
    evaluation: float  # of the last policy's best actions, on episodes that chose nothing
    training: float
    steps: int


def score(task, seed, results, stop_early=True):
    behavior = task.behavior | {"max_steps": 2 * task.steps}
    if stop_early:
        behavior["evaluation"] = {"interval": task.steps // 2, "episodes": 100}
        behavior["stop"] = {"reward": task.mark}
    environment = {"env": task.env, "env_kwargs": task.env_kwargs, "num_envs": task.num_envs}
    summary = rltrain.train(
        {
            "behaviors": {"A": behavior},
            "env_settings": environment | {"seed": seed, "max_episode_steps": LONGEST_EPISODE},
            "checkpoint_settings": {"results_dir": str(results), "run_id": str(seed)},
        }
    )["behaviors"]["A"]
    model = results / str(seed) / "A" / "checkpoint.pt"
    [result] = evaluate(model, episodes=100, seed=1000 + seed).values()
    assert result["episodes"] == 100
    found = Score(result["mean_reward"], summary["mean_reward"], summary["steps"])
    print(f"seed {seed}: {found}")
    return found


def assert_learns(task, results):
    passes = 0
    for seed in SEEDS:
        passes += score(task, seed, results).evaluation > task.mark
        if passes == 4:
            break
    assert passes == 4, f"only {passes} of 5 seeds scored above {task.mark}"


def assert_stays_below(task, ceiling, results):
    """On every seed, after all its steps, both with exploration and without."""
    scores = [score(task, seed, results, stop_early=False) for seed in SEEDS]
    assert max(max(each.evaluation, each.training) for each in scores) < ceiling
