"""The operation that fills a batch with augmented `CompactImage` features, straight from pixels.

It works on a block of images at once, with one image in each lane of a register. Each step of the
cosine transform is then a small matrix product, and all that it touches stays in cache.
"""

from typing import NamedTuple, Self

import numpy as np

from densefit.engines.fused.compiler import kernel
from densefit.engines.fused.products import multiply_padded
from densefit.engines.fused.resampling import resample_line
from densefit.engines.fused.scheduling import chunk_range, divide_up
from densefit.engines.fused.units import f32
from densefit.engines.fused.vectors import address_of, contiguous, prefetch
from densefit.engines.fused.workspace import RunData, Workspace, padded_rows
from densefit.features.augmentation import Moves
from densefit.features.images.compact import CompactImage

BLOCK = 16  # Images. One number for each fills a cache line.


class Transform(NamedTuple):
    """A `CompactImage` as plain arrays. Each plane's matrices are padded to the largest plane's."""

    colours: np.ndarray
    shapes: np.ndarray  # For each plane, the rows and columns that it keeps.
    row_waves: np.ndarray
    column_waves: np.ndarray
    means: np.ndarray
    gains: np.ndarray
    row_inverse: np.ndarray
    column_inverse: np.ndarray
    counting: np.ndarray  # 0, 1, 2 and so on.

    @classmethod
    def of(cls, features: CompactImage) -> Self:
        def stacked(name: str) -> np.ndarray:
            matrices = [getattr(plane, name) for plane in features.planes]
            result = np.zeros((len(matrices), *matrices[0].shape[:2]), f32)
            for padded, matrix in zip(result, matrices):
                padded[: len(matrix), : matrix.shape[1]] = matrix.reshape(matrix.shape[:2])
            return result

        shapes = np.array(features.shapes)
        return cls(
            colours=np.ascontiguousarray(features.colours, f32),
            shapes=shapes,
            row_waves=stacked("row_waves"),
            column_waves=stacked("column_waves"),
            means=stacked("means"),
            gains=stacked("gains"),
            row_inverse=stacked("row_inverse"),
            column_inverse=stacked("column_inverse"),
            counting=np.arange(shapes.max()),
        )

    def scratch(self, count: int) -> np.ndarray:
        """Scratch space for so many threads or chunks."""
        planes, _, height = self.row_waves.shape
        _, kept, width = self.column_waves.shape
        lines = (planes + 1) * (height * (kept + 1) + width)
        return padded_rows(count, lines * BLOCK)


class ChosenImages(NamedTuple):
    """A run's inputs are the features of images[chosen], each under its own move."""

    images: np.ndarray
    chosen: np.ndarray
    moves: Moves
    transform: Transform
    scratch: np.ndarray  # A row for each chunk.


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
    """Write the features of `count` images from `start` on, as the first columns of `out`."""
    transform = inputs.transform
    scratch = inputs.scratch[chunk]
    counting = transform.counting
    height, width, planes = inputs.images.shape[1:]
    kept = transform.column_waves.shape[1]
    # An odd number of cache lines keeps one column's numbers from competing for the same places.
    by_line = contiguous(scratch, ((planes + 1) * height, (kept | 1) * BLOCK))
    levels = contiguous(scratch[by_line.size :], (planes, width * BLOCK))
    mixed = contiguous(scratch[by_line.size + levels.size :], (width, BLOCK))

    # Each line is moved, turned into planes, and transformed along its length.
    for y in range(height):
        for n in range(count):
            image = inputs.images[inputs.chosen[start + n]]
            resample_line(image, inputs.moves, start + n, y, levels[:, n::BLOCK].T)
            # The processor cannot guess where the next shuffled images lie.
            upcoming = inputs.images[inputs.chosen[min(start + BLOCK + n, len(inputs.chosen) - 1)]]
            for offset in range(0, width * planes, 64):
                prefetch(address_of(upcoming, y) + offset)
        for plane in range(planes):
            _mix(transform.colours[plane], levels, contiguous(mixed, (1, mixed.size))[0])
            waves = transform.column_waves[plane, : transform.shapes[plane, 1]]
            multiply_padded(
                waves, mixed, contiguous(by_line[plane * height + y], mixed.shape), counting
            )

    feature = 0
    spectra = by_line[planes * height :]
    for plane in range(planes):
        rows, columns = transform.shapes[plane, 0], transform.shapes[plane, 1]
        lines = by_line[plane * height :, : columns * BLOCK]
        multiply_padded(
            transform.row_waves[plane, :rows], lines, spectra[:, : columns * BLOCK], counting
        )
        for y in range(rows):
            for x in range(columns):
                mean, gain = transform.means[plane, y, x], transform.gains[plane, y, x]
                spectrum = spectra[y][x * BLOCK :]
                for n in range(BLOCK):
                    spectrum[n] = (spectrum[n] - mean) * gain
        multiply_padded(transform.row_inverse[plane, :rows, :rows], spectra, lines, counting)
        for y in range(rows):
            line = contiguous(by_line[plane * height + y], (columns, BLOCK))
            inverse = transform.column_inverse[plane, :columns, :columns]
            multiply_padded(inverse, line, out[feature:, :count], counting)
            feature += columns


@kernel
def _mix(shares: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    for channel in range(len(shares)):
        share, row = shares[channel], levels[channel]
        for i in range(len(out)):
            out[i] = share * row[i] + (out[i] if channel else f32(0))
