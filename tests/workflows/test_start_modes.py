"""Resuming, forcing, starting from other weights, and inference."""

import logging
import os
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from rltrain.errors import UsageError
from tests.workflows.runs import PROBE, Run, behavior

SHARED = {"behaviors.A.hyperparameters.shared_critic": True}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=PROBE)
    run.train(checkpoint_interval=50)
    return run


@pytest.fixture
def trained(original, tmp_path):
    """A finished run of 100 steps, with checkpoints at 50 and 100."""
    run = Run(tmp_path, env=PROBE)
    shutil.copytree(original.path, run.path)
    return run


def test_a_run_that_is_stopped_after_an_update_resumes_as_if_it_never_had_been(tmp_path):
    whole, parts = Run(tmp_path, "whole", PROBE), Run(tmp_path, "parts", PROBE)
    # Its environment has no randomness, but the first decision of a launch is drawn anew.
    settings = {"network_settings": {"deterministic": True}, "max_steps": 180, "summary_freq": 45}
    interrupted = {"env_settings.env_kwargs": {"event": "SIGINT", "at": 91}}

    expected = whole.train(**settings)["behaviors"]
    first = parts.train(interrupted, **settings)
    second = parts.train(resume=True, **settings)

    assert (first["stopped_because"], first["behaviors"]["A"]["steps"]) == ("interrupted", 90)
    assert second["behaviors"] == expected
    assert_close(parts.checkpoint().state, whole.checkpoint().state)
    assert parts.checkpoint().progress == whole.checkpoint().progress
    assert parts.curve() == whole.curve()


def test_the_first_point_after_a_resume_covers_the_steps_before_it(tmp_path):
    run = Run(tmp_path, env=PROBE)
    run.train(max_steps=48)
    run.train(resume=True, max_steps=50)  # in which no episode ends
    assert run.curve() == [(50, 5)]


def test_resuming_a_finished_run_changes_no_checkpoint(trained, original):
    assert trained.train(resume=True)["behaviors"] == original.log("summary")["behaviors"]
    assert trained.numbered() == [50, 100]
    assert trained.weights(prefix="") == original.weights(prefix="")


def test_a_kill_between_any_two_changes_to_the_folder_leaves_a_run_that_resumes(
    tmp_path, monkeypatch
):
    run, moments, replace = Run(tmp_path, env=PROBE), [], os.replace

    def copy_then_replace(source, target):
        moments.append(Run(tmp_path, str(len(moments)), PROBE))
        shutil.copytree(run.path, moments[-1].path, ignore=shutil.ignore_patterns("lock"))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_then_replace)
        run.train(max_steps=10, checkpoint_interval=5, keep_checkpoints=1, summary_freq=5)

    assert len(moments) > 8
    for killed in moments:
        # Before its first checkpoint a run has nothing to resume, and needs no --force either.
        summary = killed.train(max_steps=15, summary_freq=5, resume=killed is not moments[0])
        assert summary["behaviors"]["A"]["episodes"] == 3
        assert killed.curve() == [(5, 5), (10, 5), (15, 5)]


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(trained, caplog):
    for name in ("A-100.pt", "checkpoint.pt"):
        os.truncate(trained.path / "A" / name, 500)

    summary = trained.train(resume=True, max_steps=150)

    assert "A-100.pt" in caplog.text
    assert summary["behaviors"]["A"]["episodes"] == 30
    assert [step for step, _ in trained.curve()] == [50, 100, 150]


@pytest.mark.parametrize("lost", ["A/A-100.pt", "A/A-*.pt", "A/checkpoint.pt", "run_logs/*.json"])
def test_either_copy_of_the_newest_checkpoint_is_enough(trained, original, lost):
    for path in trained.path.glob(lost):
        path.unlink()
    trained.train(resume=True, max_steps=0)
    assert trained.checkpoint().progress["steps"] == 100
    assert trained.weights() == original.weights()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"behaviors.A.network_settings.hidden_units": 9}, "hidden_units was 8 and is now 9"),
        ({"behaviors.A.network_settings.normalize": True}, "normalize was off and is now on"),
        ({"behaviors.A.network_settings.memory.sequence_length": 4}, "memory was off"),
        ({"behaviors.A.network_settings.activation": "relu"}, "was swish and is now relu"),
        ({"behaviors.A.hyperparameters.normalize_rewards": True}, "normalize_rewards was off"),
        (SHARED, "shared_critic was off"),
        ({"env_settings.env": "builtin:simple"}, "had .* branches .* have .* 1 continuous"),
    ],
)
def test_a_resume_that_no_longer_fits_names_the_change_and_harms_nothing(
    trained, original, change, named
):
    with pytest.raises(UsageError, match=named):
        trained.train(change, resume=True)
    assert trained.files() == original.files()


def test_a_run_is_replaced_only_by_force(trained, original):
    with pytest.raises(UsageError, match=r"--resume.*--force"):
        trained.train()
    assert trained.files() == original.files()

    summary = trained.train(force=True, max_steps=30, summary_freq=30)

    assert summary["behaviors"]["A"]["episodes"] == 6
    assert trained.curve() == [(30, 5)]
    assert trained.train(resume=True, max_steps=0)["behaviors"]["A"]["steps"] == 30


def test_old_files_that_another_program_holds_do_not_end_a_run(trained, monkeypatch, caplog):
    unlink = Path.unlink

    def unlink_as_on_windows(path, missing_ok=False):
        if path.name.startswith("events.") or path.suffix == ".onnx":
            raise PermissionError(13, "In use")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_as_on_windows)
    monkeypatch.setattr("rltrain.outputs.files.PAUSES", ())
    trained.train(force=True, max_steps=30, summary_freq=30)
    assert trained.curve() == [(30, 5)]
    assert "A-0.onnx: In use" in caplog.text


def test_a_missing_run_cannot_be_resumed_or_started_from(tmp_path):
    with pytest.raises(UsageError, match="no run to resume"):
        Run(tmp_path).train(resume=True)
    with pytest.raises(UsageError, match="missing"):
        Run(tmp_path).train(initialize_from="missing")
    Run(tmp_path).train(max_steps=0)  # neither failure has claimed the folder


@pytest.mark.parametrize(
    ("start", "file"),
    [
        ({"initialize_from": "run"}, "checkpoint.pt"),
        ({"initialize_from": "run", "init_path": "A-50.pt"}, "A-50.pt"),
        ({"init_path": "run/A/A-50.pt"}, "A-50.pt"),
    ],
)
def test_a_new_run_starts_from_other_weights_at_step_zero(
    trained, tmp_path, monkeypatch, start, file
):
    monkeypatch.chdir(tmp_path)
    new = Run(tmp_path, "new", PROBE)
    summary = new.train({"env_settings.seed": 2}, max_steps=10, **start)["behaviors"]["A"]
    assert (summary["steps"], summary["gradient_steps"]) == (10, 0)
    assert new.weights(prefix="") == trained.weights(file=file, prefix="")


def test_a_resume_goes_on_from_its_own_weights_and_not_from_init_path(trained, original):
    trained.train(resume=True, init_path=str(trained.path / "A" / "A-50.pt"))
    assert trained.weights() == original.weights()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (SHARED, "shared_critic"),
        (
            {
                "env_settings.env": "builtin:simple",
                "behaviors.A.carry_over": {"sensors": {"sensor_0": {"new": True}}},
            },
            "1 continuous action. Dropped",
        ),
    ],
)
def test_the_policy_keeps_the_weights_that_still_fit(trained, tmp_path, caplog, change, named):
    caplog.set_level(logging.INFO, "rltrain")
    new = Run(tmp_path, "new", PROBE)
    new.train(change, initialize_from="run", max_steps=0)
    last = "policy.body.layers.2"  # the first layer has other inputs in another scene
    assert new.weights(prefix=last) == trained.weights(prefix=last) != []
    assert named in caplog.text


def test_an_unlisted_behavior_without_a_checkpoint_starts_afresh(tmp_path, caplog):
    Run(tmp_path).train(max_steps=0)
    new = Run(tmp_path, "new", behaviors=["A", "Newcomer"])
    new.config["default_settings"] = behavior()
    new.train(initialize_from="run", max_steps=0)
    assert "Newcomer" in caplog.text


def test_inference_ignores_max_steps_and_leaves_the_results_alone(trained, original):
    interrupted = {"env_settings.env_kwargs": {"event": "SIGINT", "at": 101}}

    summary = trained.train(interrupted, resume=True, inference=True, checkpoint_interval=10)

    assert summary["stopped_because"] == "interrupted"
    counts = summary["behaviors"]["A"]
    assert (counts["steps"], counts["gradient_steps"]) == (200, 4)
    before, after = original.files(), trained.files()
    changed = [name for name in after if after[name] != before.get(name)]
    assert [name for name in changed if "inference" not in str(name)] == []


def test_forced_inference_costs_a_trained_run_nothing(trained, original):
    interrupted = {"env_settings.env_kwargs": {"event": "SIGINT", "at": 10}}

    trained.train(interrupted, force=True, inference=True)

    assert original.files().items() <= trained.files().items()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_checkpoint_is_not_run(trained, tmp_path):
    path, sign = trained.path / "A" / "checkpoint.pt", tmp_path / "sign"
    torch.save(torch.load(path) | {"behavior": Payload(sign)}, path)

    with pytest.raises(UsageError, match=r"checkpoint\.pt"):
        Run(tmp_path, "new", PROBE).train(initialize_from="run/A/checkpoint.pt")
    Run(tmp_path, "new", PROBE).train(initialize_from="run")  # from the numbered one

    assert not sign.exists()
    torch.load(path, weights_only=False)
    assert sign.exists()
