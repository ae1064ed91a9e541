"""What an actor needs of a policy."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from rltrain.specs import Array, BehaviorSpec


class Playable(Protocol):
    """A `Policy` offers this, and so can an exported model."""

    spec: BehaviorSpec
    memory_size: int
    noise_size: int

    def decider(self) -> Callable[..., list[Array]]:
        """`Policy.decide` for arrays, with the number of agents as a first argument."""

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array: ...
