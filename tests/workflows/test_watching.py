"""Callbacks, progress.csv, several seeds, and demonstrations as arrays."""

import csv

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import rltrain
from rltrain.cli.main import main
from rltrain.errors import RunError, UsageError
from rltrain.maths.returns import explained_variance
from rltrain.outputs.progress import ProgressFile
from rltrain.training.trainers.demonstrations import load_demonstrations
from rltrain.workflows.report.configs import group_seeds
from rltrain.workflows.report.runs import read_runs
from tests.environments.test_wrappers import COUNTING, opened
from tests.workflows.runs import PROBE, Run


class Diary:
    def __init__(self, stop_at=None):
        self.events, self.stop_at = [], stop_at

    def on_start(self, settings, folder):
        self.events.append(("start", settings["env_settings"]["seed"], folder.name))

    def on_summary(self, behavior, step, values):
        self.events.append(("summary", step, values["Environment/Cumulative Reward"]))
        return step == self.stop_at

    def on_evaluation(self, behavior, step, scores):
        self.events.append(("evaluation", step, scores["Mean Reward"]))

    def on_checkpoint(self, behavior, step, path):
        self.events.append(("checkpoint", step, path.exists()))

    def on_end(self, summary):
        self.events.append(("end", summary["stopped_because"]))


class Faulty:
    def on_summary(self, behavior, step, values):
        raise KeyError("oops")


def test_a_callback_is_told_all_in_order_and_may_stop_the_run(tmp_path):
    run, diary = Run(tmp_path, env=PROBE), Diary(stop_at=50)
    rltrain.train(run.config, overrides={"behaviors.A.evaluation.interval": 40}, callbacks=[diary])
    assert diary.events == [
        *(("start", 1, "run"), ("evaluation", 40, 5), ("summary", 50, 5)),
        *(("checkpoint", 50, True), ("end", "interrupted")),
    ]


def test_a_config_names_callbacks_and_one_that_fails_costs_no_work(tmp_path):
    run = Run(tmp_path, env=PROBE)
    stopping = {"callbacks": [{f"{__name__}.Diary": {"stop_at": 50}}]}
    assert run.train(stopping)["behaviors"]["A"]["steps"] == 50
    with pytest.raises(RunError, match=r"(?s)callbacks.0: .*Faulty failed in `on_summary`.*oops"):
        run.train({"callbacks": [f"{__name__}.Faulty"]}, resume=True)
    assert run.checkpoint().steps == 100
    with pytest.raises(UsageError, match=r"Pass Diary\(\)"):
        rltrain.train(Run(tmp_path, "other").config, callbacks=[Diary])


def test_a_misspelt_method_of_a_callback_is_named(tmp_path, caplog):
    (diary := Diary()).on_sumary = print
    rltrain.train(Run(tmp_path).config, overrides={"behaviors.A.max_steps": 0}, callbacks=[diary])
    assert "on_sumary, which is never called" in caplog.text


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_progress_csv_holds_the_curves_of_tensorboard_over_a_resume(tmp_path):
    run = Run(tmp_path, env=PROBE)
    path = run.path / "run_logs" / "progress.csv"
    run.train()
    with path.open("a") as file:
        file.write("A,150,9,Environment/Cumulative Reward,-1\nA,15")  # of a launch that was killed
    run.train(resume=True, max_steps=150)
    rows = rows_of(path)
    assert list(rows[0]) == ["behavior", "step", "seconds", "tag", "value"]
    for tag in (
        "Environment/Cumulative Reward",
        "Policy/Clipped Fraction",
        "Policy/Explained Variance",
    ):
        found = [(int(x["step"]), float(x["value"])) for x in rows if x["tag"] == tag]
        assert np.array(found) == pytest.approx(np.array(run.curve(tag)), rel=1e-5)
    run.train(force=True, max_steps=50)
    assert {row["step"] for row in rows_of(path)} == {"50"}


def test_a_name_is_no_formula_and_rows_wait_for_a_file_that_is_in_use(tmp_path):
    (path := tmp_path / "progress.csv").mkdir()
    (progress := ProgressFile(path)).write("=A", 1, 0, {"@tag,x": -1})
    path.rmdir()
    progress.write("=A", 2, 0, {"@tag,x": -2})
    found = [(x["behavior"], x["tag"], x["value"]) for x in rows_of(path)]
    assert found == [("'=A", "'@tag,x", "-1"), ("'=A", "'@tag,x", "-2")]


@pytest.mark.parametrize(
    ("estimate", "share"), [([6, 8], 1), ([0, 0], 0), ([1, 2], 0.75), ([3, 1], -3)]
)
def test_explained_variance(estimate, share):
    assert explained_variance(torch.tensor(estimate).float(), torch.tensor([1.0, 3])) == share


def test_each_seed_gets_a_run_and_the_report_groups_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text("default_settings: {max_steps: 400, summary_freq: 200}")
    words = "run a.yaml --env builtin:simple --see 9 --seeds 1,2 --jobs 2 --run-id x --resume"
    done = CliRunner().invoke(main, words.split())
    assert done.exit_code == 0 and "[seed 2] [INFO] Stopped because: max_steps" in done.output
    [config] = group_seeds(read_runs([tmp_path / "results"]))
    assert (config.name, [x.settings.env_settings.seed for x in config.runs]) == ("x", [1, 2])
    assert CliRunner().invoke(main, ["run", "a.yaml", "--seeds", "1,-2"]).exit_code == 2


ARRAYS = {
    "observations/clock": [[0, 0], [0, 1], [1, 0]],
    "observations/side": [0, 1, 0],
    "actions": [[-1, 3], [2, 2.5], [5, 2]],
    "terminations": [0, 0, 1],
    "truncations": [0, 1, 0],
}


def test_arrays_in_the_tasks_own_spaces_are_demonstrations(tmp_path):
    np.savez(path := tmp_path / "expert.npz", **ARRAYS)
    expert = load_demonstrations(path, "A", *opened(COUNTING).specs.values())
    assert expert.moves.continuous.tolist() == [[-1, 1], [0, 0], [1, -1]]
    assert expert.moves.observations[1].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert (expert.firsts.tolist(), expert.moves.terminal.tolist()) == ([0, 2], [0, 0, 1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"terminations": None}, "no array named terminations"),
        ({"actions": [[0, 2]]}, "differ in length"),
        ({"observations/clock": np.zeros((3, 5))}, r"has shape \(5,\) in place of \(2,\)"),
        ({"actions": np.array([print] * 3)}, "Object arrays cannot be loaded"),
        ({"actions": np.full((3, 2), np.nan)}, "NaN"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(change, words, tmp_path):
    np.savez(
        path := tmp_path / "a.npz", **{k: x for k, x in (ARRAYS | change).items() if x is not None}
    )
    with pytest.raises(UsageError, match=words):
        load_demonstrations(path, "A", *opened(COUNTING).specs.values())
