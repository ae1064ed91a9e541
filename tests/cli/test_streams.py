"""Standard streams that are closed, full or missing, or that have a narrow encoding."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.workflows.runs import Run

ROOT = Path(__file__).parents[2]
LEGACY = ROOT / "configs" / "legacy_flat.yaml"  # which draws a remark on standard error
BROKEN = [
    "reader left",
    "missing",
    pytest.param(
        "full", marks=pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /dev/full")
    ),
    pytest.param(
        "hung up", marks=pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
    ),
]


@contextmanager
def broken_stream(kind):
    if kind == "full":
        descriptor = os.open("/dev/full", os.O_WRONLY)
    else:
        other_end, descriptor = os.openpty() if kind == "hung up" else os.pipe()
        os.close(other_end)
    yield descriptor
    os.close(descriptor)


def rltrain(*words, kind="reader left", broken=()):
    """Run the command with the streams in `broken` out of order, and the others captured."""
    program = "import os, sys\n"
    for name in broken if kind == "missing" else ():  # as pythonw and `2>&-` leave them
        program += f"os.close(sys.{name}.fileno()); sys.{name} = sys.__{name}__ = None\n"
    program += "from rltrain.cli.main import main; main()"
    with broken_stream(kind) as descriptor:
        streams = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.run(
            [sys.executable, "-c", program, *map(str, words)],
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            cwd=ROOT,
            check=False,
            **streams | dict.fromkeys(broken, descriptor),
        )


def chatty_run(tmp_path, **env_settings):
    run = Run(tmp_path, name="学", env="gym:tests.cli.printing_task:Printing-v0")
    run.config["env_settings"] |= env_settings
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(run.config))
    return run


@pytest.mark.parametrize("kind", BROKEN)
def test_a_lost_log_is_no_failure(kind):
    result = rltrain("check", LEGACY, kind=kind, broken=["stderr"])
    assert result.returncode == 0
    assert "CartPole" in yaml.safe_load(result.stdout)["behaviors"]


@pytest.mark.parametrize("kind", BROKEN)
def test_a_lost_result_is_a_failure(kind):
    result = rltrain("check", LEGACY, kind=kind, broken=["stdout"])
    assert result.returncode == 1
    assert b"Traceback" not in result.stderr
    assert kind == "reader left" or b"Cannot write the result" in result.stderr


def test_a_result_in_a_file_needs_no_stream(tmp_path):
    both = {"kind": "missing", "broken": ["stdout", "stderr"]}
    assert rltrain("convert-config", LEGACY, "-o", tmp_path / "a.yaml", **both).returncode == 0
    assert rltrain("check", tmp_path / "absent.yaml", **both).returncode == 2


@pytest.mark.parametrize(("kind", "workers"), [("reader left", 0), ("missing", 1)])
def test_a_run_whose_environment_prints_finishes_without_streams(tmp_path, kind, workers):
    run = chatty_run(tmp_path, num_workers=workers)
    result = rltrain("run", tmp_path / "config.yaml", kind=kind, broken=["stdout", "stderr"])
    assert result.returncode == 0
    assert run.checkpoint().progress["steps"] == 100


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_closed_terminal_saves_and_is_a_clean_exit(tmp_path):
    run, (screen, terminal) = chatty_run(tmp_path), os.openpty()
    endless = ["run", tmp_path / "config.yaml", "--set", "behaviors.A.max_steps=1e9"]
    with subprocess.Popen(
        [sys.executable, "-m", "rltrain", *endless],
        stdout=terminal,
        stderr=terminal,
        cwd=ROOT,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
    ) as process:
        try:
            os.close(terminal)
            shown = b""
            while b"steps/s" not in shown:  # the progress bar
                shown += os.read(screen, 65536)
            os.close(screen)
            process.send_signal(signal.SIGHUP)
            assert process.wait() == 0
        finally:
            process.kill()
    summary = run.log("summary")
    assert summary["stopped_because"] == "interrupted"
    assert summary["behaviors"]["A"]["steps"] == run.checkpoint().progress["steps"] > 0


def test_a_redirected_log_is_utf8_and_has_each_line_once(tmp_path):
    run = chatty_run(tmp_path)
    result = rltrain("run", tmp_path / "config.yaml")
    log = result.stderr.decode("utf-8")
    assert log.count("Stopped because") == 1
    assert str(run.path) in log
    assert result.stdout.decode("utf-8").splitlines()[0] == r"学 \udc80"
