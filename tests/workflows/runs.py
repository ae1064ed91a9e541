"""Short runs, and reading what they leave."""

import json

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rltrain
from rltrain.outputs.checkpoint import read_checkpoint

PROBE = "gym:tests.workflows.scripted_tasks:Probe-v0"


def behavior(**settings):
    return {
        "hyperparameters": {"batch_size": 20, "buffer_size": 40, "num_epoch": 1},
        "network_settings": {"hidden_units": 8},
        "max_steps": 100,
        "summary_freq": 50,
    } | settings


class Run:
    """One results folder. Its behaviour is named A, unless a launch is given others."""

    def __init__(self, results, name="run", env="builtin:simple", **env_kwargs):
        self.path = results / name
        self.config = {
            "behaviors": {"A": behavior()},
            "env_settings": {"env": env, "env_kwargs": env_kwargs, "seed": 1},
            "checkpoint_settings": {"results_dir": str(results), "run_id": name},
        }

    def train(self, overrides=(), **settings):
        """Keywords are settings of the checkpoints, or else of every behaviour."""
        overrides = dict(overrides)
        for key, value in settings.items():
            starts = key in ("resume", "force", "inference", "initialize_from")
            overrides[f"{'checkpoint_settings' if starts else 'behaviors.*'}.{key}"] = value
        return rltrain.train(self.config, overrides=overrides)

    def checkpoint(self, name="A", file="checkpoint.pt"):
        return read_checkpoint(self.path / name / file)

    def weights(self, name="A", file="checkpoint.pt", prefix="policy."):
        state = self.checkpoint(name, file).state
        return torch.cat([state[key].flatten() for key in state if key.startswith(prefix)]).tolist()

    def numbered(self, name="A"):
        return sorted(
            int(path.stem.rpartition("-")[2]) for path in self.path.glob(f"{name}/*-*.pt")
        )

    def log(self, name):
        return json.loads((self.path / "run_logs" / f"{name}.json").read_text())

    def events(self, name="A"):
        return EventAccumulator(str(self.path / name)).Reload()

    def curve(self, tag="Environment/Cumulative Reward", name="A"):
        """As TensorBoard shows it: (step, value) pairs."""
        return [(point.step, point.value) for point in self.events(name).Scalars(tag)]

    def files(self):
        paths = (path for path in self.path.rglob("*") if path.is_file() and path.name != "lock")
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in paths}
