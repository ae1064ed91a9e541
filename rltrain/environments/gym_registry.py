"""Making one Gymnasium environment from its id, and explaining why that failed."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs import registration

from rltrain.environments.hints import did_you_mean
from rltrain.environments.user_code import failure, import_user_module
from rltrain.errors import UsageError

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def find(env_id: str, owner: str) -> registration.EnvSpec:
    """Look up `Task-v0` or `module:Task-v0`. Without a version, the latest is taken."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_user_module(module, owner)
    try:
        namespace, task, version = registration.parse_env_id(name)
        if version is None:
            version = registration.find_highest_version(namespace, task)
        found = gymnasium.spec(registration.get_env_id(namespace, task, version))
    except gymnasium.error.Error as error:
        hint = did_you_mean(name, gymnasium.registry) or (
            " If a module registers it, name both: gym:my_module:MyTask-v0."
        )
        raise UsageError(f"{owner}: Gymnasium has no environment {name!r}.{hint}") from error
    # Both wrappers cost time at every step, and the adapter needs neither.
    return dataclasses.replace(found, order_enforce=False, disable_env_checker=True)


def make(
    found: registration.EnvSpec, keywords: Mapping[str, Any], time_limit: int | None, owner: str
) -> gymnasium.Env[Any, Any]:
    limit = {} if time_limit is None else {"max_episode_steps": time_limit}
    try:
        return gymnasium.make(found, **{**keywords, **limit})
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        extra = _EXTRAS.get(str(found.entry_point).rpartition(".")[0])
        fix = f'Run: pip install "gymnasium[{extra}]"' if extra else str(error)
        raise UsageError(f"{owner} needs a package that is not installed. {fix}") from error
    except Exception as error:
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if isinstance(error, TypeError) and unknown and unknown[1] in keywords:
            known = _keywords_of(found)
            hint = did_you_mean(unknown[1], known) or f" It takes: {', '.join(known) or 'none'}."
            raise UsageError(
                f"env_settings.env_kwargs: {owner} takes no {unknown[1]!r}.{hint}"
            ) from error
        if keywords and isinstance(error, AssertionError | LookupError | TypeError | ValueError):
            when = f"to start. Check env_settings.env_kwargs, which are {dict(keywords)}"
            raise UsageError(str(failure(owner, when, error))) from error
        raise failure(owner, "to start", error) from error


def _keywords_of(found: registration.EnvSpec) -> list[str]:
    creator: Any = found.entry_point
    if isinstance(creator, str):
        creator = registration.load_env_creator(creator)
    parameters = inspect.signature(creator).parameters.values()
    return [
        each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
