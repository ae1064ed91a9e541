"""Exporting a behaviour's `.onnx` file, with its metadata, and checking it against the policy."""

import json
import logging
from typing import Any
from weakref import WeakSet

import attrs

from rltrain import formats
from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import to_plain
from rltrain.config.settings import TASK_SETTINGS, EnvSettings
from rltrain.environments.unity.versions import reported_package
from rltrain.errors import RunError
from rltrain.networks.export.checking import check_model
from rltrain.networks.export.entity_lists import ListForm, form_for_package
from rltrain.networks.export.inputs import METADATA_KEY
from rltrain.networks.export.model import export_policy
from rltrain.networks.policy import Policy
from rltrain.networks.previous_action import previous_action_size
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.specs import Decisions

logger = logging.getLogger(__name__)

ASSUMED_PACKAGE = 3

_told_of_assumed_package: WeakSet[Policy] = WeakSet()  # a run exports its policy at every save


def checked_model(
    checkpoint: Checkpoint,
    policy: Policy,
    real: Decisions | None = None,
    *,
    unity_package: int | None = None,
) -> bytes:
    """Export the checkpoint's policy, and try the result on `real` inputs among others.

    `unity_package` is the major version to export for, in place of the one that the run's player
    reported. It matters only to a policy with an entity list.
    """
    form = _list_form(checkpoint, policy, unity_package)
    try:
        label = json.dumps(_label(checkpoint, form), default=str)
        model = export_policy(policy, {METADATA_KEY: label}, form)
        check_model(model, policy, real or Decisions.empty(policy.spec), form)
    except Exception as error:  # onnx, onnxruntime and protobuf share no narrower class
        raise RunError(f"Cannot export {checkpoint.behavior}: {error}") from error
    return model


def _list_form(checkpoint: Checkpoint, policy: Policy, package: int | None) -> ListForm | None:
    if not any(len(sensor.shape) == 2 for sensor in policy.spec.observations):
        return None
    package = package or reported_package(checkpoint.spec)
    if package is None and policy not in _told_of_assumed_package:
        _told_of_assumed_package.add(policy)
        logger.log(
            logging.WARNING if kind_of(checkpoint.env_settings.env).is_program else logging.INFO,
            "%s has an entity list, and its Unity package is not known. Its model has the form "
            "for ML-Agents packages 3.0 and later, which packages 2.x misread without an error. "
            "For those, use `rltrain export` with --unity-package 2.",
            checkpoint.behavior,
        )
    return form_for_package(package or ASSUMED_PACKAGE)


def _label(checkpoint: Checkpoint, form: ListForm | None) -> dict[str, Any]:
    env = to_plain(checkpoint.env_settings)
    # A build's path is private to this machine, and the model travels with the game.
    keys = () if kind_of(env["env"]).is_program else TASK_SETTINGS
    defaults = to_plain(EnvSettings())
    source = {key: env[key] for key in keys if env[key] != defaults[key]}
    network = checkpoint.settings.network_settings
    return {
        "format_version": formats.MODEL_LABEL.version,
        "behavior": checkpoint.behavior,
        "spec": attrs.asdict(checkpoint.spec),
        "env_settings": source,
        "entity_list_form": form,
        "previous_action_size": previous_action_size(checkpoint.spec.actions, network),
    }
