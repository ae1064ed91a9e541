"""Runs with `max_steps: auto`, on a task whose rewards follow a script."""

import logging
from types import SimpleNamespace

import gymnasium
import pytest
from gymnasium.wrappers import TransformReward

from rltrain.config.loading import load_settings
from rltrain.config.settings import EnvSettings
from rltrain.environments.spaces.task_facts import facts_of
from rltrain.maths import plateau
from rltrain.training.checkpointing import model_files
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.training.evaluation import plateaus, stop_conditions
from rltrain.training.evaluation.verdict import verdict
from rltrain.training.trainers.curve import LearningCurve
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build, read_reports
from tests.workflows.runs import Run, behavior
from tests.workflows.scripted_tasks import Probe

RATE = "Policy/Learning Rate"
SCRIPT = SimpleNamespace(step=0, pay=None)


class Following(Probe):
    """One step to an episode, which pays what the script gives for the run's present step."""

    def step(self, action):
        return super().step(action)[0], SCRIPT.pay(SCRIPT.step), True, False, {}


class Succeeding(Following):
    def step(self, action):
        return *super().step(action)[:4], {"is_success": True}


gymnasium.register("Following-v0", Following)
gymnasium.register("Succeeding-v0", Succeeding)
gymnasium.register("Marked-v0", Following, reward_threshold=1)


@pytest.fixture(autouse=True)
def short_patience(monkeypatch, caplog):
    """A unit is 40 steps, and a flat curve gets eight of them."""
    caplog.set_level(logging.INFO, "rltrain")
    monkeypatch.setattr(plateaus, "UNIT_UPDATES", 1)
    monkeypatch.setattr(plateaus, "UNIT_SMALL_UPDATES", 1)
    monkeypatch.setattr(plateau, "NOT_BEGUN", plateau.Patience(8, 0))
    monkeypatch.setattr(plateau, "EXPECTING_MORE", plateau.Patience(8, 0))
    monkeypatch.setattr(plateau, "USUAL", plateau.Patience(3, 0))
    monkeypatch.setattr(plateau, "SETTLED", plateau.Patience(2, 0))
    monkeypatch.setattr(model_files, "checked_model", lambda *_: b"")  # which takes long
    monkeypatch.setattr(SCRIPT, "step", 0)
    learn = OnPolicyTrainer.learn

    def learn_and_note_step(trainer):
        SCRIPT.step = trainer.steps
        learn(trainer)

    monkeypatch.setattr(OnPolicyTrainer, "learn", learn_and_note_step)


def following(tmp_path, pay, name="run", task="Following"):
    SCRIPT.pay, SCRIPT.step = pay, 0
    run = Run(tmp_path, name, f"gym:{task}-v0")
    run.config["behaviors"]["A"] |= {"max_steps": "auto", "summary_freq": 10}
    return run


def rising(step):
    return float(step >= 100)


def ending(summary):
    return summary["stopped_because"], summary["behaviors"]["A"]["steps"]


def test_schedules_hold_until_the_score_stalls_and_then_fall(tmp_path, caplog):
    run = following(tmp_path, rising)
    # The first 20 episodes that all pay end at step 130. It waits two units, and adds a fifth.
    assert ending(run.train()) == ("plateau", 252)
    rates = dict(run.curve(RATE))
    assert [rate for step, rate in rates.items() if step <= 200] == pytest.approx([3e-4] * 4)
    assert rates[max(rates)] == pytest.approx(3e-4 * (252 - 246) / 42, rel=1e-4)
    assert "A scores 1 (reward, in its last evaluation), against 0 in its first" in caplog.text
    assert "had not risen since about step" in caplog.text
    assert '--set "behaviors.*.max_steps=504"' in caplog.text
    assert (run.path / "A" / "best.pt").exists()


def test_a_task_of_costs_ends_a_unit_sooner_if_it_always_succeeds(tmp_path):
    def costs(step):
        return rising(step) - 2

    steps = [
        ending(following(tmp_path, costs, x, x).train())[1] for x in ("Following", "Succeeding")
    ]
    assert steps == [300, 252]


def test_episodes_that_began_after_an_update_do_not_count_as_random_play(tmp_path, caplog):
    run = following(tmp_path, lambda step: float(step >= 12))
    run.config["behaviors"]["A"]["hyperparameters"] |= {"buffer_size": 8, "batch_size": 8}
    run.train()
    assert "against 0 in its first 9 episodes" in caplog.text


def test_a_resumed_run_decides_as_an_unbroken_one_and_stays_finished(tmp_path, monkeypatch):
    whole = following(tmp_path, rising, "whole")
    end = ending(whole.train())

    def interrupt(checkpointer):
        if SCRIPT.step in stops:
            stops.remove(SCRIPT.step)
            raise KeyboardInterrupt

    broken, stops = following(tmp_path, rising, "broken"), [115, 220]
    monkeypatch.setattr(Checkpointer, "save_if_due", interrupt)
    endings = [ending(broken.train(resume=n > 0)) for n in range(4)]
    assert endings == [("interrupted", 115), ("interrupted", 220), end, end]
    assert broken.checkpoint().progress["curve"] == whole.checkpoint().progress["curve"]
    assert broken.curve("Evaluation/Mean Reward") == whole.curve("Evaluation/Mean Reward")
    assert ending(broken.train(resume=True, max_steps=260)) == ("max_steps", 260)


@pytest.mark.parametrize(
    ("step", "pay", "said"),
    [
        (30, rising, "A has played too few episodes for a score."),
        (135, rising, "A scores 1 (reward, in its last 25 training episodes), against 0"),
        (135, lambda step: 0, "no clear gain so far"),
    ],
)
def test_a_stop_is_judged_by_the_latest_episodes(step, pay, said, tmp_path, monkeypatch, caplog):
    def interrupt(_):
        if step == SCRIPT.step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpointer, "save_if_due", interrupt)
    following(tmp_path, pay).train()
    assert said in caplog.text


def rated_verdict(rating, earlier_steps=0, **settings):
    curve = LearningCurve(measure="elo", start=0)
    curve.add([1200] * 20, range(20))
    trainer = SimpleNamespace(
        name="A",
        elo=rating,
        settings=load_settings({"behaviors": {"A": settings}}).behaviors["A"],
        score=SimpleNamespace(curve=curve, evaluations=None),
        actor=SimpleNamespace(earlier_steps=earlier_steps),
    )
    return " ".join(verdict(trainer, None, "minutes"))


def test_a_rating_is_doubted_only_if_it_is_near_that_of_random_play():
    assert "no clear gain" in rated_verdict(1230) and "Its time ran out" in rated_verdict(1230)
    assert "no clear gain" not in rated_verdict(1500)


@pytest.mark.parametrize(
    "start",
    [
        {"earlier_steps": 1000},
        {"behavioral_cloning": {"demo_path": "a.demo"}},
        {"trainer_type": "sac", "hyperparameters": {"demonstrations": {"demo_path": "a.demo"}}},
    ],
)
def test_first_episodes_with_a_head_start_do_not_stand_for_random_play(start):
    said = rated_verdict(1230, **start)
    assert "against 1200" in said and "random" not in said and "no clear gain" not in said


def test_a_finished_run_is_not_judged_again_without_its_last_evaluation(tmp_path, caplog):
    run = following(tmp_path, rising)
    run.train()
    assert "A scores" in caplog.text
    caplog.clear()
    run.train(resume=True)
    assert "A scores" not in caplog.text and caplog.text.count("To train on") == 1


def test_a_run_that_learns_nothing_waits_longest_and_says_so(tmp_path, caplog):
    reason, steps = ending(following(tmp_path, lambda step: 0).train())
    assert reason == "plateau"
    assert 320 * 1.2 <= steps < 340 * 1.2
    assert "no better than random play" in caplog.text


def test_a_reward_that_is_found_while_finishing_takes_the_run_on(tmp_path):
    run = following(tmp_path, lambda step: float(step >= 340))
    assert ending(run.train())[1] > 500


def test_a_registered_threshold_ends_a_run_that_still_rises(tmp_path, caplog):
    run = following(tmp_path, lambda step: step / 75, task="Marked")
    reason, steps = ending(run.train())
    assert reason == "plateau"
    assert 2 * 75 < steps < 3 * 75
    assert "has reached 1, at which the task is solved" in caplog.text


def test_a_threshold_counts_only_for_the_rewards_that_it_was_registered_for():
    env = gymnasium.make("CartPole-v1")
    assert facts_of(env, EnvSettings())["reward_threshold"] == 475
    assert "reward_threshold" not in facts_of(TransformReward(env, abs), EnvSettings())
    assert "reward_threshold" not in facts_of(env, EnvSettings(max_episode_steps=50))


def test_a_collapse_ships_the_best_model(tmp_path, caplog):
    run = following(tmp_path, lambda step: float(30 <= step < 90))
    run.train()
    # The second would be due at step 150, but the fall brings it forward.
    assert run.curve("Evaluation/Mean Reward")[:2] == [(40, 1), (110, 0)]
    assert "It is the best one, of step 40" in caplog.text
    assert "A scores 1 (reward, in its best evaluation)" in caplog.text


def test_evaluations_play_a_tenth_of_the_steps_of_training(tmp_path):
    run = following(tmp_path, lambda step: 0)
    run.train(evaluation={"episodes": 14})  # which are 15 decisions, with the one that is dropped
    assert [step for step, _ in run.curve("Evaluation/Mean Reward")][:-1] == [40, 190, 340]


def test_schedules_finish_as_the_time_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(stop_conditions, "time", SimpleNamespace(monotonic=lambda: SCRIPT.step / 5))
    run = following(tmp_path, lambda step: step)
    assert ending(run.train(stop={"minutes": 1})) == ("minutes", 301)
    # They fall from step 211 to step 300, and updates come every 41 steps.
    expected = [1] * 5 + [(300 - 246) / 89, (300 - 287) / 89]
    assert [rate / 3e-4 for _, rate in run.curve(RATE)] == pytest.approx(expected, rel=1e-4)


def test_a_lesson_by_progress_is_waited_for_and_each_lesson_has_its_own_curve(tmp_path):
    run = following(tmp_path, rising)
    criteria = {"behavior": "A", "measure": "progress", "threshold": 300 / 500_000}
    lessons = [
        {"name": "a", "value": 0, "completion_criteria": criteria},
        {"name": "b", "value": 1},
    ]
    run.config["environment_parameters"] = {"level": {"curriculum": lessons}}
    assert ending(run.train())[1] > 380
    assert run.checkpoint().progress["curve"]["start"] == 302


def test_behaviors_begin_to_finish_together(tmp_path):
    run = Run(tmp_path, behaviors=["A", "B"], step_size=1)
    slow = {"batch_size": 20, "buffer_size": 60, "num_epoch": 1}
    run.config["behaviors"] = {"A": behavior(), "B": behavior(hyperparameters=slow)}
    run.train({"env_settings.max_episode_steps": 2}, max_steps="auto", evaluation={"episodes": 1})
    first, second = (run.checkpoint(name).progress["curve"]["finish"] for name in "AB")
    assert first == second


def test_a_build_starts_no_second_program_unasked(tmp_path):
    build = make_build(tmp_path / "build", agents=2)
    run = Run(tmp_path, env=str(build))
    run.config["behaviors"], run.config["default_settings"] = {}, behavior(max_steps="auto")
    overrides = {"env_settings.base_port": free_port(), "default_settings.stop": {"patience": 1}}
    assert run.train(overrides)["stopped_because"] == "patience"
    assert len(read_reports(build)) == 1


def test_simultaneous_self_play_is_followed_and_evaluated_by_its_snapshots(tmp_path):
    run = Run(tmp_path, env="builtin:duel")
    run.config["behaviors"] = {}
    self_play = {"simultaneous": True, "save_steps": 40, "swap_steps": 10}
    run.config["default_settings"] = behavior(max_steps="auto", self_play=self_play)
    summary = run.train({"env_settings.max_episode_steps": 5})
    assert summary["stopped_because"] == "plateau"
    [name] = summary["behaviors"]
    progress = run.checkpoint(name).progress
    snapshots = progress["self_play"]["record"]["curve"]
    assert [(step, score[0]) for step, score in progress["curve"]["points"]] == snapshots
    assert len(run.curve("Evaluation/ELO", name)) == len(snapshots) - 1 > 2
