"""Write docs/settings.md from the settings classes: python scripts/settings_reference.py"""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from rltrain.config import (
    behavior,
    hyperparameters,
    network,
    parameters,
    reward_signals,
    self_play,
    settings,
)
from rltrain.config.references import Reference
from rltrain.config.registry import REGISTRY

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

INTRODUCTION = """\
# Settings

Every key of a config, written by `scripts/settings_reference.py`. [Configs](configs.md) explains
how files, flags and `--set` combine.

- A *schedule* is `linear`, `constant`, or `[step, value]` pairs that start at step 0.
- A *sampler* is a number, or is written
  `{sampler_type: uniform, sampler_parameters: {min_value: 1, max_value: 2}}`.
- A *dotted name* is `my_module.MyClass`, or a map from that to its keyword arguments.
"""

# The classes of each block of a config. A block with several kinds has them by name.
BLOCKS: dict[str, type | Mapping[str, type]] = {
    "Top level": settings.RunSettings,
    "`behaviors.NAME` and `default_settings`": behavior.BehaviorSettings,
    "`hyperparameters`": {name: row.settings for name, row in REGISTRY.items()},
    "`hyperparameters.optimizer`": hyperparameters.OptimizerSettings,
    "`hyperparameters.priority`": hyperparameters.PrioritySettings,
    "`hyperparameters.hindsight`": hyperparameters.HindsightSettings,
    "`network_settings`": network.NetworkSettings,
    "`network_settings.critic_settings`": network.CriticSettings,
    "`network_settings.memory`": network.MemorySettings,
    "`reward_signals`": reward_signals.REWARD_SIGNALS,
    "`carry_over`": behavior.CarryOverSettings,
    "`carry_over.sensors.NAME`": behavior.SensorChange,
    "`self_play`": self_play.SelfPlaySettings,
    "`behavioral_cloning`": behavior.CloningSettings,
    "`evaluation`": behavior.EvaluationSettings,
    "`stop`": behavior.StopSettings,
    "`env_settings`": settings.EnvSettings,
    "`env_settings.agents.NAME`": settings.AgentSettings,
    "`engine_settings`": settings.EngineSettings,
    "`checkpoint_settings`": settings.CheckpointSettings,
    "`torch_settings`": settings.TorchSettings,
    "`environment_parameters.NAME`": parameters.ParameterSettings,
    "A lesson": parameters.Lesson,
    "`completion_criteria`": parameters.CompletionCriteria,
    "`sampler_parameters`": parameters.SAMPLERS,
}

WORDS = {bool: "boolean", int: "integer", float: "number", str: "text", Reference: "dotted name"}
SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def describe_type(kind: Any) -> str:
    origin = get_origin(kind)
    if kind == parameters.Sampler:
        return "sampler"
    if kind in (hyperparameters.Schedule, hyperparameters.Schedule | None):
        return "schedule"
    if origin in (Union, UnionType):
        return " or ".join(describe_type(each) for each in get_args(kind) if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{name}`" for name in get_args(kind))
    if origin is Mapping or attrs.has(kind):
        return "map"
    return "list" if origin is tuple else WORDS[kind]


def describe_values(field: attrs.Attribute) -> str:
    if field.name == "trainer_type":
        return ", ".join(f"`{name}`" for name in REGISTRY)
    bounds = [f"{SIGNS[name]}{bound}" for name, bound in field.metadata["bounds"].items()]
    return " ".join([describe_type(field.type), *bounds])


def describe_default(default: Any) -> str:
    if default is attrs.NOTHING:
        return "required"
    if hasattr(default, "factory"):  # a block, or a value whose meaning gives its default
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def table(fields: Iterable[attrs.Attribute]) -> str:
    rows = ["| Key | Values | Default | Meaning |\n|---|---|---|---|\n"]
    for field in fields:
        cells = describe_values(field), describe_default(field.default), field.metadata["meaning"]
        rows.append(f"| `{field.name}` | {' | '.join(cells)} |\n")
    return "".join(rows)


def keys_of(kind: type) -> dict[tuple[str, str], attrs.Attribute]:
    """A key counts as shared between two kinds only if it has the same meaning in both."""
    return {(field.name, field.metadata["meaning"]): field for field in attrs.fields(kind)}


def described_by_difference(kind: type, earlier: Mapping[str, type]) -> Iterator[str]:
    """The kind's keys, as changes from the earlier kind that has most of them, if one has."""
    keys = keys_of(kind)
    base = min(earlier, key=lambda name: len(keys_of(earlier[name]).keys() ^ keys), default="")
    inherited = keys_of(earlier[base]) if base else {}
    if len(inherited.keys() & keys) > len(inherited) / 2:
        names = {name for name, _ in keys}
        sentence = f"It has the keys of `{base}`"
        if lacking := [f"`{name}`" for name, _ in inherited if name not in names]:
            sentence += f", except {', '.join(lacking)}"
        defaults = []
        for key in (key for key in keys if key in inherited):
            own, usual = (describe_default(each[key].default) for each in (keys, inherited))
            if own != usual:
                defaults.append(f"`{key[0]}` {own or 'derived'}")
        if defaults:
            sentence += f". Its own defaults are {', '.join(defaults)}"
        yield sentence + ".\n"
        keys = {key: field for key, field in keys.items() if key not in inherited}
    if keys:
        yield table(keys.values())


def render() -> str:
    parts = [INTRODUCTION]
    for title, block in BLOCKS.items():
        parts.append(f"## {title}\n")
        if not isinstance(block, Mapping):
            parts.append(table(attrs.fields(block)))
            continue
        earlier: dict[str, type] = {}
        for name, kind in block.items():
            parts += [f"### `{name}`\n", *described_by_difference(kind, earlier)]
            earlier[name] = kind
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
