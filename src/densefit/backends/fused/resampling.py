"""The kernel for `densefit.features.augmentation.resample`, which shifts and warps images."""

import numpy as np

from densefit.backends.fused.compiler import entry_point, kernel
from densefit.backends.fused.native import contiguous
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
    scratch: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Fill `planes`, whose axes are channel, image, row and column.

    `scratch` has four rows, with a number for each pixel. The first two hold its row and column.
    `columns` is scratch space too, with an index for each column.
    """
    for number in range(len(images)):
        if not whole_pixels:
            _find_sources(matrices[number], fields[field_choices[number]], scratch)
        for channel in range(images.shape[3]):
            image, plane = images[number], planes[channel, number]
            if whole_pixels:
                _copy_shifted(image, channel, matrices[number], plane, columns)
            else:
                _interpolate(image, channel, scratch[2], scratch[3], plane)


@kernel
def _copy_shifted(
    image: np.ndarray, channel: int, matrix: np.ndarray, plane: np.ndarray, columns: np.ndarray
) -> None:
    height, width, channels = image.shape
    down, across, direction = int(matrix[0, 2]), int(matrix[1, 2]), int(matrix[1, 1])
    for x in range(width):
        columns[x] = min(max(direction * x + across, 0), width - 1) * channels + channel
    lines = contiguous(image, (height, width * channels))
    for y in range(height):
        line, row = lines[min(max(y + down, 0), height - 1)], plane[y]
        for x in range(width):
            row[x] = line[columns[x]]


@kernel
def _find_sources(matrix: np.ndarray, field: np.ndarray, scratch: np.ndarray) -> None:
    """Find where each pixel is read from. As a separate loop, this can be vectorised."""
    ys, xs = scratch[0], scratch[1]
    for axis in range(2):
        places, bends = scratch[2 + axis], contiguous(field[axis], (1, len(ys)))[0]
        by_y, by_x, offset = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2]
        # Just short of the edge, so that the next pixel always exists.
        last = f32(field.shape[1 + axis] - 1) * f32(1 - 2e-7)
        for i in range(len(places)):
            place = by_y * ys[i] + by_x * xs[i] + offset + bends[i]
            places[i] = ZERO if place < ZERO else last if place > last else place


@kernel
def _interpolate(
    image: np.ndarray, channel: int, downs: np.ndarray, acrosses: np.ndarray, plane: np.ndarray
) -> None:
    height, width, channels = image.shape
    levels, out = (
        contiguous(image, (1, image.size))[0][channel:],
        contiguous(plane, (1, plane.size))[0],
    )
    below, beside = index(width * channels * (height > 1)), index(channels * (width > 1))
    for i in range(len(out)):
        top, left = np.int32(downs[i]), np.int32(acrosses[i])
        near, fraction = index((top * width + left) * channels), acrosses[i] - f32(left)
        upper = _blend(levels[near], levels[near + beside], fraction)
        lower = _blend(levels[near + below], levels[near + below + beside], fraction)
        out[i] = _blend(upper, lower, downs[i] - f32(top))


@kernel
def _blend(start: np.float32, end: np.float32, fraction: np.float32) -> np.float32:
    return f32(start) + fraction * (f32(end) - f32(start))
