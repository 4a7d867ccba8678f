"""A table in memory, with text still as it was written."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from densefit.data.cells import as_text
from densefit.data.options import ReadOptions
from densefit.support import limits
from densefit.support.errors import DensefitError, listing


@dataclass(frozen=True)
class Table:
    columns: dict[str, np.ndarray]  # Numbers, booleans, or strings in an object array.
    # How text cells are to be read, where an option or the file itself says.
    decimal: str | None = None
    date_order: str | None = None

    @classmethod
    def from_frame(cls, frame: Any) -> Self:
        """Take a pandas or Polars frame, or an Arrow table."""
        columns = ((name, _cells(series)) for name, series in _named_series(frame).items())
        return cls({name: as_texts(c) if c.dtype == object else c for name, c in columns})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        def joined(name: str) -> np.ndarray:
            pieces = [part.columns[name] for part in parts]
            if any(piece.dtype == object for piece in pieces):
                pieces = [column_texts(piece) for piece in pieces]
            return np.concatenate(pieces)

        return replace(parts[0], columns={name: joined(name) for name in parts[0].columns})

    @property
    def shape(self) -> tuple[int, int]:
        return len(next(iter(self.columns.values()), ())), len(self.columns)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, columns={name: cells[rows] for name, cells in self.columns.items()})

    def read_as(self, options: ReadOptions) -> Self:
        return replace(self, decimal=options.decimal or self.decimal, date_order=options.date_order)

    def without(self, names: Iterable[str | None]) -> Self:
        dropped = set(names)
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in dropped})

    def find(self, name: str) -> str | None:
        """The column of that name, in any case if only one fits."""
        if name in self.columns:
            return name
        alike = [other for other in self.columns if other.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    def resolve(self, choice: str) -> str:
        """The column that a user means by a name, or a position from 1."""
        names, choice = list(self.columns), as_text(choice)
        if found := self.find(choice):
            return found
        if choice.isdecimal() and 1 <= int(choice) <= len(names):
            return names[int(choice) - 1]
        close = difflib.get_close_matches(choice, names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the columns are {listing(names)}"
        raise DensefitError(f"there is no column {choice!r}; {hint}")


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") and not isinstance(data, Table)


def column_names(header: Iterable[object]) -> list[str]:
    """Give blank and repeated names a number."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, start=1):
        name = as_text(cell) or f"column_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    limits.COLUMNS.check(len(names), "the table")
    return list(names)


def map_cells(
    convert: Callable[[Any], Any], cells: Sequence | np.ndarray, dtype: Any
) -> np.ndarray:
    """Convert each distinct cell once. Equal cells then also share their memory."""
    values = cells.tolist() if isinstance(cells, np.ndarray) else cells
    converted = {cell: convert(cell) for cell in set(values)}
    return np.fromiter(map(converted.__getitem__, values), dtype, len(values))


def column_texts(cells: np.ndarray) -> np.ndarray:
    """A table's column as text. One that is text already was tidied when it was read."""
    return cells if cells.dtype == object else as_texts(cells)


def as_texts(cells: np.ndarray) -> np.ndarray:
    if cells.dtype == object:
        return np.fromiter(map(as_text, cells), object, len(cells))
    distinct, positions = np.unique(cells, return_inverse=True)
    return np.array([as_text(cell) for cell in distinct], object)[positions]


def untouched_column(frame: Any, name: str) -> np.ndarray:
    """A frame's column, with its text as it is there."""
    return _cells(_named_series(frame)[name])


def _named_series(frame: Any) -> dict[str, Any]:
    if hasattr(frame, "column_names"):
        names, series = frame.column_names, frame.columns
    elif hasattr(frame, "get_columns"):
        names, series = frame.columns, frame.get_columns()
    else:
        names, series = frame.columns, [each for _, each in frame.items()]
    return dict(zip(column_names(names), series))


def _cells(series: Any) -> np.ndarray:
    cells = np.asarray(series)
    if cells.dtype.kind in "biuf":
        return cells
    # As Python objects, dates keep their time zone's clock.
    objects = series.to_pylist() if hasattr(series, "to_pylist") else series.to_list()
    return np.fromiter(objects, object, len(objects))
