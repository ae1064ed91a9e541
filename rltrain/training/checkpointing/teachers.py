"""Giving a trainer an earlier policy as its teacher, at a warm start and again at a resume.

The trainer's checkpoints hold the teacher whole, so a resume does not need the earlier run.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NotRequired, TypedDict

import attrs
import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.base import Algorithm
from rltrain.algorithms.distillation import Distillation, Teacher
from rltrain.config.behavior import SensorChange
from rltrain.config.loading import behavior_from_plain, to_plain
from rltrain.config.settings import EnvSettings
from rltrain.errors import UsageError
from rltrain.models.label import read_onnx
from rltrain.models.rebuilt_policy import rebuild_policy, with_network_variables
from rltrain.models.saved_model import SavedModel
from rltrain.models.trust import variables_named_by
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.networks.policy import ActingPolicy
from rltrain.networks.transfer.scene_change import SceneChange
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.validation import Count, verified
from rltrain.specs import Array, BehaviorSpec
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)


class _StoredTeacher(TypedDict):
    """A teacher in a checkpoint. It has `settings` and `weights`, or else a `model`."""

    spec: BehaviorSpec
    student_spec: BehaviorSpec  # with the names by which the two were matched
    hints: dict[str, SensorChange]
    means: list[Tensor]
    settings: NotRequired[dict[str, Any]]
    weights: NotRequired[dict[str, Tensor]]
    model: NotRequired[Tensor]  # the bytes of an .onnx
    previous_action_size: NotRequired[Count]


def begin_teaching(
    trainer: Trainer,
    earlier: Checkpoint | SavedModel,  # the latter of an .onnx
    spec: BehaviorSpec,
    means: Sequence[Array],
    path: Path,
) -> None:
    """Have the policy in `path`, whose scene was `spec`, teach from the present step on."""
    carry_over = trainer.settings.carry_over
    stored = {
        "spec": attrs.asdict(spec),
        "student_spec": attrs.asdict(trainer.spec),
        "hints": to_plain(carry_over.sensors),
        "means": [torch.from_numpy(mean) for mean in means],
    }
    if isinstance(earlier, Checkpoint):
        weights = {key: each for key, each in earlier.state.items() if key.startswith("policy.")}
        stored |= {"settings": to_plain(earlier.settings), "weights": weights}
    else:
        model = read_onnx(path)
        del model.metadata_props[:]  # an early label may hold a credential
        stored["model"] = torch.tensor(np.frombuffer(model.SerializeToString(), np.uint8))
        stored["previous_action_size"] = earlier.label.previous_action_size if earlier.label else 0
    _add_teacher(trainer, stored, trainer.steps, path)


def resume_teaching(trainer: Trainer, progress: Mapping[str, Any], path: Path) -> None:
    """Go on with the teaching that the checkpoint in `path` was saved in, if any."""
    if not (saved := progress.get("distillation")):
        return
    try:
        if distillation := _add_teacher(trainer, saved["teacher"], saved["first_step"], path):
            distillation.optimizer.load_state_dict(saved["optimizer"])
    except (LookupError, RuntimeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: its teacher cannot be read.") from error


def earlier_algorithm(saved: Checkpoint, trainer: Trainer, path: Path) -> Algorithm:
    """The saved algorithm with its policy's weights.

    It may use only those modules and variables that the trainer's own config names.
    """
    own = {each.module for each in trainer.settings.own_networks}
    if foreign := [each for each in saved.settings.own_networks if each.module not in own]:
        raise UsageError(
            f"{path} needs {foreign[0].name}, which this config does not name. Name it again or, "
            "to have the earlier policy teach, set init_path to its .onnx."
        )
    saved = with_network_variables(saved, allowed=variables_named_by(trainer.settings))
    return rebuild_policy(saved, path, None).algorithm


def _add_teacher(
    trainer: Trainer, stored: Mapping[str, Any], first_step: int, path: Path
) -> Distillation | None:
    steps_left = first_step + trainer.settings.carry_over.teaching_steps - trainer.steps
    if steps_left <= 0 or not trainer.learning:
        return None
    valid = verified(stored, _StoredTeacher)
    change = SceneChange(valid["spec"], valid["student_spec"], valid["hints"], trainer.name)
    means = [mean.numpy() for mean in valid["means"]]
    teacher = Teacher(_policy(valid, trainer, path), change, means, stored)
    distillation = Distillation(trainer.algorithm, teacher, trainer.ring, first_step)
    trainer.auxiliary.distillation = distillation
    logger.info("%s: The earlier policy teaches it for %d steps.", trainer.name, steps_left)
    return distillation


def _policy(stored: _StoredTeacher, trainer: Trainer, path: Path) -> ActingPolicy:
    if "model" in stored:
        with TemporaryDirectory() as folder:
            (file := Path(folder, "teacher.onnx")).write_bytes(stored["model"].numpy().tobytes())
            return ExportedPolicy(file, stored["spec"], stored["previous_action_size"])
    checkpoint = Checkpoint(
        behavior=trainer.name,
        spec=stored["spec"],
        settings=behavior_from_plain(stored["settings"]),
        env_settings=EnvSettings(),
        state=stored["weights"],
        progress={},
    )
    return earlier_algorithm(checkpoint, trainer, path).policy
