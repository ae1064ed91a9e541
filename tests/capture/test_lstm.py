"""The replay of torch's fused LSTM, and of its gradient, against plain torch."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rltrain.capture.onnx_replay import OnnxReplay
from rltrain.capture.translation import NotRecordable
from rltrain.networks.layers import FUSED_FROM, LSTM

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def assert_replays(function, *shapes):
    replay = OnnxReplay(function, tuple(torch.randn(shape) for shape in shapes), threads=1)
    arguments = [torch.randn(shape) for shape in shapes]
    replayed = replay([each.numpy() for each in arguments])
    assert_close(replayed, function(*arguments), rtol=1e-4, atol=1e-4)


@settings(max_examples=8)
@given(
    length=st.integers(FUSED_FROM, 9),
    count=st.integers(1, 3),
    width=st.integers(1, 5),
    used=st.sampled_from([[0], [1], [0, 1]]),  # the outputs, the last memory, or both
)
def test_outputs_and_all_gradients_are_those_of_torch(length, count, width, used):
    torch.manual_seed(0)
    lstm = LSTM(3, 2 * width)

    def gradients(*arguments):
        x, memory = (each.clone().requires_grad_() for each in arguments)
        results = lstm(x, memory)
        loss = sum(results[n].square().sum() for n in used)
        found = torch.autograd.grad(loss, [x, memory, *lstm.parameters()])
        return *(each.detach() for each in results), *found

    assert_replays(gradients, (length, count, 3), (count, 2 * width))
    assert_replays(torch.no_grad()(lstm), (length, count, 3), (count, 2 * width))


@pytest.mark.parametrize("options", [{}, {"num_layers": 2}, {"batch_first": True}])
@pytest.mark.parametrize("length", [1, 4])
def test_torchs_own_module_is_replayed_too(options, length):
    lstm = nn.LSTM(3, 4, **options)

    def gradients(x):
        return torch.autograd.grad(lstm(x)[0].square().sum(), list(lstm.parameters()))

    assert_replays(gradients, (length, 2, 3))


@pytest.mark.parametrize("options", [{"bidirectional": True}, {"bias": False}])
def test_other_kinds_are_left_to_torch(options):
    lstm = nn.LSTM(3, 4, **options)
    with pytest.raises(NotRecordable, match="backwards or lacks biases"):
        assert_replays(lambda x: lstm(x)[0].detach(), (4, 2, 3))
