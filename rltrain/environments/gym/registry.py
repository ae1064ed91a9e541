"""Creates one Gymnasium environment from its id, or explains why that failed."""

import dataclasses
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs import registration

from rltrain.config.findings import suggest
from rltrain.config.keywords import keywords_for
from rltrain.config.named_code import FAILURES, import_user_module
from rltrain.environments.gym import atari
from rltrain.environments.user_code import start_failure
from rltrain.errors import UsageError

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def find(env_id: str, owner: str) -> registration.EnvSpec:
    """Look up `Task-v0` or `module:Task-v0`. Without a version, the latest is taken."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_user_module(module, owner)
    elif name.startswith("ALE/") or "NoFrameskip-v" in name:
        if find_spec("ale_py") is None:
            raise UsageError(f"{owner} needs the Arcade Learning Environment. {atari.INSTALL}")
        import_module("ale_py")  # which registers its games
    try:
        namespace, task, version = registration.parse_env_id(name)
        if version is None:
            version = registration.find_highest_version(namespace, task)
        found = gymnasium.spec(registration.get_env_id(namespace, task, version))
    except gymnasium.error.Error as error:
        hint = suggest(name, gymnasium.registry, "check its spelling.")
        if not module:  # a user's own task is often near some other's name
            hint += " If a module of yours registers it, name both: gym:my_module:MyTask-v0"
        raise UsageError(f"{owner}: Gymnasium has no environment {name!r}; {hint}") from error
    # Both wrappers cost time at every step, and the adapter needs neither.
    return dataclasses.replace(found, order_enforce=False, disable_env_checker=True)


def make(
    found: registration.EnvSpec, keywords: Mapping[str, Any], time_limit: int | None, owner: str
) -> gymnasium.Env[Any, Any]:
    limit = {} if time_limit is None else {"max_episode_steps": time_limit}
    try:
        return gymnasium.make(found, **keywords_for(_creator_of(found), {**keywords, **limit}))
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        extra = _EXTRAS.get(str(found.entry_point).rpartition(".")[0])
        fix = f'Run: pip install "gymnasium[{extra}]"' if extra else str(error)
        raise UsageError(f"{owner} needs a package that is not installed. {fix}") from error
    except FAILURES as error:
        raise start_failure(owner, error, keywords, lambda: _creator_of(found)) from error


def _creator_of(found: registration.EnvSpec) -> Any:
    creator = found.entry_point
    return registration.load_env_creator(creator) if isinstance(creator, str) else creator
