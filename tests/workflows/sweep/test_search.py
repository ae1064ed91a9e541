"""The command and its bookkeeping, over runs whose scores are known."""

import json
import statistics
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest
import yaml
from click.testing import CliRunner

from rltrain.cli.main import main
from rltrain.config.loading import load_settings
from rltrain.config.variables import revealed
from rltrain.processes.child import Child
from rltrain.processes.cluster import NodeLost
from rltrain.workflows.sweep import pool, search
from rltrain.workflows.sweep.pruner import Pruner, pruning_thresholds
from tests.workflows.sweep.fake_runner import LUCKY, FakeRunner

X = "env_settings.env_kwargs.x"
FOLDER = Path("results/sweeps/a")
BASE = {
    "env_settings": {"env": "builtin:simple", "env_kwargs": {"x": 1}},
    "behaviors": {"Walk": {"max_steps": 100}},
}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs jobs in this process, and keeps them. `before` hears of each."""
    bench = SimpleNamespace(jobs=[], stop=threading.Event(), before=lambda: None)

    def call(_, job):
        bench.jobs.append(job)
        bench.before()
        return FakeRunner().run(job)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "Child", lambda _: SimpleNamespace(call=call, close=lambda _: None))
    monkeypatch.setattr(search, "stop_requests", lambda: nullcontext(bench.stop))
    Path("base.yaml").write_text(yaml.dump(BASE))
    return bench


def sweep(x, *flags, **settings):
    defaults = {"base": "base.yaml", "search": {X: x}, "prune": False, "final_seeds": 2}
    Path("a.yaml").write_text(yaml.dump(defaults | settings))
    return CliRunner().invoke(main, ["sweep", "a.yaml", *flags], catch_exceptions=False)


def results(*arguments, **settings):
    return json.loads(sweep(*arguments, "--json", **settings).stdout)


def column(rows, key):
    return {row["settings"].get(X, "base"): row[key] for row in rows}


def test_runs_are_scored_by_the_measure_with_which_the_sweep_began(bench):
    behaviors = {"Walk": {"max_steps": 100, "evaluation": {"measure": "success"}}}
    Path("base.yaml").write_text(yaml.dump(BASE | {"behaviors": behaviors}))
    sweep([2, 3], budget={"trials": 1})
    assert {job.measure for job in bench.jobs} == {"success"}

    state = json.loads((FOLDER / "sweep.json").read_text())
    del state["measure"]  # as in a sweep of a release that ranked only by reward
    (FOLDER / "sweep.json").write_text(json.dumps(state))
    bench.jobs.clear()
    sweep([2, 3], budget={"trials": 2})
    assert {job.measure for job in bench.jobs} == {"reward"}


def test_a_lucky_trial_loses_on_fresh_seeds(bench):
    found = results([2, 3, LUCKY, 5], finalists=2)

    assert [*column(found["trials"], "score").items()] == [(LUCKY, 50), (5, 5), (3, 3), (2, 2)]
    assert found["trials"][0]["scores"] == {"0": 100, "1000": 0}
    assert found["trials"][0]["standard_error"] == pytest.approx(50)
    assert [*column(found["final"], "score").items()] == [(5, 5), ("base", 1), (LUCKY, 0)]
    assert found["best"]["scores"] == {"2000": 5, "3000": 5}
    assert load_settings(FOLDER / "best.yaml").env_settings.env_kwargs == {"x": 5}
    assert json.loads((FOLDER / "results.json").read_text()) == found


def test_the_table_and_a_base_that_no_trial_beats(bench):
    done = sweep([0, "raise"])
    good, bad = (row["trial"] for row in results([0, "raise"])["trials"])
    assert done.stdout.splitlines() == [
        "rank  trial  score          x",
        f"1     {good}      0.000 ± 0.000  0",
        f"2     {bad}      failed         raise",
        "",
        "On fresh seeds:",
        "rank  trial  score          x",
        "1     base   1.000 ± 0.000",
        f"2     {good}      0.000 ± 0.000  0",
        "",
        "Failed:",
        f"{bad}: It broke.",
    ]
    assert "No trial beat the base" in done.stderr
    assert load_settings(FOLDER / "best.yaml") == load_settings(BASE)


def test_the_search_closes_in_on_what_scores_well(bench):
    found = results({"min": -1.0, "max": 0.0}, seeds=1, budget={"trials": 30})
    by_number = sorted(found["trials"], key=lambda row: row["trial"])
    # Of 15 even draws, 12 would fall in the top third once in 3,000 sweeps.
    assert sum(row["score"] > -1 / 3 for row in by_number[15:]) >= 12


def test_a_trial_below_the_median_of_those_before_it_stops_early(bench):
    found = results({"min": 0.0, "max": 1.0}, prune=True, budget={"trials": 12})
    rows = sorted(found["trials"], key=lambda row: row["trial"])
    values = [row["settings"][X] for row in rows]
    for number, row in enumerate(rows):
        poor = number >= 4 and values[number] < statistics.median(values[:number])
        if poor:
            assert (row["state"], [*row["curve"]], [*row["scores"]]) == (
                "pruned",
                ["1", "2"],
                ["0"],
            )
        assert number >= 4 or row["state"] == "complete"
    assert rows[values.index(max(values))]["state"] == "complete"


def test_the_median_rule_by_hand():
    curves = [{1: 9, 2: 1, 3: 5}, {2: 2, 3: 5}, {2: 4, 3: 5}, {2: 10}]
    assert pruning_thresholds(curves) == {2: 3}
    run = load_settings({"behaviors": {"A": {"max_steps": 100}, "B": {"max_steps": 10}}})
    collapsing, slow = Pruner(run, None, {2: 3}), Pruner(run, None, {2: 3})
    assert [collapsing("A", 20, 4), collapsing("A", 40, 0)] == [False, False]
    reports = [("B", 2, 0), ("A", 20, 0), ("B", 4, 5), ("A", 40, 0)]
    assert [slow(*each) for each in reports] == [False, False, False, True]
    assert slow.curve == {1: 0, 2: 2.5}


def test_the_behavior_that_reports_first_does_not_stand_for_all():
    pruner = Pruner(load_settings({"default_settings": {"max_steps": 100}}), None, {2: 60})
    reports = [("A", 20, 100), ("B", 20, 0), ("A", 40, 100), ("B", 40, 2)]
    assert [pruner(*each) for each in reports] == [False, False, False, True]
    assert pruner.curve == {1: 50, 2: 51}


def test_a_space_that_is_used_up_is_not_searched_again_while_runs_end(bench, monkeypatch):
    points = iter([{X: 0}, {X: 1}, None])  # and a fourth call raises
    monkeypatch.setattr(search, "propose", lambda *_: next(points))
    assert results([1, 2], parallel=3)["best"]["score"] == 2


def test_lessons_turn_pruning_off(bench):
    first = {"name": "easy", "value": 0, "completion_criteria": {"behavior": "Walk"}}
    lessons = {"environment_parameters.size.curriculum": [first, {"name": "hard", "value": 1}]}
    sweep([0, 1, 2, 3, 4, 5], prune=True, set=lessons)
    assert [job.thresholds for job in bench.jobs] == [{}] * 20


@pytest.mark.parametrize("interrupted_run", [1, 8, 14])
def test_an_interrupted_sweep_ends_as_an_unbroken_one(bench, interrupted_run):
    space, settings = {"min": 0.0, "max": 1.0}, {"budget": {"trials": 6}}
    unbroken = results(space, **settings)
    runs, bench.jobs[:] = [job.run_id for job in bench.jobs], []

    bench.before = lambda: len(bench.jobs) == interrupted_run and bench.stop.set()
    stopped = sweep(space, "--force", **settings)
    assert (stopped.exit_code, (FOLDER / "best.yaml").exists()) == (0, False)
    bench.stop.clear()

    assert results(space, **settings) | {"seconds": 0} == unbroken | {"seconds": 0}
    assert [job.run_id for job in bench.jobs] == runs[:interrupted_run] + runs[
        interrupted_run - 1 :
    ]


def test_the_budget_ends_the_search_and_can_be_raised(bench):
    space = {"min": 0.0, "max": 1.0}
    first = results(space, budget={"minutes": 1e-9})
    assert (len(first["trials"]), len(first["final"])) == (1, 2)
    assert len(results(space, budget={"trials": 3})["trials"]) == 3
    assert len({job.run_id for job in bench.jobs}) == len(bench.jobs)


def test_a_changed_sweep_is_refused_until_forced(bench):
    sweep([1, 2])
    (FOLDER / "trial-1").mkdir()
    for changed, done in {
        "search": sweep([1, 3]),
        "seeds": sweep([1, 2], seeds=3),
        "base": sweep([1, 2], "--set", "behaviors.Walk.max_steps=5"),
    }.items():
        assert (done.exit_code, f"another `{changed}`" in done.stderr) == (2, True)
    assert (FOLDER / "trial-1").exists()
    (FOLDER / "trial-notes.txt").write_text("mine")
    best = (FOLDER / "best.yaml").read_text()
    assert results([1, 3], "--force")["best"]["score"] == 3
    assert not (FOLDER / "trial-1").exists()
    assert (FOLDER / "replaced/trial-1").exists()
    assert (FOLDER / "replaced/best.yaml").read_text() == best
    assert (FOLDER / "trial-notes.txt").read_text() == "mine"


def test_a_credential_reaches_the_runs_of_a_sweep_and_none_of_its_files(bench):
    done = sweep([1, 2], "--set", "env_settings.env_kwargs.password=open-sesame")
    written = [path.read_text() for path in FOLDER.glob("*.*")]
    assert len(written) == 3
    assert "open-sesame" not in "".join([*written, done.output])
    arguments = load_settings(bench.jobs[0].config).env_settings.env_kwargs
    assert revealed(arguments)["password"] == "open-sesame"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format_version": 1', '"format_version": 2', "a newer rltrain"),
        ('"trials": [', '"trials": [[', "it is damaged"),
        ('"score": 2.0', '"score": "high"', "it is damaged"),
        ('"score": 2.0', '"score": NaN', "do not fit"),
        (f'"{X}": 0', f'"{X}": 2', "do not fit"),
    ],
)
def test_a_damaged_state_file_is_refused_and_kept(bench, old, new, cause):
    sweep([1, 2])
    sweep_state = FOLDER / "sweep.json"
    sweep_state.write_text(damaged := sweep_state.read_text().replace(old, new))
    done = sweep([1, 2])
    assert (done.exit_code, cause in done.stderr, sweep_state.read_text()) == (2, True, damaged)


def test_two_sweeps_do_not_share_a_folder(bench):
    FOLDER.mkdir(parents=True)
    with filelock.FileLock(FOLDER / "lock"):
        assert "Another sweep is writing" in sweep([1, 2]).stderr


def test_a_sweep_of_nothing_but_failures_fails_and_needs_no_force(bench):
    def refuse():
        raise NodeLost("Its node is lost.")

    bench.before = refuse
    done = sweep([1, 2])
    assert (done.exit_code, done.stdout.count("Its node is lost."), len(bench.jobs)) == (1, 2, 6)
    bench.before = lambda: None
    assert results([1, 2])["best"]["score"] == 2


def test_real_processes_that_raise_or_die_fail_alone(bench, monkeypatch):
    monkeypatch.setattr(search, "Child", Child)
    monkeypatch.setattr(pool, "_runner", FakeRunner)
    found = results(["raise", "die", 2, 3], "--parallel", "2", seeds=1)
    assert column(found["trials"], "error") == {
        "raise": "It broke.",
        "die": "Its process ended with status 9.",
        2: None,
        3: None,
    }
    assert found["best"]["score"] == 3


def test_a_process_that_hangs_is_ended(bench, monkeypatch):
    monkeypatch.setattr(search, "Child", Child)
    monkeypatch.setattr(pool, "_runner", FakeRunner)
    found = results(["hang", "sleep"], budget={"trials": 1, "run_minutes": 0.001})
    assert "budget.run_minutes" in found["trials"][0]["error"]


def test_a_missing_extra_gets_its_fix(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    done = sweep([1, 2])
    assert (done.exit_code, done.stderr.count('pip install "rltrain[sweep]"')) == (2, 1)


def test_help_imports_no_optuna_and_the_search_no_torch():
    program = (
        "import sys, rltrain.cli.main; assert 'optuna' not in sys.modules;"
        "import rltrain.workflows.sweep.search; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
