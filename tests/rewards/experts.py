"""Demonstrations made for tests."""

import numpy as np

from rltrain.environments.builtin.environment import BuiltinEnvironment
from rltrain.environments.unity.demo_writer import write_demo
from rltrain.specs import Actions
from rltrain.workflows.record import EpisodeRecorder


def walk_expert(path, sign=1, episodes=20, **env_kwargs):
    """Record `builtin:simple` played toward the goal, or with a `sign` of -1 away from it."""
    environment = BuiltinEnvironment("simple", env_kwargs, copies=[0], seed=0)
    [spec] = environment.specs.values()
    recorder = EpisodeRecorder(spec, episodes, max_episode_steps=100)
    environment.reset()
    for _ in range(5 * episodes + 1):
        [steps] = environment.poll().steps
        way = sign * steps.decisions.observations[0].reshape(1, -1)[:, :1]
        continuous = way.repeat(spec.actions.continuous_size, 1)
        actions = Actions(continuous, np.int64(way > 0).repeat(len(spec.actions.branches), 1))
        recorder.add(steps, actions)
        environment.send([actions])
    with path.open("wb") as file:
        write_demo(file, "Simple", spec, [each.records for each in recorder.episodes], 0.0)
    return str(path)
