"""What the values of a sensor and of the actions stand for, as far as a spec records that."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from rltrain.specs import BehaviorSpec

_STACKED = re.compile(r"^StackingSensor_size(\d+)_")


def stem(name: str) -> str:
    """A sensor's name without the sizes that Unity writes into it."""
    return re.sub(r"^VectorSensor_size\d+", "VectorSensor", _STACKED.sub("", name))


def layout_change(old: BehaviorSpec, old_number: int, new: BehaviorSpec, number: int) -> str | None:
    """Say how a sensor's values are arranged otherwise than before, if that is known."""
    before, now = _layout(old, old_number), _layout(new, number)
    return f"held {before} and now holds {now}" if before and now and before != now else None


def _layout(spec: BehaviorSpec, number: int) -> str | None:
    """How a sensor's values are arranged, in words. None where only their count is known."""
    leaf, name = _leaf(spec, number), spec.observations[number].name
    if leaf.get("encoding") == "one_hot":
        ends = np.add(leaf["starts"], leaf["sizes"]) - 1
        ranges = (f"{first} to {last}" for first, last in zip(leaf["starts"], ends, strict=True))
        return f"whole numbers from {', '.join(ranges)}"
    if leaf.get("encoding") == "flat":
        sizes = [size for size in leaf["shape"] if size != 1]
        return f"an array of shape {sizes}" if len(sizes) > 1 else "a vector"
    if leaf.get("encoding") == "image" and spec.stacked_frames > 1:
        return "a stack of frames"
    if leaf.get("encoding") == "image":  # with its channels first, it may be an undeclared stack
        return "a single frame" if leaf["axes"][0] != 0 else None
    if found := _STACKED.match(name):
        return f"a stack of {found[1]} frames"
    return "a single frame" if spec.unity_package or name.startswith("VectorSensor_size") else None


def rows_of(spec: BehaviorSpec, number: int) -> int:
    """How many rows of equal length a vector holds: a stack's frames, or an array's first axis."""
    sensor, leaf = spec.observations[number], _leaf(spec, number)
    count = int(found[1]) if (found := _STACKED.match(sensor.name)) else 1
    if leaf.get("encoding") == "flat" and leaf["shape"][1:]:
        count = leaf["shape"][0]
    return count if count and len(sensor.shape) == 1 and sensor.shape[0] % count == 0 else 1


def is_stack(spec: BehaviorSpec, number: int) -> bool:
    """Whether a vector's rows are known to be frames, of which the newest comes last."""
    return spec.is_frame_stack or bool(_STACKED.match(spec.observations[number].name))


def row_labels(spec: BehaviorSpec, number: int) -> list[Hashable] | None:
    """What each value in a row of a vector stands for, if its space says more than their count."""
    leaf = _leaf(spec, number)
    if leaf.get("encoding") == "one_hot":
        parts = enumerate(zip(leaf["starts"], leaf["sizes"], strict=True))
        return [(part, start + n) for part, (start, size) in parts for n in range(size)]
    if leaf.get("encoding") == "flat" and leaf["shape"][2:]:
        return list(np.ndindex(*leaf["shape"][1:]))
    return None


def first_choices(spec: BehaviorSpec) -> list[int]:
    """What the environment receives for the first choice of each branch."""
    starts = [0] * len(spec.actions.branches)
    for leaf in spec.leaves("actions"):
        if leaf["source"] == "discrete":
            starts[slice(*leaf["columns"])] = leaf["starts"]
    return starts


def _leaf(spec: BehaviorSpec, number: int) -> Mapping[str, Any]:
    leaves = spec.leaves("observations")
    return leaves[number] if leaves else {}
