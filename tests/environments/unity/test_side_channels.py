import struct

import pytest

from rltrain.config.parameters import (
    ConstantSampler,
    GaussianSampler,
    MultiRangeUniformSampler,
    UniformSampler,
)
from rltrain.environments.unity.side_channels import IncomingMessage, OutgoingMessage
from rltrain.environments.unity.standard_channels import parameter_frames
from rltrain.errors import UsageError


def test_values_are_written_and_read_as_unity_does():
    message = OutgoingMessage()
    message.write_bool(True)
    message.write_int32(-2)
    message.write_float32(1)
    message.write_string("hi")
    message.write_float32_list([2])
    assert message.buffer == bytes.fromhex("01 feffffff 0000803f 02000000 6869 01000000 00000040")

    read = IncomingMessage(bytes(message.buffer))
    assert (read.read_bool(), read.read_int32(), read.read_float32()) == (True, -2, 1)
    assert (read.read_string(), read.read_float32_list()) == ("hi", [2])
    assert (read.read_int32(7), read.read_string(), read.read_float32_list()) == (7, "", [])


def test_a_constant():
    assert parameter_frames({"g": ConstantSampler(value=1)}, 0, 0).hex() == (
        "1e894c530f81ea11a9d08224858604000d0000000100000067000000000000803f"
    )


@pytest.mark.parametrize(
    ("sampler", "layout", "values"),
    [
        (UniformSampler(seed=5, min_value=1, max_value=2), "ff", (0, 1, 2)),
        (GaussianSampler(seed=5, mean=3, st_dev=4), "ff", (1, 3, 4)),
        (MultiRangeUniformSampler(seed=5, intervals=((1, 2), (3, 4))), "i4f", (2, 4, 1, 2, 3, 4)),
    ],
)
def test_samplers_are_seeded_apart_for_each_player(sampler, layout, values):
    body = parameter_frames({"g": sampler}, run_seed=100, seed_offset=2)[25:]
    assert struct.unpack(f"<iii{layout}", body) == (1, 7, *values)


def test_unseeded_samplers_follow_the_run_and_their_name():
    cases = [("a", 0), ("b", 0), ("a", 2**31 - 1)]
    assert len({parameter_frames({n: UniformSampler()}, seed, 0)[25:] for n, seed in cases}) == 3


def test_a_number_too_large_for_unity_is_refused():
    with pytest.raises(UsageError, match=r"1e\+39 is too large"):
        parameter_frames({"g": ConstantSampler(value=1e39)}, 0, 0)
