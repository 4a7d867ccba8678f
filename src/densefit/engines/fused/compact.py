"""The operation that fills a batch with augmented `CompactImage` features, straight from pixels.

It works on a block of images at once, with one image in each lane of a register. Each step of the
cosine transform is then a small matrix product, and all that it touches stays in cache.
"""

from typing import NamedTuple, Self

import numpy as np

from densefit.engines.fused.compiler import kernel
from densefit.engines.fused.float32 import f32
from densefit.engines.fused.products import multiply_padded, transpose
from densefit.engines.fused.resampling import Taps, find_taps, resample_block, taps_of
from densefit.engines.fused.scheduling import chunk_range, divide_up
from densefit.engines.fused.vectors import address_of, contiguous, prefetch
from densefit.engines.fused.workspace import RunData, Workspace, padded_rows
from densefit.features.augmentation import BLOCK, Moves
from densefit.features.images.compact import CompactImage, Plane

_CELLS_AT_ONCE = 256  # So many cells of a block's images fit in the fastest cache.


class Scratch(NamedTuple):
    """Working memory, with a row for each chunk. `compact_block` divides up the numbers."""

    numbers: np.ndarray
    taps: Taps


class Transform(NamedTuple):
    """A `CompactImage` as plain arrays. Each plane's matrices are padded to the largest plane's."""

    colours: np.ndarray
    shapes: np.ndarray  # For each plane, the rows and columns that it keeps.
    column_waves: np.ndarray
    filters: np.ndarray  # See `_filters`.
    column_inverse: np.ndarray
    counting: np.ndarray  # 0, 1, 2 and so on.

    @classmethod
    def of(cls, features: CompactImage) -> Self:
        shapes = np.array(features.shapes)
        return cls(
            colours=np.ascontiguousarray(features.colours, f32),
            shapes=shapes,
            column_waves=_stacked([plane.column_waves for plane in features.planes]),
            filters=_stacked([_filters(plane) for plane in features.planes]),
            column_inverse=_stacked([plane.column_inverse for plane in features.planes]),
            counting=np.arange(BLOCK),
        )

    def scratch(self, count: int) -> Scratch:
        """Scratch space for so many threads or chunks."""
        planes, kept, width = self.column_waves.shape
        lines = self.filters.shape[3]
        pixels = planes * lines * width + _CELLS_AT_ONCE
        spectra = (planes + 1) * lines * (kept + 1)
        one_line = 2 * planes * width + kept
        numbers = padded_rows(count, (pixels + spectra + one_line) * BLOCK)
        return Scratch(numbers, Taps.of(width, count))


def _filters(plane: Plane) -> np.ndarray:
    """For each frequency along the lines, all that happens across the lines, as one matrix.

    That is the transform, the centring, the gains and the inverse transform. The matrix has a
    column for each line of the image, and then one for a constant 1.
    """
    gains = plane.gains[..., 0].T
    scaled_inverse = plane.row_inverse * gains[:, None, :]
    offsets = scaled_inverse @ -plane.means.swapaxes(0, 1)
    return np.concatenate([scaled_inverse @ plane.row_waves, offsets], axis=2)


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """One array of them all, with each padded to the shape of the first."""
    stack = np.zeros((len(arrays), *arrays[0].shape), f32)
    for padded, array in zip(stack, arrays):
        padded[: array.shape[0], : array.shape[1]] = array
    return stack


class ChosenImages(NamedTuple):
    """A run's inputs are the features of images[chosen], each under its move."""

    images: np.ndarray
    chosen: np.ndarray
    moves: Moves
    transform: Transform
    scratch: Scratch


def compact_images(
    inputs: ChosenImages, space: Workspace, _run: RunData, step: int, chunk: int
) -> None:
    """Fill a chunk of the batch's examples."""
    first, last = chunk_range(divide_up(space.batch_size, BLOCK), chunk, space.chunks)
    for example in range(first * BLOCK, last * BLOCK, BLOCK):
        start = step * space.batch_size + example
        count = min(BLOCK, space.batch_size - example)
        compact_block(inputs, start, count, space.batch[:, example : example + BLOCK], chunk)


@kernel
def compact_block(
    inputs: ChosenImages, start: int, count: int, out: np.ndarray, chunk: int
) -> None:
    """Write the features of `count` images from `start` on, as the first columns of `out`.

    The images must share their move, apart from its flip.
    """
    transform = inputs.transform
    height, width, planes = inputs.images.shape[1:]
    kept = transform.column_waves.shape[1]
    lines = height + 1  # The last is the constant.

    scratch = inputs.scratch.numbers[chunk]
    pixels = contiguous(scratch, (divide_up(height * width * planes, BLOCK) * BLOCK, BLOCK))
    scratch = scratch[pixels.size :]
    _interleave(inputs, start, count, contiguous(scratch, (BLOCK, _CELLS_AT_ONCE)), pixels)
    # An odd number of cache lines keeps one column's numbers from competing for the same places.
    spectra = contiguous(scratch, ((planes + 1) * lines, (kept | 1) * BLOCK))
    scratch = scratch[spectra.size :]
    levels = contiguous(scratch, (planes, width * BLOCK))
    scratch = scratch[levels.size :]
    mixed = contiguous(scratch, levels.shape)
    scratch = scratch[mixed.size :]
    signs = scratch[: kept * BLOCK]
    taps = taps_of(inputs.scratch.taps, chunk, inputs.moves, width)

    # Mirroring an image changes the sign of every second frequency along its lines.
    for x in range(kept):
        for n in range(BLOCK):
            is_mirrored = n < count and inputs.moves.flips[start + n]
            signs[x * BLOCK + n] = -1 if is_mirrored and x % 2 else 1

    # Each line is moved, turned into planes, and transformed along its length.
    for y in range(height):
        find_taps(inputs.moves, start, y, height, taps)
        resample_block(pixels, taps, levels)
        multiply_padded(transform.colours, levels, mixed)
        for plane in range(planes):
            columns = transform.shapes[plane, 1]
            waves = transform.column_waves[plane, :columns]
            line = contiguous(mixed[plane], (width, BLOCK))
            spectrum = spectra[plane * lines + y]
            multiply_padded(waves, line, contiguous(spectrum, (columns, BLOCK)))
            for i in range(columns * BLOCK):
                spectrum[i] *= signs[i]

    # Each frequency is filtered across the lines, and then each line is transformed back.
    feature = 0
    filtered = spectra[planes * lines :]
    for plane in range(planes):
        rows = transform.shapes[plane, 0]
        columns = transform.shapes[plane, 1]
        spectra[plane * lines + height][:] = 1
        for x in range(columns):
            frequency = slice(x * BLOCK, (x + 1) * BLOCK)
            across_lines = spectra[plane * lines :, frequency]
            matrix = transform.filters[plane, x, :rows]
            multiply_padded(matrix, across_lines, filtered[:, frequency])
        inverse = transform.column_inverse[plane, :columns, :columns]
        for y in range(rows):
            line = contiguous(filtered[y], (columns, BLOCK))
            multiply_padded(inverse, line, out[feature:, :count])
            feature += columns


@kernel
def _interleave(
    inputs: ChosenImages, start: int, count: int, copies: np.ndarray, pixels: np.ndarray
) -> None:
    """Give `pixels` a row for each cell, and a column for each image. `copies` is scratch space."""
    images = contiguous(inputs.images, (len(inputs.images), inputs.images[0].size))
    last = len(inputs.chosen) - 1
    for first in range(0, images.shape[1], _CELLS_AT_ONCE):
        size = min(_CELLS_AT_ONCE, images.shape[1] - first)
        for n in range(count):
            cells = images[inputs.chosen[start + n]][first:]
            copy = copies[n]
            for i in range(size):
                copy[i] = cells[i]
            # The processor cannot guess where the next shuffled images lie.
            upcoming = inputs.chosen[min(start + BLOCK + n, last)]
            for offset in range(first, first + size, 64):
                prefetch(address_of(images, upcoming) + offset)
        transpose(copies[:, :size], inputs.transform.counting[:count], pixels[first:])
