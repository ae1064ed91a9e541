"""Runs without a config, and `--demo`."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import rltrain
from rltrain.cli.main import main
from rltrain.config.loading import load_settings
from rltrain.environments import survey
from rltrain.environments.builtin.environment import BuiltinEnvironment
from rltrain.errors import UsageError
from rltrain.workflows import several_seeds
from rltrain.workflows.chosen_config import chosen_config
from rltrain.workflows.config_layers import ConfigLayers
from rltrain.workflows.launch import prepare_launch
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import play_in_thread
from tests.rewards.experts import walk_expert
from tests.training.test_demo_loading import demo_bytes

SHORT = "--set", "behaviors.*.max_steps=16"
SIMPLE = "--env", "builtin:simple"


@pytest.fixture(autouse=True)
def short_trials_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(survey, "STEPS", 12)
    monkeypatch.setattr("rltrain.workflows.init_choices.BREAK_EVEN", 1e9)  # however slow we run


def command(*words, status=0):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done.stderr


def stored(run_id="ppo"):
    return load_settings(Path("results", run_id, "configuration.yaml"))


def test_a_run_gets_what_init_writes_and_a_resume_keeps_it():
    command("init", *SIMPLE)
    command("run", *SIMPLE, *SHORT)
    written = load_settings("config.yaml", overrides={"behaviors.*.max_steps": 16})
    assert (stored().behaviors, stored().env_settings.num_envs) == (written.behaviors, 8)
    assert "random" not in command("run", "--resume")
    assert stored().behaviors == written.behaviors


def test_flags_and_overrides_apply_over_the_choices():
    command("run", *SIMPLE, "--num-envs", "1", "--set", "default_settings.max_steps=5")
    assert (stored().env_settings.num_envs, stored().behaviors["Simple"].max_steps) == (1, 5)


def test_a_named_trainer_gets_no_settings_of_another():
    command("run", *SIMPLE, *SHORT, "--set", "behaviors.Simple.trainer_type=a2c")
    expected = load_settings({"default_settings": {"trainer_type": "a2c"}}).default_settings
    assert stored().behaviors["Simple"].hyperparameters == expected.hyperparameters


@pytest.mark.parametrize("name", ["*", "Simple"])
@pytest.mark.parametrize(("given", "expected"), [("0.02", (0.02, None)), ("null", (None, 0.03))])
def test_target_kl_takes_the_place_of_the_chosen_max_kl(name, given, expected):
    target = "--set", f"behaviors.{name}.hyperparameters.target_kl={given}"
    command("run", *SIMPLE, *SHORT, *target, "--set", "env_settings.env_kwargs={continuous: 1}")
    hyper = stored().behaviors["Simple"].hyperparameters
    assert (hyper.target_kl, hyper.max_kl) == expected


def test_a_stop_during_the_trial_is_no_failure(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("rltrain.workflows.init.survey", interrupt)
    assert "Stopped before training began" in command("run", *SIMPLE)
    assert not Path("results").exists()


def test_init_refuses_a_recording_of_another_game():
    demo = walk_expert(Path("expert.demo"), episodes=2)
    assert "does not fit" in command("init", "--env", "gym:Pendulum-v1", "--demo", demo, status=2)
    assert not Path("config.yaml").exists()


def test_an_empty_config_keeps_the_defaults():
    Path("empty.yaml").write_text("default_settings: {}")
    assert "random" not in command("run", "empty.yaml", *SIMPLE, *SHORT)
    assert stored().default_settings.hyperparameters.buffer_size == 10240


def test_a_run_that_starts_from_another_gets_its_network():
    command("run", *SIMPLE, *SHORT, "--set", "behaviors.*.network_settings.hidden_units=5")
    command("run", *SIMPLE, *SHORT, "--run-id", "next", "--initialize-from", "ppo")
    assert stored("next").behaviors["Simple"].network_settings.hidden_units == 5
    watching = {"checkpoint_settings": {"initialize_from": "ppo", "inference": True}}
    with chosen_config(ConfigLayers(None, watching)) as (layers, _):
        assert layers.load().behaviors["Simple"].network_settings.hidden_units == 5


def test_the_editor_is_tried_out_and_trained_in_one_play():
    player = play_in_thread(port := free_port())
    command("run", "--editor-port", str(port), *SHORT)
    player.thread.join()
    assert player.report["resets"] == 1 and Path("results/ppo/Sign.onnx").exists()
    assert stored().behaviors["Sign"].hyperparameters.normalize_values


def test_leaving_play_mode_during_the_trial_ends_the_run():
    player = play_in_thread(port := free_port(), fault="goodbye", fault_step=5)
    summary = rltrain.train(overrides={"env_settings.editor_port": port})
    player.thread.join()
    assert summary["stopped_because"] == "interrupted"


def test_refusals_come_before_the_wait_for_play():
    command("run", *SIMPLE, *SHORT)
    editor = "--editor-port", str(free_port())
    assert "already holds a run" in command("run", *editor, status=2)
    assert "no .demo file" in command("run", *editor, "--force", "--demo", "absent", status=2)


def test_a_class_is_made_once():
    made = []

    def make():
        made.append(BuiltinEnvironment("simple", {}, copies=range(2), seed=1))
        return made[-1]

    summary = rltrain.train(environment=make, overrides={"behaviors.*.max_steps": 16})
    assert len(made) == 1 and summary["behaviors"]["Simple"]["steps"] >= 16


def test_several_seeds_share_one_trial(monkeypatch):
    runs = []
    monkeypatch.setattr(several_seeds, "_run", lambda run, *_: runs.append(run[0]))
    assert command("run", *SIMPLE, "--seeds", "4,5").count("random steps") == 1
    assert [each.env_settings.seed for each in runs] == [4, 5]
    assert (
        runs[0].behaviors == runs[1].behaviors and runs[0].behaviors["Simple"].max_steps == "auto"
    )


def test_init_writes_cloning_for_ppo_and_batches_for_replay():
    demo = walk_expert(Path("expert.demo"), episodes=2)
    command("init", *SIMPLE, "--demo", demo, "--prefer", "time")
    assert load_settings("config.yaml").behaviors["Simple"].behavioral_cloning.demo_path == demo
    command("init", *SIMPLE, "--demo", demo, "--prefer", "steps", "--force")
    hyper = load_settings("config.yaml").behaviors["Simple"].hyperparameters
    assert hyper.demonstrations.demo_path == demo


def test_the_command_that_began_a_run_with_recordings_resumes_it():
    words = "run", *SIMPLE, *SHORT, "--demo", walk_expert(Path("expert.demo"), episodes=2)
    assert "steps to imitate" in command(*words)
    assert "steps to imitate" in command(*words, "--resume")


def with_demo(**behaviors):
    Path("a.demo").write_bytes(demo_bytes())  # of the behaviour Walker
    return prepare_launch({"behaviors": behaviors}, {}, demo=Path("a.demo"))[0].behaviors


def test_recordings_go_to_their_behavior_in_the_way_that_suits_its_trainer():
    entries = with_demo(Other={}, Walker={"trainer_type": "sac"})
    assert entries["Walker"].hyperparameters.demonstrations.demo_path == "a.demo"
    assert not (entries["Walker"].behavioral_cloning or entries["Other"].behavioral_cloning)
    with pytest.raises(UsageError, match=r"one of the behaviors A, B, but .* names Walker"):
        with_demo(A={}, B={})


def test_recordings_replace_those_of_a_config_and_leave_its_tuning():
    entry = with_demo(A={"reward_signals": {"gail": {"demo_path": "old", "strength": 3}}})["A"]
    gail = entry.reward_signals["gail"]
    assert (gail.demo_path, gail.strength, entry.behavioral_cloning) == ("a.demo", 3, None)
