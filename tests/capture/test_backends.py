from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import numpy as np
import pytest
import torch

from rltrain.capture.backends import CudaGraphBackend, OnnxBackend, PlainBackend, default_backend
from rltrain.capture.captured import PLAIN_CALLS, Captured, RowWise
from rltrain.capture.workload import Workload
from rltrain.config.settings import TorchSettings
from rltrain.training.hardware import computing

CPU = torch.device("cpu")
CALLS = PLAIN_CALLS + 4


@pytest.mark.parametrize(
    ("device", "kind"), [("cpu", OnnxBackend), ("cuda:1", CudaGraphBackend), ("mps", PlainBackend)]
)
def test_each_device_has_its_back_end(device, kind):
    assert type(Captured(torch.neg, torch.device(device)).backend) is kind


def test_the_plain_back_end_runs_python_at_every_call_and_logs_nothing(caplog):
    caplog.set_level("DEBUG", "rltrain")
    calls = []
    rowwise = RowWise(lambda x: calls.append(x) or (x,), CPU, PlainBackend())
    for _ in range(CALLS):
        rowwise(2, np.ones(2))
    assert (len(calls), caplog.text) == (CALLS, "")


def test_a_back_end_that_is_passed_in_is_used_and_checked(caplog):
    class Doubling(OnnxBackend):
        def record(self, function, arguments):
            return lambda leaves: torch.tensor(2 * leaves[0])

    def square(x):
        threads.append(torch.get_num_threads())
        return x * x

    threads, captured = [], Captured(square, CPU, Doubling())
    assert [captured(2.0).item() for _ in range(CALLS)] == [4] * CALLS
    assert (len(threads), threads[-1]) == (PLAIN_CALLS + 1, 1)
    assert [captured(3.0).item() for _ in range(2)] == [6, 9]  # the sixteenth call is checked
    assert "differs from plain torch" in caplog.text


@pytest.mark.parametrize(("rows", "threads"), [(100, 1), (256, 3), (1024, 4)])
def test_plain_torch_gets_a_thread_for_each_twenty_million_multiplications(rows, threads):
    weights = torch.ones(512, 512)
    captured = Captured(lambda x: (x @ weights, torch.get_num_threads()), CPU, OnnxBackend(4))
    assert [captured(np.ones((rows, 512)))[1] for _ in range(2)] == [1, threads]


@pytest.mark.parametrize(
    ("features", "threads", "is_replayed"),
    [("AVX2", 1, False), ("AVX2", 2, True), ("AVX512", 1, True)],
)
def test_the_kernels_for_large_products_follow_the_processor(
    features, threads, is_replayed, monkeypatch
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: features)
    with Workload() as workload:
        torch.ones(512, 512) @ torch.ones(512, 512)
    assert OnnxBackend(threads).suits(workload) == is_replayed


def test_runs_in_two_threads_keep_their_own_numbers_of_threads():
    def run(threads):
        with computing(TorchSettings(threads=threads)):
            both.wait()
            captured = Captured(torch.neg, CPU)
            both.wait()
        return captured

    both, torch_threads = Barrier(2, timeout=60), torch.get_num_threads()
    with ThreadPoolExecutor(2) as pool:
        made = list(pool.map(run, [3, 5]))
    torch.set_num_threads(torch_threads)
    assert [each.backend.threads for each in made] == [3, 5]
    assert default_backend(CPU) == OnnxBackend(threads=1)


def test_another_thread_may_end_a_run():
    stack, torch_threads = ExitStack(), torch.get_num_threads()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stack.enter_context, computing(TorchSettings(threads=3))).result()
    stack.close()
    torch.set_num_threads(torch_threads)
    assert default_backend(CPU) == OnnxBackend(threads=1)
