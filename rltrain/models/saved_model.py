"""Opening what a MODEL argument names: a run's folder, a behaviour's, a `.pt` or an `.onnx`.

Opening one imports nothing that it names. An `.onnx` plays without torch, so whatever needs torch
is imported where it is used.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
from attrs import frozen

from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import to_source
from rltrain.config.settings import TASK_SETTINGS, EnvSettings, RunSettings
from rltrain.environments.unity.image_order import (
    chosen_order,
    mlagents_order_conflict,
    order_conflict,
)
from rltrain.errors import UsageError
from rltrain.models.fit import scene_differences
from rltrain.models.label import ModelLabel, read_label, read_onnx
from rltrain.models.trust import allowed_variables, is_own_run, modules_of, require_consent
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.outputs.files import long_path
from rltrain.specs import BehaviorSpec

if TYPE_CHECKING:
    from rltrain.models.rebuilt_policy import RebuiltPolicy, SensorHints
    from rltrain.networks.policy import ActingPolicy
    from rltrain.outputs.checkpoint import Checkpoint
    from rltrain.outputs.folder import RunFolder
    from rltrain.outputs.mlagents import MLAgentsCheckpoint

# The env_settings that belong to a model's task in whichever environment it plays.
ANY_ENVIRONMENT = ("max_episode_steps", "float_image_order")
# And those that it brings only to the Python environment that it was trained in. The number of
# copies decides which episodes a seed gives.
SAME_ENVIRONMENT = (*TASK_SETTINGS, "num_envs", "num_workers")


@frozen(kw_only=True, eq=False, slots=False)
class SavedModel:
    """One behaviour's policy from a `.pt` or an `.onnx`, and where it was trained."""

    path: Path  # of the file, absolute since an environment may change the working directory
    behavior: str
    spec: BehaviorSpec | None = None  # ML-Agents' files record none
    # The part of a config that gives the task in which its run evaluated it, for `load_settings`.
    task: Mapping[str, Any] = attrs.Factory(dict)
    checkpoint: "Checkpoint | MLAgentsCheckpoint | None" = None  # None for an .onnx
    label: ModelLabel | None = None  # of an .onnx that rltrain wrote
    modules: Collection[str] = ()  # of the user's own networks, which building the policy imports
    imports: Collection[str] = ()  # the modules that the user has named
    allow_variables: Collection[str] = ()  # and the environment variables
    image_order: str | None = None  # env_settings.float_image_order, as the file has it

    @cached_property
    def run(self) -> "RunFolder | None":
        """The run that lists this file as its own."""
        from rltrain.outputs.manifest import run_of

        return run_of(self.path)

    def require_consent(self, modules: Iterable[str] = ()) -> None:
        """Refuse this model unless it may import its networks, and these modules too."""
        require_consent(self.path, [*self.modules, *modules], self.imports)

    def allowed_variables(self, settings: Any) -> set[str]:
        """The environment variables that these settings of this model may read."""
        return allowed_variables(self.path, settings, self.allow_variables)

    def own_build(self) -> str | None:
        """The Unity build that it was trained in, if this user trained it there."""
        env: str | None = self.task.get("env_settings", {}).get("env")
        trained = RunSettings(env_settings=EnvSettings(env=env))
        return env if kind_of(env).is_program and env and is_own_run(self.path, trained) else None

    def policy(self, spec: BehaviorSpec | None = None) -> "ActingPolicy":
        """Build the policy, for an environment with this `spec` if it is to play in one."""
        if spec and (reason := self._misreading(spec)):
            raise UsageError(f"The model of {self.behavior!r} cannot play here: {reason}.")
        if self.checkpoint:
            return self.rebuilt(spec).policy.eval()
        previous_action_size = self.label.previous_action_size if self.label else 0
        is_weakened = self.label is not None and self.label.skill is not None
        return ExportedPolicy(
            self.path, self.spec or spec, previous_action_size, is_weakened=is_weakened
        )

    def rebuilt(self, sensors: "BehaviorSpec | SensorHints | None" = None) -> "RebuiltPolicy":
        """The torch network of a `.pt`. `sensors` supply what ML-Agents' files leave out."""
        from rltrain.models.rebuilt_policy import rebuild_policy, with_network_variables
        from rltrain.outputs.checkpoint import Checkpoint

        if not (saved := self.checkpoint):
            raise UsageError(f"{self.path} is not a checkpoint. Name a .pt or a run's folder.")
        self.require_consent()
        if isinstance(saved, Checkpoint) and self.modules:
            saved = with_network_variables(saved, self.allowed_variables(saved.settings))
        return rebuild_policy(saved, self.path, sensors)

    def _misreading(self, present: BehaviorSpec) -> str | None:
        """Say how an environment's numbers mean something else than they did in training."""
        if not (saved := self.spec):
            return mlagents_order_conflict(present) if self.checkpoint else None
        if changes := scene_differences(saved, present):
            return (
                f"{'; '.join(changes)}. Check --env and its settings. If the game has "
                "changed, carry the agent over with `run --initialize-from`"
            )
        return order_conflict(saved, self.image_order, present)


def open_model(
    path: Path,
    behavior: str | None = None,
    imports: Collection[str] = (),
    allow_variables: Collection[str] = (),
) -> SavedModel:
    """Read a model. A folder stands for its model to ship, and `behavior` chooses within a run.

    It may use `imports` and `allow_variables` even if it is not of a run that this user trained.
    """
    path = long_path(path)
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        model = _from_onnx(path)
    else:
        model = _from_checkpoint(path, behavior)
    return attrs.evolve(model, imports=imports, allow_variables=allow_variables)


def open_models(
    path: Path, imports: Collection[str] = (), allow_variables: Collection[str] = ()
) -> dict[str, SavedModel]:
    """Read the model of each behaviour in a run's folder, or the one that another path names."""
    from rltrain.outputs.checkpoint_lookup import behaviors_in
    from rltrain.outputs.folder import RunFolder
    from rltrain.outputs.manifest import read_manifest

    folder = RunFolder(path)
    if names := behaviors_in(folder, read_manifest(folder)):
        return {name: open_model(path, name, imports, allow_variables) for name in names}
    model = open_model(path, None, imports, allow_variables)
    return {model.behavior: model}


def evaluated_task(checkpoint: "Checkpoint") -> dict[str, Any]:
    """The settings with which a checkpoint's run evaluated it, in the lesson that it was in."""
    env, evaluation = checkpoint.env_settings, checkpoint.settings.evaluation
    changes = evaluation.env_changes if evaluation else {}
    changes["float_image_order"] = chosen_order(checkpoint.spec, env.float_image_order)
    return {
        "env_settings": to_source(attrs.evolve(env, **changes)),
        "environment_parameters": to_source(checkpoint.parameters),
    }


def _from_checkpoint(path: Path, behavior: str | None) -> SavedModel:
    from rltrain.outputs.checkpoint_lookup import find_checkpoint

    saved, path, _ = find_checkpoint(path, behavior, shipped=True)
    return model_of_checkpoint(saved, path)


def model_of_checkpoint(saved: "Checkpoint | MLAgentsCheckpoint", path: Path) -> SavedModel:
    from rltrain.outputs.checkpoint import Checkpoint

    model = SavedModel(path=path.absolute(), behavior=saved.behavior, checkpoint=saved)
    if not isinstance(saved, Checkpoint):
        return model
    return attrs.evolve(
        model,
        spec=saved.spec,
        task=evaluated_task(saved),
        modules=modules_of(saved.settings.own_networks),
        image_order=saved.env_settings.float_image_order,
    )


def _from_onnx(path: Path) -> SavedModel:
    if not (label := read_label(read_onnx(path), path)):
        return SavedModel(path=path.absolute(), behavior=re.sub(r"-\d+$", "", path.stem))
    order = label.env_settings.get("float_image_order")
    env = {**label.env_settings, "float_image_order": chosen_order(label.spec, order)}
    return SavedModel(
        path=path.absolute(),
        behavior=label.behavior,
        spec=label.spec,
        task={"env_settings": env, "environment_parameters": label.environment_parameters or {}},
        label=label,
        image_order=order,
    )
