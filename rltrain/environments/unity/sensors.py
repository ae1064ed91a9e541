"""One sensor's observations, from Unity's messages to an array."""

import math
import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from rltrain.environments.unity.images import planes_to_channels, read_planes
from rltrain.environments.unity.messages import (
    GOAL,
    PLAIN,
    PNG,
    SPATIAL,
    VARIABLE_LENGTH,
    Floats,
    Message,
)
from rltrain.processes.resources import usable_cores
from rltrain.specs import Array, ObservationSpec
from rltrain.threads import ThreadGroup

BYTES_PER_THREAD = 80_000  # of decoded images; fewer do not repay waking a thread

# Two faults of Unity's own grid sensor. Each text is meant to follow the sensor's name.
_ONLY_RED = (
    "is grey, but its PNG images hold only red, as those of a grid sensor with one tag do. "
    "Training then sees a third of each value, while the model sees the whole value in Unity and "
    "plays worse. Set the sensor's Compression Type to None, or give it a second Detectable Tag"
)
_NOT_SQUARE = (
    "seems to be a grid sensor that is not square. Unity swaps the sides of such a grid, so the "
    "model will see other cells in Unity than in training. Make X and Z of its Grid Size equal"
)
# A sensor's kind is not sent, but these are in the names that Unity gives by default.
_GRID_NAME = re.compile(r"GridSensor|-OneHot$")
_CAMERA_NAME = re.compile(r"Camera|RenderTexture")


class Sensor:
    """Decodes one sensor. Later observations must have the shape and compression of the first.

    Raises ValueError, with a text that is meant to follow the sensor's name.
    """

    def __init__(self, first: Message, name: str, package_major: int, float_image_order: str):
        self._declared = list(first.shape)
        self._compression = first.compression_type
        self.spec = ObservationSpec(
            name,
            _channels_first_shape(first, package_major),
            dtype="uint8" if self._compression == PNG else "float32",
            is_goal=first.observation_type == GOAL,
        )
        self._byte_count = 4 * math.prod(self.spec.shape)
        # Unity writes an image's floats channels last, whichever way it declares the shape.
        self._transposed = len(self.spec.shape) == 3 and float_image_order == "hwc"
        self._threads, self._cores = ThreadGroup(), usable_cores()
        self.faults: list[str] = []  # found so far, which do not keep it from being read

        # A PNG image shows swapped sides by itself. Floats do not, so the name must tell.
        sides = self.spec.shape[1:]
        if self._compression != PNG and len(set(sides)) == 2 and _GRID_NAME.search(name):
            self.faults.append(_NOT_SQUARE)
        channels, mapping = self.spec.shape[0], list(first.channel_mapping)
        is_grey = mapping.count(0) == 3 if mapping else channels == 1
        self._may_be_one_tag_grid = is_grey and not _CAMERA_NAME.search(name)

    def decode(self, observations: Sequence[Message]) -> Array:  # [B, *shape]
        for each in observations:
            if each.shape[:] != self._declared:
                raise ValueError(f"has the shape {each.shape} here and {self._declared} elsewhere")
            if each.compression_type != self._compression:
                raise ValueError("is compressed for some agents only")
        if self._compression == PNG:
            return self._decode_images(observations)
        return self._decode_floats(observations)

    def _decode_images(self, observations: Sequence[Message]) -> Array:
        images = np.empty((len(observations), *self.spec.shape), np.uint8)
        count = max(1, min(self._cores, len(images), images.size // BYTES_PER_THREAD))

        def decode_share(first: int) -> None:
            for row in range(first, len(images), count):
                images[row] = self._decode_image(observations[row])

        self._threads.run([partial(decode_share, first) for first in range(count)])
        return images

    def _decode_image(self, observation: Message) -> Array:  # [C, H, W]
        channels, height, width = self.spec.shape
        planes, were_sides_swapped = read_planes(observation.compressed_data, height, width)
        if were_sides_swapped and _NOT_SQUARE not in self.faults:
            self.faults.append(_NOT_SQUARE)
        if self._may_be_one_tag_grid and planes.any():  # the first image that is not black tells
            self._may_be_one_tag_grid = False
            if not (planes[1::3].any() or planes[2::3].any()):
                self.faults.append(_ONLY_RED)
        return planes_to_channels(planes, channels, observation.channel_mapping)

    def _decode_floats(self, observations: Sequence[Message]) -> Array:
        rows = [each.float_data.data for each in observations]
        if set(map(len, rows)) != {self._byte_count}:
            rows = [self._repack(each.float_data) for each in observations]
        values = np.frombuffer(bytearray().join(rows), "<f4")
        if not self._transposed:
            return values.reshape(len(rows), *self.spec.shape)
        channels, height, width = self.spec.shape
        return values.reshape(len(rows), height, width, channels).transpose(0, 3, 1, 2).copy()

    def _repack(self, float_data: Message) -> bytes:
        """Read floats that came one by one, which protobuf allows, or refuse a wrong count."""
        if len(float_data.data) % 4:
            raise ValueError("sent part of a number")
        values = np.array(Floats.FromString(float_data.SerializeToString()).data, "<f4")
        if values.nbytes != self._byte_count:
            raise ValueError(f"has the shape {self._declared} but sent {len(values)} numbers")
        return values.tobytes()


def _channels_first_shape(observation: Message, package_major: int) -> tuple[int, ...]:
    shape, properties = tuple(observation.shape), list(observation.dimension_properties)
    is_vector = len(shape) == 1 and shape[0] >= 0
    is_list = len(shape) == 2 and min(shape) > 0 and properties[:1] == [VARIABLE_LENGTH]
    is_image = len(shape) == 3 and min(shape) > 0
    if not (is_vector or is_list or is_image):
        raise ValueError(f"has the shape {list(shape)}, so is no vector, entity list or image")
    if observation.compression_type and not (is_image and observation.compression_type == PNG):
        raise ValueError("is compressed, but not as a PNG image")
    if not is_image or properties == [PLAIN, SPATIAL, SPATIAL]:
        return shape
    if properties in ([], [SPATIAL, SPATIAL, PLAIN]) or package_major < 3:
        return shape[2], shape[0], shape[1]
    return shape
