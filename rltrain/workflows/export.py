"""Exporting a saved policy."""

import logging
from pathlib import Path

from rltrain.outputs.files import write_bytes
from rltrain.training.exporting import checked_model
from rltrain.workflows.models import SensorHints, load_model

logger = logging.getLogger(__name__)


def export(
    model: Path, output: Path, behavior: str | None = None, hints: SensorHints | None = None
) -> None:
    checkpoint, policy = load_model(model, behavior, hints)
    write_bytes(output, checked_model(checkpoint, policy))
    name, steps = checkpoint.behavior, checkpoint.progress["steps"]
    logger.info("Exported %s at step %d to %s, with %s.", name, steps, output, checkpoint.spec)
