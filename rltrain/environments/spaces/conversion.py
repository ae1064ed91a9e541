"""Converts between Gymnasium's spaces and rltrain's observations and actions, a batch at a time.

A nested space is a list of leaves, each found by a path of keys and positions. Leaves are plain
data, so an exported model can carry the very description that training used.
"""

from __future__ import annotations  # older Gymnasium's spaces take no type arguments

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple

from rltrain import formats
from rltrain.config.settings import EnvSettings
from rltrain.environments.spaces.leaves import (
    Countable,
    Keys,
    Leaf,
    children_of,
    choices_of,
    leaf_name,
    leaves_of,
)
from rltrain.environments.spaces.masks import MASK_KEY
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions, ActionSpec, Array, BehaviorSpec, ObservationSpec

DEFAULT_SETTINGS = EnvSettings()
SMALLEST_IMAGE_SIDE = 5
LARGEST_BOUND = 1e15  # beyond it, a bound such as the largest float32 stands for infinity
# Floats in a uint8 image lose their fractions. Until one is this large, they may run from 0 to 1,
# and the image would be erased.
LEAST_BRIGHTNESS = 16

Writer: TypeAlias = Callable[[Actions], list[Any]]


class OutsideSpace(RunError):
    """An observation that its space does not hold. The arguments are the cause and the space."""

    def __str__(self) -> str:
        cause, space = self.args
        fix = "Make `reset` and `step` return what the observation space declares"
        return f"{cause}. {fix}: {space}."


def cause_of(error: Exception) -> str:
    """The error's message, without a final full stop or the advice to an environment's author."""
    return error.args[0] if isinstance(error, OutsideSpace) else str(error).rstrip(".")


class Spaces:
    """One behaviour's observation and action spaces, with the spec that they amount to.

    `owner` names the environment in messages. `settings` say how bytes and masks are read,
    and `facts` go into the spec's metadata.
    """

    actions: Writer  # gives a member of the action space for each row

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        owner: str,
        settings: EnvSettings = DEFAULT_SETTINGS,
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        self.action_space = action_space
        mask_space = None
        if settings.action_masks and isinstance(observation_space, Dict):
            mask_space = observation_space.spaces.get(MASK_KEY)
        self._sensors = [
            _Sensor(path, leaf, owner, settings.uint8_observations == "codes")
            for path, leaf in leaves_of(observation_space, f"{owner}: observation")
            if mask_space is None or path[:1] != (MASK_KEY,)
        ]
        if not self._sensors:
            raise UsageError(f"{owner} observes nothing but its {MASK_KEY}. Add an observation.")

        controls: list[_Range | _Choice] = []
        continuous_size = 0
        branches: list[int] = []
        for path, leaf in leaves_of(action_space, f"{owner}: action"):
            if isinstance(leaf, Box):
                controls.append(_Range(path, leaf, continuous_size, owner, settings.action_bounds))
                continuous_size += leaf.low.size
            else:
                controls.append(_Choice(path, leaf, len(branches)))
                branches += choices_of(leaf)[1].tolist()

        self._controls, self.actions = controls, _nest(action_space, iter(controls))

        metadata = {
            "version": formats.SPACE_MAP.version,
            "observations": [sensor.describe() for sensor in self._sensors],
            "actions": [control.describe() for control in controls],
        }
        if mask_space is not None:
            metadata["observed_mask"] = _describe_array(mask_space)
        self.spec = BehaviorSpec(
            tuple(sensor.spec for sensor in self._sensors),
            ActionSpec(continuous_size, tuple(branches)),
            {"gymnasium": metadata, **(facts or {})},
        )

    def observations(self, batch: Sequence[Any]) -> tuple[Array, ...]:
        """A new array [B, *shape] for each sensor."""
        return tuple([sensor.read(batch) for sensor in self._sensors])

    def batched_observations(self, batch: Any) -> tuple[Array, ...]:
        """As `observations`, for a batch in a vector's form: arrays within dicts and tuples."""
        return tuple([sensor.read(batch, is_batched=True) for sensor in self._sensors])

    def batched_actions(self, actions: Actions) -> Any:
        """As `actions`, in a vector's form."""
        return _stacked(self.action_space, self.actions(actions))

    def read_actions(self, batch: Any) -> Actions:
        """The inverse of `batched_actions`. Raises LookupError or ValueError for another form.

        The values are neither clipped nor rounded.
        """
        parts = [(type(each), each.read(batch)) for each in self._controls]
        nothing = Actions.zeros(ActionSpec(), len(parts[0][1]))
        continuous = np.hstack([nothing.continuous, *(x for kind, x in parts if kind is _Range)])
        discrete = np.hstack([nothing.discrete, *(x for kind, x in parts if kind is _Choice)])
        return Actions(continuous.astype(np.float32), discrete)


class _Sensor:
    """One leaf of an observation space."""

    def __init__(self, path: Keys, space: Leaf, owner: str, holds_codes: bool) -> None:
        self._path, self._space, self._owner = path, space, owner
        self._shape: tuple[int, ...] = space.shape or ()
        self._encoding: Literal["flat", "one_hot", "image"] = "flat"
        name = leaf_name("observation", path)
        self.spec = ObservationSpec(name, (math.prod(self._shape),))
        if isinstance(space, Discrete | MultiDiscrete):
            self._encoding = "one_hot"
            self._starts, self._sizes = choices_of(space)
            self._offsets = np.cumsum(self._sizes) - self._sizes
            self.spec = ObservationSpec(name, (int(self._sizes.sum()),))
        elif isinstance(space, Box) and (axes := _image_axes(space)):
            self._encoding, self._axes = "image", axes
            *channels, height, width = (self._shape[axis] for axis in axes)
            shape = (math.prod(channels), height, width)
            is_pixels = _is_pixels(space) and not holds_codes
            self.spec = ObservationSpec(name, shape, "uint8" if is_pixels else "float32")
        self._dtype = np.dtype(np.int64 if self._encoding == "one_hot" else self.spec.dtype)
        self._is_whole, self._brightest = self._dtype.kind != "f", 0.0
        if isinstance(space, Box) and _is_too_fine_for_float32(space):
            raise UsageError(
                f"{owner}: {name} varies so little for its size that float32, in which networks "
                f"compute, cannot tell its values apart: {space}. Subtract the lower bound."
            )

    def read(self, batch: Any, is_batched: bool = False) -> Array:
        try:
            for key in self._path:
                batch = batch[key] if is_batched else [each[key] for each in batch]
            values = np.array(batch, None if self._is_whole else self._dtype)
            if values.dtype != self._dtype:
                values = self._as_whole_numbers(values)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise self._mismatch(f"cannot be read ({type(error).__name__}: {error})") from error
        if values.shape[1:] != self._shape:
            raise self._mismatch(f"has shape {values.shape[1:]} in place of {self._shape}")

        if self._encoding == "one_hot":
            return self._one_hot(values.reshape(len(batch), -1) - self._starts)
        if self._encoding == "image":
            values = np.ascontiguousarray(values.transpose(0, *(axis + 1 for axis in self._axes)))
        return values if self._shape == self.spec.shape else values.reshape(-1, *self.spec.shape)

    def _as_whole_numbers(self, given: Array) -> Array:
        """Cast to the sensor's type, unless that would destroy what is observed."""
        if given.dtype.kind not in "iuf":
            return given.astype(self._dtype)
        lowest, highest = given.min(), given.max()
        if self._encoding == "one_hot":
            if (given % 1).any():
                raise self._mismatch(f"holds {given.dtype} values that are not whole numbers")
            return given.astype(self._dtype)
        self._brightest = max(self._brightest, highest)
        is_erased = self._brightest < LEAST_BRIGHTNESS and (given % 1).any()
        if is_erased or not -1 < lowest <= highest < 256:
            raise self._mismatch(
                f"holds {given.dtype} values from {lowest:g} to {highest:g}, which uint8 cannot "
                "hold. They need a Box of float32, or scaling to the range 0 to 255"
            )
        return given.astype(self._dtype)

    def _one_hot(self, choices: Array) -> Array:
        if ((choices < 0) | (choices >= self._sizes)).any():
            raise self._mismatch("is out of range")
        vectors = np.zeros((len(choices), *self.spec.shape), np.float32)
        vectors[np.arange(len(choices))[:, None], choices + self._offsets] = 1
        return vectors

    def _mismatch(self, fault: str) -> RunError:
        return OutsideSpace(f"{self._owner}: {self.spec.name} {fault}", str(self._space))

    def describe(self) -> dict[str, Any]:
        common = {
            "path": list(self._path),
            **_describe_array(self._space),
            "encoding": self._encoding,
        }
        if self._encoding == "one_hot":
            return common | {"starts": self._starts.tolist(), "sizes": self._sizes.tolist()}
        if self._encoding == "image":
            divisor = 255 if self.spec.dtype == "uint8" else 1
            return common | {"axes": list(self._axes), "divisor": divisor}
        return common


class _Range:
    """A Box in an action space, whose values come from some of the continuous actions."""

    def __init__(
        self,
        path: Keys,
        space: Box[Any],
        first: int,
        owner: str,
        bounds: tuple[float, float] | None,
    ) -> None:
        self._path, self._space = path, space
        self._columns = slice(first, first + space.low.size)
        self._whole = not np.issubdtype(space.dtype, np.floating)
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        no_floor = ~np.ravel(space.bounded_below) | (low < -LARGEST_BOUND)
        no_ceiling = ~np.ravel(space.bounded_above) | (high > LARGEST_BOUND)
        if (is_open := no_floor | no_ceiling).any():
            subject = f"{owner}: {leaf_name('action', path)}, {space},"
            if bounds is None:
                raise UsageError(
                    f"{subject} lacks a bound, so rltrain cannot know which actions to try. Give "
                    "the Box finite bounds, or set env_settings.action_bounds: [LOW, HIGH]."
                )
            low, high = np.where(no_floor, bounds[0], low), np.where(no_ceiling, bounds[1], high)
            if not ((high - low)[is_open] > 0).all() or not np.isfinite(high - low).all():
                raise UsageError(
                    f"{subject} has no finite range with env_settings.action_bounds {list(bounds)}."
                )
            if self._whole:
                low, high = np.ceil(low), np.floor(high)
        # [1, size], since NumPy is quickest if that is the very shape of a single copy's actions.
        self._low, self._high = low[None], high[None]
        self._centre = (self._low + self._high) / 2
        # Half a unit more gives the outermost integers as wide a share as the others.
        self._radius = (self._high - self._low + self._whole) / 2

    def write(self, actions: Actions) -> list[Any]:
        values = actions.continuous[:, self._columns].astype(float) * self._radius + self._centre
        if self._whole:
            values = np.rint(values)
        return _members(np.minimum(np.maximum(values, self._low), self._high), self._space)

    def read(self, batch: Any) -> Array:
        values = _columns_at(batch, self._path, self._columns) - self._centre
        return values / np.where(self._radius, self._radius, 1)

    def describe(self) -> dict[str, Any]:
        return _describe_control(self._path, self._space, "continuous", self._columns) | {
            "centre": self._centre[0].tolist(),
            "radius": self._radius[0].tolist(),
            "round": self._whole,
            "low": self._low[0].tolist(),
            "high": self._high[0].tolist(),
        }


class _Choice:
    """A discrete leaf of an action space, whose values come from some of the branches."""

    def __init__(self, path: Keys, space: Countable, first: int) -> None:
        self._path, self._space = path, space
        self._starts, _ = choices_of(space)
        self._columns = slice(first, first + len(self._starts))
        self._start = int(space.start) if isinstance(space, Discrete) else None  # gives ints

    def write(self, actions: Actions) -> list[Any]:
        if self._start is None:
            return _members(actions.discrete[:, self._columns] + self._starts, self._space)
        column = self._columns.start
        return [self._start + row[column] for row in actions.discrete.tolist()]

    def read(self, batch: Any) -> Array:
        return _columns_at(batch, self._path, self._columns) - self._starts

    def describe(self) -> dict[str, Any]:
        common = _describe_control(self._path, self._space, "discrete", self._columns)
        return common | {"starts": self._starts.tolist()}


def _columns_at(batch: Any, path: Keys, columns: slice) -> Array:
    values = np.asarray(reduce(getitem, path, batch))
    return values.reshape(len(values), columns.stop - columns.start)


def _stacked(space: Space[Any], members: list[Any]) -> Any:
    if not isinstance(space, Dict | Tuple):
        return np.array(members, space.dtype)
    parts = {
        key: _stacked(x, [row[key] for row in members]) for key, x in children_of(space).items()
    }
    return parts if isinstance(space, Dict) else tuple(parts.values())


def _describe_array(space: Space[Any]) -> dict[str, Any]:
    return {"shape": list(space.shape or ()), "dtype": str(space.dtype)}


def _describe_control(path: Keys, space: Leaf, source: str, columns: slice) -> dict[str, Any]:
    return {
        "path": list(path),
        **_describe_array(space),
        "source": source,
        "columns": [columns.start, columns.stop],
    }


def _nest(space: Space[Any], controls: Iterator[_Range | _Choice]) -> Writer:
    """Join the controls, which come in the order of the leaves, as the space nests them."""
    if not isinstance(space, Dict | Tuple):
        return next(controls).write
    children = children_of(space)
    writers = [_nest(child, controls) for child in children.values()]

    def write(actions: Actions) -> list[Any]:
        rows = zip(*[writer(actions) for writer in writers], strict=True)
        if isinstance(space, Tuple):
            return list(rows)
        return [dict(zip(children, row, strict=True)) for row in rows]

    return write


def _members(rows: Array, space: Leaf) -> list[Any]:
    values = rows.astype(space.dtype)
    if values.shape[1:] != space.shape:
        values = values.reshape(-1, *space.shape or ())
    return [values[row, ...] for row in range(len(values))]  # arrays, even of rank 0


def _is_too_fine_for_float32(space: Box[Any]) -> bool:
    """Whether some element's whole range holds only a few of float32's numbers."""
    low, high = (
        end.astype(float).clip(-LARGEST_BOUND, LARGEST_BOUND) for end in (space.low, space.high)
    )
    is_wider = space.dtype in (np.float64, np.int32, np.int64, np.uint32, np.uint64)
    return is_wider and bool(((low < high) & (high - low < 1e-6 * abs(high))).any())


def _is_pixels(space: Box[Any]) -> bool:
    return bool(space.dtype == np.uint8 and (space.low == 0).all() and (space.high == 255).all())


def _image_axes(space: Box[Any]) -> tuple[int, ...] | None:
    """The order of axes that ends with height and width, if the Box is an image or a grid."""
    shape = space.shape
    candidates: list[tuple[int, ...]] = []
    if len(shape) == 3:
        last, first = (2, 0, 1), (0, 1, 2)
        candidates = [first, last] if shape[0] != shape[1] == shape[2] else [last, first]
    elif len(shape) == 2 and _is_pixels(space):  # grey
        candidates = [(0, 1)]
    elif len(shape) == 4 and _is_pixels(space):  # a stack of frames, each with channels last
        candidates = [(0, 3, 1, 2)]
    for axes in candidates:
        if min(shape[axes[-2]], shape[axes[-1]]) >= SMALLEST_IMAGE_SIDE:
            return axes
    return None
