"""Starting a trainer from a checkpoint: to resume its run, or only to begin from its weights."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from rltrain.config.loading import to_plain
from rltrain.config.settings import CheckpointSettings
from rltrain.errors import UsageError
from rltrain.outputs.archive import Archive
from rltrain.outputs.checkpoint import Checkpoint, read_checkpoint
from rltrain.outputs.folder import RunFolder
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)

# The settings that decide which weights there are.
STRUCTURE = re.compile(
    r"trainer_type|hyperparameters\.shared_critic|reward_signals\.\w+(\.use_\w+)?"
    r"|.*network_settings\.(?!deterministic|memory\.sequence_length).*"
)


def restore(trainer: Trainer, settings: CheckpointSettings, archive: Archive) -> None:
    if settings.resume and _resume(trainer, archive):
        return
    if path := _initial_path(trainer, settings):
        _initialize(trainer, read_checkpoint(path), path)
    elif settings.resume:
        logger.warning("%s has no checkpoint yet, and starts from the beginning.", trainer.name)


def _resume(trainer: Trainer, archive: Archive) -> bool:
    copy = archive.folder.of(trainer.name) / "checkpoint.pt"
    if found := archive.newest(trainer.name):
        checkpoint, path = found
    elif copy.exists() and not archive.manifest.checkpoints:
        checkpoint, path = read_checkpoint(copy), copy
    else:
        return False
    state = trainer.modules.state_dict()
    if checkpoint.spec != trainer.spec or _shapes(checkpoint.state) != _shapes(state):
        raise UsageError(
            f"Cannot resume from {path}: {_changes(checkpoint, trainer)}. Change that back, or "
            "start a new run with --initialize-from, which takes the weights that still fit."
        )
    trainer.modules.load_state_dict(checkpoint.state)
    trainer.resume(checkpoint.progress)
    logger.info("Resuming %s from step %d.", trainer.name, trainer.steps)
    return True


def _initial_path(trainer: Trainer, settings: CheckpointSettings) -> Path | None:
    path = trainer.settings.init_path
    if settings.initialize_from is None:
        return None if path is None else Path(path)
    source = RunFolder(Path(settings.results_dir, settings.initialize_from)).of(trainer.name)
    # A bare file name means one in that run.
    return source / (path or "checkpoint.pt") if not path or Path(path).name == path else Path(path)


def _initialize(trainer: Trainer, checkpoint: Checkpoint, path: Path) -> None:
    wanted, offered = _shapes(trainer.modules.state_dict()), _shapes(checkpoint.state)
    fitting = {key for key, shape in wanted.items() if offered.get(key) == shape}
    if wanted != offered:
        # An optimiser's moments belong to the whole of its weights.
        fitting = {key for key in fitting if "optimizer" not in key}
        fresh = sorted({".".join(key.split(".")[:3]) for key in wanted.keys() - fitting})
        logger.warning(
            "%s does not fit %s in full: %s. These start afresh: %s.",
            *(path, trainer.name, _changes(checkpoint, trainer), ", ".join(fresh)),
        )
    trainer.modules.load_state_dict({key: checkpoint.state[key] for key in fitting}, strict=False)
    logger.info("Starting %s from the weights in %s.", trainer.name, path)


def _shapes(state: Mapping[str, Tensor]) -> dict[str, Any]:
    return {key: getattr(tensor, "shape", None) for key, tensor in state.items()}


def _changes(checkpoint: Checkpoint, trainer: Trainer) -> str:
    before, now = (dict(_dotted(to_plain(each.settings))) for each in (checkpoint, trainer))
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    changes = [
        f"{key} was {before.get(key) or 'off'} and is now {now.get(key) or 'off'}"
        for key in changed
        if STRUCTURE.fullmatch(key) and key.rpartition(".")[0] not in changed
    ]
    if checkpoint.spec != trainer.spec:
        changes.append(f"the agents had {checkpoint.spec} and now have {trainer.spec}")
    return "; ".join(changes) or "its networks have other shapes"


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield prefix + key, "on" if isinstance(value, Mapping) or value is True else value
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
