import numpy as np

from rltrain.experience.ring import Rows
from rltrain.experience.shifts import with_shifted_images


def moved(images, down, right):  # [T, C, H, W]
    height, width = images.shape[-2:]
    result = np.empty_like(images)
    for row, column in np.ndindex(height, width):
        source = min(max(row - down, 0), height - 1), min(max(column - right, 0), width - 1)
        result[..., row, column] = images[..., *source]
    return result


def test_each_sequence_moves_as_a_whole_and_only_cameras_move():
    random = np.random.default_rng(0)
    images, grids = random.integers(256, size=(2, 3, 100, 2, 5, 6), dtype=np.uint8)
    rows = Rows((grids, images), *[None] * (len(Rows._fields) - 1))
    same, shifted = with_shifted_images(rows, [1], 1, random).observations
    assert same is grids and (shifted.shape, shifted.dtype) == (images.shape, images.dtype)
    offsets = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    found = [
        [each for each in offsets if (moved(images[:, n], *each) == shifted[:, n]).all()]
        for n in range(100)
    ]
    assert {offset for [offset] in found} == set(offsets)
