"""Runs that start from the agent of another scene, network or trainer."""

import logging
import re
import shlex

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rltrain.environments.builtin.simple import Simple
from rltrain.environments.unity.image_order import player_metadata
from rltrain.errors import UsageError
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec
from rltrain.workflows.evaluate import evaluate
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import Run

CUES = f"python:{__name__}:Cues"
QUICK = {"batch_size": 32, "buffer_size": 64, "num_epoch": 4, "learning_rate": 0.01}


class Cues(gymnasium.Env):
    """Pays 1 for naming the cue, in episodes of one step. Each other sensor shows 5."""

    def __init__(self, others=("level",), choices=3):
        self.observation_space = Dict({x: Box(0, 5, (1,)) for x in others} | {"cue": Discrete(3)})
        self.action_space, self.others = Discrete(choices), dict.fromkeys(others, np.float32([5]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return self.others | {"cue": self.cue}, {}

    def step(self, action):
        return self.others | {"cue": self.cue}, float(action == self.cue), True, False, {}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=CUES)
    run.train(hyperparameters=QUICK, max_steps=1000)
    assert score(run) == 1
    return run.path.parent


def score(run):
    return evaluate(run.path, episodes=30)["A"]["mean_reward"]


def test_a_changed_scene_is_refused_a_resume_and_keeps_its_skill_by_the_command_given(
    results, caplog
):
    caplog.set_level(logging.INFO, "rltrain")
    scene = {"others": ["added"], "choices": 4}
    with pytest.raises(UsageError, match="in place of --resume") as raised:
        Run(results, env=CUES, **scene).train(resume=True)
    _, source, _, name = shlex.split(str(raised.value).rpartition("give ")[2])

    new, memory = Run(results, name, CUES, **scene), {"memory_size": 4, "sequence_length": 2}
    network = {"hidden_units": 12, "memory": memory}
    with pytest.raises(UsageError, match=r"added.* is new, and .*level.* is gone"):
        new.train(initialize_from=source, network_settings=network, max_steps=0)
    assert not list(new.path.glob("*/*.pt"))
    hints = {"sensors": {"added": {"new": True}}}
    new.train(initialize_from=source, network_settings=network, max_steps=0, carry_over=hints)
    assert score(new) == 1
    assert re.search(
        r"Kept: sensor .*cue.* Added: .*added.*, 1 choice\. Dropped: .*level", caplog.text
    )
    assert "teaches" not in caplog.text
    assert new.train(resume=True, max_steps=100)["behaviors"]["A"]["gradient_steps"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("deeper", {"initialize_from": "run", "network_settings": {"hidden_units": [9, 9, 9]}}),
        (
            "model",
            {"init_path": "run/A.onnx", "network_settings": {"memory": {"sequence_length": 2}}},
        ),
        ("dqn", {"initialize_from": "run", "trainer_type": "dqn", "network_settings": {}}),
    ],
)
def test_the_earlier_policy_teaches_where_weights_cannot_carry_over(
    name, settings, results, monkeypatch
):
    monkeypatch.chdir(results)
    still = {
        "hyperparameters": {"learning_rate": 0, "buffer_size": 2000},
        "max_steps": 1300 if name == "deeper" else 700,
    }
    taught, control = (
        Run(results, name + end, CUES, others=["added", "level"]) for end in ("", "-control")
    )
    monkeypatch.setattr("rltrain.algorithms.distillation.LEARNING_RATE", 0.01)
    taught.train(**still, **settings)
    control.train(**still | {"max_steps": 1}, **settings, carry_over={"teaching_steps": 0})
    assert score(taught) == 1 > score(control)


def test_a_checkpoint_of_ml_agents_is_carried_into_a_scene_with_more_values(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    Learner([(3,)], branches=[3]).save(tmp_path / "old", "A", steps=1)
    runs = [Run(tmp_path, str(n), CUES, others=["zeta"] * n) for n in (0, 1)]
    for run in runs:
        run.train(
            initialize_from="old",
            network_settings={"hidden_units": 8},
            max_steps=0,
        )
    old, new = (run.checkpoint().state["policy.body.layers.0.weight"] for run in runs)
    assert new[:, :3].equal(old) and not new[:, 3].any()
    assert "They are taken to be observation['cue'] [3]" in caplog.text


def test_ppo_is_not_taught_when_only_its_critic_is_new(results, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    signals = {"extrinsic": {}, "rnd": {}}
    Run(results, "curious", CUES).train(initialize_from="run", reward_signals=signals, max_steps=1)
    assert "critic cannot carry over" in caplog.text and "teaches" not in caplog.text


def test_the_steps_before_a_change_count_for_exploration_after_a_resume(results):
    run = Run(results, "resumed", CUES, choices=4)
    run.train(initialize_from="run", max_steps=1)
    run.train(resume=True, max_steps=2)
    assert run.checkpoint().progress["earlier_steps"] == 1000


def test_a_module_that_the_config_no_longer_names_is_neither_imported_nor_ignored(tmp_path):
    Run(tmp_path, env=CUES).train(network_settings={"body": "torch.nn.Identity"}, max_steps=0)
    with pytest.raises(UsageError, match="which this config does not name"):
        Run(tmp_path, "new", CUES).train(initialize_from="run")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"init_path": "run/A.onnx", "max_steps": 0}, "With max_steps 0, A would play untrained"),
        ({"init_path": "run/A.onnx", "inference": True}, "Under --inference, A would play"),
        ({"initialize_from": "run", "max_steps": 0}, "cannot carry over: it has other layers"),
        (
            {"initialize_from": "run", "trainer_type": "a3c", "hyperparameters": {}},
            "cannot teach A while its workers",
        ),
    ],
)
def test_teaching_that_cannot_happen_is_refused(settings, cause, results, monkeypatch):
    monkeypatch.chdir(results)
    run = Run(results, "refused", CUES)
    workers = {"env_settings.num_workers": 1} if "trainer_type" in settings else {}
    with pytest.raises(UsageError, match=cause):
        run.train(workers, network_settings={"num_layers": 1}, **settings)
    assert not list(run.path.glob("*/*.pt"))


def test_an_agent_is_protected_in_an_unchanged_scene_too(tmp_path):
    hyper = {"batch_size": 4, "steps_per_update": 10}
    old, new = (Run(tmp_path, name, CUES) for name in ("old", "new"))
    old.train(trainer_type="sac", hyperparameters=hyper, max_steps=30)
    new.train(trainer_type="sac", hyperparameters=hyper, initialize_from="old", max_steps=200)
    progress = new.checkpoint().progress
    actor = progress["protection"]["actor_optimizer"]
    assert progress["earlier_steps"] == 30
    assert actor["ramp"] == (19, 200)  # from step 20, a tenth of max_steps
    assert actor["anchor"].tolist() == old.weights()


def test_new_critics_do_not_mislead_a_policy_of_ml_agents(tmp_path):
    run = Run(tmp_path, env=CUES, others=[])
    Learner([(3,)], continuous=0, branches=[3]).save(run.path, "A", steps=50_000)
    run.train(trainer_type="sac", hyperparameters={}, resume=True, max_steps=0)
    assert run.checkpoint().progress["distillation"]["first_step"] == 50_000


def test_a_renamed_behavior_is_refused_under_default_settings_too(tmp_path):
    Run(tmp_path, behaviors=["A"]).train(max_steps=0)
    new = Run(tmp_path, "new", behaviors=["Renamed"])
    new.config["default_settings"] = new.config.pop("behaviors")["A"]
    with pytest.raises(UsageError, match="If 'A' was renamed"):
        new.train(initialize_from="run")


@pytest.mark.parametrize(
    ("name", "start"), [("old", {"resume": True}), ("new", {"initialize_from": "old"})]
)
def test_weights_of_ml_agents_are_refused_other_images(name, start, tmp_path, monkeypatch):
    grid = ObservationSpec("grid", (2, 20, 20))
    spec = BehaviorSpec((grid,), ActionSpec(1), player_metadata("3.0.0", None))
    monkeypatch.setattr(Simple, "specs", lambda self: {"Simple": spec})
    Learner([grid.shape]).save(tmp_path / "old")
    run = Run(tmp_path, name)
    with pytest.raises(UsageError, match="float_image_order to chw"):
        run.train(**start)
