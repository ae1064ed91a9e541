import random

import numpy as np
import torch

from rltrain.config.parameters import UniformSampler
from rltrain.seeds import (
    derive_seed,
    launch_shift,
    seed_global_generators,
    separate_global_generators,
    shifted,
)


def test_derived_seeds_keep_their_values():
    # Changing these would change every seeded run.
    assert (derive_seed(1, 2), launch_shift(1, restarts=0, worker=2)) == (2749604155, 304297643)


def test_only_the_first_launch_of_the_first_worker_keeps_the_runs_seeds():
    shifts = [launch_shift(5, restarts, worker) for restarts in range(4) for worker in range(4)]
    assert shifts[0] == 0
    assert len(set(shifts)) == 16


def test_a_shifted_seed_still_fits_into_unitys_32_bits():
    sampler = UniformSampler(seed=2**31 - 1, max_value=7)
    assert shifted(sampler, 3) == UniformSampler(seed=2, max_value=7)


def test_a_block_with_separate_global_generators_leaves_the_draws_around_it_alone():
    def draw():
        return random.random(), np.random.rand(), torch.rand(()).item()

    seed_global_generators(5)
    unbroken = [draw(), draw()]
    seed_global_generators(5)
    first = draw()
    with separate_global_generators(5):
        assert [draw(), draw(), draw()][:2] == unbroken
    assert [first, draw()] == unbroken
