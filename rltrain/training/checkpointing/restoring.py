"""Starting a trainer from a checkpoint: to resume its run, or only to begin from its weights."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.settings import CheckpointSettings, EnvSettings, RunSettings
from rltrain.errors import UsageError
from rltrain.models.fit import WeightsInContext, differences, shapes_of
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_lookup import FoundCheckpoint, behaviors_in, find_checkpoint
from rltrain.outputs.checkpoint_store import CheckpointStore
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.manifest import read_manifest
from rltrain.outputs.mlagents import MLAgentsCheckpoint
from rltrain.training.checkpointing.carrying import NOT_CARRIED, as_it_was, carry_over
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.off_policy import OffPolicyTrainer
from rltrain.training.trainers.scores import EvaluationRecord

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
    trainer: Trainer, start: FoundCheckpoint, run: RunSettings, store: CheckpointStore
) -> None:
    """Resume the trainer from the checkpoint or, in a new run, load the weights that fit."""
    mode = run.checkpoint_settings
    resuming = mode.resume and trainer.name in store.behaviors
    if isinstance(start.checkpoint, Checkpoint):
        _refuse_other_image_order(start.checkpoint, trainer, run, start.path)
    if not resuming:
        logger.info("Starting %s from the weights in %s.", trainer.name, start.path)
        _initialize(trainer, start)
        return
    if trainer.self_play and (rating := store.manifest.inherited_ratings.get(trainer.name)):
        trainer.self_play.start_from_rating(rating)  # unless the checkpoint has its own
    _resume(trainer, start, mode)
    if isinstance(start.checkpoint, Checkpoint):
        _note_changed_task(start.checkpoint, trainer, run.env_settings)
    if mode.inference:
        trainer.statistics.clear()
    elif isinstance(trainer, OffPolicyTrainer):
        _resume_replay(trainer, store)


def check_fresh_starts(
    new_trainers: Collection[Trainer],
    earlier: Collection[Trainer],
    run: RunSettings,
    store: CheckpointStore,
) -> None:
    """Warn of behaviours that the earlier run lacks, and refuse if one looks renamed."""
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
        if mode.resume and unclaimed:
            raise UsageError(
                f"Cannot resume: {lack}. If {unclaimed[0]!r} was renamed, change that back, or "
                f"set `init_path` to its checkpoint. If {name!r} is new, keep an entry for "
                f"{unclaimed[0]!r} under `behaviors`."
            )
        if not mode.resume and name in run.behaviors:
            raise UsageError(
                f"{lack}. Set `init_path` to the checkpoint that it should start from."
            )
        logger.warning("%s, so it starts from the beginning.", lack)


def _source(settings: CheckpointSettings) -> Path | None:
    run_id = settings.initialize_from
    return None if run_id is None else Path(settings.results_dir, run_id)


def _behaviors_in(path: Path) -> list[str]:
    folder = RunFolder(path)
    return behaviors_in(folder, read_manifest(folder))


def _refuse_other_image_order(
    saved: Checkpoint, trainer: Trainer, run: RunSettings, path: Path
) -> None:
    """The weights would load without an error, and then be applied to the wrong numbers."""
    before, now = saved.env_settings.float_image_order, run.env_settings.float_image_order
    if before != now and any(each.has_float_channels for each in trainer.spec.observations):
        raise UsageError(
            f"Cannot go on from {path}: env_settings.float_image_order was {before} and is now "
            f"{now}. Change that back."
        )


def _initialize(trainer: Trainer, start: FoundCheckpoint) -> None:
    """Take the weights as they are if nothing has changed, and else carry the networks over."""
    saved, path, _ = start
    checkpoint = _converted(saved, trainer)
    hints = trainer.settings.carry_over.sensors
    if not (hints or _differences(saved, trainer)):
        _warn_of_fresh_parts(trainer, saved, _load_what_fits(trainer, checkpoint))
        return
    logger.info("%s has changed since %s: %s.", trainer.name, path, _differences(saved, trainer))
    fresh = _load_what_fits(trainer, checkpoint, with_optimizers=False)
    if earlier := saved if isinstance(saved, Checkpoint) else as_it_was(saved, trainer):
        carry_over(trainer, earlier, path)
        fresh = {layer for layer in fresh if layer.startswith(NOT_CARRIED)}
    _warn_of_fresh_parts(trainer, saved, fresh)


def _resume(trainer: Trainer, start: FoundCheckpoint, mode: CheckpointSettings) -> None:
    saved, path, _ = start
    checkpoint = _converted(saved, trainer)
    if _differences(saved, trainer):
        raise UsageError(
            f"Cannot resume from {path}: {_differences(saved, trainer)}. Change that back, or "
            "carry the agent into a new run: in place of --resume, give "
            f"{_typed('--initialize-from', mode.run_id)} {_typed('--run-id', f'{mode.run_id}-2')}"
        )
    pool = (checkpoint.progress.get("self_play") or {}).get("pool", ())
    if any(_all_shapes(weights) != _all_shapes(trainer.policy.state_dict()) for weights, _ in pool):
        raise UsageError(f"{path} is damaged: its past opponents do not fit its policy.")
    _warn_of_fresh_parts(trainer, saved, _load_what_fits(trainer, checkpoint))
    trainer.load_state_dict(checkpoint.progress)
    logger.info(
        "Resuming %s from step %d. Its checkpoint is %s.", trainer.name, trainer.steps, path
    )


def _typed(flag: str, value: str) -> str:
    return f'{flag} "{value}"' if " " in value else f"{flag} {value}"


def _note_changed_task(saved: Checkpoint, trainer: Trainer, env: EnvSettings) -> None:
    """Say how the evaluated task has changed, since scores in another task do not compare."""

    def arguments(env: EnvSettings, settings: BehaviorSettings) -> dict[str, Any]:
        own = settings.evaluation.env_changes if settings.evaluation else {}
        evaluated = attrs.evolve(env, **own)
        return {
            "env_kwargs": dict(evaluated.env_kwargs),
            "max_episode_steps": evaluated.max_episode_steps,
            "wrappers": list(map(str, evaluated.wrappers)),
        }

    before, now = arguments(saved.env_settings, saved.settings), arguments(env, trainer.settings)
    if changes := [f"{k} was {v} and is now {now[k]}" for k, v in before.items() if v != now[k]]:
        trainer.score.set_evaluations(EvaluationRecord())
        logger.warning(
            "%s resumes in a changed task: %s. Evaluations look for the best model anew.",
            *(trainer.name, "; ".join(changes)),
        )


def _resume_replay(trainer: OffPolicyTrainer, store: CheckpointStore) -> None:
    refill = "The replay buffer fills again before updates go on."
    if not trainer.hyper.saves_replay:
        logger.info("%s does not have save_replay_buffer set. %s", trainer.name, refill)
        return
    path = store.newest_replay(trainer.name, trainer.steps)
    try:
        trainer.restore_replay(path)
    except UsageError as error:
        store.keep_unread(path)
        logger.warning("%s %s", error, refill)


def _load_what_fits(
    trainer: Trainer, checkpoint: Checkpoint, *, with_optimizers: bool = True
) -> set[str]:
    """Copy the layers whose names and shapes agree, and return the names of the others."""
    state = trainer.algorithm.state_dict()  # its tensors are the trainer's own
    wanted, offered = shapes_of(state), shapes_of(checkpoint.state)
    # A layer comes over whole or not at all, and an optimiser only with all of its weights.
    fresh = {_layer(key) for key, shape in wanted.items() if offered.get(key) != shape}
    if not with_optimizers:
        fresh |= {_layer(key) for key in wanted if not _reads_observations(key)}
    if fresh or wanted != offered or not with_optimizers:
        fresh |= {_layer(key) for key in wanted if "optimizer" in key}
    fitting = [key for key in wanted if _layer(key) not in fresh]
    # The policy comes last, since a critic may now share its body.
    for key in sorted(fitting, key=lambda key: key.startswith("policy.")):
        state[key].copy_(checkpoint.state[key])
    return fresh


def _warn_of_fresh_parts(
    trainer: Trainer, saved: Checkpoint | MLAgentsCheckpoint, fresh: Collection[str]
) -> None:
    parts = sorted({".".join(layer.split(".")[:3]) for layer in fresh})
    if isinstance(saved, MLAgentsCheckpoint):
        unknown = trainer.settings.reward_signals.keys() - saved.signals if saved.signals else ()
        parts += [f"the estimate of {signal} reward" for signal in sorted(unknown)]
        _warn_of_scrambled_images(trainer)
    if parts:
        logger.warning("These parts of %s start afresh: %s.", trainer.name, ", ".join(parts))


def _warn_of_scrambled_images(trainer: Trainer) -> None:
    for sensor in trainer.spec.observations:
        if sensor.has_float_channels:
            logger.warning(
                "ML-Agents 1.x takes the floats of the uncompressed image %r to come channel by "
                "channel. If the policy scores worse here, set env_settings.float_image_order to "
                "chw, which does the same.",
                sensor.name,
            )


def _differences(saved: Checkpoint | MLAgentsCheckpoint, trainer: Trainer) -> str:
    checkpoint = _converted(saved, trainer)
    before = WeightsInContext(checkpoint.spec, checkpoint.settings, checkpoint.state)
    now = WeightsInContext(trainer.spec, trainer.settings, trainer.algorithm.state_dict())
    return "; ".join(differences(before, now, "" if saved is checkpoint else "policy."))


def _reads_observations(key: str) -> bool:
    """Whether a weight comes before the output layers, and so is of use at any output scale."""
    return not {"preprocess", "body", "rewards"}.isdisjoint(key.split("."))


def _converted(saved: Checkpoint | MLAgentsCheckpoint, trainer: Trainer) -> Checkpoint:
    if isinstance(saved, Checkpoint):
        return saved
    return saved.to_checkpoint(trainer.spec, trainer.settings)


def _all_shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tensor.shape for key, tensor in state.items()}


def _layer(key: str) -> str:
    return key.rpartition(".")[0] or key
