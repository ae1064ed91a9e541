"""A stand-in for CUDA graphs that works on the CPU."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch

from rltrain.capture.backends import CudaGraphBackend
from rltrain.capture.dispatch import tensors_in
from tests.training.devices import Mode

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Graph(Mode):
    """Like a real one, it repeats operations on the same memory, without the Python between."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.index.Tensor):
            raise RuntimeError("operation not permitted when stream is capturing")
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self.operations.append((func, args, kwargs or {}, tensors_in(result)))
        return result

    @contextmanager
    def capture(self, **_):
        with self:
            yield
        for *_, results in self.operations:  # a real capture computes nothing
            for each in results:
                each.data.zero_()

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, results in self.operations:
            for old, new in zip(results, tensors_in(func(*args, **kwargs)), strict=True):
                old.data.copy_(new)


def stand_in_for_cuda(monkeypatch):
    """Functions on the CPU go to CUDA's back end."""
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", Graph.capture)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr("rltrain.capture.cuda_replay._side_stream", Mock())
    monkeypatch.setattr("rltrain.capture.captured.default_backend", CudaGraphBackend)
