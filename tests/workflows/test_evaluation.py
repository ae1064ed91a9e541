"""Evaluation while training, the best model, and stopping."""

import itertools
import logging
from types import SimpleNamespace

import gymnasium
import pytest

from rltrain.environments.unity import player_pool
from rltrain.errors import UsageError
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.training.evaluation import stop_conditions
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from rltrain.workflows.evaluate import evaluate
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build, play_in_thread, read_reports
from tests.workflows.runs import PROBE, Run
from tests.workflows.scripted_tasks import Probe

SCORES = "Evaluation/Mean Reward"


class Scripted(Probe):
    """Its episodes have these returns, and then the last for ever."""

    def __init__(self, returns=(0,)):
        super().__init__()
        self.returns = itertools.chain(returns, itertools.repeat(returns[-1]))

    def step(self, action):
        observation, _, ended, *rest = super().step(action)
        return observation, next(self.returns) if ended else 0, ended, *rest


gymnasium.register("Scripted-v0", Scripted)


def scripted(tmp_path, *returns):
    """A run that evaluates every 20 steps, and gets these scores."""
    run = Run(tmp_path, env="gym:Scripted-v0")
    evaluation = {"interval": 20, "episodes": 1, "env_kwargs": {"returns": list(returns)}}
    run.config["behaviors"]["A"] |= {"evaluation": evaluation, "max_steps": 200}
    return run


def replaying(run, kind):
    hyperparameters = {"batch_size": 8, "buffer_size": 60, "buffer_init_steps": 20}
    run.config["behaviors"]["A"] |= {"trainer_type": kind, "hyperparameters": hyperparameters}


@pytest.mark.parametrize("kind", ["ppo", "rainbow", "td3"])
def test_evaluating_changes_nothing_in_training(tmp_path, kind):
    runs = [Run(tmp_path, name, "gym:CartPole-v1") for name in ("off", "on")]
    for run, evaluation in zip(runs, (None, {"interval": 30, "episodes": 2}), strict=True):
        if kind != "ppo":
            replaying(run, kind)
        run.train({"behaviors.A.network_settings.normalize": True}, evaluation=evaluation)
    off, on = runs
    assert [step for step, _ in on.curve(SCORES)] == [30, 60, 90, 100]
    assert on.weights(prefix="") == off.weights(prefix="")
    assert on.curve() == off.curve()
    assert on.checkpoint().progress["random"] == off.checkpoint().progress["random"]


def test_the_best_model_outlives_a_collapse_and_patience_stops_the_run(tmp_path):
    run = scripted(tmp_path, 1, 0, 5, 5, 2, 3, 9)
    summary = run.train(stop={"patience": 3})
    assert (summary["stopped_because"], summary["behaviors"]["A"]["steps"]) == ("patience", 120)
    assert run.curve(SCORES) == [(20, 1), (40, 0), (60, 5), (80, 5), (100, 2), (120, 3)]
    assert run.checkpoint(file="best.pt").progress["steps"] == 60
    assert run.weights(file="best.pt") != run.weights()

    later = Run(tmp_path, "later", PROBE)
    later.train(init_path=str(run.path / "A" / "best.pt"), max_steps=0)
    assert later.weights() == run.weights(file="best.pt")


def test_a_resumed_run_remembers_its_best(tmp_path):
    run = scripted(tmp_path, 1, 5, 2)
    run.train(max_steps=60)
    summary = run.train(resume=True, stop={"patience": 3}, max_steps=200)
    assert (summary["stopped_because"], summary["behaviors"]["A"]["steps"]) == ("patience", 100)
    assert run.checkpoint(file="best.pt").progress["steps"] == 40


def test_a_good_evaluation_stops_the_run_with_its_model(tmp_path):
    run = scripted(tmp_path, 1, 4, 9)
    assert run.train(stop={"reward": 4})["stopped_because"] == "reward"
    assert run.numbered() == [40]
    assert run.files()["A.onnx"] == run.files()["A/best.onnx"]


def test_without_evaluation_a_reward_must_hold_for_a_hundred_episodes(tmp_path):
    run = Run(tmp_path, env="gym:Scripted-v0", returns=[9, 9, 0, 0, 0, 1])
    summary = run.train(stop={"reward": 1}, max_steps=2000)
    assert (summary["stopped_because"], summary["behaviors"]["A"]["episodes"]) == ("reward", 100)


def test_an_early_lessons_score_stops_nothing_and_is_not_the_best(tmp_path):
    run = Run(tmp_path, env=PROBE)
    criteria = {"behavior": "A", "measure": "progress", "threshold": 0.5}
    lessons = [
        {"name": "easy", "value": 3, "completion_criteria": criteria},
        {"name": "hard", "value": 1},
    ]
    run.config["environment_parameters"] = {"pay": {"curriculum": lessons}}
    summary = run.train(evaluation={"interval": 20, "episodes": 2}, stop={"reward": 4})
    assert run.curve(SCORES) == [(20, 15), (40, 15), (60, 5)]
    assert summary["stopped_because"] == "reward"
    assert evaluate(run.path / "A" / "best.pt")["A"]["mean_reward"] == 5


def test_time_runs_out_with_a_last_evaluation(tmp_path, monkeypatch):
    def learn_for_a_while(trainer):
        clock.now = 2.01 * trainer.steps  # so the minute is over at step 30

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(stop_conditions, "time", clock)
    monkeypatch.setattr(OnPolicyTrainer, "learn", learn_for_a_while)
    run = scripted(tmp_path, 1, 2)
    assert run.train(stop={"minutes": 1})["stopped_because"] == "minutes"
    assert run.curve(SCORES) == [(20, 1), (30, 2)]


def test_an_evaluation_that_cannot_work_is_refused_before_training(tmp_path):
    run = Run(tmp_path)
    with pytest.raises(UsageError, match="Check env, env_kwargs"):
        run.train(evaluation={"env_kwargs": {"vectors": 2}})
    assert not run.numbered()


def test_a_build_is_evaluated_in_a_player_of_its_own(tmp_path):
    build = make_build(tmp_path / "build", agents=2)
    run = Run(tmp_path, env=str(build))
    run.config["default_settings"] = run.config.pop("behaviors")["A"]
    run.config["default_settings"]["evaluation"] = {"interval": 50, "episodes": 4}
    run.train({"env_settings.base_port": free_port()})
    assert len(run.curve(SCORES, "Sign")) == 2
    reports = read_reports(build)
    assert len(reports) == 2
    assert not any(each["masked_choices"] for each in reports.values())


def test_in_the_editor_training_episodes_stand_in(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(player_pool, "EDITOR_PORT", free_port())
    player = play_in_thread(player_pool.EDITOR_PORT, agents=1)
    run = Run(tmp_path, env=None)
    run.config["behaviors"] = {"Sign": run.config["behaviors"]["A"]}
    with caplog.at_level(logging.INFO):
        run.train(evaluation={"interval": 100, "episodes": 5})
    player.thread.join(30)
    assert "recent training episodes stand in" in caplog.text
    assert run.curve(SCORES, "Sign") == [
        (100, pytest.approx(sum(player.report["returns"][20:25]) / 5))
    ]
    assert (run.path / "Sign" / "best.onnx").exists()


def test_an_early_lessons_training_episodes_do_not_count_toward_the_mark(tmp_path):
    run = Run(tmp_path, env=PROBE)
    criteria = {"behavior": "A", "measure": "progress", "threshold": 0.8, "require_reset": True}
    lessons = [
        {"name": "easy", "value": 3, "completion_criteria": criteria},
        {"name": "hard", "value": 1},
    ]
    run.config["environment_parameters"] = {"pay": {"curriculum": lessons}}
    summary = run.train(stop={"reward": 10}, max_steps=650)
    assert (summary["stopped_because"], summary["behaviors"]["A"]["mean_reward"]) == (
        "max_steps",
        5,
    )


def test_the_best_checkpoint_holds_its_own_score_for_a_run_that_is_killed_after_it(tmp_path):
    run = scripted(tmp_path, 1, 7, 3)
    run.train(max_steps=60)
    best = read_checkpoint(run.path / "A" / "best.pt")
    assert (best.steps, best.progress["standing"]["best"]) == (40, 7)


def test_a_better_model_that_cannot_be_saved_still_counts_as_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpointer, "save_best", lambda *_: False)
    summary = scripted(tmp_path, 1, 2, 3).train(max_steps=60, stop={"patience": 1})
    assert summary["stopped_because"] == "max_steps"


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("env_settings.max_episode_steps", 50),
        ("behaviors.A.evaluation.wrappers", ["gymnasium.wrappers.RecordEpisodeStatistics"]),
    ],
)
def test_the_best_score_of_another_task_is_forgotten_on_resuming(path, value, tmp_path, caplog):
    run = scripted(tmp_path, 9, 1)
    run.train(max_steps=40)
    run.train({path: value}, resume=True, max_steps=60)
    assert f"changed task: {path.rpartition('.')[2]} was" in caplog.text
    assert read_checkpoint(run.path / "A" / "best.pt").steps == 60


def test_the_best_score_is_kept_if_only_the_task_for_training_has_changed(tmp_path):
    run = scripted(tmp_path, 9, 1)
    run.train(max_steps=40)
    changes = {
        "env_settings.wrappers": ["gymnasium.wrappers.RecordEpisodeStatistics"],
        "behaviors.A.evaluation.wrappers": [],
    }
    run.train(changes, resume=True, max_steps=60)
    assert read_checkpoint(run.path / "A" / "best.pt").steps == 20
