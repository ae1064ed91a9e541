"""Starting a trainer from a checkpoint: to resume its run, or only to begin from its weights."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from rltrain.algorithms.table import ALGORITHMS
from rltrain.config.loading import to_plain
from rltrain.config.settings import CheckpointSettings, RunSettings
from rltrain.errors import UsageError
from rltrain.experience.saving import fits
from rltrain.outputs.archive import Archive
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.finding import checkpoints_in, find_checkpoint
from rltrain.outputs.mlagents import MLAgentsCheckpoint, read_any_checkpoint
from rltrain.outputs.replay_file import REPLAY, read_replay
from rltrain.training.progress import resume
from rltrain.training.storing import StoringTrainer
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)

# The settings that decide which weights there are.
STRUCTURE = re.compile(
    r"trainer_type|reward_signals\.\w+(\.use_\w+)?|behavioral_cloning"
    r"|hyperparameters\.(shared_critic|dueling|noisy|atoms|twin_critics|sub_policies|visible.*)"
    r"|hyperparameters\.normalize_rewards"
    r"|.*network_settings\.(?!deterministic|memory\.sequence_length).*"
)


def restore(trainer: Trainer, settings: CheckpointSettings, archive: Archive) -> None:
    if settings.resume and (found := archive.newest(trainer.name)):
        if trainer.self_play and (rating := archive.manifest.inherited_ratings.get(trainer.name)):
            trainer.self_play.latest.rating = rating  # unless the checkpoint has its own
        _resume(trainer, *found)
        if settings.inference:
            trainer.statistics.clear()
        elif isinstance(trainer, StoringTrainer):
            _resume_replay(trainer, archive.path(trainer.name, trainer.steps, REPLAY))
    elif path := _initial_path(trainer, settings):
        _load_what_fits(trainer, read_any_checkpoint(path), path)
        logger.info("Starting %s from the weights in %s.", trainer.name, path)


def check_fresh_starts(
    newcomers: Collection[Trainer], earlier: Collection[Trainer], run: RunSettings, archive: Archive
) -> None:
    """Speak up for behaviours that the run to go on from lacks: they are new, or were renamed."""
    mode = run.checkpoint_settings
    source = archive.folder.path if mode.resume else _source(mode)
    if not (source and (mode.resume or checkpoints_in(source))):
        return
    saved = archive.behaviors if mode.resume else list(checkpoints_in(source))
    known = {*run.behaviors, *(each.name for each in (*newcomers, *earlier))}
    for name in (each.name for each in newcomers if not each.settings.init_path):
        if name in saved:
            continue
        lack = f"{source} has no checkpoint of {name!r}"
        lack += f", only of {', '.join(map(repr, saved))}" if saved else ""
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


def _initial_path(trainer: Trainer, settings: CheckpointSettings) -> Path | None:
    source, name, path = _source(settings), trainer.name, trainer.settings.init_path
    if path:
        # A bare file name means one in that run.
        bare = Path(path).name == path and path.endswith(".pt")
        return find_checkpoint(source / name / path if source and bare else Path(path), name)
    if source and (saved := checkpoints_in(source)):
        return saved.get(name)
    return find_checkpoint(source, name) if source else None


def _resume(trainer: Trainer, saved: Checkpoint | MLAgentsCheckpoint, path: Path) -> None:
    checkpoint = _in_our_terms(saved, trainer)
    if not _fits(checkpoint, trainer, whole=saved is checkpoint):
        raise UsageError(
            f"Cannot resume from {path}: {_changes(checkpoint, trainer)}. Change that back, or "
            "start a new run with --initialize-from, which takes the weights that still fit."
        )
    pool = (checkpoint.progress.get("self_play") or {}).get("pool", ())
    if any(_all_shapes(weights) != _all_shapes(trainer.policy.state_dict()) for weights, _ in pool):
        raise UsageError(f"{path} is damaged: its past opponents do not fit its policy.")
    _load_what_fits(trainer, saved, path)
    resume(trainer, checkpoint.progress)
    logger.info("Resuming %s from step %d.", trainer.name, trainer.steps)


def _resume_replay(trainer: StoringTrainer, path: Path) -> None:
    refill = "The replay buffer fills again before updates go on."
    if not trainer.hyper.save_replay_buffer:
        logger.info("%s does not have save_replay_buffer set. %s", trainer.name, refill)
        return
    try:
        replay = read_replay(path)
        if not fits(trainer.ring, replay):
            raise UsageError(f"{path} does not fit {trainer.name}.")
        trainer.load_replay(replay)
    except UsageError as error:
        logger.warning("%s %s", error, refill)


def _load_what_fits(trainer: Trainer, saved: Checkpoint | MLAgentsCheckpoint, path: Path) -> None:
    checkpoint, name = _in_our_terms(saved, trainer), trainer.name
    state = trainer.algorithm.state_dict()  # its tensors are the trainer's own
    wanted, offered = shapes_of(state), shapes_of(checkpoint.state)
    # A layer comes over whole or not at all, and an optimiser only with all of its weights.
    fresh = {_layer(key) for key, shape in wanted.items() if offered.get(key) != shape}
    if wanted != offered:
        fresh |= {_layer(key) for key in wanted if "optimizer" in key}
    fitting = [key for key in wanted if _layer(key) not in fresh]
    # The policy comes last, since a critic may now share its body.
    for key in sorted(fitting, key=lambda key: key.startswith("policy.")):
        state[key].copy_(checkpoint.state[key])

    if not _fits(checkpoint, trainer, whole=saved is checkpoint):
        logger.warning("%s does not fit %s in full: %s.", path, name, _changes(checkpoint, trainer))
    parts = sorted({".".join(layer.split(".")[:3]) for layer in fresh})
    if isinstance(saved, MLAgentsCheckpoint):
        unknown = trainer.settings.reward_signals.keys() - saved.signals if saved.signals else ()
        parts += [f"the estimate of {signal} reward" for signal in sorted(unknown)]
        _warn_of_scrambled_images(trainer)
    if parts:
        logger.warning("These parts of %s start afresh: %s.", name, ", ".join(parts))


def _warn_of_scrambled_images(trainer: Trainer) -> None:
    for sensor in trainer.spec.observations:
        if len(sensor.shape) == 3 and sensor.shape[0] > 1 and sensor.dtype == "float32":
            logger.warning(
                "ML-Agents 1.x takes the floats of the uncompressed image %r to come channel by "
                "channel. If the policy scores worse here, set env_settings.float_image_order to "
                "chw, which does the same.",
                sensor.name,
            )


def _fits(checkpoint: Checkpoint, trainer: Trainer, whole: bool) -> bool:
    """As a `whole`, or in its policy, which is all that can be asked of ML-Agents' files."""
    states, prefix = (checkpoint.state, trainer.algorithm.state_dict()), "" if whole else "policy."
    before, now = (shapes_of(state, prefix) for state in states)
    activations = {each.settings.network_settings.activation for each in (checkpoint, trainer)}
    # PPO's and A2C's weights have the same shapes, and mean different things.
    kinds = {ALGORITHMS.get(each.settings.trainer_type) for each in (checkpoint, trainer)}
    alike = len(activations) == 1 and (len(kinds) == 1 or not whole)
    return checkpoint.spec == trainer.spec and before == now and alike


def _in_our_terms(saved: Checkpoint | MLAgentsCheckpoint, trainer: Trainer) -> Checkpoint:
    if isinstance(saved, Checkpoint):
        return saved
    return saved.to_checkpoint(trainer.spec, trainer.settings)


def shapes_of(state: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Of the tensors whose names begin with `prefix`, bar the empty ones of absent actions."""
    shapes = {key: getattr(tensor, "shape", ["no tensor"]) for key, tensor in state.items()}
    return {key: each for key, each in shapes.items() if key.startswith(prefix) and 0 not in each}


def _all_shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tensor.shape for key, tensor in state.items()}


def _layer(key: str) -> str:
    return key.rpartition(".")[0] or key


def _changes(checkpoint: Checkpoint, trainer: Trainer) -> str:
    before, now = (dict(_dotted(to_plain(each.settings))) for each in (checkpoint, trainer))
    changed = [key for key in before | now if before.get(key, "off") != now.get(key, "off")]
    changes = [
        f"{key} was {before.get(key, 'off')} and is now {now.get(key, 'off')}"
        for key in changed
        if STRUCTURE.fullmatch(key) and key.rpartition(".")[0] not in changed
    ]
    if str(checkpoint.spec) != str(trainer.spec):
        changes.append(f"the agents had {checkpoint.spec} and now have {trainer.spec}")
    elif checkpoint.spec != trainer.spec:
        changes.append("a sensor's compression changed, or whether it is a goal")
    return "; ".join(changes) or "the observations had other shapes"


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        is_switch = value is None or isinstance(value, bool | Mapping)
        yield prefix + key, ("on" if value else "off") if is_switch else value
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
