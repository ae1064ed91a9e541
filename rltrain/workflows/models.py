"""The former place of `rltrain.models.rebuilt_policy`."""

from pathlib import Path

from rltrain.models.rebuilt_policy import RebuiltPolicy, SensorHints
from rltrain.models.saved_model import open_model


def load_model(
    path: Path, behavior: str | None = None, hints: SensorHints | None = None
) -> RebuiltPolicy:
    return open_model(path, behavior).rebuilt(hints)
