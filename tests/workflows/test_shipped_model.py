"""BEHAVIOR.onnx is the last model, unless an earlier one was better by more than chance."""

import itertools
import shutil

import gymnasium
import pytest

from rltrain.errors import RunError
from rltrain.maths.significance import Score
from rltrain.outputs.checkpoint_lookup import find_checkpoint
from rltrain.training.checkpointing import model_files
from rltrain.training.evaluation.episodes import DEVIATION, MEAN
from rltrain.training.evaluation.evaluator import Evaluator, Played
from rltrain.training.self_play.base import SelfPlay
from tests.workflows.runs import PROBE, Run, behavior
from tests.workflows.scripted_tasks import Probe


class Listed(Probe):
    """Its episodes have these returns, over and over. Each is a success."""

    def __init__(self, returns=(0,)):
        super().__init__()
        self.returns = itertools.cycle(returns)

    def step(self, action):
        observation, _, ended, *_ = super().step(action)
        return observation, next(self.returns) if ended else 0, ended, False, {"is_success": True}


gymnasium.register("Listed-v0", Listed)
COLLAPSE = 50, 51, 52, 1, 2, 3, 1, 2, 3


def evaluated(tmp_path, *returns):
    """A run with evaluations of three episodes at the steps 40, 80 and 120."""
    run = Run(tmp_path, env="gym:Listed-v0")
    evaluation = {"interval": 40, "episodes": 3, "env_kwargs": {"returns": list(returns)}}
    run.config["behaviors"]["A"] |= {"evaluation": evaluation, "max_steps": 120}
    return run


def shipped_step(run, name="A"):
    step, files = find_checkpoint(run.path, name, shipped=True).checkpoint.steps, run.files()
    assert files[f"{name}.onnx"] == files.get(
        f"{name}/{name}-{step}.onnx", files.get("A/best.onnx")
    )
    return step


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = evaluated(tmp_path_factory.mktemp("results"), *COLLAPSE)
    run.train()
    return run


@pytest.fixture
def collapsed(original, tmp_path):
    run = evaluated(tmp_path, *COLLAPSE)
    shutil.copytree(original.path, run.path)
    return run


def test_a_collapse_ships_the_best_model_and_resumes_from_the_last(collapsed):
    assert shipped_step(collapsed) == 40
    assert b"It is the best one, of step 40" in collapsed.files()["run_logs/run.log"]
    collapsed.train({"env_settings.env_kwargs": {}}, resume=True)
    assert (shipped_step(collapsed), collapsed.checkpoint().steps) == (40, 120)
    collapsed.train(resume=True, max_steps=130)  # its evaluation scores 50, 51 and 52 again
    assert shipped_step(collapsed) == 130


def test_a_lucky_evaluation_does_not_displace_the_last_model(tmp_path):
    run = evaluated(tmp_path, 30, 50, 70, 20, 40, 60, 10, 30, 50)
    run.train()
    assert (run.checkpoint(file="best.pt").steps, shipped_step(run)) == (40, 120)


def test_the_best_model_of_an_earlier_lesson_is_not_shipped(tmp_path):
    run = evaluated(tmp_path, *COLLAPSE)
    criteria = {"behavior": "A", "measure": "progress", "threshold": 0.99}
    lessons = [
        {"name": "a", "value": 0, "completion_criteria": criteria},
        {"name": "b", "value": 1},
    ]
    run.train({"environment_parameters.pay": {"curriculum": lessons}})
    assert shipped_step(run) == 120


@pytest.mark.parametrize(("again", "step"), [(9, 40), (1, 80)])
def test_among_other_learners_the_best_model_must_win_again(tmp_path, monkeypatch, again, step):
    play = Evaluator._play

    def scores(evaluator, trainer, evaluation, earlier=None):
        assert play(evaluator, trainer, evaluation, earlier)
        present = 9 if trainer.steps == 40 else 1
        mean = again if earlier else present
        return Played({MEAN: mean, DEVIATION: 0.1}, Score(mean, 0.01, 2))

    monkeypatch.setattr(Evaluator, "_play", scores)
    run = Run(tmp_path, behaviors=["A", "B"], step_size=1)
    evaluation = {"interval": 40, "episodes": 2}
    run.config["behaviors"] = {"A": behavior(evaluation=evaluation), "B": behavior()}
    run.train({"env_settings.max_episode_steps": 5}, max_steps=80)
    assert shipped_step(run) == step


@pytest.mark.parametrize(
    "change",
    [
        {"behaviors.A.evaluation.measure": "success"},
        {"env_settings.env": "python:tests.workflows.test_shipped_model:Listed"},
        {"environment_parameters.pay": 2, "env_settings.max_episode_steps": 9},
    ],
)
def test_another_measure_or_task_starts_a_new_record_and_keeps_the_old(collapsed, change):
    before = collapsed.files()
    collapsed.train(change, resume=True, max_steps=130)
    after = collapsed.files()
    for name in ("A/best.pt", "A/best.onnx", "configuration.yaml"):
        assert after[f"run_logs/backup/{name}"] == before[name]
    assert collapsed.checkpoint(file="best.pt").steps == shipped_step(collapsed) == 130


@pytest.fixture
def unrated(tmp_path, monkeypatch):
    """A run of self-play whose rating is void after 30 steps."""
    void = property(lambda side: side.learner.steps > 30, lambda *_: None)
    monkeypatch.setattr(SelfPlay, "rating_is_void", void, raising=False)
    run = Run(tmp_path, env="builtin:duel")
    rated = behavior(self_play={}, evaluation={"interval": 20}, stop={"patience": 2})
    run.config["behaviors"] = {"Duel": rated}
    return run


def test_a_void_rating_leaves_no_best_model_and_tries_no_patience(unrated):
    assert unrated.train()["stopped_because"] == "max_steps"
    best = [name for name in unrated.files() if name.endswith("best.pt")]
    assert best == ["run_logs/backup/Duel/best.pt"]


def test_a_lesson_that_waits_for_a_void_rating_ends_the_run_saved(unrated):
    criteria = {"behavior": "Duel", "measure": "elo", "threshold": 2000}
    lessons = [
        {"name": "a", "value": 0, "completion_criteria": criteria},
        {"name": "b", "value": 1},
    ]
    with pytest.raises(RunError, match="another measure"):
        unrated.train({"environment_parameters.level": {"curriculum": lessons}})
    assert 40 < unrated.checkpoint("Duel").steps < 50


def fail_exports(monkeypatch, from_step):
    export = model_files.checked_model

    def failing(checkpoint, *rest):
        if checkpoint.steps >= from_step:
            raise RunError("Cannot export A: an odd layer")
        return export(checkpoint, *rest)

    monkeypatch.setattr(model_files, "checked_model", failing)


def test_a_run_that_ends_without_its_model_fails_and_leaves_no_older_one(tmp_path, monkeypatch):
    fail_exports(monkeypatch, from_step=80)
    run = evaluated(tmp_path, 1, 1, 1, 2, 2, 2)
    with pytest.raises(RunError, match=r"without the model of A.*an odd layer"):
        run.train(max_steps=80)
    assert [name for name in run.files() if name.endswith(".onnx")] == []
    assert run.checkpoint().steps == 80 and "an odd layer" in run.log("summary")["error"]


def test_a_network_without_an_export_trains_only_if_no_model_is_required(tmp_path, monkeypatch):
    fail_exports(monkeypatch, from_step=0)
    run = Run(tmp_path, env=PROBE)
    with pytest.raises(RunError, match="require_onnx"):
        run.train()
    assert run.numbered() == []
    run.train({"checkpoint_settings.require_onnx": False})
    assert run.numbered() == [100]
