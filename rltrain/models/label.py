"""The label in an `.onnx` file's metadata: whose model it is, and of which task. Needs no torch."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import cattrs
from attrs import frozen
from google.protobuf.message import DecodeError

from rltrain import formats
from rltrain.capture.messages import parse_model
from rltrain.config.loading import settings_from_plain
from rltrain.environments.spaces.from_spec import spaces_of
from rltrain.errors import UsageError
from rltrain.networks.export.entity_lists import ListForm
from rltrain.networks.export.inputs import METADATA_KEY
from rltrain.specs import MOST_ACTIONS, BehaviorSpec

if TYPE_CHECKING:
    import onnx


@frozen(kw_only=True)
class ModelLabel:
    """What rltrain writes into each model. Its settings are plain data, as in a config."""

    behavior: str
    spec: BehaviorSpec
    env_settings: dict[str, Any]  # those of the run's evaluations that differ from the defaults
    environment_parameters: dict[str, Any] | None = None  # version 1 did not record them
    entity_list_form: ListForm | None = None
    previous_action_size: int = 0
    skill: float | None = None  # the aim of a model that `export --skill` has weakened

    def to_metadata(self) -> Mapping[str, str]:
        content = formats.MODEL_LABEL.stamped(attrs.asdict(self))
        return {METADATA_KEY: json.dumps(content, default=str)}


def read_onnx(path: Path) -> "onnx.ModelProto":
    damaged = UsageError(f"{path} is damaged, or is not an ONNX model.")
    try:
        model: onnx.ModelProto = parse_model(path.read_bytes())  # so that no side file is opened
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except DecodeError as error:
        raise damaged from error
    if not model.HasField("graph"):  # an empty file is a valid message too
        raise damaged
    return model


def read_label(model: "onnx.ModelProto", path: Path) -> ModelLabel | None:
    """The model's label, checked so that all of it can be relied on. ML-Agents writes none."""
    texts = {each.key: each.value for each in model.metadata_props}
    if METADATA_KEY not in texts:
        return None
    try:
        content = formats.MODEL_LABEL.upgraded(json.loads(texts[METADATA_KEY]), path)
        json.dumps(content, indent=0, ensure_ascii=False).encode()  # can be walked and printed
        label = cattrs.structure(content, ModelLabel)
        _check_spec(label.spec)
        parameters = label.environment_parameters or {}
        settings_from_plain(
            {"env_settings": label.env_settings, "environment_parameters": parameters}
        )
    except formats.NewerFormat:
        raise
    except Exception as error:  # json, cattrs, numpy and Gymnasium share no narrower class
        raise UsageError(f"The metadata of {path} is damaged. Export it again.") from error
    return label


def _check_spec(spec: BehaviorSpec) -> None:
    """Raise unless the spec is possible, and the spaces in its metadata are those of its shapes."""
    if not (spec.actions.is_possible and all(each.is_possible for each in spec.observations)):
        raise ValueError("a size is out of range")
    if spec.has_spaces:
        observed = sum(math.prod(each.shape) for each in spec.observations)
        limits = (spec.leaves("observations"), observed), (spec.leaves("actions"), MOST_ACTIONS)
        for leaves, most in limits:
            # Building a space takes memory in proportion to its size.
            if not all(0 <= math.prod(map(int, leaf["shape"])) <= most for leaf in leaves):
                raise ValueError("a space is larger than the spec")
    described = spaces_of(spec, "The model").spec
    if (str(described), described.action_labels) != (str(spec), spec.action_labels):
        raise ValueError("the spaces are not those of the spec")
