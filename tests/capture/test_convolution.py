import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rltrain.capture.translation import NotRecordable
from rltrain.capture.workload import Workload
from tests.capture.test_lstm import assert_replays


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=25)
@given(
    count=st.integers(1, 3),
    sides=pairs(4, 9),
    kernel=pairs(1, 4),
    stride=pairs(1, 3),
    padding=pairs(0, 2) | st.just("valid"),
    bias=st.booleans(),
    of_input=st.booleans(),
)
def test_all_gradients_are_those_of_torch(count, sides, kernel, stride, padding, bias, of_input):
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 3, kernel, stride, padding, bias=bias)

    def gradients(images):
        images = images.clone().requires_grad_(of_input)
        wanted = [images][:of_input] + list(layer.parameters())
        return torch.autograd.grad(layer(images).square().sum(), wanted)

    assert_replays(gradients, (count, 2, *sides))


@pytest.mark.parametrize("options", [{"dilation": 2}, {"groups": 2}])
def test_other_kinds_are_left_to_torch(options):
    with pytest.raises(NotRecordable, match="dilated, transposed or grouped"):
        assert_replays(torch.no_grad()(nn.Conv2d(2, 2, 2, **options)), (1, 2, 5, 5))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="only oneDNN gives too much")
def test_the_bias_of_frozen_filters_is_left_to_torch():
    layer = nn.Conv2d(3, 2, 3)
    layer.weight.requires_grad_(False)
    with pytest.raises(NotRecordable, match="not asked for"):
        assert_replays(lambda x: torch.autograd.grad(layer(x).sum(), layer.bias), (4, 3, 30, 30))


@pytest.mark.parametrize("pools", [False, True])
def test_a_small_update_is_left_to_torch_only_if_it_pools(pools):
    layers = nn.Sequential(nn.Conv2d(2, 2, 2), nn.MaxPool2d(2) if pools else nn.Identity())
    with Workload() as workload:
        layers(torch.ones(1, 2, 5, 5)).sum().backward()
    assert workload.is_quicker_in_torch == pools
