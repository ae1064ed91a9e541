"""Opens the environment that `--env` names. An adapter is imported only when it is used."""

import glob
import logging
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.interface import Environment
from rltrain.environments.user_code import announce_import
from rltrain.environments.workers.choosing import ChoosingEnvironment
from rltrain.environments.workers.opening import open_in_workers
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)

KINDS = ("gym", "builtin", "pettingzoo")
GIVEN_CLASS = "python"  # the kind in the label of a class that was given to `rltrain.train`


def is_unity(env: str | None) -> bool:
    return env is None or not env.startswith(tuple(f"{kind}:" for kind in (*KINDS, GIVEN_CLASS)))


def named_module(env: str | None) -> str | None:
    """The module that opening this `env` would import, if it names one. Nothing is imported."""
    kind, _, name = str(env).partition(":")
    module = {"gym": name.rpartition(":")[0], "pettingzoo": name}.get(kind)
    return module or None


def opens_anywhere(env: str | None) -> bool:
    """Whether another process could open it: not the Editor, nor what a script has registered."""
    kind, _, name = str(env).partition(":")
    if kind == "gym" and ":" not in name:
        from gymnasium import registry

        return name not in registry or str(registry[name].entry_point).startswith("gymnasium.")
    return env is not None and kind != GIVEN_CLASS


def for_scoring(settings: EnvSettings, episodes: int) -> EnvSettings:
    """The copies and workers with which to score so many episodes.

    Only lone agents get more than one copy. Scoring counts the first episodes to begin, and across
    copies of a game those would all be the first player's.

    These copies mostly idle, so they get workers only if they prove slow. A process for each copy
    is kept, though, since some environments cannot share one.
    """
    copies = min(settings.num_envs, episodes) if str(settings.env).startswith("gym:") else 1
    if workers := settings.num_workers:
        alone = workers >= settings.num_envs and not is_unity(settings.env)
        workers = copies if alone else None
    return attrs.evolve(settings, num_envs=copies, num_workers=workers)


def open_environment(
    settings: RunSettings, *, log_folder: Path | None = None, side_channels: Sequence[Any] = ()
) -> Environment:
    """The settings must hold a drawn seed. Only Unity uses `log_folder` and `side_channels`."""
    chosen = settings.env_settings
    if chosen.agents and not str(chosen.env).startswith("pettingzoo:"):
        raise UsageError(
            "env_settings.agents is only for PettingZoo. Other environments set their own "
            "behaviors, teams and groups, so remove it."
        )
    if is_unity(chosen.env):
        if chosen.env is not None:
            refuse_likely_typo(chosen.env)
        if chosen.num_workers:
            logger.warning(
                "num_workers has no effect on Unity, whose copies are processes already. "
                "num_envs says how many."
            )
        from rltrain.environments.unity.environment import UnityEnvironment

        return UnityEnvironment(settings, log_folder=log_folder, side_channels=side_channels)

    kind, _, name = str(chosen.env).partition(":")
    if kind == GIVEN_CLASS:
        raise UsageError(
            f"{chosen.env} stands for a class that was given to rltrain.train(environment=...). "
            "Pass it there again, or name another environment with --env."
        )
    if module := named_module(chosen.env):
        announce_import(module)  # here, since workers log only warnings
    make = partial(
        _adapter(kind, chosen), name, chosen.env_kwargs, max_episode_steps=chosen.max_episode_steps
    )
    if chosen.num_workers:
        return open_in_workers(make, chosen, chosen.num_workers)
    if chosen.num_workers is None and chosen.num_envs > 1:
        steps = max((entry.max_steps for entry in settings.entries), default=0)
        return ChoosingEnvironment(make, chosen, steps)
    return make(copies=range(chosen.num_envs), seed=chosen.seed)


def _adapter(kind: str, chosen: EnvSettings) -> Callable[..., Environment]:
    if kind == "gym":
        from rltrain.environments.gym import GymEnvironment

        return GymEnvironment
    if kind == "builtin":
        from rltrain.environments.builtin.environment import BuiltinEnvironment

        return BuiltinEnvironment
    from rltrain.environments.pettingzoo.environment import PettingZooEnvironment

    return partial(PettingZooEnvironment, agents=chosen.agents)


def refuse_likely_typo(env: str) -> None:
    """Stop at a name that leads to no file and looks like another kind of environment."""
    path = Path(env)
    if path.exists() or any(path.parent.glob(f"{glob.escape(path.name)}.*")):  # as in Game.exe
        return
    from rltrain.environments.builtin.environment import TASKS

    prefix, colon, rest = env.partition(":")
    if colon and re.fullmatch(r"[\w.-]{2,}", prefix):  # one letter is a drive
        kinds = get_close_matches(prefix.lower().replace("gymnasium", "gym"), KINDS, n=1)
        meant = f"{kinds[0]}:{rest}" if kinds else f"gym:{env}"
    elif re.fullmatch(r"([\w-]+/)?[\w.-]+-v\d+", env):
        meant = f"gym:{env}"
    elif re.fullmatch(r"(\w+\.)+\w+_v\d+", env):
        meant = f"pettingzoo:{env}"
    elif env in TASKS:
        meant = f"builtin:{env}"
    else:
        return
    raise UsageError(f"There is no Unity build at {env!r}. Did you mean {meant!r}?")
