import numpy as np
from pytest import approx

from rltrain.config.parameters import GaussianSampler, MultiRangeUniformSampler, UniformSampler
from rltrain.environments.parameter_draws import ParameterDraws


def values(sampler, count=2000, *, run_seed=1, copy=0, **others):
    draws = ParameterDraws(run_seed, copy)
    drawn = []
    for _ in range(count):
        draws.update({**others, "mass": sampler})  # repeating a sampler must not restart it
        drawn.append(draws.draw()["mass"])
    return np.array(drawn)


def test_a_gaussian_has_its_mean_and_spread():
    drawn = values(GaussianSampler(mean=5, st_dev=2))
    assert (drawn.mean(), drawn.std()) == approx((5, 2), abs=0.2)


def test_ranges_are_weighted_by_width():
    drawn = values(MultiRangeUniformSampler(intervals=((0, 1), (5, 8))))
    assert np.histogram(drawn, [0, 1, 5, 8])[0] / 2000 == approx([0.25, 0, 0.75], abs=0.04)
    assert set(values(MultiRangeUniformSampler(intervals=((1, 1), (4, 4))), 50)) == {1, 4}


def test_a_stream_depends_on_seed_and_copy_but_not_on_other_parameters():
    def first(sampler, **changes):
        return values(sampler, 3, **changes).tolist()

    free, pinned = UniformSampler(), UniformSampler(seed=9)
    assert first(free) == first(free, wind=free)
    assert first(free, run_seed=2) != first(free) != first(free, copy=1)
    assert first(pinned) == first(pinned, run_seed=2)
