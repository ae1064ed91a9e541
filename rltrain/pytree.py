"""Working on values that are nested in tuples. A leaf is any item that is not a tuple."""

from collections.abc import Callable, Sequence
from typing import Any


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Apply a function to each leaf, and return the results in tuples of the same types."""
    if not isinstance(nest, tuple):
        return function(nest)
    items = [map_leaves(function, x) if isinstance(x, tuple) else function(x) for x in nest]
    return nest._make(items) if hasattr(nest, "_make") else tuple(items)


def leaves_of(nest: Any) -> list[Any]:
    """All the leaves in one flat list, in order."""
    leaves = []
    for item in nest if isinstance(nest, tuple) else (nest,):
        if isinstance(item, tuple):
            leaves += leaves_of(item)
        else:
            leaves.append(item)
    return leaves


def combine_leaves(function: Callable[[list[Any]], Any], nests: Sequence[Any]) -> Any:
    """One nest from several of one shape. Each leaf is the function of theirs in that place."""
    columns = zip(*map(leaves_of, nests), strict=True)
    return map_leaves(lambda _: function(list(next(columns))), nests[0])
