"""One agent's observation and action, in the form in which its own environment has them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from rltrain.environments.spaces.from_spec import PlainSpaces, nested, playable_actions, spaces_of
from rltrain.environments.spaces.leaves import children_of
from rltrain.environments.spaces.masks import MASK_KEY, MaskForm
from rltrain.specs import Actions, Array, BehaviorSpec


class Members:
    """Converts a row of rltrain's batches to members of a behaviour's spaces, and back."""

    def __init__(self, spec: BehaviorSpec, owner: str) -> None:
        self._spaces = spaces_of(spec, owner)
        self._leaves = spec.leaves("observations")
        self._masks = MaskForm(self._spaces.action_space, owner)
        self._observed_mask = spec.metadata.get("gymnasium", {}).get("observed_mask")
        self.action_space = self._spaces.action_space

    def observation(self, sensors: Sequence[Array], allowed: Array) -> Any:
        """A new observation, which holds the mask if the environment's own do."""
        if isinstance(self._spaces, PlainSpaces):
            return self._spaces.observation(sensors)
        pairs = zip(self._leaves, sensors, strict=True)
        values = {tuple(leaf["path"]): _decoded(leaf, sensor) for leaf, sensor in pairs}
        if form := self._observed_mask:
            is_array = form["shape"] and np.prod(form["shape"]) == len(allowed)
            values[(MASK_KEY,)] = (
                allowed.astype(form["dtype"]).reshape(form["shape"])
                if is_array
                else self.mask(allowed)
            )
        return nested(values, tuple, dict)

    def mask(self, allowed: Array) -> Any:
        """The mask in the form that `action_space.sample` takes."""
        return self._masks.for_sampling(allowed)

    def read_action(self, action: Any) -> Actions | None:
        """A batch of this one action, clipped to its range. None if the space has no such form."""
        try:
            return playable_actions(self._spaces, _batch_of(action, self.action_space))
        except (LookupError, TypeError, ValueError):
            return None


def _decoded(leaf: Mapping[str, Any], sensor: Array) -> Any:
    """Undo the encoding of one leaf of an observation."""
    values, shape = sensor, leaf["shape"]
    if leaf["encoding"] == "one_hot":
        offsets = np.cumsum(leaf["sizes"]) - leaf["sizes"]
        values = np.flatnonzero(sensor) - offsets + leaf["starts"]
        if not shape:
            return int(values[0])
    elif leaf["encoding"] == "image":
        axes = leaf["axes"]
        values = sensor.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
    return np.array(values.reshape(shape), leaf.get("dtype"), order="C")


def _batch_of(action: Any, space: Space[Any]) -> Any:
    """A batch of one action, in a vector's form."""
    if not isinstance(space, Dict | Tuple):
        return [action]
    if len(action) != len(space):
        raise ValueError("the action has another number of parts than its space")
    parts = {key: _batch_of(action[key], child) for key, child in children_of(space).items()}
    return parts if isinstance(space, Dict) else tuple(parts.values())
