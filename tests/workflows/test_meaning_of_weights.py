"""Stored weights are never read as something else than they were trained as."""

import json
import shutil
import sys

import gymnasium
import numpy as np
import onnx
import pytest
from torch.testing import assert_close

from rltrain.errors import UsageError
from rltrain.workflows.evaluate import evaluate
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import PROBE, Run

RAINBOW = {"trainer_type": "rainbow", "hyperparameters": {"atoms": 5, "buffer_size": 100}}
SMALL = {"network_settings": {"hidden_units": 4}}


class Parts(gymnasium.Env):
    """Sensors and actions of equal shapes, in any order. Its one step pays `pay`."""

    def __init__(self, sensors="ab", actions="xy", pay=1):
        box, self.pay = gymnasium.spaces.Box(-1, 1, (1,)), pay
        self.observation_space = gymnasium.spaces.Dict([(name, box) for name in sensors])
        self.action_space = gymnasium.spaces.Dict([(name, box) for name in actions])

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.observation_space, np.zeros(1, np.float32)), {}

    def step(self, action):
        return self.reset()[0], self.pay, True, False, {}


gymnasium.register("Parts-v0", Parts)


@pytest.mark.parametrize("change", [{"value_max": 7}, {"value_min": -7}, {"atom_spacing": "even"}])
def test_atoms_that_move_are_refused_on_resume_and_learned_anew_otherwise(tmp_path, change):
    old, new = Run(tmp_path, "old", PROBE), Run(tmp_path, "new", PROBE)
    changed = {f"behaviors.A.hyperparameters.{key}": value for key, value in change.items()}
    for run in (old, new):
        run.config["behaviors"]["A"] |= RAINBOW | {"max_steps": 0}
    old.train()

    with pytest.raises(UsageError, match=f"{next(iter(change))} was .* and is now"):
        old.train(changed, resume=True)
    new.train(changed | {"env_settings.seed": 2}, initialize_from="old", max_steps=1)

    assert new.weights(prefix="policy.body") == old.weights(prefix="policy.body")
    assert new.weights(prefix="policy.value.layers.0") != old.weights(
        prefix="policy.value.layers.0"
    )


def test_the_range_of_atoms_may_change_where_there_are_none(tmp_path):
    run = Run(tmp_path, env=PROBE)
    run.config["behaviors"]["A"] |= RAINBOW | {"max_steps": 0}
    plain = {"behaviors.A.hyperparameters.atoms": 1}
    run.train(plain)
    changed = plain | {"behaviors.A.hyperparameters.value_max": 7}
    assert run.train(changed, resume=True)["stopped_because"] == "max_steps"


def test_reward_signals_keep_their_estimates_in_any_order(tmp_path):
    run, new = Run(tmp_path, env=PROBE), Run(tmp_path, "new", PROBE)
    run.train(reward_signals={"extrinsic": {}, "rnd": SMALL})
    shutil.copytree(run.path, (twin := Run(tmp_path, "twin", PROBE)).path)

    run.train(resume=True, max_steps=160, reward_signals={"extrinsic": {}, "rnd": SMALL})
    twin.train(resume=True, max_steps=160, reward_signals={"rnd": SMALL, "extrinsic": {}})
    others = {"curiosity": SMALL, "extrinsic": {}}
    new.train(initialize_from="run", max_steps=0, reward_signals=others)

    assert_close(twin.checkpoint().state, run.checkpoint().state)
    assert list(new.checkpoint().settings.reward_signals) == ["extrinsic", "curiosity"]


def test_a_reward_models_activation_may_not_change_on_resume(tmp_path):
    run = Run(tmp_path, env=PROBE)
    run.train(max_steps=0, reward_signals={"rnd": SMALL})
    relu = {"network_settings": {"hidden_units": 4, "activation": "relu"}}
    with pytest.raises(UsageError, match=r"rnd.network_settings.activation was swish"):
        run.train(resume=True, reward_signals={"rnd": relu})


@pytest.mark.parametrize("change", [{"sensors": "ba"}, {"sensors": "bc"}, {"actions": "yx"}])
def test_sensors_or_actions_that_changed_places_are_refused_to_resume_and_play(tmp_path, change):
    run, changed = Run(tmp_path, env="gym:Parts-v0"), {"env_settings.env_kwargs": change}
    run.train(max_steps=0)
    refused = pytest.raises(UsageError, match=f"the {next(iter(change))} were in the order")
    with refused:
        run.train(changed, resume=True)
    for model in (run.path, run.path / "A.onnx"):
        with refused:
            evaluate(model, overrides=changed)


def test_a_sensor_may_be_renamed_in_its_place(tmp_path):
    run = Run(tmp_path, env="gym:Parts-v0")
    run.train(max_steps=0)
    summary = run.train({"env_settings.env_kwargs.sensors": "ac"}, resume=True, max_steps=5)
    assert summary["behaviors"]["A"]["steps"] == 5


@pytest.mark.parametrize("model", ["", "A", "A/best.pt", "A/best.onnx", "A.onnx"])
def test_eval_plays_the_task_of_the_runs_own_evaluation(tmp_path, model):
    run = Run(tmp_path, env="gym:Parts-v0")
    run.train(max_steps=10, evaluation={"episodes": 1, "env_kwargs": {"pay": 15}})
    assert evaluate(run.path / model, episodes=1)["A"]["mean_reward"] == 15
    chosen = {"env_settings.env_kwargs.pay": 2}
    assert evaluate(run.path / model, episodes=1, overrides=chosen)["A"]["mean_reward"] == 2


def test_eval_plays_an_mlagents_run_in_the_lesson_that_it_had_reached(tmp_path):
    Learner(continuous=0, branches=(2,)).save(tmp_path, lessons={"pay": 1})
    (tmp_path / "configuration.yaml").write_text(
        "behaviors: {A: {trainer_type: ppo}}\n"
        "environment_parameters:\n  pay:\n    curriculum:\n"
        "    - {name: a, value: 2, completion_criteria: &done {behavior: A}}\n"
        "    - {name: b, value: 3, completion_criteria: *done}\n"
        "    - {name: c, value: 4}\n"
    )
    scores = evaluate(tmp_path, episodes=1, overrides={"env_settings.env": PROBE})
    assert scores["A"]["mean_reward"] == 5 * 3


@pytest.mark.parametrize("env", ["gym:planted:CartPole-v1", "pettingzoo:planted"])
def test_a_lone_model_never_chooses_a_module(tmp_path, monkeypatch, env):
    run = Run(tmp_path, env="gym:CartPole-v1")
    run.train(max_steps=0)
    (download := tmp_path / "download").mkdir()
    (download / "planted.py").touch()
    monkeypatch.chdir(download)
    model = onnx.load(run.path / "A.onnx")
    [label] = model.metadata_props
    label.value = json.dumps(json.loads(label.value) | {"env_settings": {"env": env}})
    onnx.save(model, "model.onnx")

    with pytest.raises(UsageError, match="add --import planted"):
        evaluate("model.onnx")

    assert "planted" not in sys.modules


def test_a_checkpoint_chooses_a_module_only_inside_its_run(tmp_path):
    run = Run(tmp_path / "results", env=PROBE)
    run.train(max_steps=0)
    lone = shutil.copy(run.path / "A" / "checkpoint.pt", tmp_path)
    with pytest.raises(UsageError, match="does not get to choose code"):
        evaluate(lone)
    named = evaluate(lone, episodes=1, overrides={"env_settings.env": PROBE})
    assert named == evaluate(run.path / "A" / "checkpoint.pt", episodes=1)
