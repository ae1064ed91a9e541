"""A run's `.onnx` files, and which model BEHAVIOR.onnx holds."""

import copy
import logging
from contextlib import nullcontext
from typing import NamedTuple

from rltrain.errors import RunError, UsageError
from rltrain.models.export import checked_model
from rltrain.networks.policy import Policy
from rltrain.outputs.checkpoint import Checkpoint, read_checkpoint
from rltrain.outputs.files import best_effort, discard, write_bytes
from rltrain.outputs.folder import BEST, BEST_MODEL, RunFolder
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

WITHOUT_ONNX = "To train without an .onnx model, set checkpoint_settings.require_onnx to false."


class EarlierModel(NamedTuple):
    """A checkpoint of a behaviour that has trained on since, and a policy with its weights."""

    checkpoint: Checkpoint
    policy: Policy


def read_best(folder: RunFolder, trainer: Trainer) -> EarlierModel | None:
    """The behaviour's best.pt, unless it is gone or is not the one that its record is about."""
    try:
        checkpoint = read_checkpoint(folder.of(trainer.name) / BEST)
    except UsageError:
        return None
    if checkpoint.progress.get("standing", {}).get("best") != trainer.score.evaluations.best:
        return None
    policy = copy.deepcopy(trainer.policy)
    policy.load_state_dict({key: checkpoint.state[f"policy.{key}"] for key in policy.state_dict()})
    return EarlierModel(checkpoint, policy)


class ModelFiles:
    """Writes the models of checkpoints. One that cannot be renewed is removed, and not left old."""

    def __init__(self, folder: RunFolder, *, is_required: bool) -> None:
        self._folder, self._is_required = folder, is_required
        self._tried: dict[Trainer, bytes] = {}  # until the trainer's first checkpoint is saved
        self._choices: dict[str, str] = {}  # by behaviour: which model that is, and why
        self._failures: dict[str, RunError] = {}

    def try_export(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        """Refuse a network that cannot be exported, before any time is spent on it."""
        if self._is_required:
            try:
                self._tried[trainer] = checked_model(checkpoint, trainer.policy, trainer.latest)
            except RunError as error:
                raise RunError(f"{error}\n{WITHOUT_ONNX}") from error

    def write(self, trainer: Trainer, last: Checkpoint, best: EarlierModel | None) -> None:
        """Export the `last` checkpoint beside it, and ship that model or else the `best`."""
        name, folder = trainer.name, self._folder
        try:
            # A collapsed policy may fail its check, which must not cost the run its best model.
            with best_effort() if best else nullcontext():
                model = self._tried.pop(trainer, None)
                model = model or checked_model(last, trainer.policy, trainer.latest)
                with best_effort():
                    write_bytes(folder.numbered(name, last.steps, ".onnx"), model)
            if best:
                model = checked_model(best.checkpoint, best.policy, trainer.latest)
            write_bytes(folder.model(name), model)
        except RunError as error:
            discard(folder.model(name))
            if name not in self._failures:
                logger.warning("%s\nThe checkpoints are safe, and each save tries again.", error)
            self._choices.pop(name, None)
            self._failures[name] = error
        else:
            self._failures.pop(name, None)
            self._choices[name] = _choice_in_words(trainer, last, best)

    def write_best(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        path = self._folder.of(trainer.name) / BEST_MODEL
        try:
            write_bytes(path, checked_model(checkpoint, trainer.policy, trainer.latest))
        except RunError as error:
            discard(path)
            if trainer.name not in self._failures:
                logger.warning("%s\n`rltrain export` makes best.onnx from best.pt.", error)

    def announce(self) -> None:
        for name, choice in self._choices.items():
            logger.info(
                "The model of %s is %s.", name, self._folder.shown(self._folder.model(name))
            )
            logger.info("%s", choice)

    def require_all(self) -> None:
        """Raise if a behaviour is without the model of its last save."""
        if self._failures and self._is_required:
            causes = "\n".join(map(str, self._failures.values()))
            raise RunError(
                f"The run has ended without the model of {', '.join(self._failures)}. {causes}\n"
                f"Its checkpoints are safe, and `rltrain export {self._folder}` tries again."
            )


def _choice_in_words(trainer: Trainer, last: Checkpoint, best: EarlierModel | None) -> str:
    if best:
        return (
            f"It is the best one, of step {best.checkpoint.steps}, which evaluation found better "
            f"than the latest by more than chance. A resume goes on from step {last.steps}."
        )
    choice = f"It is the last one, of step {last.steps}."
    if trainer.settings.effective_evaluation and trainer.score.evaluations.since_best:
        return f"{choice} No evaluation found an earlier one better by more than chance."
    return choice
