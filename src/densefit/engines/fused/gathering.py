"""The operation that fills a batch with `Standardised` features, straight from the encoded rows."""

from typing import NamedTuple

import numpy as np

from densefit.engines.fused.compiler import kernel
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.products import transpose
from densefit.engines.fused.scheduling import chunk_range, divide_up
from densefit.engines.fused.vectors import address_of, contiguous, prefetch
from densefit.engines.fused.workspace import RunData, Workspace

ROW_TYPES = (np.uint8, np.float32, np.float64)
_COLUMNS_AT_ONCE = 400  # So many columns of LANES rows fit in the fastest cache.


class ChosenRows(NamedTuple):
    """A run's inputs are (rows[chosen] - centres) * scales."""

    rows: np.ndarray
    chosen: np.ndarray
    centres: np.ndarray
    scales: np.ndarray


@kernel
def column_range(width: int, chunk: int, chunks: int) -> tuple[int, int]:
    """The start and stop of one chunk's columns, which are a whole number of registers."""
    first, last = chunk_range(divide_up(width, LANES), chunk, chunks)
    return first * LANES, min(last * LANES, width)


def gather_rows(inputs: ChosenRows, space: Workspace, _run: RunData, step: int, chunk: int) -> None:
    """Fill a chunk of the batch's features. LANES rows at a time are scaled and transposed."""
    rows = inputs.rows
    standard = contiguous(space.packing[chunk], (LANES, _COLUMNS_AT_ONCE))
    first, last = column_range(rows.shape[1], chunk, space.chunks)
    for example in range(0, space.batch_size, LANES):
        start = step * space.batch_size + example
        count = min(LANES, space.batch_size - example)
        for column in range(first, last, _COLUMNS_AT_ONCE):
            columns = slice(column, min(column + _COLUMNS_AT_ONCE, last))
            centres, scales = inputs.centres[columns], inputs.scales[columns]
            for n in range(count):
                # The processor cannot guess where the next shuffled rows lie.
                later = min(start + LANES + n, len(inputs.chosen) - 1)
                upcoming = rows[inputs.chosen[later]][columns]
                for offset in range(0, upcoming.size * upcoming.itemsize + 63, 64):
                    prefetch(address_of(upcoming, 0) + offset)
                cells = rows[inputs.chosen[start + n]][columns]
                result = standard[n]
                for i in range(len(cells)):
                    result[i] = (cells[i] - centres[i]) * scales[i]
            out = space.batch[column:, example:]
            transpose(standard[:, : len(centres)], space.indices[:count], out)
