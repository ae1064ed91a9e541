"""Reads what `reset` and `step` of a Gymnasium or PettingZoo environment return."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from rltrain.environments.spaces.masks import MASK_KEY
from rltrain.logs import warn_once

_CONTAINERS = np.ndarray, dict, list, tuple
_BOOLS = bool, np.bool_


class UnreadableResult(Exception):
    """The environment returned a value that has no meaning in its place."""


def read_reward(value: Any) -> float:
    """Read a reward, given as a number or as an array, tensor or list of one number."""
    if isinstance(value, float):
        return value
    try:
        return float(_only_element(value))
    except (TypeError, ValueError, RuntimeError):
        raise UnreadableResult(
            f"The reward is {_describe(value)}, but must be one number. Return a float: 0.0 "
            "where nothing is earned, or the sum if the reward has several parts."
        ) from None


def read_flag(name: str, value: Any) -> bool:
    """Read `terminated` or `truncated`: a bool, a number, or an array, tensor or list of one."""
    if isinstance(value, _BOOLS):
        return bool(value)
    if value is None or (isinstance(value, dict | list | tuple | str) and not value):
        warn_once(f"The environment gives {value!r} as `{name}`, read as False. Return a bool.")
        return False
    try:
        return bool(float(_only_element(value)))
    except (TypeError, ValueError, RuntimeError):
        raise UnreadableResult(
            f"`{name}` is {_describe(value)}, but must be one bool. Return True or False."
        ) from None


def read_info(info: Any) -> Any:
    """The info, with a mask that the environment can no longer write into."""
    if not (type(info) is dict or isinstance(info, Mapping)):
        if info is not None:
            warn_once(
                f"The environment gives a {type(info).__name__} as `info`, which is ignored. "
                "Return a dict as the last value of `step`, and (observation, info) from `reset`."
            )
        return {}
    return info if info.get(MASK_KEY) is None else {**info, MASK_KEY: snapshot(info[MASK_KEY])}


def read_by_agent(name: str, values: Any) -> Any:
    """Check that a result of a parallel PettingZoo environment is a dict by agent."""
    if not hasattr(values, "get"):
        raise UnreadableResult(
            f"{name} is {_describe(values)}, but must be a dict with an entry for each agent."
        )
    return values


def snapshot(value: Any) -> Any:
    """A copy of an observation or a mask, since this or another copy may write into it later."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {key: snapshot(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(snapshot, value))
    if isinstance(value, list):
        nested = value and isinstance(value[0], _CONTAINERS)
        return list(map(snapshot, value) if nested else value)
    return value.clone() if hasattr(value, "clone") else value  # as a tensor has


def _only_element(value: Any) -> Any:
    while isinstance(value, list | tuple):
        [value] = value
    return value.item() if hasattr(value, "item") else value


def _describe(value: Any) -> str:
    if shape := getattr(value, "shape", None):
        return f"an array of shape {tuple(shape)}"
    return reprlib.repr(value)
