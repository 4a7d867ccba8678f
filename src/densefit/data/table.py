"""A table in memory: typed columns by name."""

import difflib
import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from densefit.data.cells import Cells
from densefit.data.options import Dialect, ReadOptions
from densefit.data.spelling import as_text
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes


@dataclass(frozen=True)
class Table:
    columns: dict[str, Cells]
    dialect: Dialect = field(default_factory=Dialect)
    places: np.ndarray | None = None  # Each row's number in its file, if empty rows were skipped.
    notes: Notes = field(default_factory=Notes)

    @classmethod
    def from_arrow(cls, table: pa.Table | pa.RecordBatch) -> Self:
        return cls(
            dict(zip(column_names(table.column_names), map(Cells.from_arrow, table.columns)))
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(next(iter(self.columns.values()), ())), len(self.columns)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return replace(
            self, columns=columns, places=None if self.places is None else self.places[rows]
        )

    def read_as(self, options: ReadOptions) -> Self:
        dialect = self.dialect._replace(decimal=options.decimal, date_order=options.date_order)
        return replace(self, dialect=dialect)

    def without(self, names: Iterable[str | None]) -> Self:
        dropped = set(names)
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in dropped})

    def find(self, name: str) -> str | None:
        """The column of that name, in any case if only one fits."""
        if name in self.columns:
            return name
        alike = [other for other in self.columns if other.casefold() == as_text(name).casefold()]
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

    def resolve_all(self, choices: Iterable[str]) -> list[str]:
        """Like `resolve`, where a name with a * may also stand for several."""
        found: list[str] = []
        for choice in choices:
            is_pattern = "*" in choice and not self.find(choice)
            found += (is_pattern and fnmatch.filter(self.columns, choice)) or [self.resolve(choice)]
        return list(dict.fromkeys(found))


def column_names(header: Iterable[object]) -> list[str]:
    """Number blank names by their place. Number repeats in order, whatever lies between them."""
    written = [as_text(cell) or f"column_{place}" for place, cell in enumerate(header, start=1)]
    limits.COLUMNS.check(len(written), "the table")
    taken, repeats, names = set(written), dict.fromkeys(written, 0), []
    for stem in written:
        name = stem
        repeats[stem] += 1
        while repeats[stem] > 1 and name in taken:
            name = f"{stem} ({repeats[stem]})" if name == stem else f"{name}'"
        taken.add(name)
        names.append(name)
    return names
