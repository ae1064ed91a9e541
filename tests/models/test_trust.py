"""Which saved models may import a module, or read an environment variable."""

import io
import shutil

import pytest
import torch

import rltrain
from rltrain.errors import UsageError
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.export import export
from tests.environments.wrapped import NAME
from tests.workflows.runs import PROBE, Run

BONUS = [{f"{NAME}.Bonus": {"amount": 1}}]
USES = {
    "environment": {"env_settings.env": f"python:{NAME}:Counting"},
    "wrapper": {"env_settings.wrappers": BONUS},
    "evaluation": {"behaviors.A.evaluation": {"episodes": 1, "wrappers": BONUS}},
    "network": {"behaviors.A.network_settings.body": f"{NAME}.Mixer"},
}


def trained(tmp_path, overrides):
    (run := Run(tmp_path, env="gym:CartPole-v1")).train(overrides, max_steps=0)
    return run.path


@pytest.fixture
def become_another_user(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("RLTRAIN_HOME", str(tmp_path / "another home"))


@pytest.mark.parametrize("use", USES)
def test_a_run_may_import_only_for_the_user_who_trained_it(use, tmp_path, become_another_user):
    moved = trained(tmp_path, USES[use]).rename(tmp_path / "moved")
    score = evaluate(moved, episodes=1)
    become_another_user()
    with pytest.raises(UsageError, match=f"--import {NAME}"):
        evaluate(moved, episodes=1)
    assert evaluate(moved, episodes=1, imports=[NAME]) == score


def test_export_and_load_follow_the_same_rule(tmp_path, become_another_user):
    run = trained(tmp_path, USES["network"])
    uses = [rltrain.load, lambda model: export(model, tmp_path / "new.onnx")]
    stray = shutil.copy(run / "A" / "checkpoint.pt", run / "A" / "stray.pt")
    for use in uses:
        use(run)
        with pytest.raises(UsageError, match="--import"):
            use(stray)
    become_another_user()
    for use in uses:
        with pytest.raises(UsageError, match="--import"):
            use(run)


def test_naming_the_environment_is_consent_to_its_module(tmp_path, become_another_user):
    run = trained(tmp_path, {"env_settings.env": PROBE})
    become_another_user()
    with pytest.raises(UsageError, match=r"--import tests\.workflows\.scripted_tasks"):
        evaluate(run / "A.onnx")
    assert evaluate(run / "A.onnx", overrides={"env_settings.env": PROBE})["A"]["mean_reward"] == 5


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"wrappers": ["elsewhere.Wrapper"]}, "--import elsewhere"),
        ({"env_kwargs": {"event": "${UNRELATED}"}}, "--allow-variable UNRELATED"),
    ],
)
def test_an_own_run_that_comes_back_changed_gains_nothing(change, flag, tmp_path, monkeypatch):
    monkeypatch.setenv("EVENT", "none")
    monkeypatch.setenv("UNRELATED", "none")
    task = {"env_settings.env": PROBE, "env_settings.env_kwargs": {"event": "${EVENT}"}}
    path = trained(tmp_path, task) / "A" / "checkpoint.pt"
    evaluate(path, episodes=1)
    content = torch.load(io.BytesIO(path.read_bytes()))
    content["env_settings"] |= change
    torch.save(content, path)
    with pytest.raises(UsageError, match=flag):
        evaluate(path, episodes=1)


def test_a_run_trains_although_its_record_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RLTRAIN_HOME", str(tmp_path / "file"))
    run = trained(tmp_path, USES["wrapper"])
    assert evaluate(run, episodes=1, imports=[NAME])["A"]["episodes"] == 1
