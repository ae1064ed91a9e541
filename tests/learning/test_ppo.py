"""ML-Agents' own tasks, settings and marks for PPO, and two tasks for what those leave out."""

import numpy as np
import pytest

from rltrain.environments.builtin.environment import BuiltinEnvironment
from rltrain.errors import RunError
from rltrain.specs import Actions
from rltrain.training.actor import Actor
from tests.learning.harness import Task, assert_learns, assert_stays_below, score

pytestmark = pytest.mark.learn

MEMORY = {"memory": {"memory_size": 16, "sequence_length": 64}}


def ppo(rate=5e-3, batch=16, buffer=64, shared_critic=False, max_kl=None, **network):
    return {
        "hyperparameters": {
            "learning_rate": rate,
            "learning_rate_schedule": "constant",
            "beta_schedule": "linear",
            "epsilon_schedule": "linear",
            "batch_size": batch,
            "buffer_size": buffer,
            "shared_critic": shared_critic,
            **({"max_kl": max_kl} if max_kl else {}),
        },
        "network_settings": {"num_layers": 1, "hidden_units": 32, **network},
    }


def walk(continuous, branches, behavior, steps, mark=0.9, env="builtin:simple", **keywords):
    actions = {"continuous": continuous, "branches": branches}
    return Task(env, actions | keywords, behavior, steps, mark)


def encoder(kind, shape, images=1):
    behavior = ppo(3e-4, hidden_units=16, vis_encode_type=kind)
    return walk(
        0, 1, behavior, 900, 0.5, step_size=0.5, vectors=0, images=images, image_shape=shape
    )


TASKS = {
    "continuous": walk(1, 0, ppo(), 3000),
    "limited rate": walk(2, 0, ppo(max_kl=0.03), 6000),
    "two branches": walk(0, 2, ppo(batch=64, buffer=640), 10_000, step_size=0.8),
    "hybrid": walk(2, 1, ppo(1e-3, 64, 1024), 10_000, step_size=0.8),
    "image": walk(0, 1, ppo(3e-4, shared_critic=True), 3000, vectors=0, images=1),
    "hybrid with two images": walk(1, 1, ppo(1e-4, 64, 1024), 8000, vectors=0, images=2),
    "resnet": encoder("resnet", [3, 36, 36]),
    "nature_cnn": encoder("nature_cnn", [3, 36, 36]),
    "match3": encoder("match3", [5, 5, 5], images=2),
    "entity lists": walk(0, 1, ppo(3e-4), 3000, vectors=0, entity_lists=2),
    "goal": walk(1, 0, ppo(3e-4), 3000, entity_lists=1, goal=True),
    "memory": walk(0, 1, ppo(1e-3, 64, 128, **MEMORY), 6000, env="builtin:memory"),
    "hybrid memory": walk(
        1, 1, ppo(1e-3, 64, 512, **MEMORY), 5000, env="builtin:memory", step_size=0.5
    ),
    "masks": Task("builtin:masks", {}, ppo(batch=64, buffer=256), 10_000),
    "crowd": Task("builtin:crowd", {}, ppo(batch=64, buffer=256), 3000, num_envs=4),
}


@pytest.mark.parametrize("name", TASKS)
def test_it_learns(name, tmp_path):
    assert_learns(TASKS[name], tmp_path)


def test_the_memory_task_cannot_be_learned_without_memory(tmp_path):
    # Once blind, the best action is one direction whatever the goal, which earns about 0. Only a
    # random walk comes near the ceiling, so it is the training score that could break it.
    assert_stays_below(TASKS["memory"]._replace(behavior=ppo(1e-3, 64, 128)), 0.75, tmp_path)


def test_the_crowd_task_cannot_be_learned_with_its_agents_mixed_up(tmp_path, monkeypatch):
    send = BuiltinEnvironment.send

    def send_to_neighbors(self, actions):
        send(self, [Actions(*(np.roll(part, 1, 0) for part in each)) for each in actions])

    monkeypatch.setattr(BuiltinEnvironment, "send", send_to_neighbors)
    assert_stays_below(TASKS["crowd"], 0.5, tmp_path)


def test_the_masks_task_cannot_be_played_without_its_masks(tmp_path, monkeypatch):
    step = Actor.step

    def step_unmasked(self, steps, *others):
        decisions = steps.decisions._replace(mask=np.ones_like(steps.decisions.mask))
        return step(self, steps._replace(decisions=decisions), *others)

    monkeypatch.setattr(Actor, "step", step_unmasked)
    with pytest.raises(RunError, match="ignores action masks"):
        score(TASKS["masks"], 1, tmp_path)
