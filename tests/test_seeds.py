from rltrain.config.parameters import UniformSampler
from rltrain.seeds import derive_seed, launch_shift, shifted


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
