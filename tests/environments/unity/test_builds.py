"""Launching, restarting and ending builds, with real processes."""

import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from rltrain.config.parameters import ConstantSampler
from rltrain.config.settings import EngineSettings
from rltrain.environments.unity import player_pool
from rltrain.environments.unity.environment import UnityEnvironment
from rltrain.environments.unity.launcher import find_executable
from rltrain.errors import RunError, UsageError
from rltrain.seeds import launch_shift
from tests.environments.unity.loop import copies_in, drive, run_settings
from tests.environments.unity.player import make_build, read_reports
from tests.processes.fake_clock import ManualClock, assert_ends, retry


def start(build, log_folder=None, **env):
    environment = UnityEnvironment(run_settings(build, **env), log_folder=log_folder)
    environment.set_parameters({"level": ConstantSampler(value=3)})
    environment.reset()
    return closing(environment)


def process_in(log):
    for _ in retry():
        with suppress(FileNotFoundError, ValueError):
            return int(log.read_text())
        time.sleep(0.02)


def test_players_share_batches_and_each_gets_its_own_actions(tmp_path):
    build = make_build(tmp_path / "my.apps [v2]", agents=3)
    engine = EngineSettings(no_graphics_monitor=True)

    def has_merged(history):
        time.sleep(0.005)  # a trainer at work, while both players get ready
        return copies_in(history[-1:]) == copies_in(history, "endings") == {0, 1}

    with start(build, tmp_path, num_envs=2, seed=5, env_args=("-a", "b c"), engine=engine) as unity:
        drive(unity, until=has_merged)

    reports = read_reports(build)
    assert set(reports[5]["returns"]) == set(reports[6]["returns"]) == {1}
    assert reports[5]["arguments"][0] == "--mlagents-port"
    assert reports[6]["arguments"][:3] == ["-nographics", "-batchmode", "--mlagents-port"]
    assert reports[6]["arguments"][4:] == ["-logFile", str(tmp_path / "Player-1.log"), "-a", "b c"]


def test_two_environments_start_from_one_port(tmp_path):
    settings = run_settings(make_build(tmp_path))
    with closing(UnityEnvironment(settings)) as first, closing(UnityEnvironment(settings)) as other:
        for environment in (first, other):
            environment.reset()
            assert drive(environment, until=copies_in)[-1].steps[0].behavior == "Sign"


@pytest.mark.parametrize("fault", ["crash", "goodbye"])
def test_a_failed_player_is_restarted_with_the_parameters(tmp_path, fault):
    build = make_build(tmp_path, fault=fault, fault_seeds=[0])
    with start(build, tmp_path) as environment:
        history = drive(environment, until=lambda history: copies_in(history[-1:], "endings"))
    assert [copy for news in history for copy in news.abandoned] == [0]
    assert read_reports(build)[launch_shift(0, restarts=1) % 2**31]["parameters"] == {"level": [3]}
    assert (tmp_path / "Player-0-restart-1.log").exists()


def test_a_hung_player_stalls_no_other_and_is_killed(tmp_path, monkeypatch):
    build = make_build(tmp_path, fault="hang", fault_step=1, fault_seeds=[0])
    clock = ManualClock(monkeypatch)

    def has_restarted(history):
        if 1 in copies_in(history[-1:]):  # so that the healthy player is never late
            clock.advance(0.5)
        return history[-1].abandoned

    with start(build, tmp_path, num_envs=2, timeout_wait=3) as environment:
        drive(environment, until=lambda history: 0 in copies_in(history[-1:]))
        history = drive(environment, until=has_restarted)
        assert history[-1].abandoned == [0]
        assert copies_in(history, "endings") == {1}
        assert_ends(process_in(tmp_path / "Player-0.log"))


@pytest.mark.parametrize(
    ("fault_step", "complaint"),
    [
        (-1, r"status 7 before it connected.*Player-0\.log$"),
        (3, r"status 7\. It crashed.*Player-0-restart-1\.log\n.*--restarts-rate-limit-n 1"),
    ],
)
def test_giving_up_names_the_cause_and_the_log(tmp_path, fault_step, complaint):
    build = make_build(tmp_path, fault="crash", fault_step=fault_step)
    with start(build, tmp_path) as environment, pytest.raises(RunError, match=complaint):
        drive(environment)


def kill_player(log):
    process = process_in(log)
    psutil.Process(process).kill()
    assert_ends(process)


def play_on(environment):
    """Until an episode has ended. Gives the copies that were restarted on the way."""
    history = drive(environment, until=lambda history: copies_in(history[-1:], "endings"))
    return [copy for news in history for copy in news.abandoned]


@pytest.mark.parametrize("was_used", [False, True])
@pytest.mark.parametrize("fault", ["dies", "hangs"])
def test_an_idle_player_of_a_build_that_works_is_restarted(
    tmp_path, caplog, monkeypatch, fault, was_used
):
    clock = ManualClock(monkeypatch)
    build, logs = make_build(tmp_path), tmp_path / "evaluation"
    timeout = 1 if fault == "hangs" else 10**6  # a death must be noticed without the timeout
    with start(build) as training, start(build, logs, timeout_wait=timeout) as evaluation:
        play_on(training)
        if was_used:
            play_on(evaluation)
        if fault == "dies":
            kill_player(logs / "Player-0.log")
        else:
            psutil.Process(process_in(logs / "Player-0.log")).suspend()
        clock.run_while(lambda: "Restarting it" not in caplog.text)
        evaluation.reset()
        assert 0 in play_on(evaluation)
    assert (logs / "Player-0-restart-1.log").exists()
    assert "Restarting it" in caplog.text and "--no-graphics" not in caplog.text


def test_a_player_that_was_left_waiting_gets_another_chance(tmp_path, monkeypatch):
    """As where the training players belong to workers, of which this process knows nothing."""
    monkeypatch.setattr(player_pool, "_LONG_WAIT", 0)
    with start(make_build(tmp_path), tmp_path) as environment:
        kill_player(tmp_path / "Player-0.log")
        assert play_on(environment) == [0]


def test_that_a_build_worked_is_forgotten_with_its_run(tmp_path):
    with start(make_build(tmp_path)) as earlier:
        play_on(earlier)
    broken = make_build(tmp_path, fault="crash", fault_step=-1)
    with start(broken, tmp_path) as later, pytest.raises(RunError, match=r"Player-0\.log$"):
        drive(later)


def test_a_player_does_not_outlive_a_killed_trainer(tmp_path):
    build = make_build(tmp_path, fault="hang", fault_step=-1)
    script = (
        "import sys, pathlib, tests.environments.unity.test_builds as t;"
        "unity = t.start(sys.argv[1], pathlib.Path(sys.argv[2])); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, build, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], **pipes) as trainer:
        trainer.stdout.readline()
        player = process_in(tmp_path / "Player-0.log")
        trainer.kill()
    assert_ends(player)


@pytest.mark.parametrize(
    ("platform", "given", "files"),
    [
        ("linux", "a.exe.d/Game", ["a.exe.d/Game.x86_64", "a.exe.d/Game"]),
        ("linux", "[v2]/Game.x86_64", ["[v2]/Game.x86_64"]),
        ("linux", "Game.v2", ["Game.v2"]),
        ("darwin", "Game", ["Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/A"]),
        ("darwin", "Game.app", ["Game.app/Contents/MacOS/Product"]),
        ("win32", "Game", ["Game.exe"]),
        ("win32", "Game", ["Game/Zoo.exe", "Game/UnityCrashHandler64.exe"]),
    ],
)
def test_finding_a_build(tmp_path, platform, given, files):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    assert find_executable(str(tmp_path / given), platform) == tmp_path / files[0]


def test_a_build_that_cannot_start_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no Unity build"):
        start(tmp_path / "Game")
    (tmp_path / "Game").write_text("not a program")
    with pytest.raises(UsageError, match="Cannot start"):
        start(tmp_path / "Game")
