"""The kinds of environment that `env_settings.env` can name, and what each of them offers.

Code outside `environments/` asks a row what it needs to know, and never which row it is. The table
lies here, and names each adapter as text, so that a config can be checked without importing any.
"""

import re
from collections.abc import Callable
from pathlib import PurePath

from attrs import evolve, frozen


@frozen(kw_only=True)
class EnvironmentKind:
    """One row of the table: how to open a kind of environment, and what it supports."""

    # "module:Class", in rltrain.environments. None if a name is not enough to open it.
    adapter: str | None
    # The module that opening it imports, given what follows the prefix. Empty if none.
    module_in: Callable[[str], str] = lambda name: ""
    is_program: bool = False  # each copy is a process already, and names its own behaviours
    has_copies: bool = True  # rltrain can start copies of it
    is_single_agent: bool = False  # a copy holds one agent
    names_agents: bool = False  # it may have a fixed set of agents, each with a name
    takes_roles: bool = False  # its adapter takes `env_settings.agents`
    takes_render_mode: bool = False
    has_spaces: bool = False  # Gymnasium's, so its adapter takes wrappers and how to read them
    has_goal_tasks: bool = False  # a task may say itself what another goal would have earned


def is_registry_id(name: str) -> bool:
    """Whether what follows `pettingzoo:` is `[module:][namespace/]game-v0`, and not a module."""
    return bool(re.search(r"[:/]|-v\d+$", name))


BUILD_SUFFIXES = ".exe", ".app", ".x86_64", ".x86"
UNITY_BUILD = EnvironmentKind(adapter="unity.environment:UnityEnvironment", is_program=True)
UNITY_EDITOR = evolve(UNITY_BUILD, has_copies=False)
# `python:NAME`, without a module, is the label of a class that was given to `rltrain.train`.
GIVEN_CLASS = "python"
LABELLED = EnvironmentKind(adapter=None)

BY_PREFIX = {
    "gym": EnvironmentKind(
        adapter="gym.environment:GymEnvironment",
        module_in=lambda name: name.rpartition(":")[0],
        is_single_agent=True,
        has_goal_tasks=True,
        has_spaces=True,
        takes_render_mode=True,
    ),
    "builtin": EnvironmentKind(adapter="builtin.environment:BuiltinEnvironment", names_agents=True),
    "pettingzoo": EnvironmentKind(
        adapter="pettingzoo.environment:PettingZooEnvironment",
        module_in=lambda name: name.rpartition(":")[0] if is_registry_id(name) else name,
        names_agents=True,
        takes_roles=True,
        has_spaces=True,
        takes_render_mode=True,
    ),
    GIVEN_CLASS: EnvironmentKind(
        adapter="callables:open_callable",
        module_in=lambda name: name.rpartition(":")[0],
        names_agents=True,
        takes_roles=True,
        takes_render_mode=True,
        has_spaces=True,
    ),
}


def kind_of(env: str | None) -> EnvironmentKind:
    """A name without a known prefix is the path of a Unity build, and no name means the Editor."""
    if env is None:
        return UNITY_EDITOR
    prefix, colon, name = env.partition(":")
    if prefix == GIVEN_CLASS and colon and ":" not in name:
        return LABELLED
    return BY_PREFIX.get(prefix, UNITY_BUILD) if colon else UNITY_BUILD


def looks_like_environment(text: str) -> bool:
    """Whether this is the name of a Python environment or of a build, going by its form alone."""
    return not kind_of(text).is_program or PurePath(text).suffix.lower() in BUILD_SUFFIXES


def named_module(env: str | None) -> str | None:
    """The module that opening this `env` would import, if it names one. Nothing is imported."""
    return kind_of(env).module_in(str(env).partition(":")[2]) or None
