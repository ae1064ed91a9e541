"""A JSON Schema of today's format, for editors. Draft 7, which they all read."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import Hyperparameters
from rltrain.config.loading import to_plain
from rltrain.config.parameters import SAMPLERS, ParameterSettings, Sampler
from rltrain.config.references import Reference
from rltrain.config.registry import settings_class, trainer_names
from rltrain.config.reward_signals import REWARD_SIGNALS, RewardSignalSettings
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)

Schema = dict[str, Any]

# Each version of YAML takes some numbers for text: 1.1 does 5e5, and 1.2 does 500_000.
_NUMERAL = {
    "pattern": r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?$",
    "patternErrorMessage": "Expected a number.",
}
_SCALARS: dict[Any, Schema] = {
    bool: {"type": "boolean"},
    int: {"type": ["integer", "string"], **_NUMERAL},
    float: {"type": ["number", "string"], **_NUMERAL},
    str: {"type": ["string", "number"]},
    NoneType: {"type": "null"},
    Reference: {"type": ["string", "object"], "minProperties": 1, "maxProperties": 1},
}
_HEADING: Schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "rltrain"}
_INHERITABLE = {"demo_path"}  # has no default, but may come from default_settings


def schema_text() -> str:
    trainers = {}
    for name in trainer_names():
        try:
            trainers[name] = settings_class(name)
        except UsageError as error:
            logger.warning("Left out of the schema: %s", error)
    return json.dumps(_Builder(trainers).document(), indent=2) + "\n"


def is_our_schema(path: Path) -> bool:
    """Whether the file is a schema that some release of rltrain wrote."""
    try:
        return bool(_HEADING.items() <= json.loads(path.read_bytes()).items())
    except (OSError, ValueError, AttributeError, RecursionError):
        return False


class _Builder:
    """Builds the schema from the settings classes and their fields' types."""

    def __init__(self, trainers: Mapping[str, type[Hyperparameters]]) -> None:
        self.trainers = trainers
        self.definitions: dict[str, Schema] = {}

    def document(self) -> Schema:
        root = self.block(RunSettings)
        environment = self.definitions[EnvSettings.__name__]["properties"]
        environment["env_path"] = environment["env"]
        behavior = self.definitions[BehaviorSettings.__name__]
        behavior["properties"]["trainer_type"]["enum"] = list(self.trainers)
        behavior["allOf"], root["allOf"] = [], []
        for name, kind in self.trainers.items():
            self.definitions[f"trainer.{name}"] = self.block(kind)
            named, own = _has(trainer_type={"const": name}), _hyperparameters_of(name)
            behavior["allOf"].append({"if": named, "then": own})
            root["allOf"].append({"if": _has(default_settings=named), "then": _unless_named(name)})
        usual = _unless_named(BehaviorSettings().trainer_type)
        root["allOf"].append({"if": _has(default_settings=_has(trainer_type={})), "else": usual})
        return _HEADING | root | {"definitions": self.definitions}

    def of(self, kind: Any) -> Schema:
        origin, parts = get_origin(kind), get_args(kind)
        if kind is Hyperparameters:
            return {}  # they follow from trainer_type
        if kind == Sampler:
            return {"anyOf": [self.of(float), self.sampler()]}
        if kind is ParameterSettings:
            return {"anyOf": [self.of(float), self.sampler(), self.block(kind)]}
        if kind == Mapping[str, RewardSignalSettings]:
            return _map({name: self.of(each) for name, each in REWARD_SIGNALS.items()})
        if origin in (Union, UnionType):
            return {"anyOf": [self.of(each) for each in parts]}
        if origin is Literal:
            return {"enum": list(parts)}
        if origin is Mapping:
            return {"type": ["object", "null"], "additionalProperties": self.of(parts[1])}
        if origin is tuple and parts[-1] is ...:
            return {"type": "array", "items": self.of(parts[0])}
        if origin is tuple:
            size = {"minItems": len(parts), "maxItems": len(parts)}
            return {"type": "array", "items": [self.of(each) for each in parts], **size}
        if attrs.has(kind):
            self.definitions[kind.__name__] = self.block(kind)
            return {"allOf": [_reference(kind.__name__)]}  # a bare $ref hides what is beside it
        return _SCALARS.get(kind, {})

    def block(self, kind: type) -> Schema:
        properties = {}
        required: list[str] = []
        for field in attrs.fields(kind):
            facts = {"description": field.metadata["meaning"], **field.metadata["bounds"]}
            if field.default is attrs.NOTHING:
                required += {field.name} - _INHERITABLE
            elif not hasattr(field.default, "factory"):
                facts["default"] = to_plain(field.default)
            properties[field.name] = self.of(field.type) | facts
        return _map(properties, required) | {"description": kind.__doc__ or ""}

    def sampler(self) -> Schema:
        keys = {"sampler_type": {"enum": list(SAMPLERS)}, "sampler_parameters": {}}
        cases = [
            {
                "if": _has(sampler_type={"const": name}),
                "then": {"properties": {"sampler_parameters": self.of(kind)}},
            }
            for name, kind in SAMPLERS.items()
        ]
        return _map(keys, list(keys)) | {"allOf": cases}


def _map(properties: Mapping[str, Any], required: list[str] | None = None) -> Schema:
    """These keys and no others. A name with nothing under it is an empty map."""
    shape = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
    return shape | {"properties": properties, "additionalProperties": False}


def _has(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _hyperparameters_of(trainer: str) -> Schema:
    return {"properties": {"hyperparameters": _reference(f"trainer.{trainer}")}}


def _unless_named(trainer: str) -> Schema:
    """The schema that checks a behaviour without a `trainer_type` as one of this trainer."""
    entry = {"if": _has(trainer_type={}), "else": _hyperparameters_of(trainer)}
    return {"properties": {"default_settings": entry, "behaviors": {"additionalProperties": entry}}}
