"""Random shifts of replayed images (Kostrikov et al. 2021)."""

from collections.abc import Collection

import numpy as np

from rltrain.experience.ring import Rows
from rltrain.specs import Array


def with_shifted_images(
    rows: Rows[Array], cameras: Collection[int], most: int, random: np.random.Generator
) -> Rows[Array]:  # [T, B]
    """Move each sequence's images by up to `most` pixels each way, repeating their edges."""
    observations = list(rows.observations)
    for number in cameras:
        images = observations[number]  # [T, B, C, H, W]
        padded = np.pad(images, [(0, 0)] * 3 + [(most, most)] * 2, "edge")
        crops = np.lib.stride_tricks.sliding_window_view(padded, images.shape[-2:], axis=(3, 4))
        top, left = random.integers(2 * most + 1, size=(2, images.shape[1]))
        observations[number] = crops[:, np.arange(len(top)), :, top, left].swapaxes(0, 1)
    return rows._replace(observations=tuple(observations))
