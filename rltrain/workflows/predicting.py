"""A saved policy for use in a script, which `rltrain.load` gives. An `.onnx` needs no torch."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rltrain.environments.misreadings import MASK_KEY
from rltrain.environments.spaces import cause_of, flat_mask
from rltrain.environments.spec_spaces import spaces_of
from rltrain.errors import RunError, UsageError
from rltrain.models.saved_model import open_model
from rltrain.networks.export.running import sampling_noise
from rltrain.specs import Actions, Array

if TYPE_CHECKING:
    from rltrain.networks.policy import ActingPolicy


class Predictor:
    """Chooses actions in the task's own spaces. `spec` describes its sensors and actions."""

    def __init__(self, name: str, policy: "ActingPolicy") -> None:
        self.spec, self._name, self._policy = policy.spec, name, policy
        self._spaces = spaces_of(policy.spec, f"The policy {name!r}")
        self._decide, self._random = policy.decider(), np.random.default_rng()

    def predict(
        self,
        observation: Any,
        state: Array | None = None,
        deterministic: bool = True,
        action_mask: Any = None,
    ) -> tuple[Any, Array | None]:
        """Give the action for one observation or a batch, and the state for the next call.

        The state is None for a policy without memory. An episode starts from None, or from zeros.
        `action_mask` is 1 for each allowed choice. A Dict observation may hold it instead.
        """
        policy, (observations, is_batch) = self._policy, self._read(observation)
        count = len(observations[0])
        is_sensor = any(MASK_KEY in sensor.name for sensor in self.spec.observations)
        if action_mask is None and isinstance(observation, Mapping) and not is_sensor:
            action_mask = observation.get(MASK_KEY)
        if is_batch and isinstance(action_mask, tuple):  # a batch for each branch
            action_mask = np.hstack(action_mask)
        mask = None if action_mask is None else flat_mask(action_mask)
        mask = self._rows("action_mask", mask, count, self.spec.actions.mask_size, 1).astype(bool)
        if not all(np.isfinite(each).all() for each in observations):
            raise UsageError(
                f"The observation for the policy {self._name!r} holds NaN or infinity."
            )
        memory = self._rows("state", state, count, policy.state_size, 0)

        noise = np.zeros((count, policy.noise_size), np.float32)
        if not deterministic:
            noise = sampling_noise(policy, self._random, count)
        memory, continuous, discrete, *_ = self._decide(count, observations, mask, memory, noise)
        actions = Actions(continuous, discrete)
        if is_batch:
            return self._spaces.batched_actions(actions), memory if memory.size else None
        return self._spaces.actions(actions)[0], memory[0] if memory.size else None

    def _read(self, observation: Any) -> tuple[tuple[Array, ...], bool]:
        """An array [B, *shape] for each sensor, and whether the caller gave a batch."""
        try:
            return self._spaces.observations([observation]), False
        except RunError as error:
            try:
                return self._spaces.batched_observations(observation), True
            except (RunError, TypeError):
                cause = cause_of(error)
                raise UsageError(f"{cause}. It is no batch of such observations either.") from None

    def _rows(self, name: str, given: Any, count: int, size: int, default: float) -> Array:
        if given is None:
            return np.full((count, size), default, np.float32)
        if np.size(given) != count * size:
            raise UsageError(
                f"The policy {self._name!r} needs {size} numbers of {name} for each of the "
                f"{count} observations, but got {np.size(given)} in all."
            )
        return np.array(given, np.float32).reshape(count, size)


def load(path: Path, behavior: str | None, imports: Collection[str]) -> Predictor:
    model = open_model(path, behavior, imports)
    return Predictor(model.behavior, model.policy())
