"""Reading the user's labels: which rows have one, and which classes they name."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from densefit.data.cells import Cells
from densefit.data.numerals import parse_numeral
from densefit.data.spelling import SPREADSHEET_ERRORS, as_text, is_missing
from densefit.data.table import Table
from densefit.support import limits
from densefit.support.errors import DensefitError, listing

Label = bool | int | float | str


def label_columns(labels: np.ndarray) -> list[Cells]:
    """Split a vector or a matrix of labels into its columns."""
    if labels.ndim > 2 or not labels.size:
        raise DensefitError(
            f"the labels have shape {labels.shape}; give one label for each row, or a row of them"
        )
    return [Cells.from_numpy(column) for column in labels.reshape(len(labels), -1).T]


def as_number_matrix(columns: list[Cells]) -> np.ndarray:
    """Columns of labels as numbers, in which yes is 1, no is 0 and a blank is NaN."""
    return np.column_stack([cells.numerals.values[cells.codes] for cells in columns])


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
        if np.isfinite(cells.numerals.values).all():  # No number is a marker.
            return np.ones(len(labels), bool)
        markers = {text for text in cells.texts if is_missing(text)}
        others = set(cells.texts) - markers
        are_others_numbers = len(others) > 1 and all(_is_number(text) for text in others)
        if not are_others_numbers:
            certain = {text for text in markers if not text or text.lower() in SPREADSHEET_ERRORS}
            markers = certain | _used_for_missing_numbers(markers - certain, inputs)
        is_label = np.array([text not in markers for text in cells.texts])
        is_labelled |= is_label[cells.codes]
    return is_labelled


def _is_number(text: str) -> bool:
    """Digits with a leading zero are a code, not a number."""
    if parse_numeral(text) is None:
        return False
    return not (text[0] == "0" and text[1:].isdigit())


def _used_for_missing_numbers(markers: set[str], inputs: Table | None) -> set[str]:
    """Those of the markers that stand for a missing value in a numeric column of the table."""
    if not markers or not inputs:
        return set()
    missing = set()
    for cells in inputs.columns.values():
        is_blank = np.isnan(cells.numerals.values)
        if not cells.numerals.unreadable.any() and not is_blank.all():
            missing |= {cells.text_at(place) for place in np.flatnonzero(is_blank)}
    return markers & missing


def default_positive(names: list[str], counts: np.ndarray) -> int | None:
    """The index of the positive class of two: 1, yes or true if there is one, else the rarer."""
    if len(names) != 2:
        return None
    numerals = [parse_numeral(name) for name in names]
    numbers = [numeral.value if numeral else None for numeral in numerals]
    if set(numbers) in ({0, 1}, {-1, 1}):
        return numbers.index(1)
    return 1 if counts[1] <= counts[0] else 0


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
        labels = as_number_matrix([Cells.from_numpy(column) for column in labels.T])
    if labels.ndim != 2 or not is_one_hot(labels):
        raise DensefitError(
            f"the labels have shape {labels.shape}; give one label for each row, or one-hot rows"
        )
    return labels.argmax(axis=1)


def normalise_label(text: str) -> str:
    """Undo the ways that tools respell labels, such as TRUE for True and 1.0 for 1."""
    if text.lower() in ("true", "false"):
        return text.lower()
    whole = re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)
    return whole[1] if whole else text


def distinct_classes(cells: Cells) -> tuple[tuple[Label, ...], np.ndarray]:
    """Return the classes in order, and the number of rows in each.

    Classes that are all numbers are sorted numerically. If a class is spelled in two ways, such as
    1 and 1.0, the shorter spelling names it.
    """
    first_rows = np.unique(cells.codes, return_index=True)[1]
    given = cells[first_rows].as_given().tolist()
    given = [value if isinstance(value, Label) else as_text(value) for value in given]
    if len({type(value) for value in given}) > 1:
        given = cells.texts
    spellings = defaultdict(list)
    for index, text in enumerate(cells.texts):
        spellings[normalise_label(text)].append(index)

    def shortness(index: int) -> tuple[int, str]:
        return -len(cells.texts[index]), cells.texts[index]

    chosen = [max(indices, key=shortness) for indices in spellings.values()]
    counts = np.array([cells.counts[indices].sum() for indices in spellings.values()])
    texts = [cells.texts[index] for index in chosen]
    numbers = _as_numbers(texts) or [0.0] * len(texts)
    order = sorted(range(len(texts)), key=lambda place: (numbers[place], texts[place]))
    return tuple(given[chosen[place]] for place in order), counts[order]


def _as_numbers(texts: list[str]) -> list[float]:
    """The texts as numbers, or an empty list unless all of them are plain numbers."""
    numbers = []
    for text in texts:
        # The only letters in a plain number are an exponent's and those of infinity.
        if not re.fullmatch(r"[^A-DF-Za-df-z<>]+|-?inf", text):
            return []
        numeral = parse_numeral(text)
        if not numeral:
            return []
        numbers.append(numeral.value)
    return numbers


def check_classes(values: tuple[Label, ...], counts: np.ndarray) -> None:
    """Raise an error if the labels are one class, continuous numbers, ids or free text."""
    if np.count_nonzero(counts) < 2:
        raise DensefitError(
            f"the target has only one class, {values[counts.argmax()]!r}; "
            "a classifier needs at least two classes"
        )
    numbers = np.array(_as_numbers([as_text(value) for value in values]))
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


def class_warnings(names: list[str], counts: np.ndarray) -> list[str]:
    """Notices of classes that are rare, look like typing errors or may mean "no label"."""
    warnings = []
    for separator in ";,| ":
        if _are_combinations(names, separator):
            warnings.append(
                f"The classes look like lists of labels; --label-separator {separator!r} "
                "splits them"
            )
            break
    if rare := [f"{name!r} ({count})" for name, count in zip(names, counts) if count <= 5]:
        warnings.append(f"Classes with few rows, kept: {', '.join(rare[:30])}")
    if alike := _alike(names):
        warnings.append(f"Classes that look alike, kept apart: {listing(alike)}")
    if markers := [name for name in names if is_missing(name)]:
        warnings.append(f"Kept as a class, though it may mean 'no label': {listing(markers)}")
    return warnings


def _are_combinations(names: list[str], separator: str) -> bool:
    """Whether most classes are made of fewer labels, most of which are also classes alone."""
    labels = {label.strip() for name in names for label in name.split(separator)}
    return len(labels) < len(names) * 0.7 and len(labels & set(names)) > len(labels) / 2


def _alike(names: list[str]) -> list[str]:
    """The names that differ from another only in case, Unicode form or a final full stop."""
    spellings = defaultdict(list)
    for name in names:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    alike = []
    for group in spellings.values():
        if len(group) > 1:
            alike.extend(group)
    return alike
