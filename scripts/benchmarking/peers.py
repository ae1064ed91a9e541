"""The commands of Stable-Baselines3 and SBX, which benchmark_peer.py carries out."""

import json

from rltrain.processes.resources import usable_cores

from .runs import SCRIPTS, Config

NAMES = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}


def commands(python: list[str], library: str, job: Config) -> dict[str, list[str]]:
    """The command for each thread count (1, 2 and 4, as far as there are cores), by its label."""
    script = [*python, str(SCRIPTS / "benchmark_peer.py"), library, json.dumps(job)]
    return {
        f"{NAMES[library]}, {count} thread{'s' * (count > 1)}": [*script, "--threads", str(count)]
        for count in (1, 2, 4)
        if count <= usable_cores()
    }


def same_work(config: Config) -> Config:
    """The job that has the networks, batches and epochs of one of rltrain's workloads."""
    behavior, where = config["default_settings"], config["env_settings"]
    kind, hyper = behavior["trainer_type"], behavior["hyperparameters"]
    settings = {key: hyper[key] for key in ("learning_rate", "batch_size")}
    settings["policy_kwargs"] = {"net_arch": 2 * [behavior["network_settings"]["hidden_units"]]}
    if kind == "ppo":
        settings |= {"n_steps": behavior["time_horizon"], "n_epochs": hyper["num_epoch"]}
    else:
        settings |= {
            "buffer_size": hyper["buffer_size"],
            "learning_starts": hyper["buffer_init_steps"],
            "train_freq": hyper["steps_per_update"],
        }
    return {
        "algorithm": kind.upper(),
        "env": where["env"].removeprefix("gym:"),
        "copies": where["num_envs"],
        "steps": behavior["max_steps"],
        "summary_freq": behavior["summary_freq"],
        "settings": settings,
    }
