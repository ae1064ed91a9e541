"""Random streams that depend only on the run's seed, the copy's number and their purpose."""

import numpy as np


def derive_seed(run_seed: int, copy: int, purpose: str = "") -> int:
    """A 32-bit seed. It is hashed, so runs with neighbouring seeds share no stream."""
    sequence = np.random.SeedSequence(run_seed, spawn_key=(copy, *purpose.encode()))
    return int(sequence.generate_state(1)[0])
