"""Noticing at once that a Python number which a function can read has changed.

A change proves nothing, since the function may never read that number. It only calls for a check.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter, itemgetter
from types import CellType, ModuleType
from typing import Any

import numpy as np
from torch import nn

NUMBER = int | float | np.number | np.bool_
LARGEST_CONTAINER = 64  # entries; a longer list or dict holds data rather than settings

Place = tuple[Any, list[Any]]  # a dict, list or closure cell, and keys of it


class PythonNumbers:
    """The numbers in a function's object, closure and globals, and in what those hold directly."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._watch(list(_places_of(function, set())))

    def changed(self) -> bool:
        """Whether any number has changed. Each is reported once, so a counter costs one check."""
        try:
            for read, holder, values in self._readers:
                if read(holder) != values:
                    break
            else:
                return False
        except Exception:  # a number was deleted, or replaced by something else
            pass
        self._watch(
            [
                (holder, [key for key, value in before.items() if _get(holder, key) is value])
                for holder, before in self._places
            ]
        )
        return True

    def _watch(self, places: list[Place]) -> None:
        self._places: list[tuple[Any, dict[Any, Any]]] = []
        self._readers: list[tuple[Callable[[Any], Any], Any, Any]] = []
        for holder, keys in places:
            if numbers := {key: x for key in keys if isinstance(x := _get(holder, key), NUMBER)}:
                read = (attrgetter if isinstance(holder, CellType) else itemgetter)(*numbers)
                self._places.append((holder, numbers))
                self._readers.append((read, holder, read(holder)))


def _get(holder: Any, key: Any) -> Any:
    with suppress(LookupError, ValueError):  # the latter for an empty cell
        return holder.cell_contents if isinstance(holder, CellType) else holder[key]
    return None


def _places_of(function: Any, seen: set[int]) -> Iterator[Place]:
    owners = []
    while isinstance(function, partial):
        owners += [*function.args, *function.keywords.values()]
        function = function.func
    function = inspect.unwrap(function)
    owners.append(getattr(function, "__self__", function))
    function = getattr(function, "__func__", function)
    if inspect.isfunction(function):
        places: list[Place] = [(cell, ["cell_contents"]) for cell in function.__closure__ or ()]
        places.append((function.__globals__, list(function.__code__.co_names)))
        yield from places
        owners += [_get(holder, key) for holder, keys in places for key in keys]
    for owner in owners:
        yield from _places_in(owner, seen, depth=2)


def _places_in(owner: Any, seen: set[int], depth: int) -> Iterator[Place]:
    if id(owner) in seen or isinstance(owner, ModuleType):
        return
    seen.add(id(owner))
    holder = owner if type(owner) in (dict, list) else getattr(owner, "__dict__", {})
    if holder is owner and len(holder) > LARGEST_CONTAINER:
        return
    keys: list[Any] = list(range(len(holder)) if isinstance(holder, list) else holder)
    if isinstance(owner, nn.Module):  # whose underscored dicts hold only layers, weights and hooks
        keys = [key for key in keys if not (key[0] == "_" and isinstance(holder[key], dict))]
    yield holder, keys
    if depth > 1:
        for key in keys:
            yield from _places_in(_get(holder, key), seen, depth - 1)
