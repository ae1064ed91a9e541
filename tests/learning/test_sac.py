"""ML-Agents' own tasks, settings and marks for SAC."""

import pytest

from tests.learning.harness import assert_learns, assert_stays_below
from tests.learning.test_ppo import walk
from tests.workflows.runs import Run

pytestmark = pytest.mark.learn

MEMORY = {"memory": {"memory_size": 16, "sequence_length": 16}}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """These tests run side by side, and threads that share a core spin for each other."""
    monkeypatch.setattr("rltrain.training.hardware.MOST_THREADS", 1)


def sac(rate=5e-3, batch=8, buffer=5000, warm_up=100, steps_per_update=1, **network):
    return {
        "trainer_type": "sac",
        "hyperparameters": {
            "learning_rate": rate,
            "batch_size": batch,
            "buffer_size": buffer,
            "buffer_init_steps": warm_up,
            "steps_per_update": steps_per_update,
            "tau": 0.01,
            "init_entcoef": 0.01,
        },
        "network_settings": {"num_layers": 1, "hidden_units": 16, **network},
    }


def remembering(**network):
    return sac(3e-4, 256, warm_up=1000, steps_per_update=2, **network)


TASKS = {
    "continuous": walk(1, 0, sac(), 1000),
    "two branches": walk(0, 2, sac(warm_up=2000), 3000, 0.8, step_size=0.8),
    "hybrid": walk(2, 1, sac(batch=256, buffer=50_000, warm_up=0), 4000, step_size=0.8),
    "entity list": walk(0, 1, sac(3e-4, 16), 1000, vectors=0, entity_lists=1),
    "hybrid with an image": walk(1, 1, sac(3e-4, 128, 50_000), 3000, vectors=0, images=1),
    "memory": walk(0, 1, remembering(**MEMORY), 4000, env="builtin:memory"),
    "hybrid memory": walk(1, 1, remembering(**MEMORY), 4000, env="builtin:memory", step_size=0.5),
}


@pytest.mark.parametrize("name", TASKS)
def test_it_learns(name, tmp_path):
    assert_learns(TASKS[name], tmp_path)


def test_the_memory_task_cannot_be_learned_without_memory(tmp_path):
    assert_stays_below(TASKS["memory"]._replace(behavior=remembering()), 0.75, tmp_path)


def test_the_reward_does_not_dip_after_a_resume(tmp_path):
    run = Run(tmp_path)
    run.config["behaviors"]["A"] = sac() | {"summary_freq": 100}
    run.config["behaviors"]["A"]["hyperparameters"]["save_replay_buffer"] = True
    run.train(max_steps=1500)
    run.train(max_steps=2500, resume=True)
    assert min(reward for step, reward in run.curve() if step >= 1500) > 0.9
