"""Exporting a behaviour's `.onnx` file, with its metadata, and checking it against the policy."""

from attrs import evolve

from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import to_plain
from rltrain.config.settings import EnvSettings
from rltrain.environments.unity.versions import reported_package
from rltrain.errors import RunError, UsageError
from rltrain.models.label import ModelLabel
from rltrain.models.saved_model import ANY_ENVIRONMENT, SAME_ENVIRONMENT, evaluated_task
from rltrain.networks.export.clumsiness import Weakening
from rltrain.networks.export.entity_lists import ListForm, form_for_package
from rltrain.networks.export.model import export_policy
from rltrain.networks.export.model_check import check_model
from rltrain.networks.policy import Policy
from rltrain.networks.previous_action import previous_action_size
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.specs import Decisions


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
    try:
        form = list_form(checkpoint, unity_package)
        model = export_policy(policy, _label(checkpoint, form).to_metadata(), form)
        check_model(model, policy, real or Decisions.empty(policy.spec), form)
    except Exception as error:  # onnx, onnxruntime and protobuf share no narrower class
        raise RunError(f"Cannot export {checkpoint.behavior}: {error}") from error
    return model


def weakened_model(
    checkpoint: Checkpoint,
    policy: Policy,
    form: ListForm | None,
    skill: float,
    weakening: Weakening,
) -> bytes:
    label = evolve(_label(checkpoint, form), skill=skill)
    return export_policy(policy, label.to_metadata(), form, weakening)


def list_form(checkpoint: Checkpoint, unity_package: int | None) -> ListForm | None:
    """The form in which the model must take its entity lists, if it has any."""
    if not any(len(sensor.shape) == 2 for sensor in checkpoint.spec.observations):
        return None
    if package := unity_package or reported_package(checkpoint.spec):
        return form_for_package(package)
    if not kind_of(checkpoint.env_settings.env).is_program:
        return "sentis"  # the lists as they are, which is how any other environment gives them
    raise UsageError(
        f"{checkpoint.behavior} has an entity list, and its checkpoint does not say which version "
        "of Unity's ML-Agents package the game uses. Packages 2.x and later ones misread each "
        "other's models. Give `rltrain export` the major version, as in --unity-package 3."
    )


def _label(checkpoint: Checkpoint, form: ListForm | None) -> ModelLabel:
    task, defaults = to_plain(evaluated_task(checkpoint)), to_plain(EnvSettings())
    env = task["env_settings"]
    # A build's path is private to this machine, and the model travels with the game.
    own = () if kind_of(env["env"]).is_program else SAME_ENVIRONMENT
    keys = *own, *ANY_ENVIRONMENT
    network = checkpoint.settings.network_settings
    return ModelLabel(
        behavior=checkpoint.behavior,
        spec=checkpoint.spec,
        env_settings={key: env[key] for key in keys if env[key] != defaults[key]},
        environment_parameters=task["environment_parameters"],
        entity_list_form=form,
        previous_action_size=previous_action_size(checkpoint.spec.actions, network),
    )
