"""From preprocessed observations to features: encoders, dense layers, then memory."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.config.behavior import NetworkSettings
from rltrain.networks.encoder import Encoder
from rltrain.networks.layers import LSTM, HyperLayer, perceptron
from rltrain.networks.precision import MixedPrecision
from rltrain.specs import ObservationSpec


class Body(nn.Module):
    """Takes sequences. Without an LSTM they are one step long and the memory is empty."""

    def __init__(
        self, specs: Sequence[ObservationSpec], settings: NetworkSettings, extra_size: int = 0
    ) -> None:
        super().__init__()
        self.encoder = Encoder(specs, settings)
        inputs, width = self.encoder.size + extra_size, settings.hidden_units
        goal_size = self.encoder.goal_size if settings.goal_conditioning_type == "hyper" else 0
        depth = max(1, settings.num_layers) - bool(goal_size)
        self.layers = perceptron(inputs, width, depth, settings.activation)
        last = width if depth else inputs
        self.hyper = HyperLayer(last, width, goal_size, settings.activation) if goal_size else None
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self.lstm = LSTM(width, self.memory_size) if self.memory_size else None
        self.size = self.memory_size // 2 or width

    def forward(
        self,
        inputs: Sequence[Tensor],  # [T, B, *shape] for each sensor
        memory: Tensor,  # [B, memory_size] before the first step
        *extra: Tensor,  # [T, B, n], extra_size in all: a critic's actions
    ) -> tuple[Tensor, Tensor]:  # [T, B, size], and the memory after the last step
        with MixedPrecision.region():
            encoded, goals = self.encoder([each.flatten(0, 1) for each in inputs])
            features = self.layers(torch.cat([encoded, *(x.flatten(0, 1) for x in extra)], -1))
            if self.hyper is not None:
                features = self.hyper(features, torch.cat(goals, -1))
        features = features.to(inputs[0].dtype).unflatten(0, inputs[0].shape[:2])
        return (features, memory) if self.lstm is None else self.lstm(features, memory)
