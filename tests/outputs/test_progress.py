"""run_logs/progress.csv."""

import csv
import tracemalloc

import numpy as np
import pytest

from rltrain.outputs.progress import ProgressFile
from tests.workflows.runs import PROBE, Run
from tests.workflows.scripted_tasks import Probe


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


def test_going_back_does_not_hold_the_file_in_memory(tmp_path):
    progress = ProgressFile(path := tmp_path / "progress.csv")
    for step in range(1, 21):
        progress.write("A", step, 0, {f"é{n:0200}": n for n in range(500)})
    tracemalloc.start()
    progress.forget_after({"A": 19})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    rows = rows_of(path)
    assert (len(rows), rows[-1]["step"], rows[-1]["tag"]) == (19 * 500, "19", f"é{499:0200}")


class UndecodableKey(Probe):
    def step(self, action):
        return *super().step(action)[:4], {"café\udcff": 2.0}


def test_a_name_that_is_no_valid_text_is_plotted_with_an_escape(tmp_path):
    (run := Run(tmp_path, env=f"python:{__name__}:UndecodableKey")).train()
    rows = rows_of(run.path / "run_logs" / "progress.csv")
    [tag] = {row["tag"] for row in rows if row["tag"].endswith("café\\udcff")}
    assert run.curve(tag) == [(50, 2), (100, 2)]
