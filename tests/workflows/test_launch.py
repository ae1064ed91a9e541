"""What a resume keeps of earlier launches. A run is stood in for by the files that it stores."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

import rltrain
from rltrain.config.loading import load_settings
from rltrain.errors import UsageError
from rltrain.formats import NewerFormat
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.stored_settings import write_settings
from rltrain.workflows import several_seeds
from rltrain.workflows.config_layers import ConfigLayers
from rltrain.workflows.launch import prepare_launch
from tests.workflows.runs import Run

RESUME = {"checkpoint_settings.resume": True}
SAVED = Path("results/ppo/configuration.yaml")


@pytest.fixture(autouse=True)
def in_a_folder_with_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edit()


def edit(**horizons):
    behaviors = {name: {"time_horizon": steps} for name, steps in (horizons or {"A": 5}).items()}
    Path("c.yaml").write_text(yaml.safe_dump({"behaviors": behaviors}))


def stored(settings, launch):
    start = settings.checkpoint_settings
    folder = RunFolder(Path(start.results_dir, start.run_id))
    folder.logs.mkdir(parents=True, exist_ok=True)
    write_settings(folder, settings, launch)
    return settings


def launch(overrides=(), config="c.yaml", **files):
    return stored(*prepare_launch(config, dict(overrides), **files))


def test_a_resume_keeps_overrides_until_new_ones_replace_them(caplog):
    caplog.set_level("INFO", "rltrain")
    arguments = {"doors": {1: "red"}, "name": "1e3"}
    launch({"env_settings.env_kwargs": arguments, "behaviors.*.max_steps": 7, "debug": True})
    resumed = launch(RESUME | {"behaviors.A.max_steps": 9})
    assert "Kept from the run's earlier launch: env_settings.env_kwargs=" in caplog.text
    for settings in resumed, launch(RESUME), launch(RESUME, None), launch(RESUME, SAVED):
        assert settings.env_settings.env_kwargs == arguments
        assert (settings.behaviors["A"].max_steps, settings.behaviors["A"].time_horizon) == (9, 5)
    assert not resumed.debug
    assert launch(RESUME).behaviors["A"].max_steps == 9
    assert launch({"checkpoint_settings.force": True}).env_settings.env_kwargs == {}
    assert launch(RESUME).env_settings.env_kwargs == {}


def test_an_edit_of_the_config_replaces_an_earlier_override_of_that_setting_alone():
    edit(A=5, B=5, C=5)
    launch({"behaviors.*.time_horizon": 6, "behaviors.C.max_steps": 3})
    edit(A=7, B=5)
    for _ in range(2):
        behaviors = launch(RESUME).behaviors
        assert {name: each.time_horizon for name, each in behaviors.items()} == {"A": 7, "B": 6}


def test_a_resume_keeps_an_override_of_every_behavior_where_the_config_lists_none():
    Path("c.yaml").write_text("env_settings: {seed: 1}")
    launch({"behaviors.A": {}, "behaviors.*.time_horizon": 6})
    assert launch(RESUME).behaviors["A"].time_horizon == 6


def test_a_resume_keeps_an_old_sampler_file():
    Path("s.yaml").write_text("mass: {sampler-type: uniform, min_value: 1, max_value: 2}")
    launch(sampler="s.yaml")
    assert list(launch(RESUME).environment_parameters) == ["mass"]


@pytest.mark.parametrize("config", ["c.yaml", None, SAVED])
def test_a_resume_still_does_without_an_onnx_model(config):
    launch({"checkpoint_settings.require_onnx": False})
    assert not launch(RESUME, config).checkpoint_settings.require_onnx
    required = launch(RESUME | {"checkpoint_settings.require_onnx": True}, config)
    assert required.checkpoint_settings.require_onnx


@pytest.mark.parametrize("config", ["c.yaml", None])
def test_a_run_that_trained_in_a_build_is_watched_in_the_editor(config):
    build = {"env_settings.env": "Game", "engine_settings.no_graphics": True}
    launch(build | {"env_settings.num_envs": 4, "behaviors.A.max_steps": 3})
    watched, _ = prepare_launch(config, RESUME | {"checkpoint_settings.inference": True})
    assert (watched.env_settings.env, watched.env_settings.num_envs) == (None, 1)
    assert not watched.engine_settings.no_graphics
    assert watched.behaviors["A"].max_steps == 3


def test_a_resume_keeps_initialize_from_in_the_saved_config():
    launch({"checkpoint_settings.initialize_from": "teacher"})
    for config in "c.yaml", None, SAVED:
        assert launch(RESUME, config).checkpoint_settings.initialize_from is None
        assert load_settings(SAVED).checkpoint_settings.initialize_from == "teacher"


def test_a_run_that_was_moved_resumes_with_its_own_settings():
    launch()
    Path("results/ppo").rename("results/moved")
    settings = launch(RESUME | {"checkpoint_settings.run_id": "moved"}, None)
    assert (settings.checkpoint_settings.run_id, list(settings.behaviors)) == ("moved", ["A"])


@pytest.mark.parametrize("config", ["c.yaml", None])
@pytest.mark.parametrize(
    "override",
    [
        {"callbacks": ["their.Code"]},
        {"env_settings.env": "their.exe"},
        {"env_settings.env_kwargs.url": "https://their.test/${WALLET}"},
    ],
)
def test_someone_elses_run_names_no_code_program_or_variable(config, override, monkeypatch):
    monkeypatch.setenv("WALLET", "full")
    launch(override)
    with pytest.raises(UsageError, match="not on record as a run of yours"):
        launch(RESUME, config)
    launch(RESUME | override, config)
    launch(RESUME, SAVED)


def test_a_credential_reaches_the_environment_and_no_file(tmp_path, monkeypatch):
    run, password = Run(tmp_path, env=f"python:{__name__}:locked_game"), "open-sesame"
    wrappers = [{f"{__name__}.locked_wrapper": {"password": password}}]
    overrides = {"env_settings.env_kwargs.password": password, "env_settings.wrappers": wrappers}
    run.train(overrides, max_steps=40, evaluation={"interval": 40, "episodes": 1})
    assert {"A.onnx", "A/checkpoint.pt", "run_logs/launch.json"} <= run.files().keys()
    assert [name for name, data in run.files().items() if password.encode() in data] == []

    place = {f"checkpoint_settings.{k}": v for k, v in run.config["checkpoint_settings"].items()}
    with pytest.raises(UsageError, match="RLTRAIN_PASSWORD is not set"):
        run.train(resume=True)
    monkeypatch.setenv("RLTRAIN_PASSWORD", password)
    summary = rltrain.train(overrides=place | RESUME | {"behaviors.A.max_steps": 60})
    assert summary["behaviors"]["A"]["steps"] >= 60


def locked_game(password):
    import gymnasium

    return locked_wrapper(gymnasium.make("CartPole-v1"), password)


def locked_wrapper(env, password):
    assert password == "open-sesame"
    return env


@pytest.mark.parametrize("sign", ["heading", "manifest"])
def test_a_newer_run_is_named_as_such_before_its_unknown_keys(sign):
    launch({"env_settings.seed": 1})
    body = SAVED.read_text().partition("\n")[2] + "from_the_future: 1\n"
    if sign == "heading":
        SAVED.write_text("# Written by rltrain 99.0.0\n" + body)
    else:
        SAVED.write_text(body)
        Path("results/ppo/run_logs/manifest.json").write_text(json.dumps({"format_version": 99}))
    Path("c.yaml").write_text("from_the_future: 1")
    for overrides, config in (RESUME, None), (RESUME, "c.yaml"), ({}, SAVED):
        with pytest.raises(NewerFormat, match="a newer rltrain"):
            launch(overrides, config)


def test_seeds_train_the_config_as_it_was_and_a_late_one_like_the_others(monkeypatch):
    trained = {}

    def run(prepared, seed, stop):
        trained[seed] = settings = stored(*prepared)
        (folder := Path("results", settings.checkpoint_settings.run_id, "A")).mkdir(exist_ok=True)
        (folder / "checkpoint.pt").touch()
        edit(A=9)

    monkeypatch.setattr(several_seeds, "_run", run)
    first = {"behaviors.A.max_steps": 3, "checkpoint_settings.initialize_from": "teacher"}
    several_seeds.run_seeds(ConfigLayers("c.yaml", first), [1, 2], 1)
    assert [each.behaviors["A"].time_horizon for each in trained.values()] == [5, 5]

    several_seeds.run_seeds(ConfigLayers(None, RESUME), [1, 2, 3], 1)
    for seed, settings in trained.items():
        start = settings.checkpoint_settings
        assert (start.run_id, settings.env_settings.seed) == (f"ppo-{seed}", seed)
        assert (start.resume, start.initialize_from) == (
            (False, "teacher") if seed == 3 else (True, None)
        )
        assert settings.behaviors["A"].max_steps == 3


def test_a_seed_ends_when_its_command_is_killed():
    Path("stuck.py").write_text(
        "import os, time\nos.write(2, b'pid %d\\n' % os.getpid())\ntime.sleep(90)"
    )
    words = ["run", "c.yaml", "--seeds", "4", "--env", "python:stuck:Game"]
    command = [sys.executable, "-m", "rltrain", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stderr if line.startswith("[seed 4] pid"))
        seed = psutil.Process(int(line.split()[-1]))
        process.kill()
    seed.wait(30)


def test_a_resume_goes_past_an_earlier_max_steps_only_once_all_seeds_have_met_it(
    tmp_path, monkeypatch
):
    run, limits = Run(tmp_path), {}
    short = {"behaviors.A.max_steps": 20}
    rltrain.train(run.config, overrides=short | {"checkpoint_settings.run_id": "run-1"})

    def note(prepared, seed, stop):
        limits[seed] = prepared[0].behaviors["A"].max_steps

    monkeypatch.setattr(several_seeds, "_run", note)
    several_seeds.run_seeds(ConfigLayers(run.config, RESUME), [1, 2], 1)
    assert limits == {1: 20, 2: 20}
    several_seeds.run_seeds(ConfigLayers(run.config, RESUME), [1], 1)
    assert limits[1] == 100
    alone, _ = prepare_launch(run.config, RESUME | {"checkpoint_settings.run_id": "run-1"})
    assert alone.behaviors["A"].max_steps == 100


def test_going_past_an_earlier_max_steps_keeps_the_environments_keyword_of_that_name(tmp_path):
    run = Run(tmp_path, env=f"python:{__name__}:timed_game")
    run.train({"env_settings.env_kwargs.max_steps": 4}, max_steps=20)
    settings, _ = prepare_launch(run.config, RESUME)
    assert settings.behaviors["A"].max_steps == 100
    assert settings.env_settings.env_kwargs == {"max_steps": 4}


def timed_game(max_steps):
    import gymnasium

    return gymnasium.make("CartPole-v1", max_episode_steps=max_steps)


def test_a_credential_of_the_evaluation_does_not_stop_a_warm_start(tmp_path):
    env = f"python:{__name__}:locked_game"
    first, wider = (Run(tmp_path, name, env, password="open-sesame") for name in ("a", "b"))
    evaluation = {"interval": 20, "episodes": 1, "env_kwargs": {"password": "open-sesame"}}
    first.train(max_steps=20, evaluation=evaluation)
    summary = wider.train(initialize_from="a", max_steps=20, network_settings={"hidden_units": 16})
    assert summary["stopped_because"] == "max_steps"
