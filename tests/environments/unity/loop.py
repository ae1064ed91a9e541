"""A minimal training loop and its settings, for the tests of Unity."""

import socket

import numpy as np

from rltrain.config.settings import EngineSettings, EnvSettings, RunSettings
from rltrain.specs import Actions
from tests.processes.fake_clock import retry


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_settings(build=None, engine=None, **env):
    env = {"env": build and str(build), "seed": 0, "base_port": free_port(), **env}
    return RunSettings(env_settings=EnvSettings(**env), engine_settings=engine or EngineSettings())


def best_actions(steps):
    cue = steps.decisions.observations[-1][:, :1]
    return Actions(cue.copy(), (cue > 0).astype(np.int64))


def drive(environment, until=lambda history: False):
    """Play `Sign` perfectly, and give all the news."""
    history = []
    for _ in retry():
        history.append(environment.poll())
        environment.send([best_actions(steps) for steps in history[-1].steps])
        if until(history):
            return history


def copies_in(history, part="decisions"):
    batches = [getattr(steps, part) for news in history for steps in news.steps]
    return {agent >> 32 for batch in batches for agent in batch.agent.tolist()}
