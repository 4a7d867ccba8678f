"""From labels of any type to class numbers, and back."""

import math
from typing import Self

import msgspec
import numpy as np

from densefit.data.cells import as_text, parse_number
from densefit.data.table import as_texts, map_cells
from densefit.support import limits
from densefit.support.errors import DensefitError

UNLABELLED, UNKNOWN = -1, -2


class Classes(msgspec.Struct, frozen=True):
    values: tuple[bool | int | float | str, ...]  # As the user gave them.
    one_hot: bool = False

    @classmethod
    def fit(cls, labels: np.ndarray) -> Self:
        flat = _flatten(labels)
        texts, first, counts = np.unique(_texts(flat), return_index=True, return_counts=True)
        labelled = texts != ""
        values = [_plain(value) for value in flat[first[labelled]]]
        if len({type(value) for value in values}) > 1:
            values = [as_text(value) for value in values]
        _refuse_unless_classes(values, counts[labelled])
        one_hot = labels.ndim == 2 and labels.shape[1] > 1
        return cls(tuple(range(labels.shape[1]) if one_hot else _in_order(values)), one_hot)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[str]:
        return [as_text(value) for value in self.values]

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Number the labels. They match by spelling, so a file's "7" is an array's 7."""
        exact = {name: number for number, name in enumerate(self.names)} | {"": UNLABELLED}
        loose = {_loose(name): number for name, number in exact.items()}
        if len(loose) < len(exact):
            loose = {}

        def number(text: str) -> int:
            return exact[text] if text in exact else loose.get(_loose(text), UNKNOWN)

        return map_cells(number, _texts(_flatten(labels)), np.int64)

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        if self.one_hot:
            return (numbers[:, None] == np.arange(len(self))).astype(np.int64)
        return np.array(self.values)[numbers]


def distinct_labels(labels: np.ndarray) -> list[str]:
    return np.unique(_texts(_flatten(labels))).tolist()


def _flatten(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 1 or labels.shape[1:] == (1,):
        return labels.reshape(-1)
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return labels.argmax(axis=1)
    raise DensefitError(
        f"the labels have shape {labels.shape}; give one label for each row, or one-hot rows"
    )


def _texts(labels: np.ndarray) -> np.ndarray:
    """Fixed-width strings sort quickly, unless one long label makes them all long."""
    texts = as_texts(labels)
    return texts.astype(str) if max(map(len, texts), default=0) <= 32 else texts


def _plain(value: object) -> bool | int | float | str:
    """Text is not tidied, so that a prediction equals the label that it was trained on."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return value if isinstance(value, bool | int | float | str) else as_text(value)


def _loose(text: str) -> str:
    """Spreadsheets turn True into TRUE, and data frames 1 into 1.0."""
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")


def _as_numbers(values: list) -> list[float] | None:
    texts = [as_text(value) for value in values]
    numbers = [parse_number(text.replace(",", "."), "point") for text in texts]
    return None if None in numbers else [number for number in numbers if number is not None]


def _in_order(values: list) -> list:
    numbers = _as_numbers(values)
    return [value for _, value in sorted(zip(numbers or map(as_text, values), values))]


def _refuse_unless_classes(values: list, counts: np.ndarray) -> None:
    if len(values) < 2:
        found = f"only one class, {values[0]!r}" if values else "no labels"
        raise DensefitError(f"the target has {found}; a classifier needs at least two classes")
    numbers, many = _as_numbers(values), len(values) > 20
    if numbers and not all(map(math.isfinite, numbers)):
        raise DensefitError("the target holds infinity")
    fractional = numbers and not all(number.is_integer() for number in numbers)
    scattered = numbers and max(numbers) - min(numbers) > 2 * len(numbers)
    rare = np.median(counts) <= 3
    if (fractional and (many or (rare and len(values) > 4))) or (scattered and many and rare):
        raise DensefitError(
            f"the target is continuous, with {len(values):,} different numbers; densefit predicts "
            "classes, so choose another column with --target or group the numbers into ranges"
        )
    if many and counts.mean() < 1.5:
        raise DensefitError(
            f"the target has {len(values):,} different values in {counts.sum():,} rows, so it "
            "looks "
            "like an id or free text; choose another column with --target"
        )
    limits.CLASSES.check(len(values), "the target")
