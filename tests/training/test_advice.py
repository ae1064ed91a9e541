"""Each piece of advice has a task that draws it, once, and a near miss that draws none."""

import numpy as np
import psutil
import pytest

from rltrain.config.settings import EnvSettings
from rltrain.diagnosis import rewards
from rltrain.errors import RunError
from rltrain.specs import Decisions, Endings, Steps, identify
from rltrain.training import advice
from rltrain.training.nan_checks import check_steps
from tests.diagnosis.test_game_errors import MONO
from tests.support import spec_of
from tests.workflows.runs import Run

AILING = "gym:tests.training.advised_task:Advised-v0"
PPO = {"batch_size": 100, "buffer_size": 200, "num_epoch": 1, "learning_rate": 0.01}
RECKLESS = PPO | {"learning_rate": 0.3, "beta": 0, "epsilon": 100, "num_epoch": 4}


@pytest.fixture
def advised(tmp_path, caplog):
    """The advice of a run that writes no summary."""

    def train(task=(), env_settings=(), name="run", **settings):
        run = Run(tmp_path, name, env=AILING, **dict(task))
        run.config["env_settings"] |= {"num_envs": 16, "num_workers": 0, **dict(env_settings)}
        run.config["behaviors"]["A"] |= {"summary_freq": 10**9, "max_steps": 4000}
        run.config["behaviors"]["A"]["hyperparameters"] = settings.pop("hyperparameters", PPO)
        caplog.clear()
        run.train(**settings)
        return [each.message for each in caplog.records if each.name == advice.__name__]

    return train


def test_a_run_that_solves_its_task_early_and_grows_sure_is_left_alone(advised, monkeypatch):
    monkeypatch.setattr(advice, "EARLY", 1)
    seen, measure = [], advice.History.randomness
    monkeypatch.setattr(
        advice.History, "randomness", lambda history: seen.append(measure(history)) or seen[-1]
    )

    assert advised(hyperparameters=PPO | {"num_epoch": 4, "beta": 0}, max_steps=6000) == []

    first, *_, last = [each for each in seen if each is not None]
    assert first == pytest.approx(0.693, abs=0.05)  # of a fair coin
    assert last < advice.COLLAPSED * first
    assert len(seen) < 2 * 60  # two for each look, in 375 turns of the loop


def test_entropy_that_collapses_without_gain(advised):
    [said] = advised({"pay": "luck"}, hyperparameters=RECKLESS, max_steps=8000)
    assert "entropy has collapsed" in said and "learning_rate or raise hyperparameters.beta" in said


def test_an_episode_that_outlasts_the_limit(advised, monkeypatch):
    monkeypatch.setattr(advice, "LONG_EPISODE", 50)
    [said] = advised({"length": None})
    assert said.endswith("set env_settings.max_episode_steps.")
    assert 16 * 50 < int(said.split(" in ")[1].split()[0].replace(",", "")) < 16 * 60
    assert advised({"length": None}, {"max_episode_steps": 100}, force=True) == []


def test_no_episode_by_half_of_the_run(advised):
    [said] = advised({"length": None}, {"max_episode_steps": 1000})
    assert "no episode has ended in 2," in said and "lower env_settings.max_episode_steps" in said


def test_a_reward_that_never_varies(advised):
    [said] = advised({"pay": "nothing"})
    assert "all earned 0," in said and "reward_signals.curiosity" in said
    # A policy that has been trained before may be earning all there is.
    assert advised({"pay": "nothing"}, name="next", initialize_from="run") == []
    assert advised({"pay": "nothing"}, resume=True, max_steps=7000) == []


def test_a_bonus_for_exploring_does_not_excuse_a_missing_reward_for_long(advised, monkeypatch):
    exploring = {"reward_signals": {"extrinsic": {}, "novelty": {}}, "max_steps": 2500}
    assert advised({"pay": "nothing"}, **exploring) == []
    monkeypatch.setattr(rewards, "UNPAID_STEPS", 2000)
    [said] = advised({"pay": "nothing"}, force=True, **exploring)
    assert "all earned 0," in said and "curiosity" not in said


def test_a_reward_that_rises_while_success_falls(advised):
    [said] = advised({"pay": "waiting"})
    assert "look for a reward that every step returns" in said
    assert advised({"pay": "winning"}, force=True) == []


def test_exceptions_in_a_builds_log_are_told_once(advised, tmp_path, monkeypatch):
    check = advice.History.check

    def throw_and_check(history):
        with (tmp_path / "run" / "run_logs" / "Player-0.log").open("a") as log:
            log.write(MONO)
        return check(history)

    monkeypatch.setattr(advice.History, "check", throw_and_check)
    [said] = advised(max_steps=2000)
    assert "IndexOutOfRangeException" in said and "in Archer.OnActionReceived" in said


def test_one_reward_at_varying_times_is_something_to_learn_from(advised):
    assert advised({"pay": "arrival", "length": None}) == []


def test_an_observation_that_never_changes_is_named_only_if_the_curve_is_flat(advised, tmp_path):
    [said] = advised({"scale": 0})
    assert "'observation' has never changed" in said
    assert (tmp_path / "run" / "run_logs" / "advice.txt").read_text("utf-8") == said + "\n"
    assert advised({"pay": "luck"}, force=True) == []


def test_actions_that_stay_at_their_limits(advised):
    task = {"continuous": True, "pay": "luck"}
    [said] = advised(task, hyperparameters=PPO | {"initial_std": 100})
    assert "of the continuous actions are at their limits" in said
    assert advised(task, force=True) == []


def test_a_nan_is_placed_by_agent_sensor_and_index():
    spec, values = spec_of(), np.float32([[0, 0, 0], [0, 0, -np.inf]])
    decisions = Decisions.of(spec, identify([0, 2], [4, -5]), [values], [0, 0])
    place = "observation 'vector' of 'A', at step 9: -inf at index 2, for agent -5 of copy 2"
    with pytest.raises(RunError, match=place):
        check_steps(Steps("A", 0, Endings.empty(spec), decisions), spec, "A", 9)


def test_huge_observations(advised):
    [said] = advised({"scale": 1000}, max_steps=2000, hyperparameters=PPO | {"learning_rate": 0})
    assert "about 1,000" in said and "network_settings.normalize" in said
    normalized = {"network_settings": {"normalize": True}, "force": True}
    assert advised({"scale": 1000}, max_steps=2000, **normalized) == []


@pytest.mark.parametrize(
    ("trainer", "hyperparameters", "count", "setting"),
    [
        ("ppo", {"buffer_size": 1024}, "0 updates", "buffer_size"),
        ("a2c", {"batch_size": 200}, "1 update", "batch_size"),
        ("dqn", {"buffer_init_steps": 280}, "5 updates", "buffer_init_steps"),
        ("dqn", {"buffer_init_steps": 0, "steps_per_update": 100}, "2 updates", "steps_per_update"),
    ],
)
def test_few_updates(advised, trainer, hyperparameters, count, setting):
    [said] = advised(trainer_type=trainer, hyperparameters=hyperparameters, max_steps=300)
    assert f"about {count}," in said and said.endswith(f"hyperparameters.{setting}.")


@pytest.mark.parametrize(
    ("usable", "loads", "long_run", "draws"),
    [
        (4, [100, 0, 0, 0], 0, True),
        (4, [95, 95, 95, 95], 0, False),
        (2, [100, 100] + [0] * 62, 0, False),  # pinned to the two that are busy
        (4, [100, 0, 0, 0], 600, False),
    ],
)
def test_a_long_wait_while_cores_idle(advised, monkeypatch, usable, loads, long_run, draws):
    """The clock is the task's own: a millisecond for each step, and a tenth of that to act."""
    advise = advice.Advisor.advise

    def by_steps(adviser, trainers, _):
        [steps] = [trainer.steps for trainer in trainers]
        advise(adviser, trainers, {"environment": steps / 1000, "acting": steps / 10_000})

    monkeypatch.setattr(advice.Advisor, "advise", by_steps)
    monkeypatch.setattr(advice, "WATCHED_SECONDS", 1)
    monkeypatch.setattr(advice, "LONG_RUN_SECONDS", long_run)
    monkeypatch.setattr(advice, "usable_cores", lambda: usable)
    monkeypatch.setattr(psutil, "cpu_percent", lambda percpu: loads)

    said = advised(max_steps=2000)

    assert len(said) == draws
    assert all("91% of the time" in each and "env_settings.num_workers" in each for each in said)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({}, "make a build, name it in env_settings.env and raise num_envs"),
        ({"env": "Game", "num_envs": 2}, "raise env_settings.num_envs"),
        ({"env": "gym:A"}, "raise env_settings.num_envs"),
        ({"env": "gym:A", "num_workers": 0}, "raise env_settings.num_envs and num_workers"),
        ({"env": "gym:A", "cluster": "local"}, None),
        ({"env": "python:A"}, None),
    ],
)
def test_the_advice_on_waiting_suits_the_environment(settings, cure):
    assert advice.how_to_use_more_cores(EnvSettings(**settings)) == cure
