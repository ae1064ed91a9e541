"""Turns the numbers in an episode's `info` into statistics."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from rltrain.specs import SUCCESS, Statistic

MOST_KEYS = 100  # of one info, so that a large table in it does not flood the curves


class InfoReader:
    """Once an episode of a behaviour has had `is_success`, one that lacks it is a failure."""

    def __init__(self) -> None:
        self._with_success: set[str] = set()

    def statistics(self, info: Mapping[Any, Any], behavior: str, agent: int) -> list[Statistic]:
        """`info` holds the last value that each key had in the agent's episode."""
        values = {SUCCESS: 0.0} if behavior in self._with_success else {}
        for key, value in islice(_numbers(info), MOST_KEYS):
            values[SUCCESS if key == "is_success" else f"Info/{key}"] = value
        if SUCCESS in values:
            self._with_success.add(behavior)
        return [Statistic(tag, value, "mean", behavior, agent) for tag, value in values.items()]


def _numbers(info: Mapping[Any, Any], depth: int = 2) -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, dict) and depth > 1:
            yield from ((f"{key}/{inner}", x) for inner, x in _numbers(value, depth - 1))
        elif _is_number(value) and math.isfinite(value):
            yield str(key), float(value)


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return not value.shape and value.dtype.kind in "biuf"
    return isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 128)
