"""Arguments and results, which may be nested in tuples."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if not isinstance(nest, tuple):
        return function(nest)
    items = [map_leaves(function, x) if isinstance(x, tuple) else function(x) for x in nest]
    return nest._make(items) if hasattr(nest, "_make") else tuple(items)


def leaves_of(nest: Any) -> list[Any]:
    leaves = []
    for item in nest if isinstance(nest, tuple) else (nest,):
        if isinstance(item, tuple):
            leaves += leaves_of(item)
        else:
            leaves.append(item)
    return leaves
