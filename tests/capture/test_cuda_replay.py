"""CUDA's back end: with a stand-in for the graph, and on a GPU where there is one."""

import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rltrain.capture.captured import PLAIN_CALLS, Captured, RowWise
from rltrain.capture.cuda_replay import WARM_UP_CALLS, CudaReplay
from rltrain.capture.translation import NotRecordable
from tests.capture.cuda import Graph, needs_gpu, stand_in_for_cuda
from tests.capture.plain import use_plain_torch
from tests.training.devices import short_run

CALLS = PLAIN_CALLS + 4


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    if request.param == "cuda":
        return torch.device("cuda")
    stand_in_for_cuda(monkeypatch)
    return torch.device("cpu")


def test_a_replay_reads_each_kind_of_argument_and_the_weights_without_python(device):
    def function(pixels, nested, scale):
        calls.append(None)
        mask, choice, empty, x = nested
        loss = (weight * x * mask).sum() * scale
        return torch.autograd.grad(loss, weight)[0], (pixels + choice, empty), loss.detach()

    weight, calls = torch.ones(3, device=device, requires_grad=True), []
    captured = Captured(function, device)
    for n in range(CALLS):
        weight.data.fill_(n)
        strided = np.arange(n, n + 6.0)[::2]
        nested = np.array([True, n % 2, False], bool), np.array([2**40 + n]), np.zeros(0), strided
        gradient, (whole, empty), loss = captured(np.full(3, n, np.uint8), nested, 0.5 * n)
        expected = [0.5 * n * n, 0.5 * n * (n + 2) * (n % 2), 0]
        assert (gradient.tolist(), loss.item()) == (expected, n * sum(expected))
        assert (whole.tolist(), empty.tolist()) == ([2**40 + 2 * n] * 3, [])
    assert len(calls) == PLAIN_CALLS + WARM_UP_CALLS + 2  # the capture, and its check
    assert [type(each.run) for each in captured.replays.values()] == [CudaReplay]


def test_a_failed_capture_leaves_plain_torch(device, caplog):
    captured = Captured(lambda x: x[x != 0].sum().abs(), device)
    with caplog.at_level(logging.DEBUG, "rltrain"):
        results = [captured(np.array([(-1.0) ** n * n])).item() for n in range(CALLS)]
    assert results == list(range(CALLS))
    assert caplog.text.count("slower: CUDA cannot capture it") == 1
    test_threads_capture_side_by_side(device)  # later captures still work


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.nonzero(), "the size of nonzero depends on the data"),
        (lambda x: x.masked_select(x > 0), "the size of masked_select depends on the data"),
        (lambda x: x.to("meta"), "_to_copy copies to or from the CPU"),
    ],
)
def test_what_would_break_a_capture_is_refused_before_one_begins(function, words, monkeypatch):
    stand_in_for_cuda(monkeypatch)
    monkeypatch.setattr(torch.cuda, "graph", None)
    with pytest.raises(NotRecordable, match=words):
        CudaReplay(function, (torch.ones(2),), torch.device("cpu"))


def test_no_garbage_is_left_to_be_collected_during_a_capture(monkeypatch):
    def function(x):
        seen.append((gc.isenabled(), finished() is None))
        return x + 1

    stand_in_for_cuda(monkeypatch)
    run = Graph()
    run.operations.append(run)
    seen, finished = [], weakref.ref(run)
    del run
    CudaReplay(function, (torch.ones(2),), torch.device("cpu"))
    assert seen[-1] == (False, True) and gc.isenabled()


def test_a_graph_gives_up_its_memory_when_plain_torch_needs_it(monkeypatch):
    def function(x):
        if graphs and is_full:
            raise torch.OutOfMemoryError
        return x + 1

    stand_in_for_cuda(monkeypatch)
    captured, graphs, is_full = Captured(function, torch.device("cpu")), weakref.WeakSet(), False
    for _ in range(CALLS):
        captured(np.zeros(1))
    graphs.update(each.run for each in captured.replays.values())
    is_full = bool(graphs)
    assert is_full and [captured(np.full(1, n * 1.0)).item() for n in range(3)] == [1, 2, 3]


def test_threads_capture_side_by_side(device):
    def play(factor):
        rowwise = RowWise(lambda x: (factor * x,), device)
        batches = [np.full(size, n, np.float32) for n in range(CALLS) for size in (2, 9)]
        results = [rowwise(len(batch), batch)[0] for batch in batches]
        assert_close(results, [factor * batch for batch in batches])
        return len(rowwise.captured.replays)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(play, [2, 3])) == [2, 2]


def test_results_are_fetched_anew_from_another_device():
    class Remote:
        is_cpu, value = False, 0

        def numpy(self, force):
            return np.array([self.value])

    rowwise, results = RowWise(lambda: (), torch.device("cpu")), (Remote(),)
    rowwise.captured = lambda: results
    for results[0].value in range(3):
        assert rowwise(1)[0].tolist() == [results[0].value]


@pytest.mark.parametrize("trainer", ["poca", "td3"])
def test_graphs_train_as_plain_torch_does(trainer, device, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("rltrain.capture.captured.PLAIN_CALLS", 0)
    run = short_run(tmp_path, trainer, {}, ["gail"], 6, device=device.type, dtype="float64")
    with caplog.at_level(logging.DEBUG, "rltrain"):
        run.train(max_steps=20)
    assert "plain torch" not in caplog.text
    replayed = run.checkpoint().state
    use_plain_torch(monkeypatch)
    run.train(max_steps=20, force=True)
    assert_close(replayed, run.checkpoint().state)
