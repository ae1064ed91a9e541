"""`memory.previous_action`: the agent's last action, as one more input of its networks.

In training it is a sensor that follows the environment's own. Between steps it travels behind the
LSTM's memory, since that is all that Unity keeps for a model. Together they are the agent's state.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import attrs
import torch
from torch import Tensor

from rltrain.config.network import NetworkSettings
from rltrain.maths.distributions import one_hot
from rltrain.specs import ActionSpec, Array, BehaviorSpec, ObservationSpec

Batch = TypeVar("Batch", Array, Tensor)


def previous_action_size(actions: ActionSpec, settings: NetworkSettings) -> int:
    wanted = settings.memory and settings.memory.previous_action
    return actions.continuous_size + actions.mask_size if wanted else 0


def with_previous_action(spec: BehaviorSpec, settings: NetworkSettings) -> BehaviorSpec:
    """The spec of all that the networks observe."""
    size = previous_action_size(spec.actions, settings)
    added = [ObservationSpec("previous action", (size,))] if size else []
    return attrs.evolve(spec, observations=(*spec.observations, *added))


def split_state(
    observations: Sequence[Any], state: Batch, memory_size: int
) -> tuple[tuple[Any, ...], Batch]:
    """The observations with any previous action, and the LSTM's memory."""
    if state.shape[-1] == memory_size:
        return tuple(observations), state
    return (*observations, state[:, memory_size:]), state[:, :memory_size]


def encoded_action(continuous: Tensor, discrete: Tensor, actions: ActionSpec) -> Tensor:
    return torch.cat([continuous, one_hot(discrete, actions.branches)], -1)
