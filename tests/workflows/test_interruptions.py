"""Runs that end before their time."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import yaml

from rltrain.errors import RunError, UsageError
from rltrain.processes.guard import family_of, kill
from tests.workflows.runs import PROBE, Run

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")


@pytest.mark.parametrize(
    ("event", "message", "saved"),
    [
        ("observation", "NaN or infinity in the observation .* of 'A', at step 71", 71),
        ("reward", "NaN or infinity in the reward of 'A', at step 71", 71),
        ("crash", "ZeroDivisionError", 71),
        ("huge reward", "Loss of 'A' became NaN or infinite at step 90", 50),
    ],
)
def test_a_failure_names_its_source_and_keeps_good_weights(tmp_path, event, message, saved):
    run = Run(tmp_path, env=PROBE, event=event, at=72)

    with pytest.raises(RunError, match=message):
        run.train(checkpoint_interval=50)

    assert run.log("summary")["stopped_because"] == "error"
    assert run.checkpoint().progress["steps"] == saved
    assert run.weights(prefix="") == run.weights(file="A-50.pt", prefix="")
    assert run.train(resume=True)["stopped_because"] == "max_steps"


@pytest.mark.parametrize("actions", ["continuous", "branches"])
def test_weights_that_blow_up_are_not_saved(tmp_path, actions):
    run = Run(tmp_path, step_size=1, **{actions: 1})
    rate = {"behaviors.A.hyperparameters.learning_rate": 1e30}
    with pytest.raises(RunError, match="NaN or infinite at step"):
        run.train(rate)
    assert run.checkpoint().progress["gradient_steps"] == 0


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_saves_and_its_handler_is_given_back(tmp_path, name):
    run, handler = (
        Run(tmp_path, env=PROBE, event=name, at=61),
        signal.getsignal(signal.Signals[name]),
    )
    assert run.train()["stopped_because"] == "interrupted"
    assert run.numbered() == [60]
    assert signal.getsignal(signal.Signals[name]) is handler


@contextmanager
def endless_process(run, stderr):
    run.config["behaviors"]["A"] |= {"max_steps": 10**9, "checkpoint_interval": 120}
    config = run.path.parent / "config.yaml"
    config.write_text(yaml.safe_dump(run.config))
    command = [sys.executable, "-m", "rltrain", "run", str(config)]
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=stderr, cwd=root, env=variables
    ) as process:
        try:
            yield process
        finally:  # on Windows, the interpreter may be the child of a launcher
            if process.poll() is None:
                kill(family := family_of(psutil.Process(process.pid)))
                psutil.wait_procs(family)


def read_until(stream, pattern):
    text = b""
    while not re.search(pattern, text):
        text += (chunk := os.read(stream, 65536))
        assert chunk, text.decode()
    return text.decode(errors="replace")


def test_a_live_run_holds_its_folder_and_a_killed_one_resumes(tmp_path):
    run = Run(tmp_path, env=PROBE)
    with endless_process(run, subprocess.PIPE) as process:
        output = read_until(process.stderr.fileno(), rb"\[INFO\] A\. Step: 300\.")
        for start in ({}, {"force": True}, {"resume": True}):
            with pytest.raises(UsageError, match="Another run is writing"):
                run.train(**start)
    assert "\x1b" not in output and "steps/s" not in output

    last = run.curve()[-1][0] + 100
    summary = run.train(resume=True, max_steps=last)

    assert summary["behaviors"]["A"]["episodes"] == last / 5
    assert [step for step, _ in run.curve()] == list(range(50, last + 1, 50))


@POSIX
def test_a_terminal_shows_a_live_bar_and_termination_is_a_clean_exit(tmp_path):
    run, (screen, terminal) = Run(tmp_path, env=PROBE), os.openpty()
    with endless_process(run, terminal) as process:
        os.close(terminal)
        read_until(screen, rb"[\d,]+ steps +reward 5\.00 +[1-9][\d,]* steps/s.*\d+:\d\d:\d\d")
        process.terminate()
        read_until(screen, rb"(?s)interrupted.*\x1b\[\?25h")  # the cursor is shown again
        assert (process.wait(), process.stdout.read()) == (0, b"")
    os.close(screen)

    summary = run.log("summary")
    assert summary["stopped_because"] == "interrupted"
    assert summary["behaviors"]["A"]["steps"] == run.checkpoint().progress["steps"] > 0
