"""The compiled twin of `densefit.features.augmentation.resample`."""

import numpy as np

from densefit.backends.fused.compiler import entry_point, kernel
from densefit.backends.fused.units import ZERO, f32

index = np.uint64  # Unsigned, which spares Numba's test for negative indices.


@entry_point
def resample_images(
    images: np.ndarray,
    matrices: np.ndarray,
    fields: np.ndarray,
    field_choices: np.ndarray,
    whole_pixels: bool,
    planes: np.ndarray,
) -> None:
    """Fill `planes`, whose axes are channel, image, row and column."""
    for number in range(len(images)):
        for channel in range(images.shape[3]):
            image, plane = images[number], planes[channel, number]
            if whole_pixels:
                _copy_shifted(image, channel, matrices[number], plane)
            else:
                _interpolate(image, channel, matrices[number], fields[field_choices[number]], plane)


@kernel
def _copy_shifted(image: np.ndarray, channel: int, matrix: np.ndarray, plane: np.ndarray) -> None:
    height, width = plane.shape
    down, across, direction = int(matrix[0, 2]), int(matrix[1, 2]), int(matrix[1, 1])
    for y in range(height):
        source, row = image[min(max(y + down, 0), height - 1)], plane[y]
        for x in range(width):
            row[x] = source[index(min(max(direction * x + across, 0), width - 1)), index(channel)]


@kernel
def _interpolate(
    image: np.ndarray, channel: int, matrix: np.ndarray, field: np.ndarray, plane: np.ndarray
) -> None:
    height, width = plane.shape
    last_row, last_column, depth = f32(height - 1), f32(width - 1), index(channel)
    for y in range(height):
        for x in range(width):
            down = matrix[0, 0] * f32(y) + matrix[0, 1] * f32(x) + matrix[0, 2] + field[0, y, x]
            across = matrix[1, 0] * f32(y) + matrix[1, 1] * f32(x) + matrix[1, 2] + field[1, y, x]
            down, across = min(max(down, ZERO), last_row), min(max(across, ZERO), last_column)
            top, left = int(down), int(across)
            upper, lower = image[index(top)], image[index(min(top + 1, height - 1))]
            near, far = index(left), index(min(left + 1, width - 1))
            above = _blend(upper[near, depth], upper[far, depth], across - f32(left))
            below = _blend(lower[near, depth], lower[far, depth], across - f32(left))
            plane[y, x] = _blend(above, below, down - f32(top))


@kernel
def _blend(start: np.float32, end: np.float32, share: np.float32) -> np.float32:
    return f32(start) + share * (f32(end) - f32(start))
