"""A table in memory, made from a source's batches, and how users name its columns."""

import difflib
import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa

from densefit.data.cells import Cells
from densefit.data.options import Dialect
from densefit.data.spelling import as_text
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes

# Rows as a source yields them. An Arrow column has one type, which the cells of a spreadsheet, of
# JSON or of a pandas object column need not share. Those sources yield a dict of columns instead,
# in which each is an Arrow array or a list of Python values.
TableBatch: TypeAlias = pa.RecordBatch | pa.Table | dict
# A source that skips empty rows adds a column of this name, with each row's number in its file.
ROW_NUMBERS = "__densefit_row_number__"


@dataclass(frozen=True)
class Table:
    """Columns by name, with what is known of the file that they came from."""

    columns: dict[str, Cells]
    dialect: Dialect = field(default_factory=Dialect)
    row_numbers: np.ndarray | None = None  # In the file, from 1, if empty rows were skipped.
    notes: Notes = field(default_factory=Notes)

    @classmethod
    def from_batches(cls, batches: Sequence[TableBatch]) -> Self:
        """Join batches that have the same columns."""
        if isinstance(first := batches[0], dict):
            names = list(first)
            columns = [_joined([batch[name] for batch in batches]) for name in names]
        else:
            table = first if len(batches) == 1 else pa.concat_tables(map(pa.table, batches))
            names, columns = table.column_names, table.columns
        row_numbers = None
        if ROW_NUMBERS in names:
            row_numbers = np.asarray(columns.pop(names.index(ROW_NUMBERS)))
            names.remove(ROW_NUMBERS)
        cells = (
            Cells.from_objects(each) if isinstance(each, list) else Cells.from_arrow(each)
            for each in columns
        )
        return cls(dict(zip(column_names(names), cells)), row_numbers=row_numbers)

    @property
    def shape(self) -> tuple[int, int]:
        return len(next(iter(self.columns.values()), ())), len(self.columns)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        numbers = None if self.row_numbers is None else self.row_numbers[rows]
        return replace(self, columns=columns, row_numbers=numbers)

    def without(self, names: Iterable[str | None]) -> Self:
        dropped = set(names)
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in dropped})

    def find(self, name: str) -> str | None:
        """The name of this column. Upper and lower case may differ, if only one then fits."""
        if name in self.columns:
            return name
        alike = [other for other in self.columns if other.casefold() == as_text(name).casefold()]
        return alike[0] if len(alike) == 1 else None

    def resolve(self, choice: str) -> str:
        """The column that a user means by a name or a position from 1. It must exist."""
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
    """Make a header's names unique: a blank third one is `column_3`, and a repeat `score (2)`."""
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


def _joined(parts: list[pa.Array] | list[list[object]]) -> pa.Array | list[object]:
    if len(parts) == 1:
        return parts[0]
    return list(chain(*parts)) if isinstance(parts[0], list) else pa.chunked_array(parts)
