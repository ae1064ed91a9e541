"""The leaves of a nested Gymnasium space, each found by a path of keys and positions."""

from __future__ import annotations  # older Gymnasium's spaces take no type arguments

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rltrain.config.named_code import OLD_GYM_FIX
from rltrain.errors import UsageError
from rltrain.specs import Array

MOST_CHOICES = 1_000_000  # in one discrete space

Keys: TypeAlias = tuple[str | int, ...]
Countable: TypeAlias = "Discrete[Any] | MultiDiscrete[Any] | MultiBinary"
Leaf: TypeAlias = "Box[Any] | Countable"


def leaves_of(space: Space[Any], root: str, path: Keys = ()) -> Iterator[tuple[Keys, Leaf]]:
    """Each leaf with its path. Refuses a space that cannot be learned with, naming `root`."""
    where = leaf_name(root, path)
    if type(space).__module__.startswith("gym."):
        raise UsageError(f"{where} is a space of the old Gym, not of Gymnasium. {OLD_GYM_FIX}")
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary | Dict | Tuple):
        raise UsageError(
            f"{where} is a {type(space).__name__} space, which rltrain cannot learn with. Wrap the "
            "environment so that it uses Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )
    if (len(space) if isinstance(space, Dict | Tuple) else math.prod(space.shape or ())) == 0:
        raise UsageError(f"{where} is an empty {type(space).__name__} space. Leave it out.")
    if isinstance(space, Dict | Tuple):
        for key, child in children_of(space).items():
            yield from leaves_of(child, root, (*path, key))
    elif not isinstance(space, Box) and choices_of(space)[1].sum(dtype=float) > MOST_CHOICES:
        raise UsageError(f"{where} has over {MOST_CHOICES:,} choices. Split it, or use a Box.")
    else:
        yield path, space


def leaf_name(root: str, path: Keys) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def children_of(space: Dict | Tuple[Any]) -> dict[Any, Space[Any]]:
    return space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))


def choices_of(space: Countable) -> tuple[Array, Array]:
    """The lowest value and the number of values, for each element of a discrete space."""
    if isinstance(space, MultiBinary):
        return np.zeros(math.prod(space.shape), np.int64), np.full(math.prod(space.shape), 2)
    sizes = space.n if isinstance(space, Discrete) else space.nvec
    return np.ravel(space.start).astype(np.int64), np.ravel(sizes).astype(np.int64)
