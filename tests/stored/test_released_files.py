"""What a release stored opens in this one. Each archive was written by that release, unchanged."""

import json
import logging
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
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
ARCHIVES = sorted(HERE.glob("version-*.zip"))
RUNS = [
    pytest.param(archive, run, id=f"{archive.stem}-{run}")
    for archive in ARCHIVES
    for run in json.loads(zipfile.Path(archive, "actions.json").read_bytes())
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpack(archive=HERE / "version-1.zip"):
    shutil.unpack_archive(archive)


def resume(run, max_steps):
    overrides = {"checkpoint_settings.resume": True, "behaviors.A.max_steps": max_steps}
    summary = rltrain.train(f"results/{run}/configuration.yaml", overrides=overrides)
    return summary["behaviors"]["A"]


def read_progress(folder):
    return (folder / "run_logs" / "progress.csv").read_text().splitlines()


def leaves(tree, *path):
    if not isinstance(tree, dict):
        return [(path, tree)]
    return [leaf for key, value in tree.items() for leaf in leaves(value, *path, key)]


@pytest.mark.parametrize(("archive", "run"), RUNS)
def test_a_run_resumes_whole_acts_as_recorded_and_trains_on(archive, run, caplog):
    unpack(archive)
    caplog.set_level(logging.INFO, "rltrain")
    folder = Path("results", run)
    stored = torch.load(folder / "A" / "checkpoint.pt")
    manifest = json.loads((folder / "run_logs" / "manifest.json").read_bytes())
    recorded = json.loads(Path("actions.json").read_bytes())[run]
    progress = (folder / "run_logs" / "progress.csv").is_file() and read_progress(folder)
    (folder / "A.onnx").unlink()

    before = resume(run, max_steps=0)

    saved_again = torch.load(folder / "A" / "checkpoint.pt")
    assert_close({key: saved_again["state"][key] for key in stored["state"]}, stored["state"])
    for key in ("steps", "episodes", "gradient_steps", "returns", "random"):
        assert saved_again["progress"][key] == stored["progress"][key]
    assert saved_again["progress"]["standing"].items() >= stored["progress"]["standing"].items()
    manifest_again = json.loads((folder / "run_logs" / "manifest.json").read_bytes())
    for key in ("seed", "lessons", "learning_team"):
        assert manifest_again[key] == manifest[key]
    if run == "previous_action":  # today's model holds a state for each of Unity's two modes
        recorded["inputs"]["recurrent_in"] = np.tile(recorded["inputs"]["recurrent_in"], 2)
    actions = best_actions(str(folder / "A.onnx"), recorded["inputs"])
    assert actions.keys() == recorded["outputs"].keys()
    if run == "previous_action":  # whose recorded memory holds a random draw
        del recorded["outputs"]["recurrent_out"]
    for name, expected in recorded["outputs"].items():
        np.testing.assert_allclose(actions[name], expected, atol=1e-5)

    after = resume(run, max_steps=400)

    assert after["gradient_steps"] > before["gradient_steps"] > 0
    if progress:
        assert read_progress(folder)[: len(progress)] == progress
        assert len(read_progress(folder)) > len(progress) > 1
    warnings = [x.message for x in caplog.records if x.levelno > logging.INFO]
    assert [each for each in warnings if not each.startswith("Advice")] == []
    if stored["settings"]["hyperparameters"].get("save_replay_buffer"):
        assert "fills again" not in caplog.text


@pytest.mark.parametrize(("archive", "run"), RUNS)
def test_every_stored_setting_is_still_read(archive, run):
    """Some blocks pass over unknown keys, so a key that was renamed could be lost in silence."""
    unpack(archive)
    path = Path("results", run, "A", "checkpoint.pt")
    read = dict(leaves(to_plain(read_checkpoint(path).settings)))
    renamed = {old: new for keys in formats.RENAMED_SETTINGS.values() for old, new in keys.items()}
    for keys, value in leaves(torch.load(path)["settings"]):
        assert read[tuple(renamed.get(key, key) for key in keys)] == value


@pytest.mark.parametrize(
    ("archive", "run"), [x for x in RUNS if x.values[1] in ("ppo", "dqn", "ddpg", "carried")]
)
def test_a_stored_model_scores_as_its_checkpoint_does(archive, run):
    unpack(archive)
    paths = f"results/{run}/A.onnx", f"results/{run}"
    of_model, of_checkpoint = (evaluate(path, episodes=2) for path in paths)
    assert of_model["A"].pop("statistics") == of_checkpoint["A"].pop("statistics")
    assert of_model["A"] == pytest.approx(of_checkpoint["A"], rel=1e-3)


def test_a_half_finished_sweep_goes_on():
    unpack()
    folder = Path("results/sweeps/sweep")
    stored = json.loads((folder / "sweep.json").read_bytes())["trials"]
    assert [len(trial["runs"]) for trial in stored] == [1, 0]

    result = CliRunner().invoke(main, ["sweep", "sweep.yaml", "--json"], catch_exceptions=False)

    trials = {row["trial"]: row for row in json.loads(result.stdout)["trials"]}
    assert trials[1]["score"] == stored[0]["runs"]["0"]["score"]
    assert trials[2]["state"] == "complete"
    assert "Resuming A from step 6" in (folder / "trial-2/seed-0/run_logs/console.log").read_text()


def test_a_renamed_setting_is_read_from_checkpoints_and_configs(monkeypatch):
    unpack()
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
