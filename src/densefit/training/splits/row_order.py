"""Telling whether the order of a file's rows may be a clock, as in a series that has no dates."""

import numpy as np

from densefit.data.split import numbered
from densefit.training.splits.reading import (
    MOST_COLUMNS,
    SIGNIFICANT_Z_SCORE,
    Reading,
    ranks,
    z_score,
)

_MOST_ROWS = 20_000
_MOST_ROWS_IN_ORDER = 2000  # Evenly spaced rows show as well whether a column is sorted.
_MOST_PARTS = 3
_STRETCHES = 20
# In a series, something changes little from each row to the next: an input, or the part of the
# label that the inputs leave open. This is how smooth they must be. Rows that were merely
# collected in batches are rougher.
_SMOOTH_INPUT = 0.9
_SMOOTH_RESIDUAL = 0.75


def is_series(reading: Reading) -> bool:
    """Whether neighbouring rows are much alike, and no sorting by a column explains that."""
    start = reading[:_MOST_ROWS]
    outcomes = start.outcomes - start.outcomes.mean(axis=0)
    if z_score((outcomes[:-1] * outcomes[1:]).sum(axis=1)) < SIGNIFICANT_Z_SCORE:
        return False
    if _is_sorted_by_a_column(reading):
        return False
    if _smoothness(start.residuals) >= _SMOOTH_RESIDUAL:
        return True
    places = range(min(len(reading.kinds), MOST_COLUMNS))
    inputs = (ranks(start.rows.column(place)) for place in places)
    return any(_smoothness(values) >= _SMOOTH_INPUT for values in inputs)


def _is_sorted_by_a_column(reading: Reading) -> bool:
    """Any column counts, and so does the target. Row numbers only repeat the order."""
    labels = reading.rows.labels
    if any(map(_is_sorted_in_parts, labels.reshape(len(labels), -1).T)):
        return True
    inputs = (reading.rows.column(place) for place in range(len(reading.kinds)))
    if any(_is_in_order(values) or _has_one_run_each(values) for values in inputs):
        return True
    columns = reading.table.columns.values() if reading.table else ()
    return any(_has_one_run_each(cells.row_keys) for cells in columns)


def _is_sorted_in_parts(labels: np.ndarray) -> bool:
    """A file may have been put together from a few parts that were each sorted by the target."""
    steps = np.sign(np.diff(labels.astype(float)))
    changes = np.count_nonzero(steps)
    if labels.dtype.kind == "f":
        return bool(abs(np.nansum(steps)) > 0.8 * changes)
    return bool(changes < _MOST_PARTS * (numbered(labels).max() + 1))


def _is_in_order(values: np.ndarray) -> bool:
    """Whether they rise or fall throughout, but for a few that are out of place."""
    known = values[np.isfinite(values)]
    order = ranks(known[:: len(known) // _MOST_ROWS_IN_ORDER + 1])
    if not len(order) or not np.ptp(order):
        return False
    return bool(abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) > 0.99)


def _has_one_run_each(values: np.ndarray) -> bool:
    """Whether values repeat, and equal ones are always together, whatever their order."""
    runs = 1 + np.count_nonzero(values[1:] != values[:-1])
    return bool(1 < runs <= len(values) / 2 and runs == numbered(values).max() + 1)


def _smoothness(values: np.ndarray) -> float:
    """The autocorrelation of successive values, apart from any trend over the whole file.

    A file that is sorted by something that it does not hold has only such a trend.
    """
    lag = max(2, len(values) // _STRETCHES)
    near = np.mean((values[1:] - values[:-1]) ** 2)
    far = np.mean((values[lag:] - values[:-lag]) ** 2)
    return float(1 - near / far) if far else 0.0
