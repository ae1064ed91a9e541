"""One image encoder for a policy and its critics, as in SAC-AE and DrQ-v2 (Yarats et al. 2021).

It is the last stage of the policy's preprocessing, which an algorithm runs once for each batch of
observations. So every body reads the same features, and target networks have no encoder.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.config.network import NetworkSettings
from rltrain.networks.images import shared_images, shared_width, stored_spec
from rltrain.networks.precision import MixedPrecision
from rltrain.networks.preprocessing import Preprocessor
from rltrain.networks.previous_action import with_previous_action
from rltrain.networks.visual import visual_encoder
from rltrain.specs import BehaviorSpec


class EncodingPreprocessor(Preprocessor):
    """A policy's preprocessor, with the shared encoders after its other stages."""

    tolerates_rounding = True  # of pixels; other images may hold any values

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings) -> None:
        sensors = with_previous_action(stored_spec(spec, settings), settings).observations
        super().__init__(sensors, settings.normalize, settings.sparse_features)
        self.shared, width = shared_images(spec, settings), shared_width(settings)
        self.encoders = nn.ModuleList(
            visual_encoder(sensor, settings.vis_encode_type, width)
            if number in self.shared
            else nn.Identity()
            for number, sensor in enumerate(sensors)
        )

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        inputs = super().forward(observations)
        for number in self.shared:
            images, encoder = inputs[number], self.encoders[number]
            may_round = self.tolerates_rounding and observations[number].dtype == torch.uint8
            with MixedPrecision.region(encoder, images, images.shape[:-3].numel(), may_round):
                features = encoder(images.flatten(0, -4))
            inputs[number] = features.to(images.dtype).unflatten(0, images.shape[:-3])
        return inputs
