"""Whether saved weights fit the present network, and still mean the same there."""

from collections.abc import Mapping
from typing import Any


def shapes_of(state: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The shapes of the tensors whose names begin with `prefix`, leaving out empty tensors."""
    shapes = {key: getattr(tensor, "shape", ["no tensor"]) for key, tensor in state.items()}
    return {key: each for key, each in shapes.items() if key.startswith(prefix) and 0 not in each}
