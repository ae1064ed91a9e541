"""Every layer and function that the export of a user's network accepts, with their arguments."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

from rltrain.capture.graph import Graph
from rltrain.capture.sessions import open_session
from rltrain.config.references import Reference
from rltrain.networks import user_network
from rltrain.networks.export.model import OPSET, translate

IMAGE = (3, 9, 8)


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def exported(module, shape=IMAGE):
    """The graph of a user's module, which must compute what the module does."""
    flat = nn.Sequential(module, nn.Flatten())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(user_network, "create", lambda *_: flat)
        network = user_network.UserNetwork(Reference("mine.Net"), shape, shape).eval()
    torch.manual_seed(0)
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.2, 1)
    graph, x = Graph(), torch.randn(5, *shape)
    value = translate(network, graph.input("x", (("batch", *shape), np.float32)))
    graph.output("y", (("batch", network.size), np.float32), value)
    model = graph.model(OPSET, {}).SerializeToString()
    [found] = open_session(model).run(None, {"x": x.numpy()})
    assert_allclose(found, network(x.clone()).detach(), rtol=1e-4, atol=1e-5)
    return onnx.load_from_string(model).graph


def pairs(low, high):
    return st.integers(low, high) | st.tuples(st.integers(low, high), st.integers(low, high))


WINDOW = {"kernel_size": pairs(1, 4), "stride": pairs(1, 4), "padding": pairs(0, 1)}
POOLING = WINDOW | {"stride": st.none() | pairs(1, 4), "ceil_mode": st.booleans()}
WINDOWS = st.one_of(
    st.builds(
        nn.Conv2d, st.just(3), st.just(2), dilation=pairs(1, 2), bias=st.booleans(), **WINDOW
    ),
    st.builds(nn.MaxPool2d, dilation=pairs(1, 2), **POOLING),
    st.builds(
        nn.AvgPool2d,
        count_include_pad=st.booleans(),
        divisor_override=st.none() | st.integers(1, 5),
        **POOLING,
    ),
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(WINDOWS)
def test_any_window_is_exported_in_a_form_that_all_engines_read_alike(layer):
    try:
        layer(torch.zeros(1, *IMAGE))
    except RuntimeError:  # torch wants no more padding than half a window
        reject()
    for node in exported(layer).node:
        given = {each.name: set(each.ints) for each in node.attribute}
        assert len(given.get("strides", "1")) == 1
        if node.op_type.endswith("Pool"):
            assert len(given["kernel_shape"]) == 1 and given["pads"] == {0}


GAINS = torch.tensor([1.0, 2, 3]).view(3, 1, 1)
ACCEPTED = {
    "same padding": nn.Conv2d(3, 2, (3, 5), padding="same", dilation=(2, 1)),
    "valid padding": nn.Conv2d(3, 2, 2, padding="valid"),
    "dense on images": nn.Linear(8, 2, bias=False),
    "layer norm": nn.LayerNorm(8, eps=0.1, bias=False),
    "layer norm of two axes": nn.LayerNorm((9, 8)),
    "plain layer norm": nn.LayerNorm((3, 9, 8), elementwise_affine=False),
    "batch norm": nn.BatchNorm2d(3, eps=0.1),
    "batch norm of rows": Function(lambda x, f: f(x[:, :, 0, :3]), nn.BatchNorm1d(3, affine=False)),
    "whole slopes": nn.Sequential(nn.ELU(2), nn.LeakyReLU(2), nn.LeakyReLU(-0.5)),
    "activations": nn.Sequential(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Tanh(), nn.Sigmoid()),
    "functions": Function(lambda x: functional.elu(x, 0.5) + functional.leaky_relu(x, 0.3).tanh()),
    "in place": Function(lambda x, f: x + f(x) + x, nn.ReLU(inplace=True)),
    "softmax": Function(lambda x, f: f(x) + x[:, 0].softmax(2)[:, None], nn.Softmax(-1)),
    "dropout": Function(lambda x, f: functional.dropout(f(x), training=False), nn.Dropout2d()),
    "max pooling": Function(lambda x: functional.max_pool2d(x, (3, 2), 2, 1, 1, True)),
    "average pooling": Function(lambda x: functional.avg_pool2d(x, 3, 2, 1, True, False)),
    "whole image": Function(lambda x: functional.adaptive_avg_pool2d(x, 1)),
    "arithmetic": Function(lambda x: (2 - x) * GAINS + GAINS / (x * x + 1) - x.div(4).add(x)),
    "reductions": Function(lambda x: x.mean((-1, 1)) + x.sum(3, True).sum(dim=1).squeeze(-1)),
    "slices": Function(lambda x: x[:][:, -2:, 1:-3, :100] + x[..., -1, None, :][:, :2]),
    "joins": Function(lambda x: torch.cat([x, torch.cat((x, x[:, :1]), 1)[:, 1:]], dim=-1)),
    "reshapes": Function(lambda x: x.flatten(2).unsqueeze(1).view(x.size(0), 4, -1).clone()),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_an_accepted_step_is_exported_as_it_computes(name):
    exported(ACCEPTED[name])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("module", "words"),
    [
        (nn.Conv2d(3, 3, 1, groups=3), "without groups"),
        (nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect"), "padded with zeros"),
        (nn.Conv2d(3, 3, 2, padding="same"), "odd kernels"),
        (nn.BatchNorm2d(3, track_running_stats=False), "only with track_running_stats"),
        (nn.AdaptiveAvgPool2d(2), "AdaptiveAvgPool2d, as it is used here"),
        (nn.Softmax(1), "Softmax, as it is used here"),
        (Function(lambda x, f: f(x[:, 0]), nn.MaxPool2d(2)), "MaxPool2d, as it is used here"),
        (Function(lambda x: functional.dropout(x, 0.01)), "training=self.training"),
        (Function(lambda x: torch.dropout(x, 0.01, True)), "training=self.training"),
        (Function(lambda x: x[:, ::2]), "indexing"),
        (Function(lambda x: x[:, [0, 2]]), "indexing"),
        (Function(lambda x: x - x.mean(0)), "batch first"),
        (Function(lambda x: x.div(2, rounding_mode="floor")), "div, as it is used here"),
        (Function(lambda x: torch.cat([x, x[:, :0]], 1)), "none empty"),
        (nn.Unflatten(3, (2, 4)), "at most 4 axes"),
    ],
)
def test_any_other_step_is_refused_by_name(module, words):
    with pytest.raises(NotImplementedError, match=words):
        exported(module)
