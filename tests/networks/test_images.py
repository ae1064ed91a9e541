import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from rltrain.config.network import NetworkSettings
from rltrain.errors import UsageError
from rltrain.networks.images import enlarged, shrink_factors, shrunk, stored_spec
from rltrain.networks.visual import visual_encoder
from rltrain.specs import ObservationSpec
from tests.support import VECTOR, algorithm_for, spec_of


def camera(height, width, name="camera", dtype="uint8"):
    return ObservationSpec(name, (3, height, width), dtype)


def test_a_square_of_bytes_becomes_its_rounded_mean_and_the_odd_edge_is_left_out():
    image = np.uint8([[[[255, 255, 0, 1, 9], [255, 254, 0, 0, 9], [9, 9, 9, 9, 9]]]])
    [small] = shrunk([image], [2])
    assert (small.dtype, small.tolist()) == (np.uint8, [[[[255, 0]]]])


@given(st.integers(0, 99), st.integers(2, 4), st.integers(4, 13), st.integers(4, 13))
def test_averaging_agrees_with_a_loop_and_undoes_enlarging(seed, factor, height, width):
    images = np.random.default_rng(seed).random((2, 3, height, width), np.float32)
    expected = np.zeros((2, 3, height // factor, width // factor))
    for *others, row, column in np.ndindex(expected.shape):
        top, left = row * factor, column * factor
        square = images[*others, top : top + factor, left : left + factor]
        expected[*others, row, column] = square.mean()
    [small] = shrunk([images], [factor])
    assert_allclose(small, expected, atol=1e-6)
    large = enlarged(small, factor, camera(height, width))
    assert large.shape == images.shape
    assert_allclose(shrunk([large], [factor])[0], small, atol=1e-6)


def test_each_image_gets_the_least_factor_that_makes_it_fit():
    spec = spec_of(camera(84, 84), VECTOR, camera(60, 100, "wide"), camera(42, 30, "small"))
    settings = NetworkSettings(image_size=42)
    assert shrink_factors(spec, settings) == [2, 1, 3, 1]
    shapes = [each.shape for each in stored_spec(spec, settings).observations]
    assert shapes == [(3, 42, 42), VECTOR.shape, (3, 20, 33), (3, 42, 30)]
    assert stored_spec(spec, NetworkSettings()) == spec


def test_vectors_pass_unchanged():
    vectors = np.float32([[1, 2, 3]])
    assert_array_equal(shrunk([vectors], [1])[0], vectors)


@pytest.mark.parametrize(("sides", "kind"), [((84, 84), "simple"), ((2, 84), "fully_connected")])
def test_an_image_that_becomes_too_small_is_refused_with_the_setting(sides, kind):
    network = {"image_size": 16, "vis_encode_type": kind}
    with pytest.raises(UsageError, match="image_size"):
        algorithm_for(spec_of(camera(*sides)), network_settings=network)


@pytest.mark.parametrize(
    ("sensor", "expected"),
    [
        (camera(84, 84), True),
        (camera(84, 84, "CameraSensor", "float32"), True),
        (camera(84, 84, "heights", "float32"), False),
        (camera(40, 40, "GridSensor-OneHot"), False),
        (camera(7, 7), False),
        (VECTOR, False),
    ],
)
def test_grids_and_boards_are_no_cameras(sensor, expected):
    assert sensor.is_camera == expected


@pytest.mark.parametrize("sides", [(20, 21), (22, 23), (25, 25), (3, 19)])
def test_the_compact_encoder_reads_every_pixel(sides):
    torch.manual_seed(0)
    image = torch.rand(1, 3, *sides, requires_grad=True)
    visual_encoder(camera(*sides), "compact", 8)(image).sum().backward()
    assert image.grad.all()
