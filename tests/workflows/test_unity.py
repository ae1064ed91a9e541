"""Whole runs against the tests' own player."""

import json
from statistics import fmean

import onnxruntime
import pytest

import rltrain
from rltrain.errors import RunError, UsageError
from rltrain.workflows.export import export
from rltrain.workflows.inspect import describe
from tests.environments.unity.player import make_build, read_reports

SIGN = {
    "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 5e-3},
    "network_settings": {"hidden_units": 16, "num_layers": 1},
    "reward_signals": {"extrinsic": {"gamma": 0.5}},
    "max_steps": 5000,
}


def train(tmp_path, build, behaviors, **blocks):
    return rltrain.train(
        {
            "behaviors": behaviors,
            "env_settings": {"env": str(build), "seed": 1, "max_lifetime_restarts": 1},
            "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "run"},
            **blocks,
        }
    )


def test_a_build_is_trained_through_its_lessons_to_a_model(tmp_path):
    build = make_build(tmp_path / "build")
    lessons = [{"name": f"level {value}", "value": value} for value in (1, 2, 3)]
    for lesson, threshold in zip(lessons, (0.1, 0.2), strict=False):
        criteria = {"behavior": "Sign", "measure": "progress", "threshold": threshold}
        lesson["completion_criteria"] = criteria | {"require_reset": threshold == 0.1}

    train(
        tmp_path, build, {"Sign": SIGN}, environment_parameters={"level": {"curriculum": lessons}}
    )

    [report] = read_reports(build).values()
    assert report["parameters"] == {"level": [1, 2, 3]}
    assert (report["resets"], report["masked_choices"]) == (1, 0)
    assert fmean(report["returns"][:100]) < 0.3 < 0.7 < fmean(report["returns"][-100:])
    model = onnxruntime.InferenceSession(tmp_path / "run" / "Sign.onnx")
    assert {"continuous_actions", "discrete_actions"} < {each.name for each in model.get_outputs()}


@pytest.mark.parametrize(
    ("package", "form", "other_package", "other_form"),
    [("2.3.0-exp.3", "barracuda", 4, "sentis"), ("3.0.0", "sentis", 2, "barracuda")],
)
def test_a_run_remembers_its_package(tmp_path, caplog, package, form, other_package, other_form):
    build, run = make_build(tmp_path / "build", package=package, entities=True), tmp_path / "run"
    train(tmp_path, build, {"Sign": SIGN | {"max_steps": 10}})
    export(run, run / "again.onnx")
    export(run, run / "other.onnx", unity_package=other_package)

    assert describe(run / "Sign" / "checkpoint.pt")["unity_package"] == package
    for name, expected in (("Sign", form), ("again", form), ("other", other_form)):
        model = describe(run / f"{name}.onnx")
        assert model["entity_list_form"] == model["metadata"]["entity_list_form"] == expected
    assert "--unity-package" not in caplog.text


def test_a_late_behavior_gets_a_trainer_of_its_own(tmp_path):
    build = make_build(tmp_path / "build", late_step=5)
    behaviors = {"Sign": SIGN | {"max_steps": 100}, "Late": SIGN | {"max_steps": 40}}

    summary = train(tmp_path, build, behaviors)

    assert summary["behaviors"]["Late"]["steps"] == 40
    assert (tmp_path / "run" / "Late.onnx").exists()


def test_a_behavior_that_the_config_lacks_is_refused_with_both_sets_of_names(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)environment: 'Sign'.*config: 'Sing'"):
        train(tmp_path, make_build(tmp_path / "build"), {"Sing": SIGN})


@pytest.mark.parametrize(("fault", "cause"), [("crash", "restart-1.log"), ("nan", "NaN.*'Sign'")])
def test_a_failing_player_ends_the_run_with_its_progress_saved(tmp_path, fault, cause):
    with pytest.raises(RunError, match=cause):
        train(tmp_path, make_build(tmp_path / "build", fault=fault), {"Sign": SIGN})

    summary = json.loads((tmp_path / "run" / "run_logs" / "summary.json").read_text())
    steps = summary["behaviors"]["Sign"]["steps"]
    assert summary["stopped_because"] == "error" and steps > 0
    assert (tmp_path / "run" / "Sign" / f"Sign-{steps}.pt").exists()
