"""Gymnasium's spaces for a spec: those that it was made from, or plain ones for a Unity agent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from rltrain.config.settings import EnvSettings
from rltrain.environments.spaces.conversion import Spaces
from rltrain.environments.spaces.leaves import Keys
from rltrain.errors import RunError
from rltrain.specs import Actions, ActionSpec, Array, BehaviorSpec, ObservationSpec


class PlainSpaces:
    """A Box for a sensor, and a Dict of those by name for several. Images have channels first.

    Actions are a Box from -1 to 1, a Discrete or a MultiDiscrete, or a Tuple of both kinds.
    Its methods are those of `Spaces`.
    """

    def __init__(self, spec: BehaviorSpec, owner: str) -> None:
        self.spec, self._owner = spec, owner
        names = [sensor.name for sensor in spec.observations]
        self._names = [x if names.count(x) == 1 else f"{x}_{n}" for n, x in enumerate(names)]
        boxes = list(map(_box_for, spec.observations))
        self.observation_space: Space[Any] = (
            boxes[0] if len(boxes) == 1 else Dict(list(zip(self._names, boxes, strict=True)))
        )
        size, branches = spec.actions.continuous_size, spec.actions.branches
        parts: list[Space[Any]] = [Box(-1, 1, (size,))] if size else []
        if branches:
            parts.append(MultiDiscrete(list(branches)) if branches[1:] else Discrete(branches[0]))
        self.action_space = parts[0] if len(parts) == 1 else Tuple(parts)

    def observation(self, sensors: Sequence[Array]) -> Any:
        """A new member of the observation space, from one agent's array for each sensor."""
        copies = [np.array(each) for each in sensors]
        return copies[0] if len(copies) == 1 else dict(zip(self._names, copies, strict=True))

    def observations(self, batch: Sequence[Any]) -> tuple[Array, ...]:
        return self._checked([np.array(x) for x in zip(*map(self._by_sensor, batch), strict=True)])

    def batched_observations(self, batch: Any) -> tuple[Array, ...]:
        return self._checked(self._by_sensor(batch))

    def actions(self, actions: Actions) -> list[Any]:
        batch = self.batched_actions(actions)
        return list(zip(*batch, strict=True) if isinstance(batch, tuple) else batch)

    def batched_actions(self, actions: Actions) -> Any:
        continuous, discrete = actions
        parts = [continuous] if continuous.shape[1] else []
        if discrete.shape[1]:
            parts.append(discrete[:, 0] if discrete.shape[1] == 1 else discrete)
        return parts[0] if len(parts) == 1 else tuple(parts)

    def read_actions(self, batch: Any) -> Actions:
        size, branches = self.spec.actions.continuous_size, self.spec.actions.branches
        parts = batch if size and branches else [batch]
        continuous, discrete = Actions.zeros(ActionSpec(), count := len(parts[0]))
        if size:
            continuous = np.array(parts[0], np.float32).reshape(count, size)
        if branches:
            discrete = np.array(parts[-1]).reshape(count, len(branches))
        return Actions(continuous, discrete)

    def _by_sensor(self, observation: Any) -> Sequence[Any]:
        if isinstance(observation, Mapping) and observation.keys() >= set(self._names):
            return [observation[name] for name in self._names]
        is_listed = isinstance(observation, tuple | list) and len(observation) == len(self._names)
        if is_listed and all(map(np.ndim, observation)):
            return observation
        if len(self._names) > 1 or isinstance(observation, Mapping):
            raise RunError(
                f"{self._owner} needs a list of its sensors, or a dict of {self._names}."
            )
        return [observation]

    def _checked(self, arrays: Sequence[Any]) -> tuple[Array, ...]:
        batches = []
        for sensor, values in zip(self.spec.observations, map(np.asarray, arrays), strict=True):
            if values.shape[1:] != sensor.shape:
                raise RunError(
                    f"{self._owner}: {sensor.name} has shape {values.shape[1:]} in place of "
                    f"{sensor.shape}."
                )
            batches.append(stored_like(sensor, self._pixels(sensor, values)))
        return tuple(batches)

    def _pixels(self, sensor: ObservationSpec, values: Array) -> Array:
        """Whole numbers are bytes in any type, as when a camera's image comes from JSON."""
        if len(sensor.shape) != 3 or values.dtype == np.uint8 or not values.size:
            return values
        is_whole, low, high = values.dtype.kind in "iu", values.min(), values.max()
        if sensor.dtype == "uint8" and is_whole and 0 <= low <= high <= 255:
            return values.astype(np.uint8)
        is_fraction = -1e-3 <= low <= high <= 1 + 1e-3
        if not is_fraction and (is_whole or sensor.dtype == "uint8"):
            raise RunError(
                f"{self._owner}: the image {sensor.name} has {values.dtype} values from {low} to "
                f"{high}. Give bytes as uint8, or floats with 1 for white."
            )
        return values


def stored_like(sensor: ObservationSpec, values: Array) -> Array:
    """The values in the sensor's type. An image's bytes stand for the numbers 0 to 1."""
    if sensor.dtype == "uint8" and values.dtype != np.uint8:
        values = (values.clip(0, 1) * 255).round()
    elif sensor.dtype != "uint8" and values.dtype == np.uint8 and len(sensor.shape) == 3:
        values = values / 255
    return values.astype(sensor.dtype, copy=False)


def spaces_of(spec: BehaviorSpec, owner: str) -> Spaces | PlainSpaces:
    """The task's own spaces, as far as the spec's metadata describes them."""
    if not (saved := spec.metadata.get("gymnasium")):
        return PlainSpaces(spec, owner)
    sensors, branches = saved["observations"], spec.actions.branches
    observed = {tuple(each["path"]): _observation_leaf(each) for each in sensors}
    controlled = {tuple(each["path"]): _action_leaf(each, branches) for each in saved["actions"]}
    # Only bytes are read as an image with two axes or four.
    has_codes = any(each.get("divisor") == 1 and len(each["shape"]) != 3 for each in sensors)
    reading = EnvSettings(uint8_observations="codes" if has_codes else "pixels", action_masks=False)
    sees, acts = nested(observed, Tuple, Dict), nested(controlled, Tuple, Dict)
    return Spaces(sees, acts, owner, settings=reading)


def _box_for(sensor: ObservationSpec) -> Space[Any]:
    if sensor.dtype == "uint8":
        return Box(0, 255, sensor.shape, np.uint8)
    return Box(-np.inf, np.inf, sensor.shape)


def _observation_leaf(leaf: Mapping[str, Any]) -> Space[Any]:
    shape = tuple(leaf["shape"])
    if leaf["encoding"] == "one_hot":
        return _countable(leaf["sizes"], leaf["starts"], shape, "int64")
    if leaf["encoding"] == "image" and (leaf["divisor"] == 255 or len(shape) != 3):
        return Box(0, 255, shape, np.uint8)
    # A Box of three axes would be read as an image.
    is_flat_grid = leaf["encoding"] == "flat" and len(shape) == 3
    return MultiBinary(shape) if is_flat_grid else Box(-np.inf, np.inf, shape)


def _action_leaf(leaf: Mapping[str, Any], branches: Sequence[int]) -> Space[Any]:
    shape, dtype = tuple(leaf["shape"]), leaf["dtype"]
    if leaf["source"] == "discrete":
        sizes = branches[slice(*leaf["columns"])]
        if shape and dtype == "int8" and set(sizes) == {2} and not any(leaf["starts"]):
            return MultiBinary(shape)
        return _countable(sizes, leaf["starts"], shape, dtype)
    low, high = (np.array(leaf[end], dtype).reshape(shape) for end in ("low", "high"))
    return Box(low, high, shape, dtype)


def _countable(
    sizes: Sequence[int], starts: Sequence[int], shape: tuple[int, ...], dtype: str
) -> Space[Any]:
    if not shape:
        return Discrete(sizes[0], start=starts[0])
    return MultiDiscrete(np.reshape(sizes, shape), dtype, start=np.reshape(starts, shape))


def nested(
    leaves: Mapping[Keys, Any], as_tuple: Callable[[Any], Any], as_dict: Callable[[Any], Any]
) -> Any:
    """Put leaves back where their paths say, in spaces or in plain tuples and dicts."""
    if () in leaves:
        return leaves[()]
    children = {
        key: nested(
            {path[1:]: leaf for path, leaf in leaves.items() if path[0] == key}, as_tuple, as_dict
        )
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    if list(children) == list(range(len(children))):
        return as_tuple(children.values())
    return as_dict(list(children.items()))


def playable_actions(spaces: Spaces | PlainSpaces, batch: Any) -> Actions:
    """As `read_actions`, clipped to their range. Also raises ValueError for an unfit value."""
    continuous, discrete = spaces.read_actions(batch)
    is_choice = (discrete >= 0) & (discrete < spaces.spec.actions.branches)
    if not (np.isfinite(continuous).all() and (is_choice & (discrete % 1 == 0)).all()):
        raise ValueError("an action is not finite, or is none of the choices")
    return Actions(continuous.clip(-1, 1), discrete.astype(np.int64))
