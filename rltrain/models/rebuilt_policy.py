"""Rebuilding the torch policy of a checkpoint, ours or ML-Agents', without its environment."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from attrs import Factory, evolve, frozen

from rltrain.algorithms.base import Algorithm
from rltrain.algorithms.build import build_algorithm
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.variables import with_variables
from rltrain.errors import UsageError
from rltrain.models.fit import shapes_of
from rltrain.networks.policy import Policy
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.mlagents import MLAgentsCheckpoint
from rltrain.specs import BehaviorSpec, ObservationSpec

logger = logging.getLogger(__name__)

LIST_EVERY_SENSOR = (
    "give --shape for every sensor, numbered from 0 in the order of the sensors' names."
)
AXES = {1: ["SIZE"], 2: ["ENTITIES", "FEATURES"], 3: ["CHANNELS", "HEIGHT", "WIDTH"]}


class RebuiltPolicy(NamedTuple):
    """A checkpoint, and its algorithm. Only the policy has been given its saved weights."""

    checkpoint: Checkpoint
    algorithm: Algorithm

    @property
    def policy(self) -> Policy:
        return self.algorithm.policy


@frozen
class SensorHints:
    """The shapes and goal sensors that ML-Agents' checkpoints do not record, by sensor number."""

    shapes: Mapping[int, tuple[int, ...]] = Factory(dict)
    goals: Collection[int] = ()


def rebuild_policy(
    saved: Checkpoint | MLAgentsCheckpoint, path: Path, sensors: BehaviorSpec | SensorHints | None
) -> RebuiltPolicy:
    """An environment's spec, or the user's hints, supply what ML-Agents' files leave out."""
    if isinstance(saved, Checkpoint):
        if isinstance(sensors, SensorHints) and sensors != SensorHints():
            raise UsageError(f"{path} records its sensors itself. Leave out --shape and --goal.")
        checkpoint, fix = saved, "The file is damaged"
    elif isinstance(sensors, BehaviorSpec):
        checkpoint, fix = _converted(saved, sensors), "Check --env"
    else:
        spec = _deduce_spec(saved, sensors or SensorHints())
        checkpoint, fix = _converted(saved, spec), "Check --shape and --goal"
    return RebuiltPolicy(checkpoint, _algorithm(checkpoint, path, fix))


def with_network_variables(saved: Checkpoint, allowed: Collection[str]) -> Checkpoint:
    """Fill in the variables that its networks name. Those of its evaluations need not be set."""
    settings = with_variables(evolve(saved.settings, evaluation=None), allowed)
    return evolve(saved, settings=evolve(settings, evaluation=saved.settings.evaluation))


def _converted(saved: MLAgentsCheckpoint, spec: BehaviorSpec) -> Checkpoint:
    return saved.to_checkpoint(spec, BehaviorSettings(trainer_type=saved.policy_type))


def _algorithm(checkpoint: Checkpoint, path: Path, fix: str) -> Algorithm:
    name, spec, settings = checkpoint.behavior, checkpoint.spec, checkpoint.settings
    algorithm = build_algorithm(name, spec, settings, 0, torch.device("cpu"))
    state = algorithm.policy.state_dict(prefix="policy.")
    if shapes_of(state) != shapes_of(checkpoint.state, "policy."):
        raise UsageError(f"The weights in {path} do not fit {spec}. {fix}.")
    for key in shapes_of(state):
        state[key].copy_(checkpoint.state[key])
    return algorithm


def _deduce_spec(saved: MLAgentsCheckpoint, hints: SensorHints) -> BehaviorSpec:
    if saved.joined_size:
        if any(len(shape) == 1 for shape in hints.shapes.values()):
            return _listed_spec(saved, hints)
        logger.warning(
            "%s The model takes it as one sensor, after any images. If the agents have several, "
            "or another order, %s",
            *(_joined_sensors(saved), LIST_EVERY_SENSOR),
        )
    count = len(saved.sensors)
    if any(number >= count for number in (*hints.shapes, *hints.goals)):
        raise UsageError(f"{saved.path} has only the sensors 0 to {count - 1}.")
    shapes = [hints.shapes.get(n, sensor.shape) for n, sensor in enumerate(saved.sensors)]

    # A lone vector of unknown size fills what the other sensors leave of the first layer.
    vectors = [shape[0] for shape in shapes if len(shape) == 1]
    if vectors.count(None) == 1:
        rest = saved.vector_size - sum(filter(None, vectors))
        shapes[shapes.index((None,))] = (max(0, rest),)

    flags = [
        f"--shape {n}=" + "x".join(_named_where_unknown(shape))
        for n, shape in enumerate(shapes)
        if None in shape
    ]
    if saved.goal_size and not hints.goals:
        flags.append("--goal NUMBER (for each sensor that is a goal)")
    if flags:
        raise UsageError(
            f"ML-Agents does not record all shapes of observations in {saved.path}. Add "
            f"{' '.join(flags)}. `rltrain inspect` shows them in any .onnx of this behavior."
        )
    sensors = (
        ObservationSpec(f"obs_{n}", tuple(size or 0 for size in shape), is_goal=n in hints.goals)
        for n, shape in enumerate(shapes)
    )
    return BehaviorSpec(tuple(sensors), saved.actions)


def _listed_spec(saved: MLAgentsCheckpoint, hints: SensorHints) -> BehaviorSpec:
    """Make the spec from the hints alone, for a file that does not count its sensors."""
    sensors = tuple(ObservationSpec(f"obs_{n}", hints.shapes[n]) for n in sorted(hints.shapes))
    vectors = sum(each.shape[0] for each in sensors if len(each.shape) == 1)
    if max(hints.shapes) >= len(sensors) or vectors != saved.joined_size:
        raise UsageError(
            f"{_joined_sensors(saved)} Its weights do not fit the shapes that were given: "
            + LIST_EVERY_SENSOR
        )
    return BehaviorSpec(sensors, saved.actions)


def _joined_sensors(saved: MLAgentsCheckpoint) -> str:
    return (
        f"{saved.path} comes from ML-Agents 0.23 or earlier, which joined all vector sensors into "
        f"one of {saved.joined_size} numbers."
    )


def _named_where_unknown(shape: tuple[int | None, ...]) -> list[str]:
    return [str(size or axis) for size, axis in zip(shape, AXES[len(shape)], strict=True)]
