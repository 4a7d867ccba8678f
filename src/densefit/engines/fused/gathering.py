"""The operations that fill a batch with rows of numbers, which they transpose."""

from typing import NamedTuple

import numpy as np

from densefit.engines.fused.compiler import inlined
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.scheduling import register_range
from densefit.engines.fused.vectors import contiguous, part, prefetch_range
from densefit.engines.fused.workspace import RunData, Workspace, transpose

ROW_TYPES = (np.uint8, np.float32, np.float64)
_COLUMNS_AT_ONCE = 400  # So many columns of LANES rows fit in the fastest cache.


class ChosenFeatures(NamedTuple):
    """A run's inputs are features[chosen], which are in float32 already."""

    features: np.ndarray
    chosen: np.ndarray


class ChosenRows(NamedTuple):
    """A run's inputs are (rows[chosen] - centres) * scales."""

    rows: np.ndarray
    chosen: np.ndarray
    centres: np.ndarray
    scales: np.ndarray


def gather_features(
    inputs: ChosenFeatures, space: Workspace, _run: RunData, step: int, chunk: int
) -> None:
    """Fill a chunk of the batch's features, for LANES examples at a time."""
    first, last = register_range(inputs.features.shape[1], chunk, space.chunks)
    features = inputs.features[:, first:last]
    for example in range(0, space.batch_size, LANES):
        start = step * space.batch_size + example
        count = min(LANES, space.batch_size - example)
        for n in range(count):
            _prefetch_row(features, inputs.chosen, start + LANES + n)
        transpose(space, features, part(inputs.chosen, start, count), space.batch[first:, example:])


def gather_rows(inputs: ChosenRows, space: Workspace, _run: RunData, step: int, chunk: int) -> None:
    """Fill a chunk of the batch's features. LANES rows at a time are scaled and transposed."""
    rows = inputs.rows
    standard = contiguous(space.packing[chunk], (LANES, _COLUMNS_AT_ONCE))
    first, last = register_range(rows.shape[1], chunk, space.chunks)
    for example in range(0, space.batch_size, LANES):
        start = step * space.batch_size + example
        count = min(LANES, space.batch_size - example)
        for column in range(first, last, _COLUMNS_AT_ONCE):
            columns = slice(column, min(column + _COLUMNS_AT_ONCE, last))
            centres, scales = inputs.centres[columns], inputs.scales[columns]
            for n in range(count):
                _prefetch_row(rows[:, columns], inputs.chosen, start + LANES + n)
                cells = rows[inputs.chosen[start + n]][columns]
                result = standard[n]
                for i in range(len(cells)):
                    result[i] = (cells[i] - centres[i]) * scales[i]
            out = space.batch[column:, example:]
            transpose(space, standard[:, : len(centres)], space.indices[:count], out)


@inlined
def _prefetch_row(rows: np.ndarray, chosen: np.ndarray, place: int) -> None:
    """The processor cannot guess where the next shuffled rows lie. It does follow a long one."""
    row = rows[chosen[min(place, len(chosen) - 1)]]
    prefetch_range(row, 0, min(len(row), _COLUMNS_AT_ONCE))
