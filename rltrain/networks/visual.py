"""The encoders for images and grids: [B, C, H, W] -> [B, width]."""

import torch
from torch import Tensor, nn

from rltrain.errors import UsageError
from rltrain.networks.layers import scaled_dense
from rltrain.specs import ObservationSpec

SMALLEST_SIDE = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 1}
CONVOLUTIONS = {  # channels, kernel, stride
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.layers = nn.Sequential(nn.SiLU(), first, nn.SiLU(), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def visual_encoder(spec: ObservationSpec, kind: str, width: int) -> nn.Sequential:
    channels, *sides = spec.shape
    if min(sides) < SMALLEST_SIDE[kind]:
        fitting = ", ".join(name for name, side in SMALLEST_SIDE.items() if side <= min(sides))
        raise UsageError(
            f"The image {spec.name!r} is {sides[0]} by {sides[1]}, but the encoder {kind!r} needs "
            f"at least {SMALLEST_SIDE[kind]} on each side. Enlarge it, or set "
            f"network_settings.vis_encode_type to one of: {fitting}."
        )
    layers = nn.Sequential()
    if kind == "resnet":
        for outputs in (16, 32, 32):
            layers.extend([nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2)])
            layers.extend([ResidualBlock(outputs), ResidualBlock(outputs)])
            channels = outputs
        layers.append(nn.SiLU())
    else:
        for outputs, kernel, stride in CONVOLUTIONS[kind]:
            layers.extend([nn.Conv2d(channels, outputs, kernel, stride), nn.LeakyReLU()])
            channels = outputs
    features = layers(torch.zeros(1, *spec.shape)).numel()
    activation = nn.ReLU() if kind == "resnet" else nn.LeakyReLU()
    return layers.extend([nn.Flatten(), scaled_dense(features, width, gain=1.41), activation])
