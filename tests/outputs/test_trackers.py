"""The built-in trackers, with a stand-in for wandb. tests/integrations has the real libraries."""

import shutil
import sys
import threading
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from rltrain.outputs import tracker_thread
from rltrain.outputs.trackers import MLflowNames
from tests.training.test_callbacks import Diary
from tests.workflows.runs import PROBE, Run

TRACKED = {"callbacks": ["wandb"]}


class Service:
    """Keeps the steps that each of its runs was sent. `before` is called with each request."""

    __spec__ = ModuleSpec("wandb", None)

    def __init__(self):
        self.steps, self.configs, self.before = {}, [], lambda request: None

    def init(self, config, id=None, **keywords):
        self.before("init")
        self.configs.append(config)
        steps = self.steps.setdefault(name := id or f"id{len(self.steps)}", [])

        def log(values):
            self.before("log")
            steps.append(values["A/step"])

        return SimpleNamespace(
            id=name,
            log=log,
            define_metric=lambda name, step_metric: None,
            finish=lambda exit_code: self.before("finish"),
        )


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", service := Service())
    return service


def test_only_a_resume_goes_on_in_the_trackers_run(service, tmp_path):
    (run := Run(tmp_path, env=PROBE)).train(TRACKED, max_steps=50)
    stopping = {f"{Diary.__module__}.Diary": {"stop_at": 100}}
    run.train({"callbacks": ["wandb", stopping]}, resume=True, inference=True)
    run.train(TRACKED, resume=True, max_steps=100)
    shutil.copytree(run.path, tmp_path / "branch")
    Run(tmp_path, "branch", env=PROBE).train(TRACKED, resume=True, max_steps=150)
    run.train(TRACKED, force=True, max_steps=50)
    assert service.steps == {"id0": [50, 100], "id1": [100], "id2": [150], "id3": [50]}


@pytest.mark.parametrize(
    ("failing", "steps"), [("init", [50, 100]), ("log", [100]), ("finish", [50, 100])]
)
def test_a_failure_costs_at_most_the_one_request(service, tmp_path, caplog, failing, steps):
    failures = [failing]

    def fail_once(request):
        if request in failures:
            raise ConnectionError(failures.pop())

    service.before = fail_once
    assert Run(tmp_path).train(TRACKED)["stopped_because"] == "max_steps"
    assert service.steps == {"id0": steps}
    assert f"wandb failed (ConnectionError: {failing})" in caplog.text


@pytest.mark.parametrize("hanging", ["init", "log", "finish"])
def test_a_service_that_never_answers_holds_up_nothing(service, tmp_path, monkeypatch, hanging):
    monkeypatch.setattr(tracker_thread, "START_SECONDS", 0.05)
    monkeypatch.setattr(tracker_thread, "END_SECONDS", 0.05)
    service.before = lambda request: request == hanging and threading.Event().wait()
    assert Run(tmp_path).train(TRACKED)["behaviors"]["A"]["steps"] == 100


def test_names_for_mlflow_are_normal_paths_and_stay_apart():
    names = MLflowNames()
    given = ["A//x/", "../y", "a:b", "a;b", "a:b", "z" * 229 + "/z"]
    assert list(map(names.of, given)) == ["A/_/x/_", "_./y", "a_b", "a_b_2", "a_b", "z" * 229]
