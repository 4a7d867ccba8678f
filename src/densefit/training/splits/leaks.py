"""Columns that are the target in disguise, and would give a score that new data will not get."""

import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import Examples
from densefit.features.tables.schema import Reasons, infer_columns, named_kinds
from densefit.tasks.labels import label_columns

_LEAST_ROWS = 20  # Fewer could match by chance.
_MOST_ROWS_JUDGED = 20_000


def find_leaks(examples: Examples, options: ReadOptions) -> Reasons:
    """All the rows have labels. A column whose kind the user gave is never questioned."""
    table = examples.inputs
    trusted = {*named_kinds(table, options), *table.resolve_all(options.ignore or ())}
    if table.shape[0] < _LEAST_ROWS or examples.labels[:1].size > 64:
        return {}
    labels = label_columns(examples.labels)
    reasons = {
        name: "a copy of the target"
        for name, cells in table.without(trusted).columns.items()
        if any(_is_recoding(cells, target) for target in labels)
    }
    if reasons and not infer_columns(table[_judged_rows(table.shape[0])], options, reasons)[0]:
        return {}  # With nothing else to learn from, it must be what the user means.
    return reasons


def _judged_rows(count: int) -> slice:
    """Rows from all over the file, since the first ones of a sorted file are all alike."""
    return slice(None, None, 1 + count // _MOST_ROWS_JUDGED)


def _is_recoding(cells: Cells, labels: Cells) -> bool:
    """Whether each class has its own value, or a number is the target in another unit."""
    if not 0 <= len(cells.values) - len(labels.values) <= 1 or len(labels.values) < 2:
        return _is_rescaling(cells, labels)
    is_filled = np.array([bool(text) for text in cells.texts])[cells.codes]
    is_filled |= len(cells.values) == len(labels.values)  # A blank may stand for one class.
    own, theirs = cells.codes[is_filled].astype(np.int64), labels.codes[is_filled]
    pairs = len(np.unique(own * len(labels.values) + theirs))
    is_matched = pairs == len(np.unique(own)) == len(np.unique(theirs))
    # Any two columns of distinct values match one to one, and so may two rare flags.
    has_repeats = len(own) - pairs >= max(_LEAST_ROWS / 2, len(own) / 2)
    is_varied = len(own) - np.bincount(theirs, minlength=1).max() >= 3
    return (is_matched and has_repeats and is_varied) or _is_rescaling(cells, labels)


def _is_rescaling(cells: Cells, labels: Cells) -> bool:
    if (
        min(len(cells.values), len(labels.values)) <= _LEAST_ROWS
        or labels.numerals.unreadable.any()
    ):
        return False
    judged = _judged_rows(len(cells))
    pair = np.array([column.numerals.values[column.codes[judged]] for column in (cells, labels)])
    pair = pair[:, np.isfinite(pair).all(axis=0)]
    if pair.shape[1] < _LEAST_ROWS or not np.ptp(pair, axis=1).all():
        return False
    # One shared outlier would make any two columns correlate.
    departures = np.abs(pair[1] - np.median(pair[1]))
    is_usual = departures <= np.quantile(departures, 0.95)
    usual = pair[:, is_usual]
    return bool(np.ptp(usual, axis=1).all() and abs(np.corrcoef(usual)[0, 1]) > 1 - 1e-7)
