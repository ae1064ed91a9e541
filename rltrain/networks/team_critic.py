"""MA-POCA's critic: attention over the members of a team, M places with the agent's own first."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.config.network import NetworkSettings
from rltrain.networks.attention import SetAttention, embedding
from rltrain.networks.body import Encoder
from rltrain.networks.images import encoded_spec
from rltrain.networks.layers import LSTM, dense, perceptron
from rltrain.networks.precision import MixedPrecision
from rltrain.networks.previous_action import with_previous_action
from rltrain.specs import BehaviorSpec


class TeamCritic(nn.Module):
    """Gives the team's value, and a baseline that also knows what the groupmates did."""

    largest_team: Tensor  # of the run so far, against which a team's size is measured

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, signals: int) -> None:
        super().__init__()
        spec, settings = encoded_spec(spec, settings), settings.for_role("critic")
        width, last = settings.widths[0], settings.widths[-1]
        action_size = spec.actions.continuous_size + spec.actions.mask_size
        self.encoder = Encoder(with_previous_action(spec, settings).observations, settings)
        self.observer = embedding(self.encoder.size, width)
        self.doer = embedding(self.encoder.size + action_size, width)
        self.attention = SetAttention(width)
        self.layers = perceptron(
            width,
            settings.widths,
            settings.activation,
            normalized=settings.layer_norm,
            gain=math.sqrt(0.125 / width),
        )
        self.lstm = LSTM(last, settings.memory.memory_size) if settings.memory else None
        self.head = dense((self.lstm.width if self.lstm else last) + 1, signals)
        self.register_buffer("largest_team", torch.tensor(1))

    def forward(
        self,
        inputs: Sequence[Tensor],  # [T, B, M, *shape] for each sensor
        actions: Tensor,  # [T, B, M, size]
        present: Tensor,  # [T, B, M] bool
        memory: Tensor,  # [B, 2 * memory_size] the value's, then the baseline's
    ) -> tuple[Tensor, Tensor, Tensor]:  # value and baseline, [T, B, S], and the next memory
        length, count, size = present.shape
        with MixedPrecision.region(self, present, present.numel(), self.encoder.tolerates_rounding):
            encoded, _ = self.encoder([each.flatten(0, 2) for each in inputs])
            encoded = encoded.unflatten(0, (-1, size))  # [T * B, M, inputs]
            doers = self.doer(torch.cat([encoded, actions.flatten(0, 1)], -1)[:, 1:])
            members = nn.functional.silu(torch.cat([self.observer(encoded), doers], 1))

            # The value attends to every member as it observes. The baseline has the groupmates as
            # they act instead. The agent itself is alike in both, so it is projected only once.
            def both_sets(projected: Tensor) -> Tensor:  # -> [T * B * 2, M, width]
                own, observing, acting = projected.split([1, size - 1, size - 1], 1)
                return torch.cat([own, observing, own, acting], 1).view(-1, size, own.shape[-1])

            x, query, key, value = map(both_sets, self.attention.project(members))
            present = torch.stack([present, present], 2).flatten(0, 2)
            features = self.layers(self.attention.attend(x, query, key, value, present))
        features = features.to(actions.dtype)
        if self.lstm is not None:
            sequences = features.unflatten(0, (length, -1))
            features, memory = self.lstm(sequences, memory.reshape(2 * count, -1))
            features, memory = features.flatten(0, 1), memory.reshape(count, -1)
        fullness = 2 * present.to(features.dtype).sum(-1, keepdim=True) / self.largest_team - 1
        estimates = self.head(torch.cat([features, fullness], -1)).unflatten(0, (length, count, 2))
        return estimates[:, :, 0], estimates[:, :, 1], memory
