import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rltrain.networks.preprocessing import Normalizer, SparseNormalizer
from tests.training.devices import Mode


def column(*values):
    return np.array(values, np.float32)[:, None]


def outputs(normalizer, *values):
    return normalizer(torch.from_numpy(column(*values)))[:, 0].tolist()


def test_it_only_clips_until_it_has_seen_data():
    normalizer = Normalizer(1)
    normalizer.update(column())
    assert outputs(normalizer, 3, 100, -100) == [3, 5, -5]


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (-300_000, 0.25), (0, 1e-5), (0, 1e12)])
def test_neither_a_features_offset_nor_its_unit_matters(offset, unit):
    normalizer = Normalizer(1)
    normalizer.update(offset + unit * column(1, 2, 3))  # their variance is 2/3
    found = outputs(normalizer, *(offset + unit * x for x in (2, 3, 100)))
    assert found == pytest.approx([0, 1.2247, 5], abs=1e-4)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=8))
def test_it_does_not_depend_on_how_rows_are_batched(sizes):
    rows = np.random.default_rng(0).normal(50, 3, (sum(sizes), 2)).astype(np.float32)
    normalizer = Normalizer(2)
    for batch in np.split(rows, np.cumsum(sizes)[:-1]):
        normalizer.update(batch)
    assert_allclose(normalizer.mean, rows.mean(0, dtype=float), rtol=1e-7)
    assert_allclose(normalizer.variance, rows.var(0, dtype=float), rtol=1e-7)


def test_a_feature_is_only_centred_until_it_moves():
    normalizer = Normalizer(1)
    normalizer.update(column(700, 700, 700))
    assert outputs(normalizer, 700, 700.5) == [0, 0.5]
    normalizer.update(column(700.5))  # the mean is 700.125, and the variance 3/64
    assert outputs(normalizer, 700.5) == pytest.approx([3**0.5])


def test_late_updates_count_though_each_is_too_small_for_float32():
    normalizer = Normalizer(1)
    normalizer.update(column(999, 1001))
    normalizer.count.fill_(10**9)
    for _ in range(200):
        normalizer.update(column(*[1100] * 100))
    assert normalizer.mean.item() == pytest.approx(1000.002, abs=1e-4)
    assert normalizer.variance.item() == pytest.approx(1.2, abs=1e-4)


def test_the_largest_floats_leave_it_finite():
    normalizer = Normalizer(1)
    for _ in range(2):
        normalizer.update(column(3e38, 0))
    assert np.isfinite(outputs(normalizer, 0, 1e38)).all()


def test_no_tensor_is_float64_which_apples_gpus_lack():
    class Types(Mode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            seen.add(result.dtype)
            return result

    seen, normalizer = set(), Normalizer(1)
    with Types():
        normalizer.update(column(1, 2))
    assert seen == {torch.float32, torch.int64}


@pytest.mark.parametrize("size", [1e-3, 1, 500])
def test_a_rare_feature_is_about_1_when_it_appears_and_does_not_drown_others(size):
    plain, sparse = Normalizer(1), SparseNormalizer(1)
    for normalizer in (plain, sparse):
        normalizer.update(column(*[0] * 60))
        normalizer.update(column(size, *[0] * 39))
    # The mean is a hundredth of the size, and the variance 0.0099 of its square.
    assert outputs(plain, size) == [5]
    assert outputs(sparse, 0, size) == pytest.approx([-0.01 / 0.99**0.5, 0.99**0.5], rel=1e-4)


def test_a_ray_that_rarely_hits_is_about_1_from_its_rest_when_it_does():
    sparse = SparseNormalizer(1)
    sparse.update(column(0.3, *[1] * 99))
    assert outputs(sparse, 1, 0.3) == pytest.approx([0.01 / 0.99**0.5, -(0.99**0.5)], rel=1e-4)


@pytest.mark.parametrize("seen", [(), (0, 0), (1, 1), (7, 7), (-1, 2, 30)])
def test_a_feature_that_is_never_or_always_0_is_standardised_as_usual(seen):
    plain, sparse = Normalizer(1), SparseNormalizer(1)
    plain.update(column(*seen))
    sparse.update(column(*seen))
    assert outputs(sparse, 0, 3, 8) == outputs(plain, 0, 3, 8)
