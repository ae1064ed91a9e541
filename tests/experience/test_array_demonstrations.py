"""Demonstrations that are given as arrays in an .npz file."""

import numpy as np
import pytest

from rltrain.errors import UsageError
from rltrain.training.trainers.demonstrations import load_demonstrations
from tests.environments.test_wrappers import COUNTING, opened

ARRAYS = {
    "observations/clock": [[0, 0], [0, 1], [1, 0]],
    "observations/side": [0, 1, 0],
    "actions": [[-1, 3], [2, 2.5], [5, 2]],
    "terminations": [0, 0, 1],
    "truncations": [0, 1, 0],
}


def test_arrays_in_the_tasks_own_spaces_are_demonstrations(tmp_path):
    np.savez(path := tmp_path / "expert.npz", **ARRAYS)
    expert = load_demonstrations(path, "A", *opened(COUNTING).specs.values())
    assert expert.moves.continuous.tolist() == [[-1, 1], [0, 0], [1, -1]]
    assert expert.moves.observations[1].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert (expert.firsts.tolist(), expert.moves.terminal.tolist()) == ([0, 2], [0, 0, 1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"terminations": None}, "no array named terminations"),
        ({"actions": [[0, 2]]}, "differ in length"),
        ({"observations/clock": np.zeros((3, 5))}, r"has shape \(5,\) in place of \(2,\)"),
        ({"actions": np.array([print] * 3)}, "Object arrays cannot be loaded"),
        ({"actions": np.full((3, 2), np.nan)}, "NaN"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(change, words, tmp_path):
    np.savez(
        path := tmp_path / "a.npz", **{k: x for k, x in (ARRAYS | change).items() if x is not None}
    )
    with pytest.raises(UsageError, match=words):
        load_demonstrations(path, "A", *opened(COUNTING).specs.values())
