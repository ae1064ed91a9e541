"""Looks through the wrappers of a Python environment, and into the copies of a vector."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

_DEEPEST_WRAPPING = 100


def layers_of(env: Any) -> Iterator[Any]:
    """An environment and those that it wraps, outermost first, found without running their code.

    The first copy of a `SyncVectorEnv` stands for all of them.
    """
    for _ in range(_DEEPEST_WRAPPING):
        if env is None:
            return
        yield env
        if isinstance(env, SyncVectorEnv):
            env = env.envs[0]
        else:
            inner = (inspect.getattr_static(env, name, None) for name in ("env", "aec_env"))
            env = next((each for each in inner if each is not None), None)


def method_of(env: Any, name: str) -> Callable[..., Any] | None:
    """The method of that name, from the outermost layer that has one."""
    owners = (x for x in layers_of(env) if callable(inspect.getattr_static(x, name, None)))
    return next((getattr(owner, name) for owner in owners), None)


def attributes_named(env: Any, name: str) -> list[Any]:
    """The values that the layers hold under that name, also in a vector's other processes."""
    values = []
    for layer in layers_of(env):
        if (value := inspect.getattr_static(layer, name, None)) is not None:
            values.append(value)
        if isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", name)):
            values += layer.get_attr(name)
    return values


def remote_copies_have(env: Any, name: str) -> bool:
    """Whether `env` is or wraps an `AsyncVectorEnv`, and some layer of its copies has that name."""
    vectors = (layer for layer in layers_of(env) if isinstance(layer, AsyncVectorEnv))
    return any(any(vector.call("has_wrapper_attr", name)) for vector in vectors)
