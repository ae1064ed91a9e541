"""Print the memory and the sampling time of a prioritised replay of CartPole's rows."""

import timeit
from functools import partial

import numpy as np

from rltrain.experience.replay import PrioritizedReplaySampler, follow
from rltrain.experience.ring import Ring
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec

SPEC = BehaviorSpec((ObservationSpec("state", (4,)),), ActionSpec(branches=(2,)))
AGENTS, BATCH, CALLS = 1000, 64, 500


def filled(capacity: int, random: np.random.Generator) -> PrioritizedReplaySampler:
    ring = Ring(SPEC, capacity, memory=0, critic_memory=0, sample=0, policy_info=0)
    indices = np.arange(AGENTS)
    ring.reserve(AGENTS)
    while ring.count < capacity:
        ring.complete(indices, np.ones(AGENTS), np.zeros(AGENTS))
    sampler = PrioritizedReplaySampler(ring, 1, random, alpha=0.6, beta=0.4, epsilon=1e-6)
    sampler.update(np.arange(capacity), random.exponential(size=capacity))
    return sampler


def serve_batch(sampler: PrioritizedReplaySampler) -> None:
    """All that an update asks of the replay: draw, gather, and write priorities back."""
    starts, _ = sampler.draw(BATCH, 0.5)
    chains = follow(sampler.ring, starts, 2)
    chains.window(0, 1), chains.window(1, 1)
    sampler.update(starts, sampler.random.exponential(size=BATCH))


def main() -> None:
    for capacity in (100_000, 1_000_000):
        sampler = filled(capacity, np.random.default_rng(0))
        size = capacity * (sampler.ring.layout.itemsize + sampler.bytes_per_row)
        seconds = min(timeit.repeat(partial(serve_batch, sampler), number=CALLS, repeat=9)) / CALLS
        print(f"{capacity:>9,} rows: {size / 1e6:.1f} MB, {seconds * 1e6:.0f} µs a batch")


if __name__ == "__main__":
    main()
