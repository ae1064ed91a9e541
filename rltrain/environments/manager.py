"""Opens the environment that `--env` names. An adapter is imported only when it is used."""

import glob
import logging
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import attrs

from rltrain.config.environment_kinds import BY_PREFIX, kind_of, named_module
from rltrain.config.named_code import announce_import
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.config.variables import revealed
from rltrain.environments.global_seeds import open_seeded
from rltrain.environments.interface import Environment
from rltrain.environments.subprocess.auto_workers import AutoWorkersEnvironment
from rltrain.environments.subprocess.worker_count import open_in_workers
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)


def opens_anywhere(env: str | None) -> bool:
    """Whether another process could open `env`. The Editor and a script's own ids stay here."""
    kind, (prefix, _, name) = kind_of(env), str(env).partition(":")
    if prefix == "gym" and ":" not in name:
        from gymnasium import registry

        known = "gymnasium.", "ale_py."  # the packages whose ids every process finds
        return name not in registry or str(registry[name].entry_point).startswith(known)
    return kind.has_copies and kind.adapter is not None


def for_scoring(settings: EnvSettings, episodes: int) -> EnvSettings:
    """The settings, with the numbers of copies and workers for evaluating `episodes` episodes.

    Only a single-agent environment gets more than one copy. Evaluation counts the first episodes to
    begin, and across copies of a game those would all be the first player's.

    These copies are mostly idle, so they get workers only if they prove slow. But if training has a
    process for each copy, so does evaluation, since some environments cannot share a process.
    """
    kind = kind_of(settings.env)
    copies = min(settings.num_envs, episodes) if kind.is_single_agent else 1
    if workers := settings.num_workers:
        alone = workers >= settings.num_envs and not kind.is_program
        workers = copies if alone else None
    return attrs.evolve(settings, num_envs=copies, num_workers=workers)


def how_to_use_more_cores(settings: EnvSettings) -> str | None:
    """The change of settings that would put more of this machine's cores to work, if any would."""
    kind = kind_of(settings.env)
    if settings.cluster or not kind.adapter:
        return None
    if not kind.has_copies:
        return "make a build, name it in env_settings.env and raise num_envs"
    if kind.is_program:
        return "raise env_settings.num_envs"
    if max(1, settings.num_workers or 0) < settings.num_envs:
        return "raise env_settings.num_workers, or num_envs if each copy has a worker"
    if settings.num_workers is None:
        return "raise env_settings.num_envs"
    return "raise env_settings.num_envs and num_workers"


def open_environment(
    settings: RunSettings, *, log_folder: Path | None = None, side_channels: Sequence[Any] = ()
) -> Environment:
    """Open the environment that the settings name. Their seed must not be -1 any more.

    Only Unity uses `log_folder` and `side_channels`.
    """
    chosen, kind = settings.env_settings, kind_of(settings.env_settings.env)
    if not kind.adapter:
        raise UsageError(
            f"{chosen.env} stands for a class that was given to rltrain.train(environment=...). "
            "Pass it there again, or name it with its module: --env python:my_module:MyClass."
        )
    _refuse_ignored_settings(chosen, side_channels)
    adapter: Callable[..., Environment] = resolve_name(f"rltrain.environments.{kind.adapter}")
    if kind.is_program:
        if chosen.env is not None:
            refuse_likely_typo(chosen.env)
        if chosen.num_workers:
            logger.warning(
                "num_workers has no effect on Unity, whose copies are processes already. "
                "num_envs says how many."
            )
        return adapter(settings, log_folder=log_folder, side_channels=side_channels)

    announce_imports(chosen)
    name = str(chosen.env).partition(":")[2]
    make = partial(
        adapter, name, revealed(chosen.env_kwargs), max_episode_steps=chosen.max_episode_steps
    )
    if kind.takes_roles:
        make = partial(make, agents=chosen.agents)
    if kind.has_spaces:
        make = partial(make, settings=chosen)
    make = partial(open_seeded, make)
    if chosen.num_workers:
        return open_in_workers(make, chosen, chosen.num_workers)
    if chosen.num_workers is None and chosen.num_envs > 1:
        steps = max((entry.planned_steps for entry in settings.entries), default=0)
        return AutoWorkersEnvironment(make, chosen, steps)
    return make(copies=range(chosen.num_envs), seed=chosen.seed)


def _refuse_ignored_settings(chosen: EnvSettings, side_channels: Sequence[Any]) -> None:
    """Refuse what would change the task, if this kind of environment would run without it."""
    kind = kind_of(chosen.env)
    if chosen.agents and not kind.takes_roles:
        raise UsageError(
            "env_settings.agents is only for PettingZoo. Other environments set their own "
            "behaviors, teams and groups, so remove it."
        )
    if chosen.wrappers and not kind.has_spaces:
        place = chosen.wrappers[0].label
        raise UsageError(f"{place}: only a Gymnasium or PettingZoo environment can be wrapped.")
    for name in ("uint8_observations", "action_masks", "action_bounds"):
        if getattr(chosen, name) != getattr(EnvSettings(), name) and not kind.has_spaces:
            raise UsageError(
                f"env_settings.{name} is only for Gymnasium and PettingZoo. Other environments "
                "describe their own observations and actions, so remove it."
            )
    if chosen.env_kwargs and kind.is_program:
        raise UsageError(
            "env_kwargs does not reach Unity. Give the scene its values as environment_parameters, "
            "or a build its arguments as env_args."
        )
    if (chosen.env_args or side_channels) and not kind.is_program:
        name = "env_settings.env_args" if chosen.env_args else "side_channels"
        raise UsageError(f"{name} is only for Unity. Give {chosen.env} its values as env_kwargs.")


def announce_imports(settings: EnvSettings) -> None:
    """Log the modules that opening the environment imports. A worker logs only warnings."""
    modules = named_module(settings.env), *(wrapper.module for wrapper in settings.wrappers)
    for module in filter(None, modules):
        announce_import(module)


def refuse_likely_typo(env: str) -> None:
    """Refuse a build's path that leads to no file and looks like another kind of environment."""
    path = Path(env)
    if path.exists() or any(path.parent.glob(f"{glob.escape(path.name)}.*")):  # as in Game.exe
        return
    from rltrain.environments.builtin.environment import TASKS

    prefix, colon, rest = env.partition(":")
    if colon and re.fullmatch(r"[\w.-]{2,}", prefix):  # one letter is a drive
        known = [each for each, kind in BY_PREFIX.items() if kind.adapter]
        kinds = get_close_matches(prefix.lower().replace("gymnasium", "gym"), known, n=1)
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
