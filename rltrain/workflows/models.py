"""The former place of `rltrain.models.rebuilt_policy`."""

from pathlib import Path
from typing import Any, NamedTuple

from rltrain.models.rebuilt_policy import SensorHints
from rltrain.models.saved_model import open_model


class Model(NamedTuple):
    checkpoint: Any
    policy: Any


def load_model(path: Path, behavior: str | None = None, hints: SensorHints | None = None) -> Model:
    rebuilt = open_model(path, behavior).rebuilt(hints)
    return Model(rebuilt.checkpoint, rebuilt.policy)
