"""Opens a Python environment with the global random generators seeded."""

from collections.abc import Callable, Sequence

from rltrain.environments.interface import Environment
from rltrain.seeds import derive_seed, seed_global_generators


def open_seeded(
    make: Callable[..., Environment], *, copies: Sequence[int], seed: int
) -> Environment:
    """The seed is for what imports and constructors draw. An adapter seeds its first `reset`."""
    seed_global_generators(derive_seed(seed, copies[0], "opening"))
    return make(copies=copies, seed=seed)
