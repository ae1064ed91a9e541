"""Demonstrations in an `.npz`."""

import tracemalloc
import zipfile

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rltrain.environments.spaces.conversion import Spaces
from rltrain.environments.spaces.datasets import ROWS_AT_ONCE, read_dataset
from rltrain.errors import UsageError
from rltrain.training.trainers.demonstrations import load_demonstrations

SPEC = Spaces(Box(-9, 9, (2,)), Box(0, 4, (1,)), "task").spec
GOOD = {"observations": np.ones((5, 2)), "actions": np.ones((5, 1)), "terminations": np.zeros(5)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": np.full((5, 1), -1)}, "outside the action space"),
        ({"truncations": np.full(5, np.nan)}, "NaN"),
        ({"observations": np.full((5, 2), np.inf)}, "NaN or infinity"),
        ({"observations": np.ones((3, 2))}, "3 observations and 5 actions"),
        ({"observations": np.float32(1)}, "does not hold demonstrations"),
    ],
)
def test_wrong_arrays_are_refused(tmp_path, change, cause):
    np.savez(tmp_path / "a.npz", **GOOD | change)
    with pytest.raises(UsageError, match=cause):
        read_dataset(tmp_path / "a.npz", SPEC)


@pytest.mark.parametrize("member", [b"text", b"\x93NUMPY\x01\x00\x04\x00{((\n"])
def test_a_damaged_member_is_refused_by_the_files_name(tmp_path, member):
    np.savez(tmp_path / "a.npz", **GOOD)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("truncations.npy", member)
    with pytest.raises(UsageError, match=r"a\.npz does not hold"):
        read_dataset(tmp_path / "a.npz", SPEC)


def test_images_arrive_in_order_with_one_copy_besides_the_files(tmp_path):
    count = 40 * ROWS_AT_ONCE + 3
    space = Dict({"eye": Box(0, 255, (24, 24, 3), np.uint8)})
    images = np.random.default_rng(0).integers(256, size=(count + 1, 24, 24, 3), dtype=np.uint8)
    steps = {"actions": np.ones(count), "terminations": np.zeros(count)}
    np.savez(tmp_path / "a.npz", **steps, **{"observations/eye": images})
    spec = Spaces(space, Discrete(2), "task").spec
    tracemalloc.start()
    try:
        [found] = load_demonstrations(tmp_path / "a.npz", "A", spec).moves.observations
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, images[:count].transpose(0, 3, 1, 2))
    assert peak < 2.3 * images.nbytes
