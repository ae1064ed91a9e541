import json
import logging
import shutil
import signal
import socket
import time
from contextlib import closing

import pytest

import rltrain
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.interface import EnvironmentClosed
from rltrain.environments.window import Window
from rltrain.errors import UsageError
from rltrain.models import newest
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.snapshots import SnapshotFolder
from rltrain.training import snapshots
from rltrain.workflows import watch as workflow
from rltrain.workflows.watch import watch
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build, play_in_thread, read_reports
from tests.workflows.runs import Run, behavior
from tests.workflows.watched_task import WATCHED, Watched

SEED = {"env_settings.seed": 0}


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    monkeypatch.setattr(newest, "SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(snapshots, "SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(snapshots, "LARGEST_SHARE", 1000)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=WATCHED)
    run.train({"environment_parameters.level": 1})
    return run


def test_a_run_hands_over_weights_between_its_saves_and_learns_the_same(
    trained, tmp_path, monkeypatch
):
    run, steps = Run(tmp_path, env=WATCHED), []
    models = newest.NewestModels(RunFolder(run.path), (), ())
    monkeypatch.setattr(newest, "SECONDS_BETWEEN_REQUESTS", 0)

    def look(task):
        if task.steps % 25 == 0 and models.refresh():
            steps.append(models.models["A"].checkpoint.steps)

    monkeypatch.setattr(Watched, "on_step", staticmethod(look))
    run.train({"environment_parameters.level": 1})
    assert steps == [0, 24, 49, 74]
    assert len(SnapshotFolder(RunFolder(run.path)).files("A")) == 1
    models.close()
    assert run.weights(prefix="") == trained.weights(prefix="")
    assert {x for x in run.files() if "events" not in x} == {
        x for x in trained.files() if "events" not in x
    }


@pytest.mark.parametrize("hidden_units", [8, 4])
def test_the_window_takes_up_new_weights_and_their_lesson(
    trained, hidden_units, tmp_path, monkeypatch
):
    other = Run(tmp_path, "other", env=WATCHED)
    changes = {"environment_parameters.level": 2, "env_settings.seed": 2}
    other.train(changes, network_settings={"hidden_units": hidden_units})
    path, shown = shutil.copytree(trained.path, tmp_path / "run"), []
    (path / "A" / "A-150.pt").write_bytes(b"half of a fi")

    def act(task):
        shown.append((task.render_mode, task.options, task.action[0]))
        if task.steps == 4:
            (path / "A" / "A-160.pt").write_bytes(b"half of a fi")
        if task.steps == 5:
            shutil.copy(other.path / "A" / "checkpoint.pt", path / "A" / "A-200.pt")
        if task.steps == 9:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Watched, "on_step", staticmethod(act))
    watch(path, overrides=SEED)
    first, later = (rltrain.load(x.path).predict([0.0])[0][0] for x in (trained, other))
    assert first != pytest.approx(later)
    assert shown[0] == shown[4] == ("human", {"level": 1}, pytest.approx(first))
    assert shown[8] == ("human", {"level": 2}, pytest.approx(later))
    assert not (path / "run_logs" / "watch").exists()


def test_an_empty_model_is_refused_before_a_game_is_awaited(tmp_path):
    (path := tmp_path / "a.onnx").touch()
    with pytest.raises(UsageError, match="is damaged"):
        watch(path, overrides=SEED | {"env_settings.env": "gym:Unregistered-v0"})


def test_a_task_that_only_gives_pictures_gets_a_window_at_its_own_speed(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    env = "gym:tests.workflows.grey_frames:GreyFrames-v0"
    settings = RunSettings(env_settings=EnvSettings(env=env, env_kwargs={"rate": 20}, seed=0))
    with closing(Window(settings)) as window:
        window.environment.reset()
        began = time.monotonic()
        for _ in range(3):
            window.show_step()
        assert time.monotonic() - began > 0.08
        assert pygame.display.get_surface().get_size() == (12 * 31, 12 * 21)
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        with pytest.raises(EnvironmentClosed):
            window.show_step()
    pygame.display.quit()


@pytest.fixture(scope="module")
def unity_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unity")
    build = make_build(folder / "build")
    run = Run(folder, env=str(build))
    run.config["behaviors"] = {"Sign": behavior(max_steps=10)}
    arguments = ["-batchmode", "-logFile", str(folder / "own.log"), "--level", "2"]
    run.train({"env_settings.env_args": arguments, "engine_settings.no_graphics": True})
    return run, build


def test_the_runs_build_gets_a_window_and_closing_that_ends_the_watch(unity_run, monkeypatch):
    (run, build), opened = unity_run, []
    switches = build.with_name("switches.json")
    closes = {"fault": "goodbye", "fault_step": 12}
    switches.write_text(json.dumps(json.loads(switches.read_text()) | closes))
    monkeypatch.setattr(workflow, "Window", lambda x: opened.append(x) or Window(x))
    before = run.files()
    with socket.create_server(("127.0.0.1", port := free_port())):  # as the run's own player would
        watch(run.path, overrides={"env_settings.seed": 7, "env_settings.base_port": port})
    report, engine = read_reports(build)[7], opened[0].engine_settings
    assert report["returns"] and not report["masked_choices"]
    assert report["arguments"][2:] == ["--level", "2"]
    assert (engine.width, engine.time_scale, engine.capture_frame_rate) == (1280, 1, 0)
    assert run.files() == before


def test_the_editor_can_show_a_run_that_trains_in_a_build(unity_run, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    player = play_in_thread(port := free_port(), fault="goodbye", fault_step=12)
    watch(unity_run[0].path, overrides=SEED | {"env_settings.editor_port": port}, in_editor=True)
    assert f"over {len(player.report['returns'])} episodes" in caplog.text


def test_an_editor_that_is_training_is_left_to_its_run(unity_run):
    with socket.create_server(("127.0.0.1", port := free_port())):
        overrides = SEED | {"env_settings.editor_port": port}
        with pytest.raises(UsageError, match="while a run trains there"):
            watch(unity_run[0].path, overrides=overrides, in_editor=True)


def test_the_build_of_someone_elses_run_is_not_started(unity_run, tmp_path, monkeypatch):
    monkeypatch.setenv("RLTRAIN_HOME", str(tmp_path))
    with pytest.raises(UsageError, match="Name the Unity build with --env"):
        watch(unity_run[0].path, overrides=SEED)
