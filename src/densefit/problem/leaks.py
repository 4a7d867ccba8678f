"""Columns that would give a score which new data will not get."""

import re
from typing import NamedTuple

import numpy as np

from densefit.data.cells import Cells
from densefit.data.dataset import Examples
from densefit.data.dates import looks_like_date
from densefit.data.labelled_table import group_numbers
from densefit.data.options import ReadOptions
from densefit.features.tables.inference import ID_NAME
from densefit.features.tables.schema import Reasons, infer_columns, named_kinds
from densefit.support.notices import Notes
from densefit.targets.labels import label_columns

_NAME_OF_INDIVIDUALS = re.compile(
    r"(?i)^(patient|subject|participant|person|user|customer|client|speaker|household|session|case)"
    r"([\W_]?(no|nr|num|number|code|name|key))?$"
)
_LEAST_ROWS = 20  # Fewer could match by chance.
_MOST_ROWS_JUDGED = 20_000


class Leaks(NamedTuple):
    reasons: Reasons
    groups: np.ndarray | None


def find_leaks(examples: Examples, options: ReadOptions, notes: Notes) -> Leaks:
    """All the rows have labels. A column whose kind the user gave is never questioned."""
    table = examples.inputs
    trusted = {*named_kinds(table, options), *table.resolve_all(options.ignore or ())}
    suspects = table.without(trusted).columns
    if table.shape[0] < _LEAST_ROWS or examples.labels[:1].size > 64:
        return Leaks({}, None)
    labels = label_columns(examples.labels)
    reasons = {
        name: "a copy of the target"
        for name, cells in suspects.items()
        if any(_is_recoding(cells, each) for each in labels)
    }
    groups, grouper = None, None
    if examples.groups is None:
        answers = labels[0].codes
        for each in labels[1:]:
            answers = np.unique(
                answers * np.int64(len(each.values)) + each.codes, return_inverse=True
            )[1]
        candidates = (
            n for n, c in suspects.items() if n not in reasons and _names_groups(n, c, answers)
        )
        if grouper := next(candidates, None):
            groups, reasons[grouper] = group_numbers(suspects[grouper]), "id"
    if reasons and not infer_columns(table[:_MOST_ROWS_JUDGED], options, reasons)[0]:
        return Leaks({}, None)  # With nothing else to learn from, it must be what the user means.
    if grouper:
        notes.warn(
            f"Each {grouper!r} has one label, so its rows stay on one side of a split; "
            "--categorical makes it an input"
        )
    return Leaks(reasons, groups)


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
    pair = np.array([c.numerals.values[c.codes[:_MOST_ROWS_JUDGED]] for c in (cells, labels)])
    pair = pair[:, np.isfinite(pair).all(axis=0)]
    if pair.shape[1] < _LEAST_ROWS or not np.ptp(pair, axis=1).all():
        return False
    # One shared outlier would make any two columns correlate.
    is_usual = np.abs(pair[1] - np.median(pair[1])) <= np.quantile(
        np.abs(pair[1] - np.median(pair[1])), 0.95
    )
    usual = pair[:, is_usual]
    return bool(np.ptp(usual, axis=1).all() and abs(np.corrcoef(usual)[0, 1]) > 1 - 1e-7)


def _names_groups(name: str, cells: Cells, answers: np.ndarray) -> bool:
    """Whether this is an id that repeats, with the same answer each time, beyond chance."""
    sizes = cells.counts
    if len(sizes) < 4 or len(sizes) > 0.95 * len(cells):
        return False
    if not (ID_NAME.search(name) or _NAME_OF_INDIVIDUALS.match(name)):
        is_in_runs = np.count_nonzero(np.diff(cells.codes)) == len(sizes) - 1
        are_many_and_small = len(sizes) >= 20 and np.median(sizes) <= 20
        if not (is_in_runs and are_many_and_small and cells.numerals.unreadable.all()):
            return False
        if not all(re.search(r"\d", text) and not looks_like_date(text) for text in cells.texts):
            return False
    example = np.zeros(len(sizes), int)
    example[cells.codes] = answers
    mixed = np.count_nonzero(np.bincount(cells.codes, answers != example[cells.codes]))
    shares = np.sort(np.bincount(answers))[-20:] / len(answers)
    mixed_by_chance = (sizes > 1) @ (1 - (shares ** sizes[:, None]).sum(axis=1))
    return bool(mixed_by_chance >= 3.5 and mixed <= 0.05 * mixed_by_chance)
