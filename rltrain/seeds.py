"""Derives the seeds of environment copies, workers and restarts from the seed of the run.

It also seeds the global generators, from which many environments draw and rltrain does not.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, TypeVar, cast

import attrs
import numpy as np

SEED_LIMIT = 2**31  # Unity takes a seed as a signed 32-bit number


class HasSeed(Protocol):
    """Frozen settings with a seed: those of the environment, or a parameter's sampler."""

    @property
    def seed(self) -> int: ...


Seeded = TypeVar("Seeded", bound=HasSeed)


def derive_seed(run_seed: int, index: int, purpose: str = "") -> int:
    """A 32-bit seed for one purpose of the copy, worker or trial with this index.

    The seed is a hash, so runs with neighbouring seeds share no random numbers.
    """
    sequence = np.random.SeedSequence(run_seed, spawn_key=(index, *purpose.encode()))
    return int(sequence.generate_state(1)[0])


def launch_shift(run_seed: int, restarts: int, worker: int = 0) -> int:
    """What a process adds to its seeds, so that it does not repeat another one's episodes.

    Rollout workers give their index as `worker`, since each numbers its copies from zero. The first
    launch of worker 0 adds nothing, so it plays the same episodes as a run without workers.
    """
    if not (worker or restarts):
        return 0
    return derive_seed(run_seed % SEED_LIMIT, worker, f"worker {restarts}")


def shift_seed(seed: int, shift: int) -> int:
    return (seed + shift) % SEED_LIMIT


def shifted(settings: Seeded, shift: int) -> Seeded:
    """A copy of the settings, with `shift` added to their seed."""
    return cast(Seeded, attrs.evolve(cast(Any, settings), seed=shift_seed(settings.seed, shift)))


def seed_global_generators(seed: int) -> None:
    """Seed `random`, `np.random` and, if torch has been imported, its generator for the CPU."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def global_generators_restored() -> Iterator[None]:
    """After the block, let the global generators go on as if it had never run."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


@contextmanager
def separate_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and restore them afterwards."""
    with global_generators_restored():
        seed_global_generators(seed)
        yield
