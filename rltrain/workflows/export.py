"""Exporting a saved policy."""

import logging
from collections.abc import Collection
from pathlib import Path

from rltrain.outputs.files import write_bytes
from rltrain.training.checkpointing.exporting import checked_model
from rltrain.workflows.models import SensorHints, load_model

logger = logging.getLogger(__name__)


def export(
    model: Path,
    output: Path,
    behavior: str | None = None,
    hints: SensorHints | None = None,
    unity_package: int | None = None,  # the major version, in place of the one that the run knows
    imports: Collection[str] = (),
) -> None:
    checkpoint, policy = load_model(model, behavior, hints, imports)
    write_bytes(output, checked_model(checkpoint, policy, unity_package=unity_package))
    name, steps = checkpoint.behavior, checkpoint.progress["steps"]
    logger.info("Exported %s at step %d to %s, with %s.", name, steps, output, checkpoint.spec)
