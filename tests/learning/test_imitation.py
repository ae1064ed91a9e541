"""ML-Agents' tasks with a recorded expert, and tasks that GAIL or cloning must solve alone."""

import pytest

import rltrain
from rltrain.workflows.record import record
from tests.learning.harness import Task, assert_learns, assert_stays_below
from tests.rewards.experts import walk_expert

pytestmark = pytest.mark.learn

CONTINUOUS, DISCRETE, IMAGE = {"continuous": 1}, {"branches": 1}, {"vectors": 0, "images": 1}


def ppo(rate=5e-3):
    schedules = {"beta_schedule": "linear", "epsilon_schedule": "linear"}
    hyper = {"learning_rate": rate, "learning_rate_schedule": "constant", **schedules}
    return {
        "hyperparameters": hyper | {"batch_size": 16, "buffer_size": 64},
        "network_settings": {"num_layers": 1, "hidden_units": 32},
    }


def sac(rate=5e-3, batch=8):
    hyper = {"buffer_size": 5000, "buffer_init_steps": 100, "tau": 0.01, "init_entcoef": 0.01}
    return {
        "trainer_type": "sac",
        "hyperparameters": hyper | {"learning_rate": rate, "batch_size": batch},
        "network_settings": {"num_layers": 1, "hidden_units": 16},
    }


ROWS = {  # the task, the learner, its steps, those of cloning, GAIL's gamma, the step size
    "ppo": (CONTINUOUS, ppo(), 500, 1000, 0.99, 0.2),
    "sac": (DISCRETE, sac(), 500, 1000, 0.99, 0.2),
    "ppo with an image": (DISCRETE | IMAGE, ppo(1e-3), 1000, 1500, 0.8, 0.3),
    "sac with an image": (CONTINUOUS | IMAGE, sac(3e-4, 16), 500, 1000, 0.99, 0.2),
}


@pytest.mark.parametrize("name", ROWS)
def test_it_learns_from_a_recorded_expert(name, tmp_path):
    keywords, learner, steps, cloning_steps, gamma, step_size = ROWS[name]
    demo = walk_expert(tmp_path / "expert.demo", **keywords)
    behavior = learner | {
        "reward_signals": {"gail": {"demo_path": demo, "gamma": gamma}},
        "behavioral_cloning": {"demo_path": demo, "steps": cloning_steps},
    }
    task = Task("builtin:simple", keywords | {"step_size": step_size}, behavior, steps)
    assert_learns(task, tmp_path)


ALONE = {
    "ppo": (DISCRETE, ppo(1e-3), 1500, False),
    "sac with vail": (CONTINUOUS, sac(), 1000, True),
}


def gail_alone(name, sign, folder):
    """The expert ends each episode as soon as can be, so a bonus for surviving cannot pass."""
    keywords, learner, steps, vail = ALONE[name]
    gail = {
        "demo_path": walk_expert(folder / "expert.demo", sign, **keywords),
        "use_actions": True,
        "use_vail": vail,
        "gamma": 0.5,  # or lingering pays nearly as well as imitating
        "learning_rate": 1e-3,
        "network_settings": {"hidden_units": 32},
    }
    return Task("builtin:simple", keywords, learner | {"reward_signals": {"gail": gail}}, steps)


@pytest.mark.parametrize("name", ALONE)
def test_gail_alone_teaches_the_way_to_the_goal(name, tmp_path):
    assert_learns(gail_alone(name, 1, tmp_path), tmp_path)


def test_a_wrong_expert_teaches_the_wrong_way(tmp_path):
    assert_stays_below(gail_alone("ppo", -1, tmp_path), -0.9, tmp_path)


def test_cloning_alone_balances_the_pole(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.learning.harness.LONGEST_EPISODE", 500)
    hyper = {"batch_size": 64, "buffer_size": 512, "learning_rate": 1e-3}
    learner = {"hyperparameters": hyper, "network_settings": {"hidden_units": 32}}
    judged = {"evaluation": {"interval": 5000, "episodes": 20}, "stop": {"reward": 490}}
    summary = rltrain.train(
        {
            "behaviors": {"A": learner | judged},
            "env_settings": {"env": "gym:CartPole-v1", "num_envs": 8, "seed": 0},
            "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "expert"},
        }
    )
    assert summary["stopped_because"] == "reward"
    record(tmp_path / "expert", tmp_path / "expert.demo")

    unpaid = learner | {"reward_signals": {"extrinsic": {"strength": 0}}}
    cloning = unpaid | {"behavioral_cloning": {"demo_path": str(tmp_path / "expert.demo")}}
    task = Task("gym:CartPole-v1", {}, cloning, 5000, mark=400, num_envs=8)
    assert_learns(task, tmp_path / "cloned")
    assert_stays_below(task._replace(behavior=unpaid), 400, tmp_path / "control")
