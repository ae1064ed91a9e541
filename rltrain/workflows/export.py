"""Exporting a saved policy."""

import logging
from collections.abc import Collection
from pathlib import Path

from rltrain.models.export import checked_model, list_form
from rltrain.models.rebuilt_policy import SensorHints
from rltrain.models.saved_model import open_model
from rltrain.outputs.files import write_bytes

logger = logging.getLogger(__name__)


def export(
    model: Path,
    output: Path,
    behavior: str | None = None,
    hints: SensorHints | None = None,
    unity_package: int | None = None,  # the major version, in place of the one that the run knows
    imports: Collection[str] = (),
) -> None:
    checkpoint, policy = open_model(model, behavior, imports).rebuilt(hints)
    list_form(checkpoint, unity_package)  # a missing flag is no failure of the export
    write_bytes(output, checked_model(checkpoint, policy, unity_package=unity_package))
    name, steps = checkpoint.behavior, checkpoint.progress["steps"]
    logger.info("Exported %s at step %d to %s, with %s.", name, steps, output, checkpoint.spec)
