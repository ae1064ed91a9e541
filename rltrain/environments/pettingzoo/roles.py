"""Each agent's behaviour, team and group: guessed from its name, unless the config says."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import attrs

from rltrain.config.findings import suggest
from rltrain.config.settings import AgentSettings
from rltrain.errors import UsageError


class Role(NamedTuple):
    """The behaviour, team and group of one agent."""

    id: int  # the agent's index in `possible_agents`
    behavior: str
    team: int
    group: int  # 0 for an agent on its own


def assign_roles(
    spaces: Mapping[str, Any], settings: Mapping[str, AgentSettings], *, takes_turns: bool
) -> list[Role]:
    """`spaces` holds each agent's observation and action spaces, in `possible_agents`' order."""
    configured = _configured(spaces, settings)
    stems = {name: re.sub(r"[\W_]*\d+$", "", name) or "agent" for name in spaces}
    behaviors = _behaviors(stems, spaces) | configured["behavior"]
    teams = _teams(stems, takes_turns) | configured["team"]
    sizes = Counter(teams.values())
    groups = {name: team + 1 if sizes[team] > 1 else 0 for name, team in teams.items()}
    groups |= configured["group"]

    firsts: dict[str, str] = {}
    for name, behavior in behaviors.items():
        if spaces[name] != spaces[first := firsts.setdefault(behavior, name)]:
            raise UsageError(
                f"env_settings.agents: {first} and {name} cannot share the behavior {behavior!r}, "
                f"since their spaces differ: {spaces[first]} and {spaces[name]}. "
                "Give one of them another `behavior`."
            )
    return [
        Role(index, behaviors[name], teams[name], groups[name]) for index, name in enumerate(spaces)
    ]


def _configured(names: Collection[str], settings: Mapping[str, AgentSettings]) -> dict[str, Any]:
    """What the config says, by setting and then by agent. Later entries win."""
    configured: dict[str, Any] = {field: {} for field in attrs.fields_dict(AgentSettings)}
    for pattern, entry in settings.items():
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            hint = suggest(pattern, names)
            raise UsageError(f"env_settings.agents: {pattern!r} matches no agent; {hint}")
        for field, value in attrs.asdict(entry).items():
            if value is not None:
                configured[field] |= dict.fromkeys(matches, value)
    return configured


def _behaviors(stems: Mapping[str, str], spaces: Mapping[str, Any]) -> dict[str, str]:
    """Each agent's behaviour, which is its stem: its name without the number at the end.

    If agents of one stem have different spaces, each takes the name of the first with its spaces.
    """
    kinds: dict[str, list[str]] = {stem: [] for stem in stems.values()}
    firsts = {}
    for name, stem in stems.items():
        firsts[name] = next((each for each in kinds[stem] if spaces[each] == spaces[name]), name)
        if firsts[name] == name:
            kinds[stem].append(name)
    return {
        name: re.sub(r"[^\w-]", "_", stem if len(kinds[stem]) == 1 else firsts[name])
        for name, stem in stems.items()
    }


def _teams(stems: Mapping[str, str], takes_turns: bool) -> dict[str, int]:
    sides = list(dict.fromkeys(stems.values()))
    if len(sides) == 1 and (takes_turns or sides == ["player"]):
        return {name: index for index, name in enumerate(stems)}
    return {name: sides.index(stem) for name, stem in stems.items()}
