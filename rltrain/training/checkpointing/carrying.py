"""Starting a trainer from an agent of another scene, network or trainer, and keeping its skill."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from torch import nn

from rltrain.algorithms.base import Algorithm, ReplayAlgorithm
from rltrain.algorithms.build import build_algorithm
from rltrain.algorithms.teaching import Teacher, Teaching
from rltrain.config.behavior import BehaviorSettings
from rltrain.errors import UsageError
from rltrain.networks.attention import ENTITY_WIDTH
from rltrain.networks.body import Encoder
from rltrain.networks.export.running import ExportedPolicy
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.policy import ActingPolicy, Policy
from rltrain.networks.preprocessing import Normalizer
from rltrain.networks.transfer.matching import SceneChange, named_like
from rltrain.networks.transfer.surgery import Misfit, Surgeon
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.mlagents import MLAgentsCheckpoint
from rltrain.specs import Array, BehaviorSpec, ObservationSpec, find_sensor
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

RAMP_UPDATES = 200  # over which the learning rates of carried networks rise from zero
NOT_CARRIED = ("rewards",)  # whose networks start afresh unless they fit as they are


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


def as_it_was(saved: MLAgentsCheckpoint, trainer: Trainer) -> Checkpoint | None:
    """A checkpoint of ML-Agents, with the sensors that it most likely had. None if none fit."""
    shapes = [sensor.shape for sensor in saved.sensors]
    ranks = [len(shape) for shape in shapes]
    vectors = saved.encoded_size - ranks.count(3) * saved.hidden_units - (2 in ranks) * ENTITY_WIDTH
    if not (sensors := _named(shapes, trainer, vectors, saved.path)):
        return None
    signals = trainer.settings.reward_signals
    settings = BehaviorSettings(trainer_type=saved.policy_type, reward_signals=signals)
    return saved.to_checkpoint(BehaviorSpec(sensors, saved.actions), settings)


def carry_over(trainer: Trainer, saved: Checkpoint, path: Path) -> None:
    """Carry each network that can compute what it did. Else the saved policy teaches."""
    own = {each.module for each in trainer.settings.own_networks}
    if foreign := [each for each in saved.settings.own_networks if each.module not in own]:
        raise UsageError(
            f"{path} needs {foreign[0].name}, which this config does not name. Name it again or, "
            "to have the earlier policy teach, set init_path to its .onnx."
        )
    old, loaded = _rebuilt(saved)
    change = _scene_change(saved.spec, trainer)
    means = _means(change, saved.progress.get("observation_means"), old.policy)
    surgeon, carried, misfits = Surgeon(change, old.policy, trainer.policy, means), [], {}
    # The policy comes last, since a critic may share its body.
    for name, network in sorted(trainer.algorithm.named_children(), key=lambda x: x[0] == "policy"):
        if name in NOT_CARRIED or not any(isinstance(x, Encoder) for x in network.modules()):
            continue
        try:
            if name not in loaded:
                raise Misfit("the checkpoint has none")
            surgeon.carry(network, old.get_submodule(name))
            carried.append(network)
        except Misfit as reason:
            misfits[name] = reason
    _carry_temperatures(trainer.algorithm, old, change)

    if "policy" not in misfits:
        trainer.start_trained(saved.steps + saved.progress.get("earlier_steps", 0))
        _protect(trainer.algorithm, carried)
    for name, cause in misfits.items():
        if not name.startswith("target"):
            logger.warning(
                "%s: The weights of its %s cannot carry over: %s.", trainer.name, name, cause
            )
    # With replay, the policy follows its critics' gradient, so new critics would lead it astray.
    if "policy" in misfits or (misfits and isinstance(trainer.algorithm, ReplayAlgorithm)):
        _begin_teaching(trainer, Teacher(old.policy, change, means))


def learn_from_model(trainer: Trainer, path: Path) -> None:
    """An `.onnx` file has no weights that can be trained, so its policy teaches."""
    logger.info("%s learns from the model %s.", trainer.name, path)
    model = ExportedPolicy(path)
    spec = model.spec
    if model.behavior is None:  # ML-Agents' models do not name their sensors
        sensors = _named([sensor.shape for sensor in spec.observations], trainer, None, path)
        spec = attrs.evolve(spec, observations=sensors or spec.observations)
    change = _scene_change(spec, trainer)
    _begin_teaching(trainer, Teacher(model, change, _means(change, None, model)))


def _named(
    shapes: Sequence[tuple[int | None, ...]], trainer: Trainer, vectors: int | None, path: Path
) -> tuple[ObservationSpec, ...]:
    """`carry_over.sensors.NAME.was` may say which sensors these are, as obs_0, obs_1 and so on."""
    present, hints = trainer.spec.observations, trainer.settings.carry_over.sensors
    said = {hint.was: find_sensor(present, name) for name, hint in hints.items() if hint.was}
    numbers = [said.get(f"obs_{n}") for n in range(len(shapes))]
    if said and None not in numbers:
        found = named_like(shapes, [present[n or 0] for n in numbers], vectors) or []
        return tuple(attrs.evolve(x, name=f"obs_{n}") for n, x in enumerate(found))
    if sensors := named_like(shapes, present, vectors):
        logger.warning(
            "%s does not name its sensors. They are taken to be %s. If that is wrong, set "
            "carry_over.sensors.NAME.was to obs_0, obs_1 and so on, for each of them.",
            *(path, ", ".join(f"{each.name} {list(each.shape)}" for each in sensors)),
        )
    return tuple(sensors or ())


def _rebuilt(saved: Checkpoint) -> tuple[Algorithm, set[str]]:
    """The saved algorithm, and the names of its networks whose weights the checkpoint holds."""
    old = build_algorithm(saved.behavior, saved.spec, saved.settings, 0, torch.device("cpu"))
    lacking = set()
    for key, tensor in old.state_dict().items():
        if key in saved.state and saved.state[key].shape == tensor.shape:
            tensor.copy_(saved.state[key])
        elif tensor.numel():
            lacking.add(key.partition(".")[0])
    if "policy" in lacking:
        raise UsageError(f"The weights of {saved.behavior!r} do not fit {saved.spec}.")
    return old, {name for name, _ in old.named_children()} - lacking


def _scene_change(old: BehaviorSpec, trainer: Trainer) -> SceneChange:
    change = SceneChange(old, trainer.spec, trainer.settings.carry_over.sensors, trainer.name)
    lists = (f"{verb}: {', '.join(words)}." for verb, words in change.described().items() if words)
    logger.info("%s: %s", trainer.name, " ".join(lists))
    return change


def _means(
    change: SceneChange, saved: Mapping[int, Any] | None, policy: ActingPolicy
) -> list[Array]:
    """What each sensor shows on average, as far as that is known. An image counts as grey."""
    means, whole = [], {x.number for x in change.sensors if x and not len(x.values.dropped)}
    for number, sensor in enumerate(change.old.observations):
        stage = policy.preprocess.stages[number] if isinstance(policy, Policy) else None
        known: Any = (
            stage.mean.numpy() if isinstance(stage, Normalizer) else (saved or {}).get(number)
        )
        usual = 0.5 * (len(sensor.shape) == 3)
        is_known = np.shape(known) == sensor.shape
        if not (is_known or number in whole):
            logger.warning(
                "The mean of %s was not saved, so what is gone of it counts as %g.",
                sensor.name,
                usual,
            )
        means.append(np.full(sensor.shape, known if is_known else usual, np.float32))
    return means


def _protect(algorithm: Algorithm, carried: Sequence[nn.Module]) -> None:
    """Keep the first updates from wrecking the carried networks.

    A good agent fills its new replay buffer with no failure to learn from. Its gradients are then
    tiny and mostly noise, which Adam follows at full speed. An anchor outweighs only those.
    """
    weights = {id(weight) for network in carried for weight in network.parameters()}
    for optimizer in (each for each in algorithm.modules() if isinstance(each, Optimizer)):
        optimizer.ramp_up(RAMP_UPDATES)
        if isinstance(algorithm, ReplayAlgorithm) and weights >= set(map(id, optimizer.weights)):
            optimizer.anchor(algorithm.settings.carry_over.anchor)


def _carry_temperatures(new: Algorithm, old: Algorithm, change: SceneChange) -> None:
    """A soft actor-critic has one for its continuous actions, and one for each branch."""
    ours, theirs = (getattr(each, "log_temperatures", None) for each in (new, old))
    if ours is not None and theirs is not None and type(new) is type(old):
        # A new branch has the source -1, and so takes the temperature of the continuous actions.
        ours.data.copy_(theirs[np.concatenate([[0], 1 + change.branches.source])])


def _begin_teaching(trainer: Trainer, teacher: Teacher) -> None:
    steps = trainer.settings.carry_over.teaching_steps
    if not trainer.settings.max_steps:
        logger.warning("%s: With max_steps 0, the earlier policy cannot teach it.", trainer.name)
    elif steps:
        trainer.teaching = Teaching(trainer.algorithm, teacher, trainer.ring, steps)
        logger.info("%s: The earlier policy teaches it for %d steps.", trainer.name, steps)
