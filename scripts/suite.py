"""Train the suite's tasks on the configs that `rltrain init --prefer steps` writes.

    python scripts/suite.py
    python scripts/suite.py Pendulum Acrobot --updates 5000

It needs gymnasium[box2d,mujoco], gymnasium-robotics, minigrid, minatar and popgym. Finished runs
are kept, so it can be stopped and started again. It prints a table of the scores.
"""

import argparse
import math
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import yaml
from gymnasium.spaces import Box, Discrete, Tuple
from gymnasium.wrappers import TransformAction
from scores import kept_or_new, number

from rltrain.workflows.init import first_config

SEEDS = range(101, 106)  # settings were chosen on seeds below 100


def hybrid_lander():
    """LunarLander with a continuous main engine, and a choice of side engine."""
    actions = Tuple([Box(-1, 1, (1,)), Discrete(3)])
    lander = gymnasium.make("LunarLander-v3", continuous=True)
    return TransformAction(lander, lambda x: np.float32([x[0][0], x[1] - 1]), actions)


def door_key():
    from minigrid.wrappers import ImgObsWrapper

    grid = ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))
    codes = gymnasium.wrappers.DtypeObservation(grid, np.float32)
    return gymnasium.wrappers.FlattenObservation(codes)


def space_invaders():
    game = import_module("minatar.gym").BaseEnv("space_invaders", use_minimal_action_set=True)
    return gymnasium.wrappers.DtypeObservation(game, np.float32)


for make in (hybrid_lander, door_key, space_invaders):
    gymnasium.register(f"{make.__name__}-v0", make)


class Task(NamedTuple):
    env: str
    steps: int
    reference: str
    mark: float | None = None
    memory: bool = False
    hindsight: bool = False


TASKS = {
    "Pendulum": Task("Pendulum-v1", 20_000, "SAC \N{MINUS SIGN}157", -175),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 50_000, "SAC 94.7", 90),
    "Acrobot": Task("Acrobot-v1", 100_000, "DQN \N{MINUS SIGN}76.6", -90),
    "LunarLander": Task("LunarLander-v3", 100_000, "DQN 154", 200),
    "HybridLander": Task("hybrid_lander-v0", 100_000, ""),
    "HalfCheetah": Task("HalfCheetah-v5", 50_000, "SAC 4,212", 5500),
    "Hopper": Task("Hopper-v5", 50_000, "SAC 530", 1400),
    "SpaceInvaders": Task("space_invaders-v0", 100_000, ""),
    "DoorKey": Task("door_key-v0", 100_000, "PPO 0.964", 0.9),
    "PositionOnlyCartPole": Task(
        "popgym:popgym-PositionOnlyCartPoleEasy-v0", 100_000, "", memory=True
    ),
    "FetchReach": Task("gymnasium_robotics:FetchReach-v4", 20_000, "", 0.95, hindsight=True),
}


def config_for(task: Task, most_updates: int | None) -> dict[str, Any]:
    text = first_config({"env_settings.env": f"gym:{task.env}"}, "steps", memory=task.memory)
    config = yaml.safe_load(text)
    (behavior,) = config["behaviors"].values()
    behavior["max_steps"], hyper = task.steps, behavior["hyperparameters"]
    if task.hindsight:
        hyper["hindsight"] = {}
    if most_updates:
        hyper["steps_per_update"] = max(
            hyper["steps_per_update"], math.ceil(task.steps / most_updates)
        )
    return config


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", help=f"all by default: {', '.join(TASKS)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument(
        "--updates", type=int, help="raise steps_per_update to make at most so many"
    )
    parser.add_argument("--results-dir", type=Path, default=Path("results", "suite"))
    options = parser.parse_args()
    if unknown := set(options.tasks) - TASKS.keys():
        parser.error(f"no task is named {min(unknown)}; there are {', '.join(TASKS)}")
    print("| Task | Steps | Steps per update | Each seed | Median | Mark | Reference |")
    print("|---|---|---|---|---|---|---|")
    for name in options.tasks or TASKS:
        task = TASKS[name]
        config = config_for(task, options.updates)
        (behavior,) = config["behaviors"].values()
        steps_per_update = behavior["hyperparameters"]["steps_per_update"]
        run = f"{name}-every-{steps_per_update}"
        scores = [
            kept_or_new(run, config, seed, options.results_dir).score for seed in options.seeds
        ]
        cells = [
            name,
            f"{task.steps // 1000}k",
            str(steps_per_update),
            " / ".join(map(number, scores)),
            f"**{number(median(scores))}**",
            "" if task.mark is None else number(task.mark),
            task.reference,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
