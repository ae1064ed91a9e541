"""A minibatch in parts, on any number of threads, gives the update of the whole."""

import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rltrain.algorithms.accumulation import NUMBERS_IN_CACHE, Accumulator, PerStep, rows_in_cache
from rltrain.capture.backends import OnnxBackend
from rltrain.capture.captured import Captured
from rltrain.config.loading import load_settings
from rltrain.maths.losses import masked_mean
from tests.support import algorithm_for, spec_of
from tests.training.devices import short_run


@given(st.integers(1, 3), st.integers(1, 20), st.integers(1, 30), st.integers(1, 3))
def test_the_mean_over_parts_is_the_mean_over_all_valid_steps(length, width, most_rows, threads):
    def mean(values, valid):
        shapes.add(values.shape)
        return masked_mean(values, valid), PerStep(2 * values), torch.eye(2)

    random, shapes = np.random.default_rng(width), set()
    values = random.integers(100, size=(length, width))
    valid = np.float32(np.arange(length)[:, None] <= random.integers(length, size=width))
    whole = Captured(mean, torch.device("cpu"), OnnxBackend(threads))
    found, doubled, matrix = Accumulator(most_rows).mean(whole, lambda *both: both, values, valid)
    assert found.item() == pytest.approx(values[valid > 0].mean(), rel=1e-5)
    assert doubled.values.tolist() == (2 * values).tolist()
    assert_close(matrix, torch.eye(2))
    [shape] = shapes
    assert shape.numel() < most_rows + length


def test_a_part_fits_the_cache_unless_the_network_is_the_users_own():
    network = {"hidden_units": 500, "num_layers": 2}
    algorithm = algorithm_for(spec_of(), network_settings=network)
    policy, settings = algorithm.policy, algorithm.settings.network_settings
    assert rows_in_cache(policy, settings) == NUMBERS_IN_CACHE // (3 + 2000)  # inputs and units
    own = load_settings({"default_settings": {"network_settings": {"body": "mine.Network"}}})
    assert rows_in_cache(policy, own.default_settings.network_settings) == sys.maxsize


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac", "flash_sac"])
def test_a_run_in_parts_reaches_the_same_weights(trainer, tmp_path, monkeypatch):
    run, weights = short_run(tmp_path, trainer, {}), []
    clipped = {"behaviors.A.hyperparameters.max_grad_norm": 0.01, "torch_settings.threads": 2}
    # With a large epsilon, Adam's step follows the gradient's size, and not only its sign.
    linear = {"behaviors.A.hyperparameters.optimizer.epsilon": 0.01}
    for rows in (10**6, 1):
        monkeypatch.setattr("rltrain.algorithms.accumulation.rows_in_cache", lambda *_, n=rows: n)
        assert run.train(clipped | linear, force=True)["behaviors"]["A"]["gradient_steps"]
        weights.append(run.weights(prefix=""))
    assert_close(*weights, rtol=1e-3, atol=1e-6)
