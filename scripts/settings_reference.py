"""Write docs/settings.md from the settings classes: python scripts/settings_reference.py"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from rltrain.config import behavior, hyperparameters, network, parameters, settings
from rltrain.config.fields import describe_range
from rltrain.config.references import Reference
from rltrain.config.registry import REGISTRY

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

INTRODUCTION = """\
# Settings

Every key of a config. `scripts/settings_reference.py` writes this page from the classes in
`rltrain/config/`. [Configs](configs.md) explains how files, flags and `--set` combine.

A step is one decision by one agent, summed over all agents of a behaviour.
A schedule is `linear`, `constant`, or `[step, value]` pairs that start at step 0.
A sampler is written `{sampler_type: uniform, sampler_parameters: {min_value: 1, max_value: 2}}`.
A dotted name is `my_module.MyClass`, or a map from that to its keyword arguments.
"""

BLOCKS: dict[str, type] = {
    "Top level": settings.RunSettings,
    "`behaviors.NAME` and `default_settings`": behavior.BehaviorSettings,
    **{f"`hyperparameters` of `{name}`": row.settings for name, row in REGISTRY.items()},
    "`hyperparameters.optimizer`": hyperparameters.OptimizerSettings,
    "`hyperparameters.priority`": hyperparameters.PrioritySettings,
    "`hyperparameters.hindsight`": hyperparameters.HindsightSettings,
    "`network_settings`": network.NetworkSettings,
    "`network_settings.critic_settings`": network.CriticSettings,
    "`network_settings.memory`": network.MemorySettings,
    **{f"`reward_signals.{name}`": kind for name, kind in behavior.REWARD_SIGNALS.items()},
    "`carry_over`": behavior.CarryOverSettings,
    "`carry_over.sensors.NAME`": behavior.SensorChange,
    "`self_play`": behavior.SelfPlaySettings,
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
    **{f"`sampler_parameters` of `{name}`": kind for name, kind in parameters.SAMPLERS.items()},
}

WORDS = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "text",
    NoneType: "null",
    Reference: "dotted name",
}


def describe_type(kind: Any) -> str:
    origin = get_origin(kind)
    if kind == parameters.Sampler:
        return "number or sampler"
    if origin in (Union, UnionType):
        return " or ".join(map(describe_type, get_args(kind)))
    if origin is Literal:
        return ", ".join(f"`{name}`" for name in get_args(kind))
    if origin is Mapping or attrs.has(kind):
        return "map"
    return "list" if origin is tuple else WORDS[kind]


def describe_default(default: Any) -> str:
    if default is attrs.NOTHING:
        return "required"
    if hasattr(default, "factory"):  # a block, or a value whose meaning gives its default
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def table(kind: type) -> Iterator[str]:
    yield "| Key | Type | Default | Meaning |\n|---|---|---|---|"
    for field in attrs.fields(kind):
        values = ", ".join(filter(None, [describe_type(field.type), describe_range(field)]))
        if field.name == "trainer_type":
            values = ", ".join(f"`{name}`" for name in REGISTRY)
        default = describe_default(field.default)
        yield f"| `{field.name}` | {values} | {default} | {field.metadata['meaning']} |"


def render() -> str:
    sections = [
        "\n".join([f"## {title}\n", f"{kind.__doc__}\n", *table(kind)]) + "\n"
        for title, kind in BLOCKS.items()
    ]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
