"""Exporting a saved policy."""

import logging
from pathlib import Path

from rltrain.config.behavior import BehaviorSettings
from rltrain.errors import UsageError
from rltrain.outputs.files import write_bytes
from rltrain.outputs.finding import find_checkpoint
from rltrain.outputs.mlagents import MLAgentsCheckpoint, read_any_checkpoint
from rltrain.specs import BehaviorSpec, ObservationSpec
from rltrain.training.exporting import checked_model
from rltrain.workflows.models import Model, SensorHints, load_model, policy_of

logger = logging.getLogger(__name__)


def export(
    model: Path,
    output: Path,
    behavior: str | None = None,
    hints: SensorHints | None = None,
    unity_package: int | None = None,  # the major version, in place of the one that the run knows
) -> None:
    checkpoint, policy = _load(find_checkpoint(model, behavior), hints or SensorHints())
    write_bytes(output, checked_model(checkpoint, policy, unity_package=unity_package))
    name, steps = checkpoint.behavior, checkpoint.progress["steps"]
    logger.info("Exported %s at step %d to %s, with %s.", name, steps, output, checkpoint.spec)


def _load(path: Path, hints: SensorHints) -> Model:
    """As `load_model`. But where a file does not even count its sensors, the hints list them."""
    saved = read_any_checkpoint(path)
    if not (isinstance(saved, MLAgentsCheckpoint) and saved.joined_size):
        return load_model(path, hints=hints)
    joined = (
        f"{path} comes from ML-Agents 0.23 or earlier, which joined all vector sensors into one "
        f"of {saved.joined_size} numbers."
    )
    fix = "give --shape for every sensor, numbered from 0 in the order of the sensors' names."
    if all(len(shape) != 1 for shape in hints.shapes.values()):
        model = load_model(path, hints=hints)
        logger.warning(
            "%s The model takes it as one sensor, after any images. If the agents have several, "
            "or another order, %s",
            *(joined, fix),
        )
        return model
    sensors = tuple(ObservationSpec(f"obs_{n}", hints.shapes[n]) for n in sorted(hints.shapes))
    spec = BehaviorSpec(sensors, saved.actions)
    misfit = UsageError(f"{joined} Its weights do not fit the shapes that were given: {fix}")
    if max(hints.shapes) >= len(sensors):
        raise misfit
    try:
        policy = policy_of(saved, path, spec)
    except UsageError as error:
        raise misfit from error
    return Model(saved.to_checkpoint(spec, BehaviorSettings()), policy)
