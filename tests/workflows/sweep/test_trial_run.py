"""Single runs of a sweep, really trained."""

import json

import pytest
import torch

from rltrain.config.behavior import BehaviorSettings
from rltrain.errors import UsageError
from rltrain.workflows.sweep.job import Job
from rltrain.workflows.sweep.trial_run import JobRunner, _in_parts
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build, read_reports

SMALL = {
    "hyperparameters": {"batch_size": 16, "buffer_size": 32},
    "network_settings": {"hidden_units": 8, "num_layers": 1},
    "max_steps": 100,
}


@pytest.fixture
def run(tmp_path):
    def run(env="builtin:simple", overrides=(), **changes):
        config = {"env_settings": {"env": env, "seed": 0}, "default_settings": SMALL}
        fields = {"may_resume": True, "episodes": 2, "behavior": None, "thresholds": {}} | changes
        place = {"results_dir": str(tmp_path), "run_id": "run"}
        return JobRunner().run(Job(config=config, overrides=dict(overrides), **place, **fields))

    return run


def steps_in(folder):
    summary = json.loads((folder / "run/run_logs/summary.json").read_text())
    return [each["steps"] for each in summary["behaviors"].values()]


def test_a_run_is_pruned_at_a_threshold_and_can_resume_from_there(run, tmp_path, capsys):
    pruned = run(thresholds={2: 100.0})
    assert (pruned.score, [*pruned.curve], steps_in(tmp_path)) == (None, [1, 2], [40])
    resumed = run()
    assert ([*resumed.curve], steps_in(tmp_path)) == ([1, 2, 3, 4, 5], [100])
    assert {part: resumed.curve[part] for part in (1, 2)} == pytest.approx(pruned.curve)
    again = run(thresholds={2: 100.0})  # as after a kill between training and the state file
    assert (again.score, again.curve) == (resumed.score, pytest.approx(resumed.curve))
    assert "Resuming" in (tmp_path / "run/run_logs/console.log").read_text()
    assert capsys.readouterr() == ("", "")


def test_self_play_is_scored_by_its_rating(run):
    outcome = run("builtin:duel", {"default_settings.self_play": {"initial_elo": 500}})
    assert outcome.score == outcome.curve[5] == pytest.approx(500, abs=20)


def test_a_statistic_scores_and_prunes_a_run_in_place_of_the_reward(run):
    env = "gym:tests.workflows.test_measures:Laps-v0"
    fuel = {"overrides": {"default_settings.evaluation": {"measure": "fuel", "interval": 20}}}
    pruned = run(env, measure="fuel", thresholds={2: 8.0}, **fuel)
    assert (pruned.score, pruned.curve) == (None, {1: 7, 2: 7})
    resumed = run(env, measure="fuel", **fuel)
    assert (resumed.score, resumed.curve) == (7, dict.fromkeys(range(1, 6), 7))


def test_auto_keeps_its_own_evaluations():
    assert _in_parts(BehaviorSettings(max_steps="auto")).evaluation is None


def test_an_absent_behavior_is_named(run):
    with pytest.raises(UsageError, match="did you mean Simple"):
        run(behavior="Simpel", overrides={"default_settings.max_steps": 1})


def test_a_build_is_scored_in_the_last_lesson_with_its_own_arguments(run, tmp_path):
    build = make_build(tmp_path / "build")
    never = {"behavior": "Sign", "threshold": 99}
    lessons = [{"name": "a", "value": 1, "completion_criteria": never}, {"name": "b", "value": 2}]
    overrides = {
        "environment_parameters.level.curriculum": lessons,
        "env_settings.env_args": ["-arena"],
        "env_settings.base_port": free_port(),
        "engine_settings.no_graphics": True,
    }
    assert -1 <= run(str(build), overrides).score <= 1
    training, scoring = (read_reports(build)[seed] for seed in (0, 500))
    assert (training["parameters"], scoring["parameters"]) == ({"level": [1]}, {"level": [2]})
    assert {"-arena", "-nographics"} <= set(scoring["arguments"])


def body(inputs):
    return torch.nn.Linear(inputs, 4)


def test_an_own_network_is_scored_where_no_run_can_be_recorded(run, tmp_path, monkeypatch):
    (home := tmp_path / "no-folder").touch()
    monkeypatch.setenv("RLTRAIN_HOME", str(home))
    outcome = run(overrides={"default_settings.network_settings.body": f"{__name__}.body"})
    assert outcome.score is not None
