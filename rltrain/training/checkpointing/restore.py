"""Starting a trainer from a checkpoint: to resume its run, or only to begin from its weights."""

import logging
from collections.abc import Collection
from pathlib import Path

import attrs

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.settings import CheckpointSettings, RunSettings
from rltrain.environments.unity.image_order import mlagents_order_conflict, order_conflict
from rltrain.errors import UsageError
from rltrain.models.fit import shapes_of
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_lookup import FoundCheckpoint, behaviors_in, find_checkpoint
from rltrain.outputs.checkpoint_store import CheckpointStore
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.manifest import read_manifest
from rltrain.outputs.replay_file import REPLAY
from rltrain.training.checkpointing.teachers import resume_teaching
from rltrain.training.checkpointing.warm_start import (
    changes_since,
    converted,
    load_unchanged,
    warm_start,
)
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)


def find_start(
    name: str, settings: BehaviorSettings, mode: CheckpointSettings, store: CheckpointStore
) -> FoundCheckpoint | None:
    """The checkpoint that a behaviour resumes or starts from, if it has one."""
    if mode.resume and name in store.behaviors:
        return store.resume_from(name)
    source, path = _source(mode), settings.init_path
    if starts_from_model(settings):
        return None
    if path:
        bare = Path(path).name == path and path.endswith(".pt")  # means a file of that run
        return find_checkpoint(source / name / path if source and bare else Path(path), name)
    if source and (not (saved := _behaviors_in(source)) or name in saved):
        return find_checkpoint(source, name)
    return None


def starts_from_model(settings: BehaviorSettings) -> bool:
    return (settings.init_path or "").lower().endswith(".onnx")


def in_saved_order(settings: BehaviorSettings, start: FoundCheckpoint | None) -> BehaviorSettings:
    """Reorder the reward signals as in the checkpoint, so that each keeps its own value head."""
    if not (start and isinstance(start.checkpoint, Checkpoint)):
        return settings  # ML-Agents saves its estimates by name
    signals, saved = settings.reward_signals, start.checkpoint.settings.reward_signals
    added = [name for name in signals if name not in saved]
    order = [
        name if name in signals else added.pop(0) for name in saved if name in signals or added
    ]
    return attrs.evolve(settings, reward_signals={name: signals[name] for name in order + added})


def restore(
    trainer: Trainer, start: FoundCheckpoint, mode: CheckpointSettings, store: CheckpointStore
) -> None:
    """Resume the trainer from the checkpoint or, in a new run, start from its weights."""
    saved, path, _ = start
    if isinstance(saved, Checkpoint):
        conflict = order_conflict(saved.spec, saved.env_settings.float_image_order, trainer.spec)
    else:
        conflict = mlagents_order_conflict(trainer.spec)
    if conflict:
        raise UsageError(f"Cannot go on from {path}: {conflict}.")
    if not (mode.resume and trainer.name in store.behaviors):
        warm_start(trainer, saved, path)
        return
    if trainer.self_play and (rating := store.manifest.inherited_ratings.get(trainer.name)):
        trainer.self_play.start_from_rating(rating)  # unless the checkpoint has its own
    _resume(trainer, start, mode)
    if mode.inference:
        trainer.statistics.clear()
    else:
        resume_teaching(trainer, converted(saved, trainer).progress, path)
        _resume_replay(trainer, store)


def check_fresh_starts(
    new_trainers: Collection[Trainer],
    earlier: Collection[Trainer],
    run: RunSettings,
    store: CheckpointStore,
) -> None:
    """Refuse a behaviour that the earlier run lacks, unless it is clearly a new one."""
    mode = run.checkpoint_settings
    if not (source := store.folder.path if mode.resume else _source(mode)):
        return
    saved = store.behaviors if mode.resume else _behaviors_in(source)
    known = {*run.behaviors, *(each.name for each in (*new_trainers, *earlier))}
    for name in (each.name for each in new_trainers if saved and not each.settings.init_path):
        if name in saved:
            continue
        lack = f"{source} has no checkpoint of {name!r}, only of {', '.join(map(repr, saved))}"
        unclaimed = [each for each in saved if each not in known]
        if not mode.resume and name in run.behaviors:
            raise UsageError(
                f"{lack}. Set `init_path` to the checkpoint that it should start from."
            )
        if unclaimed:
            raise UsageError(
                f"Cannot {'resume' if mode.resume else 'start'}: {lack}. If {unclaimed[0]!r} was "
                "renamed, change that back, or set `init_path` to its checkpoint. If "
                f"{name!r} is new, keep an entry for {unclaimed[0]!r} under `behaviors`."
            )
        logger.warning("%s, so it starts from the beginning.", lack)


def _source(settings: CheckpointSettings) -> Path | None:
    run_id = settings.initialize_from
    return None if run_id is None else Path(settings.results_dir, run_id)


def _behaviors_in(path: Path) -> list[str]:
    folder = RunFolder(path)
    return behaviors_in(folder, read_manifest(folder))


def _resume(trainer: Trainer, start: FoundCheckpoint, mode: CheckpointSettings) -> None:
    saved, path, _ = start
    if changes := changes_since(saved, trainer):
        raise UsageError(
            f"Cannot resume from {path}: {changes}. Change that back, or "
            "carry the agent into a new run: in place of --resume, give "
            f"{_typed('--initialize-from', mode.run_id)} {_typed('--run-id', f'{mode.run_id}-2')}"
        )
    checkpoint = converted(saved, trainer)
    _check_other_weights(checkpoint, trainer, path)
    trainer.load_state_dict(checkpoint.progress)
    trainer.actor.inherit_masks(checkpoint.spec)
    load_unchanged(trainer, saved, path)
    logger.info(
        "Resuming %s from step %d. Its checkpoint is %s.", trainer.name, trainer.steps, path
    )


def _check_other_weights(checkpoint: Checkpoint, trainer: Trainer, path: Path) -> None:
    """Past opponents and anchors are copies of weights, and must have their shapes."""
    policy, optimizers = trainer.policy.state_dict(), trainer.algorithm.named_optimizers()
    for weights, _ in (checkpoint.progress.get("self_play") or {}).get("pool", ()):
        if weights.keys() != policy.keys() or shapes_of(weights) != shapes_of(policy):
            raise UsageError(f"{path} is damaged: its past opponents do not fit its policy.")
    for name, optimizer in optimizers.items():
        anchor = checkpoint.progress.get("protection", {}).get(name, {}).get("anchor")
        if anchor is not None and anchor.shape != optimizer.flat.shape:
            raise UsageError(f"{path} is damaged: its anchor does not fit its weights.")


def _typed(flag: str, value: str) -> str:
    return f'{flag} "{value}"' if " " in value else f"{flag} {value}"


def _resume_replay(trainer: Trainer, store: CheckpointStore) -> None:
    """A replay buffer is of use even if it is older than the weights. A rollout is not."""
    refill = "The buffer fills again before updates go on."
    replays = trainer.settings.hyperparameters.replays
    path = store.folder.numbered(trainer.name, trainer.steps, REPLAY)
    if replays:
        path = store.newest_replay(trainer.name, trainer.steps)
    if not path.exists():
        if replays and trainer.steps:
            logger.info("%s has no saved replay. %s", trainer.name, refill)
        return
    try:
        trainer.restore_replay(path)
    except UsageError as error:
        store.keep_unread(path)
        logger.warning("%s %s", error, refill)
