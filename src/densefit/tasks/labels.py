"""Reading the user's labels: which rows have one, and which classes they name."""

import re
from collections import defaultdict

import numpy as np

from densefit.data.cells import Cells
from densefit.data.numerals import parse_numeral
from densefit.data.spelling import SPREADSHEET_ERRORS, as_text, is_missing
from densefit.data.table import Table
from densefit.support import limits
from densefit.support.errors import DensefitError

Label = bool | int | float | str


def label_columns(labels: np.ndarray) -> list[Cells]:
    """Split a vector or a matrix of labels into its columns."""
    if labels.ndim > 2 or not labels.size:
        raise DensefitError(
            f"the labels have shape {labels.shape}; give one label for each row, or a row of them"
        )
    return [Cells.from_numpy(column) for column in labels.reshape(len(labels), -1).T]


def find_labelled(labels: np.ndarray, inputs: Table | None) -> np.ndarray:
    """A mask of the rows that have a label, for at least one of the targets.

    Blank cells and spreadsheet errors are always missing. A marker such as NA could be a real
    class, so it counts as missing only if the other labels are numbers, or if a numeric column of
    the same table uses it for missing values.
    """
    if labels.dtype.kind in "biuf":
        return ~np.isnan(labels.reshape(len(labels), -1)).all(axis=1)
    is_labelled = np.zeros(len(labels), bool)
    for cells in label_columns(labels):
        markers = {text for text in cells.texts if is_missing(text)}
        others = set(cells.texts) - markers
        if not (len(others) > 1 and all(map(_is_number, others))):
            certain = {
                marker for marker in markers if not marker or marker.lower() in SPREADSHEET_ERRORS
            }
            markers = certain | _used_for_missing_numbers(markers - certain, inputs)
        is_labelled |= ~np.array([text in markers for text in cells.texts])[cells.codes]
    return is_labelled


def _is_number(text: str) -> bool:
    return parse_numeral(text) is not None and not (text[0] == "0" and text[1:].isdigit())


def _used_for_missing_numbers(markers: set[str], inputs: Table | None) -> set[str]:
    """Those of the markers that stand for a missing value in a numeric column of the table."""
    if not markers or not inputs:
        return set()
    missing = set()
    for cells in inputs.columns.values():
        is_blank = np.isnan(cells.numerals.values)
        if not cells.numerals.unreadable.any() and not is_blank.all():
            missing |= set(map(cells.text_at, np.flatnonzero(is_blank)))
    return markers & missing


def default_positive(names: list[str], counts: np.ndarray) -> int | None:
    """The index of the positive class of two: 1, yes or true if there is one, else the rarer."""
    if len(names) != 2:
        return None
    numbers = [numeral.value if (numeral := parse_numeral(name)) else None for name in names]
    if set(numbers) in ({0, 1}, {-1, 1}):
        return numbers.index(1)
    return int(counts[1] <= counts[0])


def is_one_hot(flags: np.ndarray) -> bool:
    return bool(np.isin(flags, (0, 1)).all() and (flags.sum(axis=1) == 1).all())


def mean_filled(labels: np.ndarray) -> np.ndarray:
    """A matrix of labels, with its column's mean in place of each NaN."""
    is_unknown = np.isnan(labels)
    means = np.nansum(labels, axis=0) / (~is_unknown).sum(axis=0).clip(1)
    return np.where(is_unknown, means.astype(labels.dtype), labels)


def one_hot_indices(labels: np.ndarray) -> np.ndarray:
    """Convert one-hot rows to class indices."""
    if labels.ndim == 2 and labels.dtype.kind not in "biuf":
        columns = map(Cells.from_numpy, labels.T)
        labels = np.column_stack([cells.numerals.values[cells.codes] for cells in columns])
    if labels.ndim != 2 or not is_one_hot(labels):
        raise DensefitError(
            f"the labels have shape {labels.shape}; give one label for each row, or one-hot rows"
        )
    return labels.argmax(axis=1)


def normalise_label(text: str) -> str:
    """Undo the ways that tools respell labels, such as TRUE for True and 1.0 for 1."""
    if text.lower() in ("true", "false"):
        return text.lower()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text


def distinct_classes(cells: Cells) -> tuple[tuple[Label, ...], np.ndarray]:
    """Return the classes in order, and the number of rows in each.

    Classes that are all numbers are sorted numerically. If a class is spelled in two ways, such as
    1 and 1.0, the shorter spelling names it.
    """
    given = cells[np.unique(cells.codes, return_index=True)[1]].as_given().tolist()
    given = [each if isinstance(each, Label) else as_text(each) for each in given]
    if len(set(map(type, given))) > 1:
        given = cells.texts
    spellings = defaultdict(list)
    for index, text in enumerate(cells.texts):
        spellings[normalise_label(text)].append(index)

    def shortness(index: int) -> tuple[int, str]:
        return -len(cells.texts[index]), cells.texts[index]

    chosen = [max(indices, key=shortness) for indices in spellings.values()]
    texts = [cells.texts[index] for index in chosen]
    numbers = _as_numbers(texts)
    order = sorted(range(len(texts)), key=lambda i: (numbers[i] if numbers else 0, texts[i]))
    counts = np.array([cells.counts[each].sum() for each in spellings.values()])
    return tuple(given[chosen[i]] for i in order), counts[order]


def _as_numbers(texts: list[str]) -> list[float]:
    """The texts as numbers, or an empty list unless all of them are plain numbers."""
    numerals = [
        parse_numeral(text) for text in texts if re.fullmatch(r"[^A-DF-Za-df-z<>]+|-?inf", text)
    ]
    numbers = [numeral.value for numeral in numerals if numeral]
    return numbers if len(numbers) == len(texts) else []


def check_classes(values: tuple[Label, ...], counts: np.ndarray) -> None:
    """Raise an error if the labels are one class, continuous numbers, ids or free text."""
    if np.count_nonzero(counts) < 2:
        raise DensefitError(
            f"the target has only one class, {values[counts.argmax()]!r}; "
            "a classifier needs at least two classes"
        )
    numbers = np.array(_as_numbers(list(map(as_text, values))))
    if not np.isfinite(numbers).all():
        raise DensefitError("the target holds infinity")
    is_unique = len(values) > 20 and counts.mean() < 1.5
    is_scattered = (numbers % 1).any() and len(values) > 4 and np.median(counts) <= 3
    if is_scattered or (is_unique and len(numbers)):
        raise DensefitError(
            f"the target is continuous, with {len(values):,} different numbers, so it has no "
            "classes; a number is predicted by --task regression, or DenseRegressor"
        )
    if is_unique:
        raise DensefitError(
            f"the target has {len(values):,} different values in {counts.sum():,} rows, so it "
            "looks like an id or free text; choose another column with --target, or split lists "
            "of labels with --label-separator"
        )
    limits.CLASSES.check(len(values), "the target")
