"""The kernels for `densefit.features.augmentation.resample`, which shifts and warps images.

Each pixel of the result is a weighted sum of a few source pixels, called its taps. `find_taps`
works those out for one line of the result, and they then serve a whole block of images.
"""

from typing import NamedTuple, Self

import numpy as np

from densefit.engines.fused.compiler import entry_point, inlined, kernel
from densefit.engines.fused.float32 import ONE, f32
from densefit.engines.fused.processor import VECTOR_BYTES
from densefit.engines.fused.vectors import (
    add_product,
    address_of,
    broadcast,
    contiguous,
    load,
    store,
    zeros,
)
from densefit.engines.fused.workspace import aligned_zeros, padded_rows
from densefit.features import augmentation
from densefit.features.augmentation import BLOCK, Moves

_SHARPNESS = f32(augmentation.SHARPNESS)
_SIDE = 4  # Bicubic interpolation reads a square of pixels with this side.
_BLOCK_BYTES = 4 * BLOCK

index = np.uint64  # Unsigned, which spares Numba's test for negative indices.


class Taps(NamedTuple):
    """Room for the taps of one line, for each of several threads or chunks."""

    pixels: np.ndarray  # The number of each tap's source pixel, counting line by line.
    weights: np.ndarray

    @classmethod
    def of(cls, width: int, count: int) -> Self:
        size = _SIDE**2 * width
        return cls(padded_rows(count, size).view(np.int32), padded_rows(count, size))


@inlined
def taps_of(room: Taps, chunk: int, moves: Moves, width: int) -> Taps:
    """One chunk's matrices, with a row for each tap and a column for each pixel of a line."""
    shape = (1 if moves.whole_pixels else _SIDE**2, width)
    return Taps(contiguous(room.pixels[chunk], shape), contiguous(room.weights[chunk], shape))


@kernel
def find_taps(moves: Moves, number: int, y: int, height: int, taps: Taps) -> None:
    """Fill in the taps of line `y` under this move, leaving out its flip."""
    width = taps.pixels.shape[1]
    matrix = moves.matrices[number]
    first_down = matrix[0, 0] * f32(y) + matrix[0, 2]
    first_across = matrix[1, 0] * f32(y) + matrix[1, 2]
    if moves.whole_pixels:
        for x in range(width):
            taps.pixels[0, x] = _pixel(first_down, first_across + f32(x), height, width)
            taps.weights[0, x] = ONE
        return

    down_by_x = matrix[0, 1]
    across_by_x = matrix[1, 1]
    bends_down = moves.fields[moves.field_choices[number], 0, y]
    bends_across = moves.fields[moves.field_choices[number], 1, y]
    for tap in range(_SIDE**2):
        pixels = taps.pixels[tap]
        weights = taps.weights[tap]
        for x in range(width):
            down = first_down + down_by_x * f32(x) + bends_down[x]
            across = first_across + across_by_x * f32(x) + bends_across[x]
            row = np.floor(down) + f32(tap // _SIDE - 1)
            column = np.floor(across) + f32(tap % _SIDE - 1)
            pixels[x] = _pixel(row, column, height, width)
            weights[x] = _cubic_weight(abs(down - row)) * _cubic_weight(abs(across - column))


@kernel
def resample_block(cells: np.ndarray, taps: Taps, out: np.ndarray) -> None:
    """Fill a line of a block of images, whose values lie side by side.

    `cells` has a row for each cell of an image, and `out` has one for each channel.
    """
    tap_count, width = taps.pixels.shape
    channels = len(out)
    for channel in range(channels):
        for lane in range(0, _BLOCK_BYTES, VECTOR_BYTES):
            first = address_of(cells, channel) + lane
            for x in range(width):
                total = zeros()
                for tap in range(tap_count):
                    weight = broadcast(address_of(taps.weights, tap) + 4 * x)
                    levels = load(first + taps.pixels[tap, x] * channels * _BLOCK_BYTES)
                    total = add_product(total, weight, levels)
                store(address_of(out, channel) + x * _BLOCK_BYTES + lane, total)


def resample_images(images: np.ndarray, moves: Moves) -> np.ndarray:
    """The moved images themselves, for features that have no kernel."""
    count, height, width, channels = images.shape
    # A block is a run of images that share their move.
    starts_block = np.ones(count, bool)
    starts_block[1:] = (moves.matrices[1:] != moves.matrices[:-1]).any(axis=(1, 2))
    starts_block[1:] |= moves.field_choices[1:] != moves.field_choices[:-1]
    cells = aligned_zeros(height * width * channels * BLOCK).reshape(-1, BLOCK)
    line = padded_rows(channels, width * BLOCK)
    out = np.empty(images.shape, f32)
    _resample_blocks(images, moves, starts_block, Taps.of(width, 1), cells, line, out)
    return out


@entry_point
def _resample_blocks(
    images: np.ndarray,
    moves: Moves,
    starts_block: np.ndarray,
    room: Taps,
    cells: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    count, height, width, _ = images.shape
    taps = taps_of(room, 0, moves, width)
    flat = contiguous(images, (count, len(cells)))
    start = 0
    while start < count:
        stop = start + 1
        while stop < min(start + BLOCK, count) and not starts_block[stop]:
            stop += 1
        for cell in range(len(cells)):
            for n in range(stop - start):
                cells[cell, n] = flat[index(start + n), cell]
        for y in range(height):
            find_taps(moves, start, y, height, taps)
            resample_block(cells, taps, line)
            for number in range(start, stop):
                _copy_line(line, number - start, moves.flips[number], out[number, y])
        start = stop


@inlined
def _copy_line(line: np.ndarray, lane: int, is_flipped: bool, out: np.ndarray) -> None:
    """Take one image's pixels out of a block's line."""
    width, channels = out.shape
    for channel in range(channels):
        for x in range(width):
            source = width - 1 - x if is_flipped else x
            out[x, channel] = line[channel, index(source * BLOCK + lane)]


@inlined
def _pixel(row: np.float32, column: np.float32, height: int, width: int) -> np.int32:
    """The number of this pixel, or of the nearest one that is within the image."""
    return np.int32(_within(row, height) * np.int32(width) + _within(column, width))


@inlined
def _within(place: np.float32, size: int) -> np.int32:
    return min(max(np.int32(place), np.int32(0)), np.int32(size - 1))


@inlined
def _cubic_weight(distance: np.float32) -> np.float32:
    near = (distance - ONE) * (((f32(2) - _SHARPNESS) * distance - ONE) * distance - ONE)
    far = _SHARPNESS * (ONE - distance) * (distance - f32(2)) * (distance - f32(2))
    return near if distance < ONE else far
