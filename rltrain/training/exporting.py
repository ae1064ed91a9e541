"""A behaviour's `.onnx` file: checked against its policy, and labelled with where it belongs."""

import json
from typing import Any

import attrs

from rltrain import formats
from rltrain.config.loading import to_plain
from rltrain.environments.manager import is_unity
from rltrain.errors import RunError
from rltrain.networks.export.checking import check_model
from rltrain.networks.export.model import export_policy
from rltrain.networks.policy import Policy
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.specs import Decisions

METADATA_KEY = "rltrain"


def checked_model(checkpoint: Checkpoint, policy: Policy, real: Decisions | None = None) -> bytes:
    """Export the checkpoint's policy, and try the result on `real` inputs among others."""
    try:
        model = export_policy(policy, {METADATA_KEY: json.dumps(_label(checkpoint), default=str)})
        check_model(model, policy, real or Decisions.empty(policy.spec))
    except Exception as error:  # onnx, onnxruntime and protobuf share no narrower class
        raise RunError(f"Cannot export {checkpoint.behavior}: {error}") from error
    return model


def _label(checkpoint: Checkpoint) -> dict[str, Any]:
    env = to_plain(checkpoint.env_settings)
    # A build's path is private to this machine, and the model travels with the game.
    source = (
        {}
        if is_unity(env["env"])
        else {key: env[key] for key in ("env", "env_kwargs", "agents") if env[key]}
    )
    return {
        "format_version": formats.MODEL_LABEL.version,
        "behavior": checkpoint.behavior,
        "spec": attrs.asdict(checkpoint.spec),
        "env_settings": source,
    }
