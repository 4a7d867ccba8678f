"""Finding the classes among labels, however each is spelled."""

import re
from collections import defaultdict

import numpy as np

from densefit.data.cells import Cells
from densefit.data.numerals import parse_numeral
from densefit.data.spelling import as_text
from densefit.support import limits
from densefit.support.errors import DensefitError

Label = bool | int | float | str


def usual_positive(names: list[str], counts: np.ndarray) -> int | None:
    """Of two classes, the one that reads as yes beside one that reads as no; else the rarer."""
    if len(names) != 2:
        return None
    numbers = [numeral.value if (numeral := parse_numeral(name)) else None for name in names]
    if set(numbers) in ({0, 1}, {-1, 1}):
        return numbers.index(1)
    return int(counts[1] <= counts[0])


def is_one_hot(flags: np.ndarray) -> bool:
    return bool(np.isin(flags, (0, 1)).all() and (flags.sum(axis=1) == 1).all())


def one_hot_places(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 2 and labels.dtype.kind not in "biuf":
        columns = map(Cells.from_numpy, labels.T)
        labels = np.column_stack([cells.numerals.values[cells.codes] for cells in columns])
    if labels.ndim != 2 or not is_one_hot(labels):
        raise DensefitError(
            f"the labels have shape {labels.shape}; give one label for each row, or one-hot rows"
        )
    return labels.argmax(axis=1)


def loosely(text: str) -> str:
    """Spreadsheets turn True into TRUE, and data frames 1 into 1.0."""
    if text.lower() in ("true", "false"):
        return text.lower()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text


def distinct(cells: Cells) -> tuple[tuple[Label, ...], np.ndarray]:
    """The classes in order, and their rows. Of two spellings of one class, the shorter stands."""
    given = cells[np.unique(cells.codes, return_index=True)[1]].as_given().tolist()
    given = [each if isinstance(each, Label) else as_text(each) for each in given]
    if len(set(map(type, given))) > 1:
        given = cells.texts
    places = defaultdict(list)
    for place, text in enumerate(cells.texts):
        places[loosely(text)].append(place)
    chosen = [min(each, key=lambda place: len(cells.texts[place])) for each in places.values()]
    texts = [cells.texts[place] for place in chosen]
    numbers = _as_numbers(texts)
    order = sorted(range(len(texts)), key=lambda i: (numbers[i] if numbers else 0, texts[i]))
    counts = np.array([cells.counts[each].sum() for each in places.values()])
    return tuple(given[chosen[i]] for i in order), counts[order]


def _as_numbers(texts: list[str]) -> list[float]:
    """Empty unless all are plain numbers."""
    numerals = [
        parse_numeral(text) for text in texts if re.fullmatch(r"[^A-DF-Za-df-z<>]+|-?inf", text)
    ]
    numbers = [numeral.value for numeral in numerals if numeral]
    return numbers if len(numbers) == len(texts) else []


def refuse_unless_classes(values: tuple[Label, ...], counts: np.ndarray) -> None:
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
