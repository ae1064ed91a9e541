"""One sensor's observations, from Unity's messages to an array."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from rltrain.environments.unity.images import NOT_SQUARE, planes_to_channels, read_planes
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
from rltrain.specs import CAMERA_NAME, GRID_NAME, Array, ObservationSpec
from rltrain.threads import ThreadGroup

BYTES_PER_THREAD = 80_000  # of decoded images; fewer do not repay waking a thread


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
        # The order of an image's floats does not follow from the way that its shape is declared.
        self._transposed = len(self.spec.shape) == 3 and float_image_order == "hwc"
        self._threads, self._cores = ThreadGroup(), usable_cores()

        # A PNG image shows swapped sides by itself. Floats do not, so the name must tell.
        sides = self.spec.shape[1:]
        if self._compression != PNG and len(set(sides)) == 2 and GRID_NAME.search(name):
            raise ValueError(f"{NOT_SQUARE}. If it is a sensor of your own, give it another name")
        channels, mapping = self.spec.shape[0], list(first.channel_mapping)
        is_grey = mapping.count(0) == 3 if mapping else channels == 1
        self._may_be_one_tag_grid = is_grey and not CAMERA_NAME.search(name)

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
        planes = read_planes(observation.compressed_data, height, width)
        # A grid with one tag fills only red, and its model is given that value, not the mean.
        if self._may_be_one_tag_grid:
            if planes[1::3].any() or planes[2::3].any():
                self._may_be_one_tag_grid = False
            else:
                planes = planes[::3].repeat(3, axis=0)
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
