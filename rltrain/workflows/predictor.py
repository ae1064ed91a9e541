"""A saved policy for use in a script, which `rltrain.load` gives. An `.onnx` needs no torch."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rltrain.environments.spaces.conversion import cause_of
from rltrain.environments.spaces.from_spec import spaces_of
from rltrain.environments.spaces.masks import MASK_KEY, MaskForm
from rltrain.errors import RunError, UsageError
from rltrain.models.saved_model import open_model
from rltrain.networks.export.exported_policy import sampling_noise
from rltrain.networks.images import shrunk
from rltrain.specs import Actions, Array

if TYPE_CHECKING:
    from rltrain.networks.policy import ActingPolicy


class Predictor:
    """Chooses actions in the task's own spaces. `spec` describes its sensors and actions."""

    def __init__(self, name: str, policy: "ActingPolicy") -> None:
        self.spec, self._name, self._policy = policy.spec, name, policy
        self._spaces = spaces_of(policy.spec, f"The policy {name!r}")
        self._masks = MaskForm(self._spaces.action_space, f"The policy {name!r}")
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
        `action_mask` is 1 for each allowed choice, or in the form that Gymnasium samples with. A
        Dict observation may hold it instead. A policy that was trained with masks needs one.
        """
        policy, (observations, is_batch) = self._policy, self._read(observation)
        count = len(observations[0])
        is_sensor = any(MASK_KEY in sensor.name for sensor in self.spec.observations)
        if action_mask is None and isinstance(observation, Mapping) and not is_sensor:
            action_mask = observation.get(MASK_KEY)
        mask = self._mask(action_mask, count, is_batch)
        if not all(np.isfinite(each).all() for each in observations):
            raise UsageError(
                f"The observation for the policy {self._name!r} holds NaN or infinity."
            )
        memory = self._memory(state, count)

        noise = np.zeros((count, policy.noise_size), np.float32)
        if not deterministic:
            noise = sampling_noise(policy, self._random, count)
        observations = shrunk(observations, policy.shrink_factors)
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

    def _mask(self, given: Any, count: int, is_batch: bool) -> Array:
        if given is None and self.spec.has_masks:
            raise UsageError(
                f"The policy {self._name!r} was trained with action masks, and has not learned to "
                "avoid what they forbade. Pass the environment's mask, as in predict(observation, "
                'state, action_mask=info["action_mask"]). To allow every choice, pass ones.'
            )
        try:
            if is_batch or given is None:
                return self._masks.read_batch(given, count)
            return self._masks.read([given])
        except RunError as error:
            raise UsageError(str(error)) from None

    def _memory(self, state: Array | None, count: int) -> Array:
        size = self._policy.state_size
        if state is None:
            return np.zeros((count, size), np.float32)
        if np.size(state) != count * size:
            raise UsageError(
                f"The policy {self._name!r} needs {size} numbers of state for each of the "
                f"{count} observations, but got {np.size(state)} in all."
            )
        return np.array(state, np.float32).reshape(count, size)


def load(
    path: Path,
    behavior: str | None,
    imports: Collection[str],
    allow_variables: Collection[str] = (),
) -> Predictor:
    model = open_model(path, behavior, imports, allow_variables)
    return Predictor(model.behavior, model.policy())
