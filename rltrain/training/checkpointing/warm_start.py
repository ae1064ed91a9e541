"""Starting a trainer from an earlier agent, perhaps of another scene, network or trainer.

The new policy computes what the earlier one did, or is taught by it, or the run is refused.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from torch import Tensor, nn

from rltrain.algorithms.base import Algorithm, ReplayAlgorithm
from rltrain.config.behavior import BehaviorSettings, SensorChange
from rltrain.config.sensor_names import sensor_number
from rltrain.environments.unity.image_order import mlagents_order_conflict, order_conflict
from rltrain.errors import UsageError
from rltrain.models.fit import WeightsInContext, differences, scene_differences, shapes_of
from rltrain.models.saved_model import open_model
from rltrain.networks.body import Encoder
from rltrain.networks.policy import ActingPolicy, Policy
from rltrain.networks.preprocessing import Normalizer
from rltrain.networks.transfer.scene_change import SceneChange, earlier_shape, named_like
from rltrain.networks.transfer.surgery import Misfit, Surgeon
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.mlagents import MLAgentsCheckpoint
from rltrain.specs import Array, BehaviorSpec, ObservationSpec
from rltrain.training.checkpointing.teachers import begin_teaching, earlier_algorithm
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

RAMP_UPDATES = 200  # over which the learning rates of carried networks rise from zero
REWARD_MODELS = "rewards"  # their name in an algorithm's state


def with_memory_as_saved(
    settings: BehaviorSettings, saved: Checkpoint | MLAgentsCheckpoint, *, resuming: bool
) -> BehaviorSettings:
    """Memory that is added to a trained agent gets a skip connection, and then keeps it."""
    network = settings.network_settings
    if isinstance(saved, Checkpoint):
        before = saved.settings.network_settings.memory
        had_memory, had_skip = bool(before), bool(before and before.skip_connection)
    else:
        had_memory, had_skip = bool(saved.memory_size), False
    if not (network.memory and (had_skip or not (had_memory or resuming))):
        return settings
    memory = attrs.evolve(network.memory, skip_connection=True)
    return attrs.evolve(settings, network_settings=attrs.evolve(network, memory=memory))


def warm_start(trainer: Trainer, saved: Checkpoint | MLAgentsCheckpoint, path: Path) -> None:
    """Take the weights as they are if nothing has changed, and else carry the networks over."""
    logger.info("Starting %s from the weights in %s.", trainer.name, path)
    if changes := changes_since(saved, trainer):
        logger.info("%s has changed since %s: %s.", trainer.name, path, changes)
    if changes or trainer.settings.carry_over.sensors:
        carried = _carry_over(trainer, saved, path)
    else:
        carried = load_unchanged(trainer, saved, path)
    checkpoint = converted(saved, trainer)
    if isinstance(saved, Checkpoint) and not trainer.settings.max_steps:
        trainer.actor.inherit_masks(saved.spec)  # it never trains, so its model is the earlier one
    trained_steps = checkpoint.steps + checkpoint.progress.get("earlier_steps", 0)
    if "policy" in carried and trained_steps:
        trainer.start_trained(trained_steps)
        _protect(trainer.algorithm, carried)


def learn_from_model(trainer: Trainer, path: Path) -> None:
    """An `.onnx` file has no weights that can be trained, so its policy teaches."""
    logger.info("%s learns from the model %s.", trainer.name, path)
    _require_training(trainer, f"{path} has no weights to take over. Set init_path to its .pt")
    model = open_model(path)
    policy = model.policy()
    if model.spec:
        spec, conflict = model.spec, order_conflict(model.spec, model.image_order, trainer.spec)
    else:
        shapes = [sensor.shape for sensor in policy.spec.observations]
        spec = attrs.evolve(policy.spec, observations=_named(shapes, trainer, None, path))
        conflict = mlagents_order_conflict(trainer.spec)
    if conflict:
        raise UsageError(f"Cannot learn from {path}: {conflict}.")
    change = _scene_change(spec, trainer)
    begin_teaching(trainer, model, spec, _means(change, None, policy), path)


def changes_since(saved: Checkpoint | MLAgentsCheckpoint, trainer: Trainer) -> str:
    """Why the saved weights do not fit the trainer. Of ML-Agents' weights, only the policy must."""
    checkpoint = converted(saved, trainer)
    before = WeightsInContext(checkpoint.spec, checkpoint.settings, checkpoint.state)
    now = WeightsInContext(trainer.spec, trainer.settings, trainer.algorithm.state_dict())
    compared = "" if isinstance(saved, Checkpoint) else "policy."
    return "; ".join(differences(before, now, compared))


def converted(saved: Checkpoint | MLAgentsCheckpoint, trainer: Trainer) -> Checkpoint:
    if isinstance(saved, Checkpoint):
        return saved
    return saved.to_checkpoint(trainer.spec, trainer.settings)


def load_unchanged(
    trainer: Trainer, saved: Checkpoint | MLAgentsCheckpoint, path: Path
) -> Collection[str]:
    """Load weights that fit, and return the names of the networks that were saved whole."""
    checkpoint, networks = converted(saved, trainer), _networks(trainer.algorithm)
    fresh = _load_layers(trainer.algorithm, checkpoint.state)
    _warn_of_fresh_parts(trainer, saved, fresh)
    loaded = networks.keys() - {layer.partition(".")[0] for layer in fresh}
    if _needs_teacher(trainer, loaded):
        change = SceneChange(trainer.spec, trainer.spec, {}, trainer.name)
        begin_teaching(
            trainer, checkpoint, trainer.spec, _means(change, None, trainer.policy), path
        )
    return loaded


def _carry_over(
    trainer: Trainer, saved: Checkpoint | MLAgentsCheckpoint, path: Path
) -> Collection[str]:
    """Fill each network so that it computes what the saved one did, where that is possible.

    Return the names of the networks that were filled so.
    """
    earlier = saved if isinstance(saved, Checkpoint) else _with_named_sensors(saved, trainer)
    old, new = earlier_algorithm(earlier, trainer, path), trainer.algorithm
    unsaved = {layer.partition(".")[0] for layer in _load_layers(old, earlier.state)}
    change = _scene_change(earlier.spec, trainer)
    means = _means(change, earlier.progress.get("observation_means"), old.policy)
    fresh = _load_starting_values(trainer, earlier)
    models = [x for x in fresh if x.startswith(REWARD_MODELS) and "optimizer" not in x]
    _warn_of_fresh_parts(trainer, saved, models)

    surgeon, misfits = Surgeon(change, old.policy, new.policy, means), {}
    for name, network in _networks(new).items():
        try:
            if name in unsaved or not hasattr(old, name):
                raise Misfit("the checkpoint has none")
            surgeon.carry(network, old.get_submodule(name))
        except Misfit as error:
            misfits[name] = error
    _carry_temperatures(new, old, change)

    if "policy" in misfits:
        cause = f"the policy in {path} cannot carry over: {misfits['policy']}"
        _require_training(trainer, f"{cause}. Change that back")
    for name, reason in misfits.items():
        if not name.startswith("target"):
            logger.warning(
                "%s: The weights of its %s cannot carry over: %s.", trainer.name, name, reason
            )
    carried = _networks(new).keys() - misfits.keys()
    if _needs_teacher(trainer, carried):
        begin_teaching(trainer, earlier, earlier.spec, means, path)
    return carried


def _networks(algorithm: Algorithm) -> dict[str, nn.Module]:
    """Its policy, critics and targets. The policy comes last, since a critic may share its body."""
    children = sorted(algorithm.named_children(), key=lambda child: child[0] == "policy")
    return {
        name: child
        for name, child in children
        if name != REWARD_MODELS and any(isinstance(x, Encoder) for x in child.modules())
    }


def _needs_teacher(trainer: Trainer, carried: Collection[str]) -> bool:
    """With replay, the policy follows its critics' gradient, so new critics would mislead it."""
    is_replay = isinstance(trainer.algorithm, ReplayAlgorithm)
    needed = _networks(trainer.algorithm) if is_replay else ["policy"]
    return any(name not in carried for name in needed)


def _require_training(trainer: Trainer, cause_and_fix: str) -> None:
    """Refuse a behaviour whose policy has yet to be taught, if it is never going to learn."""
    if not (trainer.learning and trainer.settings.max_steps):
        mode = "With max_steps 0" if trainer.learning else "Under --inference"
        raise UsageError(
            f"{mode}, {trainer.name} would play untrained, since {cause_and_fix}, or train it "
            "first, so that the earlier policy can teach it."
        )


def _load_layers(
    algorithm: Algorithm,
    saved: Mapping[str, Tensor],
    allows: Callable[[str], bool] = lambda key: True,
) -> set[str]:
    """Copy the layers whose names and shapes agree, and return the names of the others.

    A layer comes over whole or not at all, and an optimiser only if everything else does.
    """
    state = algorithm.state_dict()  # its tensors are the algorithm's own
    wanted, offered = shapes_of(state), shapes_of(saved)
    fresh = {_layer(key) for key in wanted if offered.get(key) != wanted[key] or not allows(key)}
    if fresh or wanted != offered:
        fresh |= {_layer(key) for key in wanted if "optimizer" in key}
    fitting = [key for key in wanted if _layer(key) not in fresh]
    # The policy comes last, since a critic may share its body.
    for key in sorted(fitting, key=lambda key: key.startswith("policy.")):
        state[key].copy_(saved[key])
    return fresh


def _load_starting_values(trainer: Trainer, saved: Checkpoint) -> set[str]:
    """Load what is of use even to a network that cannot carry over. Return the layers left out.

    The scales of rewards and values are of use. In an unchanged scene, so are the normalisers, the
    bodies and the reward models.
    """
    networks = {*_networks(trainer.algorithm), REWARD_MODELS}
    is_same_scene = not scene_differences(saved.spec, trainer.spec)

    def is_of_use(key: str) -> bool:
        parts = key.split(".")
        reads_observations = not {"preprocess", "body", REWARD_MODELS}.isdisjoint(parts)
        return parts[0] not in networks or (is_same_scene and reads_observations)

    return _load_layers(trainer.algorithm, saved.state, is_of_use)


def _layer(key: str) -> str:
    return key.rpartition(".")[0] or key


def _warn_of_fresh_parts(
    trainer: Trainer, saved: Checkpoint | MLAgentsCheckpoint, fresh: Collection[str]
) -> None:
    parts = sorted({".".join(layer.split(".")[:3]) for layer in fresh})
    if isinstance(saved, MLAgentsCheckpoint) and saved.signals:
        unknown = trainer.settings.reward_signals.keys() - saved.signals
        parts += [f"the estimate of {signal} reward" for signal in sorted(unknown)]
    if parts:
        logger.warning("These parts of %s start afresh: %s.", trainer.name, ", ".join(parts))


def _with_named_sensors(saved: MLAgentsCheckpoint, trainer: Trainer) -> Checkpoint:
    shapes = [sensor.shape for sensor in saved.sensors]
    sensors = _named(shapes, trainer, saved.vector_size, saved.path)
    signals = trainer.settings.reward_signals
    settings = BehaviorSettings(trainer_type=saved.policy_type, reward_signals=signals)
    return saved.to_checkpoint(BehaviorSpec(sensors, saved.actions), settings)


def _named(
    shapes: Sequence[tuple[int | None, ...]], trainer: Trainer, vectors: int | None, path: Path
) -> tuple[ObservationSpec, ...]:
    """The sensors of a file of ML-Agents, which gives only some of their sizes.

    `carry_over.sensors.NAME.was` may say which they are, as obs_0, obs_1 and so on.
    """
    spec = trainer.spec
    hints = {
        sensor_number(spec.observations, name, "carry_over.sensors"): hint
        for name, hint in trainer.settings.carry_over.sensors.items()
    }
    candidates = [
        attrs.evolve(sensor, shape=earlier_shape(spec, n, hints.get(n, SensorChange())))
        for n, sensor in enumerate(spec.observations)
    ]
    names = [f"obs_{n}" for n in range(len(shapes))]
    said = {
        hint.was: attrs.evolve(candidates[n], name=hint.was)
        for n, hint in hints.items()
        if hint.was
    }
    if said.keys() == set(names):
        candidates = [said[name] for name in names]
    if not (sensors := named_like(shapes, candidates, vectors)):
        sizes = ", ".join(str([size or "?" for size in shape]) for shape in shapes)
        total = f" and {vectors} values in all vectors" if vectors else ""
        present = ", ".join(f"{each.name} {list(each.shape)}" for each in spec.observations)
        raise UsageError(
            f"{path} does not name its sensors, which have the shapes {sizes}{total}, and the "
            f"scene's do not tell which is which: {present}. Under carry_over.sensors, give each "
            "earlier sensor `was: obs_0`, `was: obs_1` and so on, and one whose size has changed "
            "its `inserted` or `removed` places."
        )
    logger.info(
        "%s does not name its sensors. They are taken to be %s.",
        *(path, ", ".join(f"{each.name} {list(each.shape)}" for each in sensors)),
    )
    return tuple(sensors)


def _scene_change(old: BehaviorSpec, trainer: Trainer) -> SceneChange:
    change = SceneChange(old, trainer.spec, trainer.settings.carry_over.sensors, trainer.name)
    lists = (f"{verb}: {', '.join(words)}." for verb, words in change.described().items() if words)
    logger.info("%s: %s", trainer.name, " ".join([*lists, *change.assumptions]))
    return change


def _means(
    change: SceneChange, saved: Mapping[int, Any] | None, policy: ActingPolicy
) -> list[Array]:
    """What each sensor shows on average, as far as that is known. An image counts as grey."""
    means = []
    kept_whole = {x.number for x in change.sensors if x and not len(x.values.dropped)}
    for number, sensor in enumerate(change.old.observations):
        stage = policy.preprocess.stages[number] if isinstance(policy, Policy) else None
        known: Any = (
            stage.mean.numpy() if isinstance(stage, Normalizer) else (saved or {}).get(number)
        )
        usual = 0.5 if len(sensor.shape) == 3 else 0.0
        is_known = np.shape(known) == sensor.shape
        if not (is_known or number in kept_whole):
            logger.warning(
                "The mean of %s was not saved, so its removed values count as %g.",
                sensor.name,
                usual,
            )
        means.append(np.full(sensor.shape, known if is_known else usual, np.float32))
    return means


def _protect(algorithm: Algorithm, carried: Collection[str]) -> None:
    """Keep the first updates from wrecking the carried networks.

    A good agent fills its new replay buffer with no failure to learn from. Its gradients are then
    tiny and mostly noise, which Adam follows at full speed. An anchor outweighs only those.
    """
    weights = {
        id(weight) for name in carried for weight in algorithm.get_submodule(name).parameters()
    }
    for optimizer in algorithm.named_optimizers().values():
        optimizer.ramp_up(RAMP_UPDATES)
        if isinstance(algorithm, ReplayAlgorithm) and weights >= set(map(id, optimizer.weights)):
            optimizer.anchor(algorithm.settings.carry_over.anchor)


def _carry_temperatures(new: Algorithm, old: Algorithm, change: SceneChange) -> None:
    """A soft actor-critic has one for its continuous actions, and one for each branch."""
    ours, theirs = (getattr(each, "log_temperatures", None) for each in (new, old))
    if ours is not None and theirs is not None and type(new) is type(old):
        # A new branch has the source -1, and so takes the temperature of the continuous actions.
        ours.data.copy_(theirs[np.concatenate([[0], 1 + change.branches.source])])
