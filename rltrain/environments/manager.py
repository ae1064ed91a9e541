"""Opens the environment that `--env` names. An adapter is imported only when it is used."""

import glob
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.interface import Environment
from rltrain.errors import UsageError

KINDS = ("gym", "builtin", "pettingzoo")


def is_unity(env: str | None) -> bool:
    return env is None or not env.startswith(tuple(f"{kind}:" for kind in KINDS))


def copies_for_scoring(settings: EnvSettings, episodes: int) -> int:
    """Only lone agents get more than one copy.

    Scoring counts the first episodes to begin, and across copies of a game those would all be
    the first player's.
    """
    return min(settings.num_envs, episodes) if str(settings.env).startswith("gym:") else 1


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
        from rltrain.environments.unity.environment import UnityEnvironment

        return UnityEnvironment(settings, log_folder=log_folder, side_channels=side_channels)

    kind, _, name = str(chosen.env).partition(":")
    return _adapter(kind, chosen)(
        name,
        chosen.env_kwargs,
        copies=range(chosen.num_envs),
        seed=chosen.seed,
        max_episode_steps=chosen.max_episode_steps,
    )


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
