import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from rltrain.capture.captured import PLAIN_CALLS, Captured, RowWise, update_statistics

CPU = torch.device("cpu")
CALLS = PLAIN_CALLS + 4


def replayed(function, backend=None):
    """Capture a function of two matrices, and hold each call to the plain result."""
    captured, random = Captured(function, CPU, backend), np.random.default_rng(0)
    for _ in range(CALLS):
        arguments = 2 * random.standard_normal((2, 3, 4), np.float32)
        expected = function(*map(torch.from_numpy, arguments))
        assert_close(captured(*arguments), expected, rtol=1e-4, atol=1e-5)
    return captured


SMOOTH = {
    "arithmetic": lambda x, y: (2 - x) * y.sub(x, alpha=3) / (1 + y.abs()) + 1 / (1 + x**2),
    "functions": lambda x, y: x.tanh() * y.sigmoid().log() + x.exp().sqrt() + y.relu() ** 3,
    "powers": lambda x, y: 0.99**x + (1 + x.abs()) ** y.tanh(),
    "activations": lambda x, y: torch.nn.functional.silu(x) * torch.nn.functional.leaky_relu(y),
    "softmax": lambda x, y: x.softmax(0) * y.log_softmax(-1),
    "products": lambda x, y: (x.t() @ y).t() @ y.T @ x,
    "batched": lambda x, y: x[:, :, None] @ y[:, None],
    "pieces": lambda x, y: torch.cat([x[:, -2:], y[:, :0], y.split(3, 1)[1]], -1)[-1],
    "stacks": lambda x, y: torch.stack([*x.unbind(), y[1]], -1)[None].permute(2, 0, 1),
    "reductions": lambda x, y: x.sum(0) * y.mean() + y.mean(-1, keepdim=True) * x.amax(0),
    "bounds": lambda x, y: x.clamp(-1, 1) * y.clamp(min=0),
    "extremes": lambda x, y: x.minimum(y) + 2 * x.maximum(y),
    "masks": lambda x, y: torch.where((x > 0) & ~(y <= 1), x, 0.5) + y.masked_fill(x < y, 2),
    "a gradient": lambda x, y: torch.autograd.grad(
        torch.nn.functional.silu(x * y).sigmoid().sum(), x, create_graph=True
    )[0],
    "gathers": lambda x, y: x.gather(1, y.argmax(1, keepdim=True)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_replay_gives_the_values_and_gradients_of_torch(name):
    def with_gradients(x, y):
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        result = SMOOTH[name](x, y)
        return result, *torch.autograd.grad(result.square().sum(), (x, y), materialize_grads=True)

    assert replayed(with_gradients).replays


LAYERS = {
    "layer norm": lambda x, y: functional.layer_norm(x + 3, [4], y[0], y[1]),
    "layer norm without weights": lambda x, y: functional.layer_norm(x, [4]) * y,
    "layer norm without a bias": lambda x, y: functional.layer_norm(x, [4], y[0], eps=0.1),
    "layer norm of a fixed input": lambda x, y: functional.layer_norm(x.detach(), [4], y[0], y[1]),
    "layer norm of sequences": lambda x, y: functional.layer_norm(x[:, None] * y, [4], y[0], x[1]),
    "layer norm of two axes": lambda x, y: functional.layer_norm(x[:, None] * y, [3, 4], y, x),
    "layer norm of one row": lambda x, y: functional.layer_norm(x[0], [4], y[0], y[1]),
    "elu": lambda x, y: functional.elu(x) * functional.elu(y, alpha=0.3) + functional.selu(x),
    "elu in place": lambda x, y: functional.elu(x * y, alpha=0.3, inplace=True),
    "gelu": lambda x, y: functional.gelu(x) * y,
    "gelu by tanh": lambda x, y: functional.gelu(x, approximate="tanh") * y,
    "var": lambda x, y: x.var(0) * y.var() + y.var(-1, correction=0, keepdim=True),
    "rsqrt": lambda x, y: (x.square() + 0.5).rsqrt() * y,
    "mse_loss": lambda x, y: functional.mse_loss(x, y),
    "mse_loss summed": lambda x, y: functional.mse_loss(x, y, reduction="sum"),
    "mse_loss unreduced": lambda x, y: functional.mse_loss(x, y, reduction="none"),
    "softplus": lambda x, y: functional.softplus(20 * x) + functional.softplus(y, 2, 1),
    "log1p": lambda x, y: (x.abs() - 0.9).log1p() + (1e-9 * y).log1p() * 1e9,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", LAYERS)
def test_a_replayed_layer_gives_the_values_and_gradients_of_torch(name, dtype):
    def with_gradients(x, y):
        x, y = x.detach().to(dtype).requires_grad_(), y.detach().to(dtype).requires_grad_()
        result = LAYERS[name](x, y)
        return result, *torch.autograd.grad(result.square().sum(), (x, y), materialize_grads=True)

    captured = replayed(with_gradients)
    assert captured.replays or (name, dtype) == ("gelu", torch.float64)  # onnxruntime has no Erf


@pytest.mark.parametrize("window", [(2,), (3, 2, 1), ((2, 3), (1, 2), (1, 0)), (2, 1, 1, 2)])
def test_max_pooling_is_replayed_with_any_window(window):
    def pooled(x, y):
        image = functional.conv2d(x[None, None], y[None, None, :1, :1])
        return functional.max_pool2d(image, *window)

    assert replayed(pooled).replays


def test_arguments_that_have_no_translation_are_named_in_words(caplog):
    caplog.set_level(logging.INFO, "rltrain.capture")
    replayed(AWKWARD["a keyword"])
    assert "div has no translation with these arguments" in caplog.text
    assert "TypeError" not in caplog.text


AWKWARD = {
    "no translation": lambda x, y: x.cumsum(0) + y,
    "in place": lambda x, y: x.clone().add_(y),
    "a branch on data": lambda x, y: x if x.sum() > 0 else y,
    "integers against fractions": lambda x, y: (x.argmax(0) < 0.5) | (x.argmax(0) >= y),
    "a keyword": lambda x, y: x.div(y, rounding_mode="floor"),
    "a product of masks": lambda x, y: (x > 0) * (y > 0),
    "bytes as another type": lambda x, y: x.view(torch.int32),
    "no axis": lambda x, y: x.argmax(),
    "an argument, twice": lambda x, y: (y, y),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_what_is_hard_to_record_still_gives_the_right_result(name):
    replayed(AWKWARD[name])


def test_random_numbers_are_not_frozen():
    captured = Captured(lambda x: x + torch.rand(1), CPU)
    assert len({captured(0.0).item() for _ in range(CALLS)}) == CALLS


@pytest.mark.parametrize("first", [1.0, 1])
def test_numbers_and_weights_are_read_at_each_call(first):
    weight = torch.ones(2)
    captured = Captured(lambda x, scale: x * weight * scale, CPU)
    for _ in range(CALLS):
        captured(np.ones(2), first)
    weight[1] = 6
    assert captured.replays
    assert captured(np.ones(2), 0.5).tolist() == [0.5, 3]


def test_returned_running_statistics_match_those_of_a_torch_batch_norm():
    def gradient(x):
        mean, variance = x.mean(0), x.var(0, correction=0)
        y = (x - mean) * (variance + 1e-5).rsqrt() * weight
        statistics = 0.9 * running_mean + 0.1 * mean, 0.9 * running_variance + 0.1 * x.var(0)
        return *torch.autograd.grad(y.exp().sum(), weight), statistics

    weight = torch.ones(3, requires_grad=True)
    running_mean, running_variance = torch.zeros(3), torch.ones(3)
    reference, captured = torch.nn.BatchNorm1d(3), Captured(gradient, CPU)
    for batch in np.random.default_rng(0).normal(2, 3, (2 * CALLS, 8, 3)).astype(np.float32):
        found, statistics = captured(batch)
        update_statistics([running_mean, running_variance], statistics)
        loss = reference(torch.from_numpy(batch)).exp().sum()
        assert_close(found, torch.autograd.grad(loss, reference.weight)[0], rtol=1e-4, atol=1e-4)
        assert_close(running_mean, reference.running_mean)
        assert_close(running_variance, reference.running_var)
    assert captured.replays


def test_a_batch_norm_that_updates_its_own_statistics_does_so_once_for_each_call(caplog):
    mean, variance = torch.zeros(1), torch.ones(1)
    captured = Captured(lambda x: functional.batch_norm(x, mean, variance, training=True), CPU)
    for _ in range(CALLS):
        captured(np.array([[0.0], [2.0]]))
    assert mean.item() == pytest.approx(1 - 0.9**CALLS)
    assert "changes running statistics" in caplog.text


def test_batches_of_any_size_share_a_few_recordings_and_keep_their_results():
    rowwise = RowWise(lambda x: (2 * x,), CPU)
    batches = [np.arange(count, dtype=np.float32) for count in range(33, 65) for _ in range(3)]
    results = [rowwise(len(batch), batch)[0] for batch in batches]
    assert [each.tolist() for each in results] == [(2 * each).tolist() for each in batches]
    assert 0 < len(rowwise.captured.replays) <= 4


def test_onnxruntime_is_told_not_to_report_to_its_makers():
    program = "import os, rltrain.capture.captured; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    plain = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=plain).strip() == b"1"


def test_arguments_of_another_type_get_a_recording_of_their_own():
    double = Captured(lambda x: x * 2, torch.device("cpu"))
    for _ in range(12):
        double(np.array([1, 2]))
    assert double(np.float32([0.5, 1.5])).tolist() == [1, 3]
