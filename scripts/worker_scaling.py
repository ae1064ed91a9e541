"""Time ordinary PPO trainings with different numbers of workers, and print a Markdown table.

    python scripts/worker_scaling.py

Each rate is the training loop's steps per second, acting and updates included, from the run's
timers.json. It leaves out start-up, except where rltrain starts workers by its own choice.
"""

import argparse
import json
import logging
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

import rltrain


class Slow(CartPoleEnv):
    """CartPole whose every step also sleeps, or keeps the CPU busy, for a given time."""

    def __init__(self, sleep: float = 0, burn: float = 0) -> None:
        super().__init__()
        self.sleep, self.burn = sleep, burn

    def step(self, action: Any) -> Any:
        if self.sleep:
            time.sleep(self.sleep)
        until = time.thread_time() + self.burn  # CPU time, which does not pass while descheduled
        while time.thread_time() < until:
            sum(range(200))
        return super().step(action)


SLOW = f"gym:{Path(__file__).stem}:Slow-v0"
if __name__ != "__main__":  # imported by that name, in the trainer and in each worker
    gymnasium.register("Slow-v0", Slow, max_episode_steps=500)


class Case(NamedTuple):
    """One row of the table: an environment, two worker counts, and the speed-up to expect."""

    env: str
    env_kwargs: dict[str, float]
    runs: list[tuple[int | None, int]]  # num_workers and steps: the baseline, then its rival
    mark: float
    repeats: int


CASES = {
    "sleep": Case(SLOW, {"sleep": 0.005}, [(1, 1100), (8, 8800)], 6.5, 1),
    "burn": Case(SLOW, {"burn": 0.001}, [(1, 4200), (2, 8400)], 1.6, 2),
    "cartpole": Case("gym:CartPole-v1", {}, [(0, 30000), (None, 30000)], 1, 3),
    "chosen": Case(SLOW, {"burn": 0.001}, [(0, 4200), (None, 12600)], 1, 1),
}


def rate(case: Case, workers: int | None, steps: int, copies: int) -> float:
    env = {"env": case.env, "env_kwargs": case.env_kwargs, "num_envs": copies, "seed": 1}
    hyperparameters = {"buffer_size": 1024, "batch_size": 256}
    with tempfile.TemporaryDirectory() as folder:
        summary = rltrain.train(
            {
                "behaviors": {"Pole": {"max_steps": steps, "hyperparameters": hyperparameters}},
                "env_settings": env | {"num_workers": workers},
                "checkpoint_settings": {"results_dir": folder, "run_id": "run"},
            }
        )
        timers = json.loads(Path(folder, "run", "run_logs", "timers.json").read_bytes())
    return summary["behaviors"]["Pole"]["steps"] / timers["total"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every run's steps")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # these runs are too short to learn, and need not say so
    rate(CASES["cartpole"], 0, 4000, options.copies)  # torch's first update imports much
    print("| Case | Workers | Steps/s | Workers | Steps/s | Ratio | Mark |")
    print("|---|---|---|---|---|---|---|")
    for name in options.cases:
        case = CASES[name]
        runs = [(workers, int(steps * options.scale)) for workers, steps in case.runs]
        # In turns, since a machine's speed drifts.
        rounds = [[rate(case, *run, options.copies) for run in runs] for _ in range(case.repeats)]
        base, rival = map(median, zip(*rounds, strict=True))
        few, many = ("left out" if workers is None else workers for workers, _ in runs)
        cells = name, few, f"{base:,.0f}", many, f"{rival:,.0f}", f"{rival / base:.2f}", case.mark
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
