"""FlashSAC's policy and critic. S counts reward signals, C the choices of all branches, Z atoms."""

import math
from collections.abc import Sequence

import attrs
import numpy as np
from torch import Tensor, nn

from rltrain.config.network import NetworkSettings
from rltrain.networks.body import build_body
from rltrain.networks.layers import scaled_dense
from rltrain.networks.previous_action import with_previous_action
from rltrain.networks.squashed_gaussian_policy import SquashedGaussianPolicy
from rltrain.specs import FEW_JOINTS, Array, BehaviorSpec


def _durations(longest: int, exponent: float) -> Array:
    """The cumulative chances of 1 to `longest` steps, where P(k) is as k to the `exponent`."""
    weights = np.arange(1.0, longest + 1) ** exponent
    return weights.cumsum() / weights.sum()


DURATIONS = _durations(16, -2)
# Before the first update, long holds find goals that are far away. But they turn a body of many
# joints on its back, where it then learns to crawl, so such a body starts as in the paper.
LONG_HOLDS, NO_HOLDS = _durations(64, -1), _durations(1, 0)


class HeldNoisePolicy(SquashedGaussianPolicy):
    """Each agent keeps its noise for some steps, so that exploring does not cancel itself out.

    The last column of the noise counts the steps for which it is still to be kept.
    """

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, warm_up: int, initial_std: float
    ) -> None:
        super().__init__(spec, settings, residual=True)
        nn.init.constant_(self.log_std.bias, math.log(initial_std))
        self.warm_up = warm_up
        is_few = spec.actions.continuous_size <= FEW_JOINTS
        self.warm_up_durations = LONG_HOLDS if is_few else NO_HOLDS
        self.noise_size += 1

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        durations = self.warm_up_durations if step < self.warm_up else DURATIONS
        further_steps = durations.searchsorted(random.random((len(previous), 1)))
        fresh = np.concatenate([super().draw_noise(random, previous, step), further_steps], 1)
        noise = np.where(previous[:, -1:] > 0, previous, fresh)
        noise[:, -1] -= previous[:, -1] > 0
        return noise


class CategoricalCritic(nn.Module):
    """Logits of the return's atoms: a part for the continuous action, and one for each choice.

    It has no LSTM. It reads the output of the policy's, which the critic's loss trains too.
    """

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, signals: int, atoms: int
    ) -> None:
        super().__init__()
        recalled = settings.memory.memory_size // 2 if settings.memory else 0
        extra_size = recalled + spec.actions.continuous_size
        without_memory = attrs.evolve(settings, memory=None)
        self.body = build_body(
            with_previous_action(spec, settings),
            without_memory,
            "critic",
            extra_size,
            residual=True,
        )
        self.outputs = signals, 1 + spec.actions.mask_size, atoms
        self.head = scaled_dense(self.body.size, int(np.prod(self.outputs)), gain=0.1)

    def forward(
        self,
        inputs: Sequence[Tensor],  # [T, B, *shape] for each sensor
        recalled: Tensor,  # [T, B, memory_size / 2]
        continuous: Tensor,  # [T, B, A]
    ) -> Tensor:  # [T, B, S, 1 + C, Z]
        features, _ = self.body(inputs, recalled[0, :, :0], recalled, continuous)
        return self.head(features).unflatten(-1, self.outputs)
