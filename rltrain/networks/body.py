"""From preprocessed observations to features: encoders, dense layers, then memory."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.config.network import NetworkSettings, Role
from rltrain.config.sensor_names import sensor_number
from rltrain.errors import UsageError
from rltrain.networks.attention import ENTITY_WIDTH, EntityEncoder
from rltrain.networks.images import encoded_spec
from rltrain.networks.layers import LSTM, HyperLayer, perceptron, residual_network
from rltrain.networks.precision import MixedPrecision, are_scaled
from rltrain.networks.previous_action import with_previous_action
from rltrain.networks.user_network import UserNetwork
from rltrain.networks.visual import visual_encoder
from rltrain.specs import BehaviorSpec, ObservationSpec

# A body with convolutions gains from bfloat16 at a smaller size than its weights suggest.
CONVOLVED_ROW = 4  # counts as this many


class Encoder(nn.Module):
    """Joins all sensors into one vector: in their order, with the entity lists last."""

    def __init__(self, specs: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        # A user's module may hold operations that bfloat16 lacks, or scale its inputs up.
        is_standard = not (settings.body or settings.encoders)
        self.tolerates_rounding = is_standard and are_scaled(specs, settings.normalize)
        hidden = {sensor_number(specs, name, "critic_only") for name in settings.critic_only}
        own = {
            sensor_number(specs, name, x.place or "encoders"): x
            for name, x in settings.encoders.items()
        }
        seen = [n for n in range(len(specs)) if n not in hidden]
        self.lists = [n for n in seen if len(specs[n].shape) == 2 and n not in own]
        self.others = [n for n in seen if n not in self.lists]
        self.goals = [n for n in seen if specs[n].is_goal]
        if not set(self.goals) <= set(self.others):
            raise UsageError("An entity list cannot be a goal. Give that sensor the default type.")
        self.sensors, sizes = nn.ModuleList(), []
        for n, spec in enumerate(specs):
            if n in own and n in seen:
                self.sensors.append(network := UserNetwork(own[n], spec.shape, spec.shape))
                sizes.append(network.size)
            elif len(spec.shape) == 3 and n in seen:
                self.sensors.append(
                    visual_encoder(spec, settings.vis_encode_type, settings.widths[0])
                )
                sizes.append(settings.widths[0])
            else:
                self.sensors.append(nn.Identity())
                sizes.append(spec.shape[-1])
        self.sizes = sizes  # of each sensor once it is encoded, or of one entity
        own_size, list_sizes = sum(sizes[n] for n in self.others), [sizes[n] for n in self.lists]
        self.entities = EntityEncoder(own_size, list_sizes) if self.lists else None
        self.size = own_size + (ENTITY_WIDTH if self.lists else 0)
        self.goal_size = sum(sizes[n] for n in self.goals)
        if not self.size:
            fix = "Take a sensor out of critic_only." if hidden else "Give them a sensor."
            raise UsageError(f"Its agents observe nothing. {fix}")

    def forward(self, observations: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """[B, *shape] each -> [B, size], and the encoded goals."""
        encoded = [sensor(each) for sensor, each in zip(self.sensors, observations, strict=True)]
        nothing = encoded[0].new_zeros(len(encoded[0]), 0)
        joined = torch.cat([nothing, *(encoded[n] for n in self.others)], -1)
        if self.entities is not None:
            lists = [encoded[n] for n in self.lists]
            joined = torch.cat([joined, self.entities(joined, lists)], -1)
        return joined, [encoded[n] for n in self.goals]


class Body(nn.Module):
    """All of a network but its output layers. Make one with `build_body`.

    It takes sequences. Without an LSTM they are one step long, and the memory is empty.
    """

    def __init__(
        self,
        specs: Sequence[ObservationSpec],
        settings: NetworkSettings,
        extra_size: int,
        residual: bool,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(specs, settings)
        inputs, width = self.encoder.size + extra_size, settings.widths[-1]
        goal_size = self.encoder.goal_size if settings.goal_conditioning_type == "hyper" else 0
        # The hyper layer takes the place of the last dense layer, but not of a residual block.
        widths = settings.widths[:-1] if goal_size and not residual else settings.widths
        last = widths[-1] if widths else inputs
        self.layers: nn.Module
        if settings.body:
            self.layers = UserNetwork(settings.body, (inputs,), inputs)
            last, width = self.layers.size, width if goal_size else self.layers.size
        elif residual:
            self.layers = residual_network(inputs, widths, settings.activation)
        else:
            self.layers = perceptron(
                inputs, widths, settings.activation, normalized=settings.layer_norm
            )
        self.hyper = HyperLayer(last, width, goal_size, settings.activation) if goal_size else None
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self.lstm = LSTM(width, self.memory_size) if self.memory_size else None
        convolves = any(isinstance(each, nn.Conv2d) for each in self.encoder.modules())
        self._row_weight = CONVOLVED_ROW if convolves else 1
        self.skips_lstm = bool(settings.memory and settings.memory.skip_connection)
        self.size = self.memory_size // 2 + width * (self.lstm is None or self.skips_lstm)

    def forward(
        self,
        inputs: Sequence[Tensor],  # [T, B, *shape] for each sensor
        memory: Tensor,  # [B, memory_size] before the first step
        *extra: Tensor,  # [T, B, n], extra_size in all: a critic's actions
    ) -> tuple[Tensor, Tensor]:  # [T, B, size], and the memory after the last step
        rows = inputs[0].shape[:2].numel() * self._row_weight
        with MixedPrecision.region(self, inputs[0], rows, self.encoder.tolerates_rounding):
            encoded, goals = self.encoder([each.flatten(0, 1) for each in inputs])
            features = self.layers(torch.cat([encoded, *(x.flatten(0, 1) for x in extra)], -1))
            if self.hyper is not None:
                features = self.hyper(features, torch.cat(goals, -1))
        features = features.to(inputs[0].dtype).unflatten(0, inputs[0].shape[:2])
        if self.lstm is None:
            return features, memory
        recalled, memory = self.lstm(features, memory)
        return torch.cat([recalled, features], -1) if self.skips_lstm else recalled, memory

    def encode(self, inputs: Sequence[Tensor], *extra: Tensor) -> Tensor:  # [B, size]
        """For a body without memory: the features of [B, *shape] steps that are in no sequence."""
        no_memory = inputs[0].new_zeros(len(inputs[0]), 0)
        features, _ = self([x[None] for x in inputs], no_memory, *(x[None] for x in extra))
        return features[0]


def build_body(
    spec: BehaviorSpec,
    settings: NetworkSettings,
    role: Role,
    extra_size: int = 0,
    *,
    residual: bool = False,
) -> Body:
    """The body of an actor, a critic or a reward model. It also takes `extra_size` more inputs.

    With `residual`, each hidden layer is a residual block, which always has layer norm.
    """
    spec, settings = encoded_spec(spec, settings), settings.for_role(role)
    return Body(with_previous_action(spec, settings).observations, settings, extra_size, residual)
