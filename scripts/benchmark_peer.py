"""One of benchmark.py's workloads in Stable-Baselines3 or SBX: LIBRARY CONFIG_AS_JSON THREADS."""

import importlib
import json
import sys
import time
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env


class Summaries(BaseCallback):
    """Prints a line after the update that follows each multiple of `period` steps."""

    def __init__(self, period: int) -> None:
        super().__init__()
        self.period, self.due, self.began = period, period, time.perf_counter()

    def _on_rollout_start(self) -> None:
        if (steps := self.model.num_timesteps) >= self.due:
            print(f"Step: {steps}. Time Elapsed: {time.perf_counter() - self.began:.3f} s")
            self.due += self.period

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def peer_settings(behavior: dict[str, Any]) -> dict[str, Any]:
    hyper, width = behavior["hyperparameters"], behavior["network_settings"]["hidden_units"]
    settings = {key: hyper[key] for key in ("learning_rate", "batch_size")}
    settings["policy_kwargs"] = {"net_arch": [width, width]}
    if behavior["trainer_type"] == "ppo":
        return settings | {"n_steps": behavior["time_horizon"], "n_epochs": hyper["num_epoch"]}
    return settings | {
        "buffer_size": hyper["buffer_size"],
        "learning_starts": hyper["buffer_init_steps"],
        "train_freq": hyper["steps_per_update"],
    }


def main(library: str, config_as_json: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    config = json.loads(config_as_json)
    behavior, where = config["default_settings"], config["env_settings"]
    environment = make_vec_env(where["env"].removeprefix("gym:"), where["num_envs"], seed=1)
    algorithm = getattr(importlib.import_module(library), behavior["trainer_type"].upper())
    model = algorithm("MlpPolicy", environment, seed=1, device="cpu", **peer_settings(behavior))
    model.learn(behavior["max_steps"], Summaries(behavior["summary_freq"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
