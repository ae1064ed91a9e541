"""No earlier result is replaced unasked, and nothing beside the training costs its last save."""

import json
import os
import shutil
import signal
from pathlib import Path

import gymnasium
import pytest

from rltrain.errors import RunError, UsageError
from rltrain.formats import CHECKPOINT, Format
from rltrain.models.saved_model import open_model
from rltrain.outputs import checkpoint_store
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.workflows.evaluate import evaluate
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import PROBE, Run, behavior
from tests.workflows.scripted_tasks import Probe

REPLAYING = {
    "trainer_type": "dqn",
    "hyperparameters": {"batch_size": 8, "buffer_init_steps": 20, "save_replay_buffer": True},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=PROBE)
    run.train(checkpoint_interval=50, max_steps=150)
    return run


@pytest.fixture
def trained(original, tmp_path):
    """A finished run, with checkpoints at 50, 100 and 150."""
    run = Run(tmp_path, env=PROBE)
    shutil.copytree(original.path, run.path)
    return run


def lost(before, run):
    """The files whose content is now nowhere in the run's folder."""
    kept = set(run.files().values())
    return [name for name, content in before.items() if content not in kept]


def refuse_to_replace(monkeypatch, pattern):
    replace = Path.replace

    def refusing(path, target):
        if Path(target).match(pattern):
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", refusing)


@pytest.mark.parametrize(
    "name",
    [
        "A.onnx",
        "A.nn",
        "configuration.yaml",
        "A/model-5000.ckpt.index",
        "A/events.out.tfevents.1.host",
        "A/A-7.replay.npz",
        "run_logs/training_status.json",
    ],
)
def test_any_file_of_an_earlier_run_stops_a_new_run_and_a_resume(tmp_path, name):
    run = Run(tmp_path)
    (run.path / name).parent.mkdir(parents=True)
    (run.path / name).write_text("days of work")
    with pytest.raises(UsageError, match="already holds a run"):
        run.train()
    with pytest.raises(UsageError, match=r"no run to resume.*another --run-id"):
        run.train(resume=True)
    assert run.files() == {name: b"days of work"}


def test_files_that_no_trainer_writes_do_not_make_a_run(tmp_path):
    run = Run(tmp_path)
    run.path.mkdir()
    (run.path / "train.log").write_text("redirected here")
    assert run.train(max_steps=0)["stopped_because"] == "max_steps"


@pytest.mark.parametrize("fate", [Path.unlink, lambda path: path.write_bytes(b"cut off")])
def test_an_mlagents_run_resumes_from_its_newest_whole_checkpoint(tmp_path, fate, caplog):
    caplog.set_level("INFO", "rltrain")
    run = Run(tmp_path)
    for steps in (900, 1000):
        Learner().save(run.path, "A", steps)
    fate(run.path / "A" / "checkpoint.pt")
    before = run.files()

    assert open_model(run.path).rebuilt().checkpoint.steps == 1000
    assert run.train(resume=True, max_steps=0)["behaviors"]["A"]["steps"] == 1000

    assert "A-1000.pt" in caplog.text
    assert lost(before, run) == []


def test_checkpoints_that_cannot_be_read_are_kept_and_every_command_falls_back(trained):
    for name in ("A-150.pt", "checkpoint.pt"):
        (trained.path / "A" / name).write_bytes(f"what is left of {name}".encode())
    damaged = {name: x for name, x in trained.files().items() if x.startswith(b"what is left")}

    assert open_model(trained.path).rebuilt().checkpoint.steps == 100
    assert evaluate(trained.path, episodes=1)["A"]["mean_reward"] == 5
    trained.train(resume=True, max_steps=200, checkpoint_interval=50, keep_checkpoints=1)

    assert len(damaged) == 2 and lost(damaged, trained) == []


def test_a_damaged_manifest_is_kept_and_the_run_resumes(trained):
    (trained.path / "run_logs" / "manifest.json").write_text("{")
    assert trained.train(resume=True, max_steps=0)["behaviors"]["A"]["steps"] == 150
    assert trained.files()["run_logs/backup/run_logs/manifest.json"] == b"{"


def test_a_checkpoint_of_a_later_release_is_not_passed_over(trained, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rltrain.formats.CHECKPOINT", Format((*CHECKPOINT.upgrades, dict)))
        trained.train(resume=True, max_steps=160)
    with pytest.raises(UsageError, match="newer rltrain"):
        trained.train(resume=True)


def test_copying_an_earlier_checkpoint_over_the_latest_goes_back(trained, original, caplog):
    shutil.copy(trained.path / "A" / "A-50.pt", trained.path / "A" / "checkpoint.pt")
    later = {name: x for name, x in trained.files().items() if name.startswith("A/A-1")}

    assert open_model(trained.path).rebuilt().checkpoint.steps == 50
    trained.train(resume=True, max_steps=0)
    assert trained.weights() == original.weights(file="A-50.pt")
    assert "checkpoint.pt was replaced by a checkpoint of step 50" in caplog.text

    changed = {"behaviors.A.hyperparameters.learning_rate": 0.1}
    trained.train(changed, resume=True, max_steps=150, checkpoint_interval=50)
    assert trained.numbered() == [50, 100, 150]
    assert [step for step, _ in trained.curve()] == [50, 100, 150]
    assert len(later) == 4 and lost(later, trained) == []


def test_another_runs_checkpoint_of_the_same_step_is_used_and_costs_none(trained, tmp_path):
    other = Run(tmp_path, "other", PROBE)
    other.train({"env_settings.seed": 2}, max_steps=150)
    own = {"A-150.pt": trained.files()["A/A-150.pt"]}
    shutil.copy(other.path / "A" / "checkpoint.pt", trained.path / "A")

    trained.train(resume=True, max_steps=0)

    assert trained.weights() == other.weights()
    assert lost(own, trained) == []


def test_a_copy_that_could_not_be_renewed_is_not_taken_for_going_back(trained, monkeypatch):
    with monkeypatch.context() as patch:
        refuse_to_replace(patch, "checkpoint.pt")
        trained.train(resume=True, max_steps=250, checkpoint_interval=50)
    assert trained.checkpoint().steps == 150
    assert open_model(trained.path).rebuilt().checkpoint.steps == 250
    assert trained.train(resume=True, max_steps=0)["behaviors"]["A"]["steps"] == 250


def test_a_users_copy_of_a_behaviors_folder_is_no_behavior(trained):
    shutil.copytree(trained.path / "A", trained.path / "A - Copy")
    trained.train(resume=True, max_steps=200)
    assert open_model(trained.path).rebuilt().checkpoint.steps == 200
    assert open_model(trained.path / "A - Copy").rebuilt().checkpoint.steps == 150
    assert list(evaluate(trained.path, episodes=1)) == ["A"]


def test_replay_that_cannot_be_used_is_kept(tmp_path):
    run = Run(tmp_path, env=PROBE)
    run.config["behaviors"]["A"] |= REPLAYING
    run.train()
    replay = run.path / "A" / "A-100.replay.npz"
    os.truncate(replay, 999)
    damaged = {replay.name: replay.read_bytes()}
    run.train({"behaviors.A.hyperparameters.save_replay_buffer": True}, resume=True, max_steps=120)
    assert lost(damaged, run) == []
    assert [path.name for path in run.path.glob("A/*.npz")] == ["A-120.replay.npz"]


@pytest.mark.parametrize("pattern", ["best.pt", "summary.json", "*.replay.npz", "*.dot"])
def test_a_side_file_that_cannot_be_written_costs_no_checkpoint(
    tmp_path, monkeypatch, caplog, pattern
):
    run = Run(tmp_path, env=PROBE)
    run.config["behaviors"]["A"] |= REPLAYING
    refuse_to_replace(monkeypatch, pattern)
    summary = run.train(evaluation={"interval": 50, "episodes": 1}, model_graphs=True)
    assert (summary["stopped_because"], run.checkpoint().steps) == ("max_steps", 100)
    assert "No space left" in caplog.text


def test_an_evaluation_that_fails_is_opened_anew_and_training_goes_on(tmp_path, caplog):
    run = Run(tmp_path, env=PROBE)
    crashing = {"interval": 25, "episodes": 1, "env_kwargs": {"event": "crash", "at": 8}}
    assert run.train(evaluation=crashing)["stopped_because"] == "max_steps"
    assert [step for step, _ in run.curve("Evaluation/Mean Reward")] == [25, 75]
    assert "ZeroDivisionError" in caplog.text


def test_further_presses_of_ctrl_c_do_not_cut_the_last_save_short(tmp_path, monkeypatch):
    run, to_bytes = Run(tmp_path, env=PROBE, event="SIGINT", at=61), Checkpoint.to_bytes

    def press_ctrl_c_and_save(checkpoint):
        for _ in range(2 if checkpoint.steps else 0):
            signal.raise_signal(signal.SIGINT)
        return to_bytes(checkpoint)

    monkeypatch.setattr(Checkpoint, "to_bytes", press_ctrl_c_and_save)
    assert run.train()["stopped_because"] == "interrupted"
    assert run.numbered() == [60]


class Stuck(Probe):
    def step(self, action):
        for _ in range(2 if self.steps == 30 else 0):
            signal.raise_signal(signal.SIGINT)
        assert self.steps < 30
        return super().step(action)

    def close(self):
        signal.raise_signal(signal.SIGINT)


class Wandering(Probe):
    def __init__(self):
        super().__init__()
        os.chdir(os.environ["ELSEWHERE"])


gymnasium.register("Stuck-v0", Stuck)
gymnasium.register("Wandering-v0", Wandering)


def test_a_second_ctrl_c_ends_a_step_that_hangs_and_the_run_is_saved(tmp_path):
    run = Run(tmp_path, env="gym:Stuck-v0")
    assert run.train()["stopped_because"] == "interrupted"
    assert run.numbered() == [30]


def test_an_environment_that_changes_directory_moves_no_file(tmp_path, monkeypatch):
    (elsewhere := tmp_path / "assets").mkdir()
    monkeypatch.setenv("ELSEWHERE", str(elsewhere))
    monkeypatch.chdir(tmp_path)
    first, second = (Run(Path("results"), name, "gym:Wandering-v0") for name in ("first", "second"))

    first.train(evaluation={"episodes": 1})
    second.train(initialize_from="first", max_steps=0)
    evaluate(first.path, episodes=1)

    assert second.weights() == first.weights()
    assert (Path.cwd(), list(elsewhere.iterdir())) == (tmp_path, [])
    listed = json.loads(first.files()["run_logs/training_status.json"])["A"]["final_checkpoint"]
    assert Path(listed["file_path"]) == Path("results/first/A.onnx")


def test_one_behaviors_divergence_does_not_cost_the_others_their_save(tmp_path):
    run = Run(tmp_path, behaviors=["A", "B"], step_size=1)
    run.config["behaviors"]["B"] = behavior()
    with pytest.raises(RunError, match="of 'A' became NaN"):
        run.train({"behaviors.A.hyperparameters.learning_rate": 1e30})
    assert run.checkpoint("A").steps == 0 < run.checkpoint("B").steps


def test_a_checkpoint_that_is_due_saves_only_its_own_behavior(tmp_path, monkeypatch):
    run, saved, commit = (
        Run(tmp_path, behaviors=["A", "B"]),
        [],
        checkpoint_store.CheckpointStore.commit,
    )
    run.config["behaviors"] = {"A": behavior(checkpoint_interval=30), "B": behavior()}

    def noting(store, entries, run):
        saved.append("".join(entry.checkpoint.behavior for entry in entries))
        commit(store, entries, run)

    monkeypatch.setattr(checkpoint_store.CheckpointStore, "commit", noting)
    run.train()
    assert saved == ["AB", "A", "A", "A", "AB"]


def test_a_run_that_lost_its_only_rollout_does_not_blame_the_config(tmp_path, caplog):
    run = Run(tmp_path, env=PROBE)
    run.train({"env_settings.env_kwargs": {"event": "SIGINT", "at": 31}}, max_steps=60)
    assert "never updated" not in caplog.text
    [rollout] = run.path.glob("A/*.replay.npz")
    rollout.unlink()  # as after a kill, which saves none
    run.train(resume=True, max_steps=60)
    [warning] = (each for each in caplog.messages if "never updated" in each)
    assert "before the first update" in warning and "buffer_size" not in warning
