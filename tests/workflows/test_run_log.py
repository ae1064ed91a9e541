"""A run keeps its log, and its summary gives the cause of a failure."""

import pytest

from rltrain.errors import RltrainError, RunError
from tests.workflows.runs import PROBE, Run


def log_of(run):
    return (run.path / "run_logs" / "run.log").read_text(encoding="utf-8")


def test_the_log_has_every_launch_though_the_program_shows_only_warnings(tmp_path, caplog):
    run = Run(tmp_path, env=PROBE)
    run.train(max_steps=10)
    run.train(resume=True, max_steps=100)
    assert log_of(run).count("[INFO] Stopped because: max_steps") == 2
    assert {each.levelname for each in caplog.records} == {"WARNING"}
    assert caplog.text.count("never updated") == log_of(run).count("never updated") == 1


def test_a_crash_is_in_the_summary_until_the_run_goes_on(tmp_path):
    run = Run(tmp_path, env=PROBE)
    with pytest.raises(RunError):
        run.train({"env_settings.env_kwargs": {"event": "crash", "at": 21}})
    summary = run.log("summary")
    assert (summary["stopped_because"], summary["behaviors"]["A"]["steps"]) == ("error", 20)
    assert "ZeroDivisionError" in summary["error"] and "Traceback" in log_of(run)

    run.train(resume=True, max_steps=30)
    assert "error" not in run.log("summary")


def test_a_failure_before_the_first_step_is_kept_and_needs_no_force(tmp_path):
    run = Run(tmp_path, env=PROBE)
    with pytest.raises(RltrainError):
        run.train({"env_settings.env": "gym:Absent-v0"})
    assert "Absent" in run.log("summary")["error"] and "Absent" in log_of(run)
    assert run.train(max_steps=0)["stopped_because"] == "max_steps"


def test_a_frozen_behavior_is_not_said_to_have_learned_nothing(tmp_path, caplog):
    Run(tmp_path).train(max_steps=0)
    assert "never updated" not in caplog.text
