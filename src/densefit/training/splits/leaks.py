"""Columns that are the target in disguise, and would give a score that new data will not get."""

import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import Examples
from densefit.features.tables.schema import Reasons, infer_columns, named_kinds
from densefit.tasks.labels import label_columns

_LEAST_ROWS = 20  # Fewer could match by chance.
_MOST_ROWS_JUDGED = 20_000
_MOST_TARGETS = 64


def find_leaks(examples: Examples, options: ReadOptions) -> Reasons:
    """All the rows have labels. A column whose kind the user gave is never questioned."""
    table = examples.table
    if not table:
        return {}
    trusted = {*named_kinds(table, options), *table.resolve_all(options.ignore or ())}
    if table.shape[0] < _LEAST_ROWS or examples.labels[:1].size > _MOST_TARGETS:
        return {}
    labels = label_columns(examples.labels)
    reasons = {
        name: "a copy of the target"
        for name, cells in table.without(trusted).columns.items()
        if any(_is_recoding(cells, target) or _is_rescaling(cells, target) for target in labels)
    }
    if not reasons:
        return {}
    other_columns, _ = infer_columns(table[_judged_rows(table.shape[0])], options, reasons)
    # With nothing else to learn from, the copy must be what the user means.
    return reasons if other_columns else {}


def _judged_rows(count: int) -> slice:
    """Rows from all over the file, since the first ones of a sorted file are all alike."""
    return slice(None, None, 1 + count // _MOST_ROWS_JUDGED)


def _is_recoding(cells: Cells, labels: Cells) -> bool:
    """Whether each class has a value of its own."""
    extra_values = len(cells.values) - len(labels.values)
    if extra_values not in (0, 1) or len(labels.values) < 2:
        return False
    values = cells.codes.astype(np.int64)
    classes = labels.codes
    if extra_values:  # Without an extra value, a blank may stand for one class.
        is_filled = np.array([bool(text) for text in cells.texts])[cells.codes]
        values = values[is_filled]
        classes = classes[is_filled]
    pairs = len(np.unique(values * len(labels.values) + classes))
    is_matched = pairs == len(np.unique(values)) == len(np.unique(classes))
    # Any two columns of distinct values match one to one, and so may two rare flags.
    has_repeats = len(values) - pairs >= max(_LEAST_ROWS / 2, len(values) / 2)
    is_varied = len(values) - np.bincount(classes, minlength=1).max() >= 3
    return bool(is_matched and has_repeats and is_varied)


def _is_rescaling(cells: Cells, labels: Cells) -> bool:
    """Whether a number is the target in another unit."""
    if min(len(cells.values), len(labels.values)) <= _LEAST_ROWS:
        return False
    if labels.numerals.unreadable.any():
        return False
    judged = _judged_rows(len(cells))
    values = cells.numerals.values[cells.codes[judged]]
    targets = labels.numerals.values[labels.codes[judged]]
    is_known = np.isfinite(values) & np.isfinite(targets)
    if is_known.sum() < _LEAST_ROWS:
        return False
    values = values[is_known]
    targets = targets[is_known]

    # One shared outlier would make any two columns correlate.
    departures = np.abs(targets - np.median(targets))
    is_usual = departures <= np.quantile(departures, 0.95)
    values = values[is_usual]
    targets = targets[is_usual]
    if not (np.ptp(values) and np.ptp(targets)):
        return False
    return bool(abs(np.corrcoef(values, targets)[0, 1]) > 1 - 1e-7)
