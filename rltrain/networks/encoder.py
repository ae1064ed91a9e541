"""From the sensors of any kind to one vector. Plain vectors are only joined."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.config.behavior import NetworkSettings
from rltrain.errors import UsageError
from rltrain.networks.attention import ENTITY_WIDTH, EntityEncoder
from rltrain.networks.visual import visual_encoder
from rltrain.specs import ObservationSpec


class Encoder(nn.Module):
    """Joins all sensors into one vector: in their order, with the entity lists last."""

    def __init__(self, specs: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        width, kind = settings.hidden_units, settings.vis_encode_type
        self.lists = [n for n, spec in enumerate(specs) if len(spec.shape) == 2]
        self.others = [n for n in range(len(specs)) if n not in self.lists]
        self.goals = [n for n, spec in enumerate(specs) if spec.is_goal]
        if not set(self.goals) <= set(self.others):
            raise UsageError("An entity list cannot be a goal. Give that sensor the default type.")
        self.sensors = nn.ModuleList(
            visual_encoder(spec, kind, width) if len(spec.shape) == 3 else nn.Identity()
            for spec in specs
        )
        sizes = [width if len(spec.shape) == 3 else spec.shape[-1] for spec in specs]
        own_size, list_sizes = sum(sizes[n] for n in self.others), [sizes[n] for n in self.lists]
        self.entities = EntityEncoder(own_size, list_sizes) if self.lists else None
        self.size = own_size + (ENTITY_WIDTH if self.lists else 0)
        self.goal_size = sum(sizes[n] for n in self.goals)
        if not self.size:
            raise UsageError("Its agents observe nothing. Give them a sensor.")

    def forward(self, observations: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """[B, *shape] each -> [B, size], and the encoded goals."""
        encoded = [sensor(each) for sensor, each in zip(self.sensors, observations, strict=True)]
        nothing = encoded[0].new_zeros(len(encoded[0]), 0)
        joined = torch.cat([nothing, *(encoded[n] for n in self.others)], -1)
        if self.entities is not None:
            lists = [encoded[n] for n in self.lists]
            joined = torch.cat([joined, self.entities(joined, lists)], -1)
        return joined, [encoded[n] for n in self.goals]
