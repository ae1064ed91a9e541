"""--force moves the earlier run aside, and never costs a trained one by failing."""

import shutil
from pathlib import Path

import pytest

from rltrain.errors import RunError, UsageError
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.manifest import run_of
from tests.workflows.runs import PROBE, Run


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=PROBE)
    run.train(checkpoint_interval=50, evaluation={"interval": 50, "episodes": 1})
    (run.path / "run_logs" / "Player-0.log").write_text("of the first run")
    return run


@pytest.fixture
def trained(original, tmp_path):
    run = Run(tmp_path, env=PROBE)
    shutil.copytree(original.path, run.path)
    return run


def copies(run):
    return {path.name: Run(path.parent, path.name) for path in run.path.glob("run_logs/replaced*")}


def test_the_earlier_run_is_kept_whole_and_resumes_elsewhere(trained, original, tmp_path):
    trained.train(force=True, max_steps=30)

    [copy] = copies(trained).values()
    assert copy.files() == original.files()
    assert trained.numbered() == [30] and not (trained.path / "A" / "best.pt").exists()
    assert trained.log("manifest")["identity"] != original.log("manifest")["identity"]
    assert run_of(copy.path / "A" / "A-50.pt").path == RunFolder(copy.path).path

    back = Run(tmp_path, "back", PROBE)
    copy.path.rename(back.path)
    assert back.train(resume=True, max_steps=110)["behaviors"]["A"]["episodes"] == 22
    assert back.log("manifest")["identity"] == original.log("manifest")["identity"]


def test_only_the_latest_copy_is_kept_and_a_users_files_all_stay(trained):
    shutil.copytree(trained.path / "A", trained.path / "A before tuning")
    for name in ("notes.txt", "A/A-final.onnx", "run_logs/out.log", "keep/best.pt"):
        (trained.path / name).parent.mkdir(exist_ok=True)
        (trained.path / name).write_text("mine")
    own = {k: v for k, v in trained.files().items() if v == b"mine" or "tuning" in k}

    trained.train(force=True, max_steps=50)
    (trained.path / "run_logs/replaced-1/why.txt").write_text("mine too")
    trained.train(force=True, max_steps=60)

    assert own.items() <= trained.files().items()
    assert copies(trained)["replaced-1"].files() == {"why.txt": b"mine too"}
    assert copies(trained)["replaced-2"].numbered() == [50]


def test_forced_runs_that_fail_early_cost_no_trained_run(trained, original):
    for step in (50, 1, 1, 1):  # the first of them has made an update
        with pytest.raises(RunError, match="ZeroDivisionError"):
            trained.train({"env_settings.env_kwargs": {"event": "crash", "at": step}}, force=True)
    assert sorted(copies(trained)) == ["replaced-1", "replaced-2", "replaced-4"]
    trained.train(force=True)
    assert sorted(copies(trained)) == ["replaced-1", "replaced-5"]
    assert copies(trained)["replaced-1"].files() == original.files()


def test_a_forced_run_that_is_refused_changes_nothing(trained, original):
    with pytest.raises(UsageError, match="absent"):
        trained.train(force=True, initialize_from="absent")
    assert trained.files() == original.files() and not copies(trained)


def hold_open(monkeypatch, pattern):
    replace = Path.replace

    def as_on_windows(path, target):
        if path.match(pattern):
            raise PermissionError(13, "In use")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("rltrain.outputs.files.PAUSES", ())


def test_a_file_that_cannot_be_moved_leaves_the_run_as_it_was(trained, original, monkeypatch):
    hold_open(monkeypatch, "progress.csv")
    with pytest.raises(RunError, match=r"progress\.csv.*Close the program"):
        trained.train(force=True)
    assert trained.files() == original.files()


def test_curves_that_tensorboard_holds_are_copied_and_hidden(trained, original, monkeypatch):
    hold_open(monkeypatch, "events.*")
    trained.train(force=True, max_steps=30, summary_freq=30)
    assert trained.curve() == [(30, 5)]
    assert copies(trained)["replaced-1"].files() == original.files()
