"""A table in memory, made from a source's batches, and how users name its columns."""

import difflib
import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from densefit.data.batches import ROW_NUMBERS, Columns, RawColumn, column_names
from densefit.data.cells import Cells
from densefit.data.options import Dialect
from densefit.data.spelling import as_text
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes


@dataclass(frozen=True)
class Table:
    """Columns by name, with what is known of the file that they came from."""

    columns: dict[str, Cells]
    dialect: Dialect = field(default_factory=Dialect)
    row_numbers: np.ndarray | None = None  # In the file, from 1, if empty rows were skipped.
    notes: Notes = field(default_factory=Notes)
    structs: frozenset[str] = frozenset()  # The names of the columns that were split into fields.
    hint: str = ""  # Where else to look, for a message about a column that is not here.
    rows_elsewhere: int = 0  # How many of the source's rows are not among these.

    @classmethod
    def from_columns(cls, columns: Columns) -> Self:
        """A struct becomes a column for each of its fields, with names such as `address.city`."""
        columns = dict(columns)
        row_numbers = None
        if ROW_NUMBERS in columns:
            row_numbers = np.asarray(columns.pop(ROW_NUMBERS))
        names = []
        all_cells = []
        structs = set()

        def add(name: str, column: RawColumn) -> None:
            fields = _fields(column)
            if fields is None:
                names.append(name)
                all_cells.append(Cells.from_column(column))
                return
            structs.add(name)
            for key, field_column in fields.items():
                add(f"{name}.{key}", field_column)

        for name, column in columns.items():
            add(name, column)
        by_name = dict(zip(column_names(names), all_cells))
        return cls(by_name, row_numbers=row_numbers, structs=frozenset(structs))

    @property
    def shape(self) -> tuple[int, int]:
        return len(next(iter(self.columns.values()), ())), len(self.columns)

    @property
    def source_rows(self) -> int:
        return self.shape[0] + self.rows_elsewhere

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        numbers = None if self.row_numbers is None else self.row_numbers[rows]
        chosen = replace(self, columns=columns, row_numbers=numbers)
        return replace(chosen, rows_elsewhere=self.source_rows - chosen.shape[0])

    def without(self, names: Iterable[str | None]) -> Self:
        dropped = set(names)
        kept = {name: cells for name, cells in self.columns.items() if name not in dropped}
        return replace(self, columns=kept)

    def find(self, name: str) -> str | None:
        """The name of this column. Upper and lower case may differ, if only one then fits."""
        if name in self.columns:
            return name
        alike = [other for other in self.columns if other.casefold() == as_text(name).casefold()]
        return alike[0] if len(alike) == 1 else None

    def cells(self, name: str) -> Cells | None:
        """A column's cells. A struct may omit a field that is empty in all of these rows."""
        if found := self.find(name):
            return self.columns[found]
        parents = [name[:place] for place, letter in enumerate(name) if letter == "."]
        for parent in parents:
            is_empty = parent in self.columns and set(self.columns[parent].texts) <= {"", "{}"}
            if is_empty or parent in self.structs:
                return Cells.blank(self.shape[0])
        return None

    def resolve(self, choice: str) -> str:
        """The column that a user means by a name or a position from 1. It must exist."""
        names = list(self.columns)
        choice = as_text(choice)
        if found := self.find(choice):
            return found
        if choice.isdecimal() and 1 <= int(choice) <= len(names):
            return names[int(choice) - 1]
        close = difflib.get_close_matches(choice, names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the columns are {listing(names)}"
        raise DensefitError(f"there is no column {choice!r}; {hint}{self.hint}")

    def resolve_all(self, choices: Iterable[str]) -> list[str]:
        """Like `resolve`, where a struct, or a name with a *, may stand for several."""
        found: list[str] = []
        for choice in choices:
            is_pattern = "*" in choice and not self.find(choice)
            if choice in self.structs:
                found += [name for name in self.columns if name.startswith(f"{choice}.")]
            elif is_pattern and (matches := fnmatch.filter(self.columns, choice)):
                found += matches
            else:
                found.append(self.resolve(choice))
        return list(dict.fromkeys(found))


def _fields(column: RawColumn) -> Columns | None:
    """The fields of a column of structs or dicts, or None for any other column."""
    if not isinstance(column, list):
        if pa.types.is_struct(column.type):
            return dict(zip(column.type.names, column.flatten()))
        if not pa.types.is_map(column.type):
            return None
        column = [None if pairs is None else dict(pairs) for pairs in column.to_pylist()]
    if not any(isinstance(cell, dict) for cell in column):
        return None
    records = [cell if isinstance(cell, dict) else {} for cell in column]
    if not any(records) or any(as_text(cell) for cell in column if not isinstance(cell, dict)):
        return None
    keys = dict.fromkeys(key for record in records for key in record)
    limits.COLUMNS.check(len(keys), "a column of objects")
    return {key: [record.get(key) for record in records] for key in keys}
