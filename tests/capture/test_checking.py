"""Capture never goes wrong in silence, and never takes rounding for a fault."""

import logging
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rltrain.capture import captured as module
from rltrain.capture.captured import PLAIN_CALLS, Captured, ScheduledReplay
from rltrain.capture.onnx_replay import OnnxReplay
from rltrain.capture.rounding import difference_beyond_rounding
from rltrain.capture.translation import RULES
from rltrain.config.registry import REGISTRY
from rltrain.networks.precision import MixedPrecision
from tests.capture.cuda import stand_in_for_cuda
from tests.training.devices import short_run, surround_captured

CPU, ONES = torch.device("cpu"), np.ones(2, np.float32)


@pytest.fixture(params=["onnxruntime", "stand-in for CUDA"])
def backend(request, monkeypatch):
    if request.param != "onnxruntime":
        stand_in_for_cuda(monkeypatch)


@pytest.fixture
def log(caplog):
    """The messages that a user sees without `--debug`."""
    caplog.set_level(logging.INFO, "rltrain.capture")
    return lambda: [x.getMessage() for x in caplog.records if x.name.startswith("rltrain.capture")]


class Learner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.beta, self.updates, self.schedule = 2.0, 0, {"beta": 2.0}

    def by_attribute(self, x):
        return x * self.beta

    def by_dict(self, x):
        return x * torch.tensor([self.schedule["beta"]])


@pytest.mark.parametrize("first_change", [0, PLAIN_CALLS, PLAIN_CALLS + 1, 41])
@pytest.mark.parametrize("method", ["by_attribute", "by_dict"])
def test_an_annealed_coefficient_is_never_stale(method, first_change, backend, log):
    learner = Learner()
    captured = Captured(getattr(learner, method), CPU)
    for call in range(50):
        learner.updates += 1
        if call >= first_change:  # by less than any tolerance on results would notice
            learner.beta = learner.schedule["beta"] = learner.beta + 2**-20
        assert captured(ONES).tolist() == [learner.beta] * 2
    [message] = log()
    assert f"Learner.{method} runs as plain torch" in message
    assert "as arguments" in message


def test_a_counter_that_the_function_ignores_costs_one_check(log):
    def function(learner, x):
        runs.append(None)
        return x * learner.beta

    learner, runs = Learner(), []
    captured = Captured(partial(function, learner), CPU)
    for learner.updates in range(100):
        captured(ONES)
    # The eleventh call and its recording, the twelfth for the counter, then 16, 32 and 64.
    assert (len(runs), log()) == (PLAIN_CALLS + 2 + 1 + 3, [])


DEEP_CHANGES = {
    "a number": {"scale": 3.0},
    "an array": {"offset": np.zeros(2, np.float32)},
    "a replaced weight": {"weight": torch.full((2,), 5.0)},
    "a branch": {"mode": "negative"},
}


@pytest.mark.parametrize("name", DEEP_CHANGES)
def test_a_late_change_out_of_sight_is_found_within_the_largest_gap(
    name, backend, log, monkeypatch
):
    def function(x):
        own = nest[0][0]
        y = x * own.weight * own.scale + torch.from_numpy(own.offset)
        return y if own.mode == "positive" else -y

    monkeypatch.setattr(module, "LARGEST_GAP", 32)
    nest = ((SimpleNamespace(scale=2.0, offset=ONES, weight=torch.ones(2), mode="positive"),),)
    captured = Captured(function, CPU)
    for _ in range(130):
        captured(ONES)
    assert captured.replays
    vars(nest[0][0]).update(DEEP_CHANGES[name])
    for _ in range(29):
        captured(ONES)
    assert_close(captured(ONES), function(torch.ones(2)))  # the 160th call
    assert len(log()) == 1


def test_noise_and_side_effects_happen_once_for_each_call(backend, log):
    def results(wrap):
        torch.manual_seed(0)
        random, count = np.random.default_rng(0), torch.zeros(2)
        functions = [
            wrap(lambda x: x + torch.rand(2)),
            wrap(lambda x: x + random.random()),
            wrap(lambda x: x + count[:1].add_(1)),
            wrap(lambda x: x + x.sum().item()),
            wrap(lambda x: x + sum(count.tolist())),
        ]
        return [each(ONES).tolist() for _ in range(20) for each in functions]

    plain = results(lambda function: lambda x: function(torch.from_numpy(x)))
    assert results(partial(Captured, device=CPU)) == plain
    assert len(log()) == 5


def fail(*_):
    raise KeyError("broken")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [(fail, "KeyError: 'broken'"), (RULES["sigmoid"], "differs from plain torch")],
    ids=["raises", "is wrong"],
)
def test_a_faulty_rule_leaves_plain_torch(rule, cause, log, monkeypatch):
    monkeypatch.setitem(RULES, "tanh", rule)
    captured = Captured(lambda x: x.tanh(), CPU)
    for _ in range(20):
        assert_close(captured(ONES), torch.ones(2).tanh())
    [message] = log()
    assert cause in message


def test_a_rule_that_is_wrong_only_for_later_data_is_found(log, monkeypatch):
    monkeypatch.setitem(RULES, "abs", RULES["relu"])
    captured = Captured(lambda x: (x.abs() / 3).sum(), CPU)
    for _ in range(15):
        captured(3 * ONES)
    assert (captured(-3 * ONES).item(), len(log())) == (2, 1)


def test_a_replay_that_fails_leaves_plain_torch(log, monkeypatch):
    captured = Captured(lambda x: 2 * x, CPU)
    for call in range(20):
        if call == 13:
            monkeypatch.setattr(OnnxReplay, "__call__", fail)
        assert captured(call * ONES).tolist() == [2 * call] * 2
    assert (len(log()), captured.replays) == (1, {})


def test_an_error_of_the_function_itself_is_the_callers(log):
    captured = Captured(lambda x, index: x.gather(0, index), CPU)
    for _ in range(12):
        captured(ONES, np.array([1]))
    with pytest.raises(RuntimeError, match="out of bounds"):
        captured(ONES, np.array([7]))
    captured(ONES, np.array([1]))
    assert captured.replays  # it is recorded again, not given up
    assert not log()


def test_a_check_returns_the_replays_own_result():
    captured = Captured(lambda x: x.tanh(), CPU)
    results = [captured(ONES) for _ in range(40)]
    assert all(each is results[-1] for each in results[PLAIN_CALLS:])


def test_the_gradient_of_a_large_convolution_is_left_to_torch_quietly(log, monkeypatch):
    monkeypatch.setattr("rltrain.capture.workload.LARGE_GRADIENTS", 16)
    layer = torch.nn.Conv2d(1, 1, 2)
    captured = Captured(lambda x: torch.autograd.grad(layer(x).sum(), layer.weight), CPU)
    for _ in range(12):
        captured(np.ones((1, 1, 3, 3)))
    assert (captured.replays, log()) == ({}, [])


ALMOST_ONE = torch.tensor([1.0, 1 - 2**-24])
SENSITIVE = {  # a function, and what another library may well make of it
    "a near tie": (lambda: (ALMOST_ONE * 3).argmax(), torch.tensor(1)),
    "a clipping bound": (lambda: 5.0 * (ALMOST_ONE.log().exp() <= 1), torch.tensor([0.0, 5])),
    "cancellation": (lambda: torch.tensor([1e8, 1, -1e8]).sum(), torch.tensor(4.0)),
    "a saturated gate": (lambda: torch.tensor(-17.0).sigmoid(), torch.tensor(1e-7)),
    "NaN": (lambda: torch.tensor([1, torch.nan]).argmax(), torch.tensor(0)),
    "infinity": (lambda: ALMOST_ONE / 0, torch.tensor([torch.nan, torch.inf])),
    "bfloat16": (lambda: (ALMOST_ONE.bfloat16() * 3).float(), torch.tensor([3.02, 2.98])),
}
WRONG = {
    "a clear choice": (lambda: (torch.tensor([1, 0.99]) * 3).argmax(), torch.tensor(1)),
    "one percent": (lambda: ALMOST_ONE.exp(), 1.01 * ALMOST_ONE.exp()),
    "NaN": (lambda: ALMOST_ONE.exp(), torch.tensor([torch.e, torch.nan])),
    "float64": (lambda: ALMOST_ONE.double() / 3, ALMOST_ONE.double() / 3 + 1e-7),
}


@pytest.mark.parametrize("name", SENSITIVE)
def test_rounding_is_no_difference(name):
    function, replayed = SENSITIVE[name]
    state = torch.get_rng_state()
    assert not difference_beyond_rounding(replayed, function(), function)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", WRONG)
def test_more_than_rounding_is_a_difference(name):
    function, replayed = WRONG[name]
    assert difference_beyond_rounding(replayed, function(), function)


@pytest.mark.parametrize("trainer", REGISTRY)
def test_checking_every_call_changes_no_run(trainer, log, monkeypatch, tmp_path):
    monkeypatch.setattr(module, "PLAIN_CALLS", 1)
    run, states = short_run(tmp_path, trainer, {}, (), 6), []
    for due in (False, True):
        monkeypatch.setattr(ScheduledReplay, "check_is_due", lambda _, due=due: due)
        run.train(max_steps=24, force=True)
        states.append(run.checkpoint().state)
    assert_close(*states, rtol=0, atol=0)
    assert not log()


def test_mixed_precision_raises_no_false_alarm(log, monkeypatch, tmp_path):
    def mixed(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(MixedPrecision, "device_types", {"cpu"})
            patch.setattr(MixedPrecision, "only_where_tolerated", False)
            return function(*arguments)

    stand_in_for_cuda(monkeypatch)
    monkeypatch.setattr(MixedPrecision, "least_on_a_cpu", 0)
    surround_captured(monkeypatch, mixed)
    monkeypatch.setattr(module, "PLAIN_CALLS", 1)
    monkeypatch.setattr(ScheduledReplay, "check_is_due", lambda _: True)
    assert short_run(tmp_path, "ppo", {}).train(max_steps=24)["behaviors"]["A"]["gradient_steps"]
    assert not log()


WITHOUT_PRIVATE_NAMES = """
import runpy, sys, numpy as np, torch
del torch.utils._python_dispatch.TorchDispatchMode, runpy.run_path
from rltrain.capture.captured import Captured
from rltrain.capture.messages import make_tensor
captured = Captured(lambda x: 2 * x, torch.device("cpu"))
assert [captured(n).item() for n in range(20)] == list(range(0, 40, 2))
assert isinstance(make_tensor("a", np.ones(1)), sys.modules["onnx"].TensorProto)
"""


def test_torch_and_onnx_may_move_their_private_parts():
    done = subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"has no TorchDispatchMode") == 1
