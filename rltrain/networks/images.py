"""How `image_size` and `shared_encoder` change what is stored, and what a body reads.

sensor  --averaged down-->  stored image  --shared encoder-->  features  -->  each body
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from rltrain.config.network import NetworkSettings
from rltrain.errors import UsageError
from rltrain.specs import Array, BehaviorSpec, ObservationSpec, find_sensor


def shrink_factors(spec: BehaviorSpec, settings: NetworkSettings) -> list[int]:
    """For each sensor, the side of the squares of pixels that become one."""
    size = settings.image_size
    return [
        math.ceil(max(sensor.shape[1:]) / size) if size and len(sensor.shape) == 3 else 1
        for sensor in spec.observations
    ]


def stored_spec(spec: BehaviorSpec, settings: NetworkSettings) -> BehaviorSpec:
    """The spec with its images averaged down. Edges that fill no whole square are left out."""

    def stored(sensor: ObservationSpec, factor: int) -> ObservationSpec:
        if factor == 1:
            return sensor
        channels, height, width = sensor.shape
        if min(height, width) < factor:
            raise UsageError(
                f"The image {sensor.name!r} is {height} by {width}, so nothing would be left of "
                "its shorter side. Raise network_settings.image_size."
            )
        return attrs.evolve(sensor, shape=(channels, height // factor, width // factor))

    sensors = map(stored, spec.observations, shrink_factors(spec, settings))
    return attrs.evolve(spec, observations=tuple(sensors))


def shrunk(observations: Sequence[Array], factors: Sequence[int]) -> tuple[Array, ...]:
    """Each sensor's batch as it is stored. Bytes are rounded, and stay bytes."""
    pairs = zip(observations, factors, strict=True)
    return tuple(batch if factor == 1 else _averaged(batch, factor) for batch, factor in pairs)


def _averaged(images: Array, factor: int) -> Array:  # [..., H, W]
    height, width = (side - side % factor for side in images.shape[-2:])
    # Adding slices is several times as quick as a mean over two short axes.
    rows = images[..., :height:factor, :width].astype(np.float32)
    for offset in range(1, factor):
        rows += images[..., offset:height:factor, :width]
    mean = rows[..., ::factor].copy()
    for offset in range(1, factor):
        mean += rows[..., offset::factor]
    mean /= factor**2
    return np.rint(mean).astype(np.uint8) if images.dtype == np.uint8 else mean


def enlarged(images: Array, factor: int, sensor: ObservationSpec) -> Array:  # [B, C, H, W]
    """Stored images at the sensor's size, which averaging down turns back into them."""
    if factor == 1:
        return images
    rows, columns = (np.arange(side) // factor for side in sensor.shape[1:])
    return images.take(rows, -2, mode="clip").take(columns, -1, mode="clip")


def shared_images(spec: BehaviorSpec, settings: NetworkSettings) -> list[int]:
    """The numbers of the images that the shared encoders read.

    One that has a user's encoder, or that only critics see, is still encoded by each body.
    """
    sensors = spec.observations
    apart = {find_sensor(sensors, name) for name in (*settings.encoders, *settings.critic_only)}
    images = [n for n, sensor in enumerate(sensors) if len(sensor.shape) == 3 and n not in apart]
    return images if settings.shared_encoder else []


def shared_width(settings: NetworkSettings) -> int:
    """A shared encoder's features suit the wider of the policy and the critics."""
    return max(settings.widths[0], settings.for_role("critic").widths[0])


def encoded_spec(spec: BehaviorSpec, settings: NetworkSettings) -> BehaviorSpec:
    """The spec as a body reads it: an image is small, or a vector if its encoder is shared."""
    sensors = list(stored_spec(spec, settings).observations)
    for number in shared_images(spec, settings):
        sensors[number] = attrs.evolve(sensors[number], shape=(shared_width(settings),))
    return attrs.evolve(spec, observations=tuple(sensors))
