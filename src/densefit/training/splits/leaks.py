"""Columns that are the target in disguise, and would give a score that new data will not get."""

from collections.abc import Iterator, Mapping

import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import RawRows
from densefit.data.split import numbered
from densefit.features.tables.schema import Reasons
from densefit.features.tables.schema_fitting import infer_columns, named_kinds
from densefit.tasks.labels import label_columns

_LEAST_ROWS = 20  # Fewer could match by chance.
_MOST_ROWS_JUDGED = 20_000
_MOST_TARGETS = 64
_ROWS_GLANCED_AT = 200


def find_leaks(raw_rows: RawRows, options: ReadOptions) -> Reasons:
    """All the rows have labels. A column whose kind the user gave is never questioned."""
    table = raw_rows.table
    if not table:
        return {}
    trusted = {*named_kinds(table, options), *table.resolve_all(options.ignore or ())}
    if table.shape[0] < _LEAST_ROWS or raw_rows.labels[:1].size > _MOST_TARGETS:
        return {}
    suspects = table.without(trusted).columns
    leaks: set[str] = set()
    for target in label_columns(raw_rows.labels):
        leaks.update(name for name, cells in suspects.items() if _is_recoding(cells, target))
        leaks.update(_rescalings(suspects, target))
    reasons = {name: "a copy of the target" for name in suspects if name in leaks}
    if not reasons:
        return {}
    other_columns, _ = infer_columns(table[_spread_rows(table.shape[0])], options, reasons)
    # With nothing else to learn from, the copy must be what the user means.
    return reasons if other_columns else {}


def _spread_rows(count: int, most: int = _MOST_ROWS_JUDGED) -> slice:
    """Rows from all over the file, since the first ones of a sorted file are all alike."""
    return slice(None, None, 1 + count // most)


def _is_recoding(cells: Cells, labels: Cells) -> bool:
    """Whether each class has a value of its own."""
    extra_values = cells.distinct_count - labels.distinct_count
    if extra_values not in (0, 1) or not 2 <= labels.distinct_count <= len(labels) / 2 + 1:
        return False
    values = cells.codes.astype(np.int64)
    classes = labels.codes
    if extra_values:  # Without an extra value, a blank may stand for one class.
        is_filled = np.array([bool(text) for text in cells.texts])[cells.codes]
        values = values[is_filled]
        classes = classes[is_filled]
    pairs = _count_distinct(values * labels.distinct_count + classes)
    is_matched = pairs == _count_distinct(values) == _count_distinct(classes)
    # Any two columns of distinct values match one to one, and so may two rare flags.
    has_repeats = len(values) - pairs >= max(_LEAST_ROWS / 2, len(values) / 2)
    is_varied = len(values) - np.bincount(classes, minlength=1).max() >= 3
    return bool(is_matched and has_repeats and is_varied)


def _count_distinct(codes: np.ndarray) -> int:
    return int(numbered(codes).max(initial=-1)) + 1


def _rescalings(suspects: Mapping[str, Cells], labels: Cells) -> Iterator[str]:
    """The columns that are a numeric target in another unit."""
    if labels.distinct_count <= _LEAST_ROWS or labels.numerals.unreadable.any():
        return
    targets = labels.numbers
    known = np.flatnonzero(np.isfinite(targets))
    some_rows = known[_spread_rows(len(known), _ROWS_GLANCED_AT)]
    by_target = some_rows[np.argsort(targets[some_rows])]
    judged = _spread_rows(len(targets))
    for name, cells in suspects.items():
        if cells.distinct_count <= _LEAST_ROWS:
            continue
        values = cells.numbers
        # Nearly every column is cleared by a glance: it both rises and falls as the target rises.
        in_order = values[by_target]
        rises = np.count_nonzero(in_order[1:] > in_order[:-1])
        falls = np.count_nonzero(in_order[1:] < in_order[:-1])
        if min(rises, falls) > len(by_target) / 5:
            continue
        if _are_in_line(values[judged], targets[judged]):
            yield name


def _are_in_line(values: np.ndarray, targets: np.ndarray) -> bool:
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
