"""What a release stored opens in this one. Each archive was written by that release, unchanged."""

import json
import logging
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from click.testing import CliRunner
from torch.testing import assert_close

import rltrain
from rltrain import formats
from rltrain.cli.main import main
from rltrain.config.loading import load_settings, to_plain
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.workflows.evaluate import evaluate
from tests.stored.make_archive import best_actions

HERE = Path(__file__).parent
TRAINERS = list(yaml.safe_load((HERE / "runs.yaml").read_bytes()))


@pytest.fixture(autouse=True, params=sorted(HERE.glob("version-*.zip")), ids=lambda x: x.stem)
def released(request, tmp_path, monkeypatch):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def resume(trainer, max_steps):
    overrides = {"checkpoint_settings.resume": True, "behaviors.A.max_steps": max_steps}
    summary = rltrain.train(f"results/{trainer}/configuration.yaml", overrides=overrides)
    return summary["behaviors"]["A"]


def leaves(tree, *path):
    if not isinstance(tree, dict):
        return [(path, tree)]
    return [leaf for key, value in tree.items() for leaf in leaves(value, *path, key)]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_run_resumes_whole_acts_as_recorded_and_trains_on(trainer, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    folder = Path("results", trainer)
    stored = torch.load(folder / "A" / "checkpoint.pt")
    manifest = json.loads((folder / "run_logs" / "manifest.json").read_bytes())
    recorded = json.loads(Path("actions.json").read_bytes())[trainer]
    (folder / "A.onnx").unlink()

    before = resume(trainer, max_steps=0)

    saved_again = torch.load(folder / "A" / "checkpoint.pt")
    assert_close({key: saved_again["state"][key] for key in stored["state"]}, stored["state"])
    for key in ("steps", "episodes", "gradient_steps", "returns", "random", "standing"):
        assert saved_again["progress"][key] == stored["progress"][key]
    manifest_again = json.loads((folder / "run_logs" / "manifest.json").read_bytes())
    for key in ("seed", "lessons", "learning_team"):
        assert manifest_again[key] == manifest[key]
    actions = best_actions(str(folder / "A.onnx"), recorded["inputs"])
    assert actions.keys() == recorded["outputs"].keys()
    for name, expected in recorded["outputs"].items():
        np.testing.assert_allclose(actions[name], expected, atol=1e-5)

    after = resume(trainer, max_steps=400)

    assert after["gradient_steps"] > before["gradient_steps"] > 0
    warnings = [x.message for x in caplog.records if x.levelno > logging.INFO]
    assert [each for each in warnings if not each.startswith("Advice")] == []
    if stored["settings"]["hyperparameters"].get("save_replay_buffer"):
        assert "fills again" not in caplog.text


@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_stored_setting_is_still_read(trainer):
    """Some blocks pass over unknown keys, so a key that was renamed could be lost in silence."""
    path = Path("results", trainer, "A", "checkpoint.pt")
    read = dict(leaves(to_plain(read_checkpoint(path).settings)))
    renamed = {old: new for keys in formats.RENAMED_SETTINGS.values() for old, new in keys.items()}
    for keys, value in leaves(torch.load(path)["settings"]):
        assert read[tuple(renamed.get(key, key) for key in keys)] == value


@pytest.mark.parametrize("trainer", ["ppo", "dqn", "ddpg"])
def test_a_stored_model_scores_as_its_checkpoint_does(trainer):
    model, run = (
        evaluate(x, episodes=2) for x in (f"results/{trainer}/A.onnx", f"results/{trainer}")
    )
    assert model["A"] == pytest.approx(run["A"], rel=1e-3)


def test_a_half_finished_sweep_goes_on():
    folder = Path("results/sweeps/sweep")
    stored = json.loads((folder / "sweep.json").read_bytes())["trials"]
    assert [len(trial["runs"]) for trial in stored] == [1, 0]

    result = CliRunner().invoke(main, ["sweep", "sweep.yaml", "--json"], catch_exceptions=False)

    trials = {row["trial"]: row for row in json.loads(result.stdout)["trials"]}
    assert trials[1]["score"] == stored[0]["runs"]["0"]["score"]
    assert trials[2]["state"] == "complete"
    assert "Resuming A from step 6" in (folder / "trial-2/seed-0/run_logs/console.log").read_text()


def test_a_renamed_setting_is_read_from_checkpoints_and_configs(monkeypatch):
    monkeypatch.setitem(formats.RENAMED_SETTINGS, "NetworkSettings", {"width": "hidden_units"})
    content = torch.load("results/dqn/A/checkpoint.pt")
    network = content["settings"]["network_settings"]
    network["width"] = network.pop("hidden_units")
    torch.save(content, "former.pt")

    assert read_checkpoint(Path("former.pt")).settings.network_settings.hidden_units == 4
    config = load_settings({"behaviors": {"A": {"network_settings": {"width": 7}}}})
    assert config.behaviors["A"].network_settings.hidden_units == 7


def test_upgrades_apply_in_order_from_the_stored_version():
    steps = (lambda x: x | {"seen": [*x["seen"], 1]}, lambda x: x | {"seen": [*x["seen"], 2]})
    form, path = formats.Format(steps), Path("file")
    for version, seen in ((1, [1, 2]), (2, [2]), (3, [])):
        upgraded = form.upgraded({"format_version": version, "seen": []}, path)
        assert upgraded == {"format_version": 3, "seen": seen}
    with pytest.raises(formats.NewerFormat, match="file was written by a newer rltrain"):
        form.upgraded({"format_version": 4}, path)
