"""The encoders for images and grids: [B, C, H, W] -> [B, width]."""

import torch
from torch import Tensor, nn

from rltrain.errors import UsageError
from rltrain.networks.layers import scaled_dense
from rltrain.specs import SMALLEST_PICTURE, ObservationSpec

SMALLEST_SIDE = {
    "simple": 20,
    "nature_cnn": 36,
    "resnet": 15,
    "match3": 5,
    "fully_connected": 1,
    "compact": 3,
}
CONVOLUTIONS = {  # channels, kernel, stride
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
    "compact": [(16, 4, 2), (32, 4, 2)],
}
GRID_CONVOLUTIONS = [(16, 3, 1)]  # of `compact` for a grid or a board, in which every cell counts


class CenterPixels(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:  # from 0 to 1 -> from -1 to 1
        return pixels * 2 - 1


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
            f"network_settings.vis_encode_type to one of: {fitting}. If image_size has made it "
            "this small, raise that."
        )
    blank = torch.zeros(1, *spec.shape)
    layers, convolutions = nn.Sequential(), CONVOLUTIONS.get(kind, [])
    if kind == "compact" and min(sides) < SMALLEST_PICTURE:
        convolutions = GRID_CONVOLUTIONS
    elif kind == "compact":
        layers.append(CenterPixels())
    if kind == "resnet":
        for outputs in (16, 32, 32):
            layers.extend([nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2)])
            layers.extend([ResidualBlock(outputs), ResidualBlock(outputs)])
            channels = outputs
        layers.append(nn.SiLU())
    else:
        for outputs, kernel, stride in convolutions:
            # With a stride of 2, the last row or column of an odd side would never be read.
            rows, columns = layers(blank).shape[-2:]
            padding = (rows % stride, columns % stride) if kind == "compact" else (0, 0)
            layers.extend([nn.Conv2d(channels, outputs, kernel, stride, padding), nn.LeakyReLU()])
            channels = outputs
    features = layers(blank).numel()
    layers.extend([nn.Flatten(), scaled_dense(features, width, gain=1.41)])
    if kind == "compact":
        layers.append(nn.LayerNorm(width))
    return layers.append(nn.ReLU() if kind == "resnet" else nn.LeakyReLU())
