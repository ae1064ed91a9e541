"""Unity's compressed images: several RGB PNG files end to end, reduced to a sensor's channels."""

import struct
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

from rltrain.specs import Array

_SIGNATURE_SIZE = 8
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])  # the header of a camera's files: 8 bits, RGB, not interlaced
_CHUNK_OVERHEAD = 12  # length, type and checksum
NOT_SQUARE = (
    "seems to be a grid sensor that is not square. Unity swaps the sides of such a grid, so the "
    "model would see other cells in Unity than in training. Make X and Z of its Grid Size equal"
)


def read_planes(data: bytes, height: int, width: int) -> Array:
    """Give the colour planes, [3 * files, H, W] uint8.

    Raises ValueError, with a text that is meant to follow the sensor's name.
    """
    return np.concatenate([_read(file, width, height) for file in _split(data)])


def planes_to_channels(planes: Array, channels: int, mapping: Sequence[int]) -> Array:
    """Give [C, H, W] uint8. `mapping`, unless empty, names each colour plane's channel, or -1.

    Raises ValueError, as `read_planes` does.
    """
    if not mapping:
        if channels == 1:
            return _mean(planes[:3])[None]
        if len(planes) < channels:
            raise ValueError(f"has {channels} channels but sent {len(planes)} colour planes")
        return planes[:channels]
    if len(planes) > len(mapping) or not all(channel in mapping for channel in range(channels)):
        raise ValueError(
            f"sent the channel mapping {list(mapping)}, "
            f"which does not make {channels} channels of {len(planes)} colour planes"
        )
    # Unity can send too few files for the oldest, black frames of a stack.
    black = np.zeros((len(mapping) - len(planes), *planes.shape[1:]), np.uint8)
    planes, targets = np.concatenate([black, planes]), np.array(mapping)
    return np.stack([_mean(planes[targets == channel]) for channel in range(channels)])


class _File(NamedTuple):
    data: bytes
    pixels: bytes  # the compressed rows: all IDAT chunks joined


def _split(data: bytes) -> Iterator[_File]:
    """Walk the chunks, since a file's signature can also occur inside its pixels."""
    start, end, pixels = 0, _SIGNATURE_SIZE, []
    while end + _CHUNK_OVERHEAD <= len(data):
        size, kind = struct.unpack_from(">I4s", data, end)
        if kind == b"IDAT":
            pixels.append(data[end + 8 : end + 8 + size])
        end += _CHUNK_OVERHEAD + size
        if kind == b"IEND":
            yield _File(data[start:end], b"".join(pixels))
            start, end, pixels = end, end + _SIGNATURE_SIZE, []
    if not data or start != len(data):
        raise ValueError("sent data that is not whole PNG files")


def _read(file: _File, width: int, height: int) -> Array:  # [3, H, W]
    try:
        *size, form = struct.unpack_from(">II5s", file.data, _SIGNATURE_SIZE + 8)
        if size == [width, height]:
            return np.asarray(_decode(file, (width, height), form)).transpose(2, 0, 1)
    except (OSError, SyntaxError, ValueError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError("sent a damaged PNG file") from error
    if size == [height, width]:
        raise ValueError(NOT_SQUARE)
    raise ValueError(f"is {width}x{height} but sent a {size[0]}x{size[1]} image")


def _decode(file: _File, size: tuple[int, int], form: bytes) -> Image.Image:
    if form == _PLAIN_RGB:  # Pillow takes longer to open such a file than to decode its pixels
        return Image.frombytes("RGB", size, file.pixels, "zip", "RGB")
    return Image.open(BytesIO(file.data), formats=["PNG"]).convert("RGB")


def _mean(planes: Array) -> Array:
    if len(planes) == 1:
        return planes[0]
    return planes.mean(axis=0, dtype=np.float32).round().astype(np.uint8)
