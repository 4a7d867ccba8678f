"""Labels before their task is known: which are blank, and which marks mean "no label"."""

import numpy as np

from densefit.data.cells import Cells
from densefit.data.numerals import parse_numeral
from densefit.data.raw_dataset import Inputs
from densefit.data.spelling import SPREADSHEET_ERRORS, is_missing
from densefit.data.table import Table
from densefit.support.errors import DensefitError


def label_columns(labels: np.ndarray) -> list[Cells]:
    if labels.ndim > 2 or not labels.size:
        raise DensefitError(
            f"the labels have shape {labels.shape}; give one label for each row, or a row of them"
        )
    return [Cells.from_numpy(column) for column in labels.reshape(len(labels), -1).T]


def find_labelled(labels: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Which rows have a label. A mark such as NA is one, unless the data shows it to mean none."""
    if labels.dtype.kind in "biuf":
        return ~np.isnan(labels.reshape(len(labels), -1)).any(axis=1)
    is_labelled = np.ones(len(labels), bool)
    for cells in label_columns(labels):
        marks = {text for text in cells.texts if is_missing(text)}
        others = set(cells.texts) - marks
        if not (len(others) > 1 and all(map(_is_number, others))):
            certain = {mark for mark in marks if not mark or mark.lower() in SPREADSHEET_ERRORS}
            marks = certain | _used_for_gaps(marks - certain, inputs)
        is_labelled &= ~np.array([text in marks for text in cells.texts])[cells.codes]
    return is_labelled


def _is_number(text: str) -> bool:
    return parse_numeral(text) is not None and not (text[0] == "0" and text[1:].isdigit())


def _used_for_gaps(marks: set[str], inputs: Inputs) -> set[str]:
    """Those of the marks that a column of numbers in the same table has."""
    if not marks or not isinstance(inputs, Table):
        return set()
    gaps = set()
    for cells in inputs.columns.values():
        is_gap = np.isnan(cells.numerals.values)
        if not cells.numerals.unreadable.any() and not is_gap.all():
            gaps |= set(map(cells.text_at, np.flatnonzero(is_gap)))
    return marks & gaps
