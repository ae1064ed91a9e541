import logging
import re

import pytest
from pytest import approx

import rltrain
from rltrain.errors import UsageError
from tests.workflows.runs import PROBE, Run, behavior


def test_one_seed_gives_the_same_weights_and_another_does_not(tmp_path):
    runs = [Run(tmp_path, name, "builtin:crowd", continuous=True) for name in "abc"]
    for run, seed in zip(runs, [1, 1, 2], strict=True):
        run.train({"env_settings.seed": seed, "env_settings.num_envs": 2}, max_steps=400)
    assert runs[0].weights(prefix="") == runs[1].weights(prefix="")
    assert runs[0].weights() != runs[2].weights()


def test_the_saved_configuration_repeats_a_run_whose_seed_was_drawn(tmp_path):
    first, second = Run(tmp_path, "first"), Run(tmp_path, "second")
    sampler = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0.2}}
    first.config["environment_parameters"] = {"step_size": sampler}
    first.train({"env_settings.seed": -1}, force=True)

    saved = first.path / "configuration.yaml"
    rltrain.train(saved, overrides={"checkpoint_settings.run_id": "second"})

    assert first.weights(prefix="") == second.weights(prefix="")
    with pytest.raises(UsageError, match="already holds a run"):
        rltrain.train(saved)


def test_what_a_run_leaves(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    run = Run(tmp_path, env=PROBE)

    summary = run.train(reward_signals={"extrinsic": {"strength": 3}})

    # An update follows each ninth episode, with 45 rows in two minibatches.
    counts = {"steps": 100, "episodes": 20, "gradient_steps": 4, "mean_reward": 5.0}
    assert summary["stopped_because"] == "max_steps"
    assert counts.items() <= summary["behaviors"]["A"].items()
    assert run.log("summary") == summary | {"format_version": 1}

    files = run.files()
    logs = {f"run_logs/{name}.json" for name in ("summary", "timers", "training_status")}
    assert {"configuration.yaml", *logs} <= files.keys()
    assert files["A/checkpoint.pt"] == files["A/A-100.pt"]
    assert run.numbered() == [100]
    [record] = run.log("training_status")["A"]["checkpoints"]
    assert record["auxillary_file_paths"] == [str(run.path / "A" / "A-100.pt")]

    tags = run.events().Tags()
    assert tags["histograms"] == ["Environment/Cumulative Reward_hist"]
    assert tags["tensors"] == ["Hyperparameters/text_summary"]
    assert set(tags["scalars"]) >= {
        *("Losses/Policy Loss", "Losses/Value Loss", "Policy/Extrinsic Value Estimate"),
        *("Policy/Entropy", "Policy/Learning Rate", "Policy/Epsilon", "Policy/Beta"),
    }
    assert run.curve() == [(50, 5), (100, 5)]
    assert run.curve("Policy/Extrinsic Reward") == [(50, 15), (100, 15)]
    assert run.curve("Environment/Episode Length") == [(50, 4), (100, 4)]
    assert run.curve("Policy/Epsilon") == [(50, approx(0.155)), (100, approx(0.11))]
    line = r"A\. Step: 50\. Time Elapsed: \d+\.\d{3} s\. Mean Reward: 5\.000\. "
    assert re.search(line + r"Std of Reward: 0\.000\. Training\.", caplog.text)


@pytest.mark.parametrize(("keep", "kept"), [(1, [100]), (2, [90, 100]), (0, [30, 60, 90, 100])])
def test_old_checkpoints_are_removed(tmp_path, keep, kept):
    run = Run(tmp_path)
    run.train(checkpoint_interval=30, keep_checkpoints=keep)
    assert run.numbered() == kept
    assert [each["steps"] for each in run.log("training_status")["A"]["checkpoints"]] == kept


def test_two_behaviors_keep_their_own_settings(tmp_path):
    run = Run(tmp_path, behaviors=["A", "B"])
    run.config["behaviors"]["B"] = behavior(max_steps=200, network_settings={"hidden_units": 5})
    run.config["behaviors"]["A"]["checkpoint_interval"] = 100

    summary = run.train()["behaviors"]

    assert summary["B"]["steps"] == 200
    assert summary["A"]["gradient_steps"] < summary["B"]["gradient_steps"]
    assert run.weights("A", "A-100.pt") == run.weights("A")  # it only acted from then on
    shapes = [run.checkpoint(name).state["policy.mean.weight"].shape for name in "AB"]
    assert shapes == [(1, 8), (1, 5)]


def test_a_behavior_without_settings_is_refused_with_both_sets_of_names(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)'B'.*environment: 'A', 'B'.*config: 'A'"):
        Run(tmp_path, behaviors=["A", "B"]).train()


def test_a_flat_file_without_a_fallback_trains_with_the_line_that_its_refusal_names(tmp_path):
    path = tmp_path / "flat.yaml"
    text = "default: {trainer: ppo, use_recurrent: no, max_steps: 0}\nA: {}\nB: {trainer: sac}\n"
    path.write_text(text)
    flags = {"env_settings.env": "gym:CartPole-v1", "checkpoint_settings.results_dir": tmp_path}
    with pytest.raises(UsageError, match="add the line `CartPole-v1: default`"):
        rltrain.train(path, overrides=flags)
    path.write_text(text + "CartPole-v1: default")
    assert list(rltrain.train(path, overrides=flags)["behaviors"]) == ["CartPole-v1"]


def test_a_misspelt_entry_does_not_give_way_to_the_defaults_in_silence(tmp_path, caplog):
    run = Run(tmp_path, behaviors=["Alpha", "Beta"])
    run.config |= {"behaviors": {"Alpah": {}}, "default_settings": behavior(max_steps=0)}
    run.train()
    assert "Alpah" in caplog.text


@pytest.mark.parametrize("name", ["../out", "../../out", "a\\b", "..", "configuration.yaml"])
def test_an_environment_cannot_name_a_behavior_to_write_elsewhere(tmp_path, name):
    run = Run(tmp_path / "results")
    run.train(max_steps=0)
    before = run.files()
    run.config |= {"behaviors": {}, "default_settings": behavior()}

    with pytest.raises(UsageError, match=re.escape(repr(name))):
        run.train({"env_settings.env_kwargs.behaviors": [name]}, force=True)

    assert run.files() == before
    assert [*tmp_path.glob("*"), *tmp_path.glob("*/*")] == [run.path.parent, run.path]


@pytest.mark.parametrize("key", ["run_id", "initialize_from"])
def test_a_run_id_cannot_lead_outside(tmp_path, key):
    for name in ("../out", "a/../../out", str(tmp_path / "out")):
        with pytest.raises(UsageError, match=key):
            Run(tmp_path / "results").train({f"checkpoint_settings.{key}": name})
    assert not any(tmp_path.iterdir())


def test_a_buffer_beyond_any_memory_is_refused(tmp_path):
    with pytest.raises(UsageError, match="buffer_size"):
        Run(tmp_path).train({"behaviors.A.hyperparameters.buffer_size": 10**14})


def test_a_time_limit_is_bootstrapped_from_the_true_last_observation(tmp_path):
    run = Run(tmp_path, env="gym:tests.workflows.scripted_tasks:TimeLimit-v0")
    run.train(
        {"env_settings.num_envs": 10},
        hyperparameters={"batch_size": 30, "buffer_size": 89, "learning_rate": 0.02},
        reward_signals={"extrinsic": {"gamma": 0.5}},
        max_steps=2700,
    )
    # The states are worth 1/2, 1/2 and 1. From the next episode's first observation the mean
    # would be 5/9, without bootstrapping 1/3, and with it at true ends too 4/3.
    assert run.curve("Policy/Extrinsic Value Estimate")[-1][1] == approx(2 / 3, abs=0.02)


def test_the_normalizer_sees_the_rows_of_a_small_buffer_too(tmp_path):
    run = Run(tmp_path, env=PROBE)
    run.train({"env_settings.num_envs": 4}, network_settings={"normalize": True}, max_steps=3000)
    # Some of the newest may be outstanding, and the 600 last observations may count.
    assert 2400 < run.checkpoint().state["policy.preprocess.stages.0.count"] <= 3601


def lessons(**criteria):
    curriculum = [{"name": f"pay {pay}", "value": pay} for pay in (1, 2, 3)]
    for lesson, threshold in zip(curriculum, criteria.pop("thresholds"), strict=False):
        lesson["completion_criteria"] = {"behavior": "A", "threshold": threshold, **criteria}
    return {"environment_parameters.pay": {"curriculum": curriculum}}


def test_lessons_reach_the_environment_in_order_and_survive_a_resume(tmp_path):
    run = Run(tmp_path, env=PROBE)
    curriculum = lessons(thresholds=[4, 9], min_lesson_length=15, require_reset=True)

    run.train(curriculum, summary_freq=25)
    assert run.log("training_status")["pay"] == {"lesson_num": 1}
    run.train(curriculum, summary_freq=25, max_steps=200, resume=True)

    assert [value for _, value in run.curve()] == [5, 5, 5, 10, 10, 10, 15, 15]
    numbers = [value for _, value in run.curve("Environment/Lesson Number/pay")]
    assert numbers == [0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(("reset", "returns"), [(False, [5, 5, 10, 10]), (True, [5, 10, 10])])
def test_only_a_reset_abandons_the_episode_under_way(tmp_path, reset, returns):
    run = Run(tmp_path, env=PROBE)
    curriculum = lessons(thresholds=[0.3, 1], measure="progress", require_reset=reset)
    run.train(curriculum, max_steps=20, summary_freq=1)
    assert [value for _, value in run.curve()] == returns
