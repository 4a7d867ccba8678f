"""The kernel for `densefit.features.augmentation.resample`, which shifts and warps images."""

import numpy as np

from densefit.engines.fused.compiler import entry_point, inlined
from densefit.engines.fused.units import ZERO, f32
from densefit.engines.fused.vectors import contiguous
from densefit.features.augmentation import Moves

index = np.uint64  # Unsigned, which spares Numba's test for negative indices.


@entry_point
def resample_images(images: np.ndarray, moves: Moves, out: np.ndarray) -> None:
    for number in range(len(images)):
        for y in range(images.shape[1]):
            resample_line(images[number], moves, number, y, out[number, y])


@inlined
def resample_line(image: np.ndarray, moves: Moves, number: int, y: int, out: np.ndarray) -> None:
    """Fill `out`, whose axes are column and channel, with a line of the image under this move."""
    if not moves.whole_pixels:
        _interpolate(
            image, moves.matrices[number], moves.fields[moves.field_choices[number]], y, out
        )
    elif image.shape[2] == 3:  # With a constant, the compiler unrolls the loop over the channels.
        _copy_shifted(image, moves.matrices[number], y, out, 3)
    else:
        _copy_shifted(image, moves.matrices[number], y, out, image.shape[2])


@inlined
def _copy_shifted(
    image: np.ndarray, matrix: np.ndarray, y: int, out: np.ndarray, channels: int
) -> None:
    height, width = image.shape[:2]
    down = int(matrix[0, 2])
    across = int(matrix[1, 2])
    direction = int(matrix[1, 1])
    line = contiguous(image[min(max(y + down, 0), height - 1)], (width, channels))
    for x in range(width):
        source = index(min(max(direction * x + across, 0), width - 1))
        for channel in range(channels):
            out[index(x), index(channel)] = line[source, index(channel)]


@inlined
def _interpolate(
    image: np.ndarray, matrix: np.ndarray, field: np.ndarray, y: int, out: np.ndarray
) -> None:
    height, width, channels = image.shape
    levels = contiguous(image, (1, image.size))[0]
    bends_down, bends_across = field[0, y], field[1, y]
    # These are the distances to the neighbouring pixels, where there are any.
    below = index(width * channels if height > 1 else 0)
    beside = index(channels if width > 1 else 0)
    first_down = matrix[0, 0] * f32(y) + matrix[0, 2]
    first_across = matrix[1, 0] * f32(y) + matrix[1, 2]
    down_by_x, across_by_x = matrix[0, 1], matrix[1, 1]
    for x in range(width):
        down = _within(first_down + down_by_x * f32(x) + bends_down[index(x)], height)
        across = _within(first_across + across_by_x * f32(x) + bends_across[index(x)], width)
        top = np.int32(down)
        left = np.int32(across)
        for channel in range(channels):
            near = index((top * width + left) * channels + channel)
            fraction = across - f32(left)
            upper = _blend(levels[near], levels[near + beside], fraction)
            lower = _blend(levels[near + below], levels[near + below + beside], fraction)
            out[index(x), index(channel)] = _blend(upper, lower, down - f32(top))


@inlined
def _within(place: np.float32, size: int) -> np.float32:
    """Clip to just short of the far edge, so that the next pixel always exists."""
    last = f32(size - 1) * f32(1 - 2e-7)
    place = place if place > ZERO else ZERO
    return place if place < last else last


@inlined
def _blend(start: np.float32, end: np.float32, fraction: np.float32) -> np.float32:
    return f32(start) + fraction * (f32(end) - f32(start))
