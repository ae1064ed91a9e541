"""Draws environment parameters for environments that, unlike Unity, do not draw their own."""

from collections.abc import Mapping
from typing import assert_never

import numpy as np

from rltrain.config.parameters import (
    ConstantSampler,
    GaussianSampler,
    MultiRangeUniformSampler,
    Sampler,
    UniformSampler,
)
from rltrain.seeds import derive_seed


class ParameterDraws:
    """Draws one copy's parameters, each from a random generator of its own."""

    def __init__(self, run_seed: int, copy: int) -> None:
        self._run_seed, self._copy = run_seed, copy
        self._streams: dict[str, tuple[Sampler, np.random.Generator]] = {}

    def update(self, parameters: Mapping[str, Sampler]) -> None:
        for name, sampler in parameters.items():
            if name not in self._streams or self._streams[name][0] != sampler:
                seed = self._run_seed if sampler.seed == -1 else sampler.seed
                random = np.random.default_rng(derive_seed(seed, self._copy, f"parameter {name}"))
                self._streams[name] = sampler, random

    def draw(self) -> dict[str, float]:
        return {name: _draw(*stream) for name, stream in self._streams.items()}


def _draw(sampler: Sampler, random: np.random.Generator) -> float:
    match sampler:
        case ConstantSampler():
            return sampler.value
        case UniformSampler():
            return random.uniform(sampler.min_value, sampler.max_value)
        case GaussianSampler():
            return random.normal(sampler.mean, sampler.st_dev)
        case MultiRangeUniformSampler():
            widths = np.array([high - low for low, high in sampler.intervals])
            chances = widths / widths.sum() if widths.any() else None  # points are equally likely
            low, high = sampler.intervals[random.choice(len(widths), p=chances)]
            return random.uniform(low, high)
        case _:
            assert_never(sampler)
