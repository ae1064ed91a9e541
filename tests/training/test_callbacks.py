"""What a user's callbacks are told, and what they may do to a run."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

import rltrain
from rltrain.errors import RunError, UsageError
from rltrain.training.callbacks import Callbacks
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


@pytest.mark.parametrize(
    ("result", "stops"),
    [(True, True), (np.float32(1) > 0, True), (False, False), (17, False), (np.ones(2), False)],
)
def test_only_true_stops_a_run(result, stops):
    callback, stop = SimpleNamespace(on_summary=lambda: result), threading.Event()
    Callbacks([], [callback], stop).tell("on_summary")
    assert stop.is_set() == stops


def test_a_misspelt_method_is_refused_and_another_is_let_be():
    with pytest.raises(UsageError, match=r"on_evaluate, which is never called.*mean on_evaluation"):
        Callbacks([], [SimpleNamespace(on_end=print, on_evaluate=print)], threading.Event())
    told = []
    callback = SimpleNamespace(on_end=told.append, on_click=print)
    Callbacks([], [callback], threading.Event()).tell("on_end", 1)
    assert told == [1]
