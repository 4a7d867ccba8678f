"""`Field`, which checks, encodes and describes one key of a table's rows."""

import math
import reprlib
from collections.abc import Sequence

import numpy as np

from densefit.data.cells import Cells
from densefit.data.missing import codes_for
from densefit.data.spelling import is_missing
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Boolean, Date, Number, Text
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.schema import TableReader, TableSchema, kind_name
from densefit.serving.refusal import CELL, LARGEST_NUMBER, TEXT, Refusal
from densefit.serving.rows import Json, JsonSchema
from densefit.support.errors import DensefitError
from densefit.support.limits import COLUMNS

# For each kind of column, its JSON types and what an unreadable cell should have been.
_KINDS = {
    "number": (["number", "string"], "a number"),
    "boolean": (["boolean", "number", "string"], "true or false"),
    "date": (["string", "number"], "a date such as 2025-04-03"),
    "category": (["string", "number", "boolean"], "a category"),
    "text": (["string"], "text"),
    "vector": (["array", "string"], "a list of numbers"),
    "set of labels": (["array", "string"], "a list of labels"),
}


class Field:
    """One key of a row. It fills one of the schema's columns, or several if it holds a list."""

    def __init__(self, schema: TableSchema, name: str, places: list[int]) -> None:
        self.name, self._columns = name, {place: schema.columns[place] for place in places}
        self._first = schema.columns[places[0]]
        self._kind, self._missing_codes = kind_name(self._first), codes_for(name, schema.missing)
        self._limit = TEXT if self._kind == "text" else CELL
        self._holds_lists = self._first.name != name

    @property
    def is_simple(self) -> bool:
        """Whether its column can encode an ordinary cell that has not been through `check`."""
        is_hashed = isinstance(self._first, Category) and self._first.hashed
        return not (is_hashed or self._holds_lists or self._missing_codes)

    def is_one_cell(self, value: object) -> bool:
        """Whether this has the shape of one row's cell, and not that of a whole column."""
        return all(isinstance(item, str | int | float | None) for item in self._items(value))

    def check(self, cell: object) -> None:
        """Refuse what must not reach a parser: nested values, and those of an absurd size."""
        items = self._items(cell)
        if len(items) > COLUMNS.most:
            raise self._refusal(cell, f"has more than {COLUMNS.most:,} items")
        for item in items:
            if isinstance(item, str):
                if len(item) > self._limit.most:
                    raise self._refusal(cell, f"is longer than {self._limit.most:,} characters")
            elif isinstance(item, int | float):
                if abs(item) > LARGEST_NUMBER:
                    raise self._refusal(cell, "is too large")
            elif item is not None:
                raise self._unreadable(cell)

    def encode_plain(self, cell: object, values: list[float]) -> list[int]:
        """Fill in the `values` that need no parsing, and return the places of the others."""
        if self._missing_codes:
            return list(self._columns)
        unusual = []
        for place, column in self._columns.items():
            plain = _item(column, cell) if self._holds_lists else math.nan if cell is None else cell
            if (value := column.encode_plain(plain)) is None:
                unusual.append(place)
            else:
                values[place] = value
        return unusual

    def parse(self, cell: object, places: list[int]) -> tuple[Encoded, list[str]]:
        """Read the cell as a file of its own, so that no other can settle what 1,234 means."""
        table = Table({self.name: (cells := self.as_cells([cell]))})
        reader = TableReader([self._columns[place] for place in places], [table])
        try:
            encoded = reader.encode(table)
        except DensefitError as error:
            # The advice names an option of the commands that read files, which a client lacks.
            cause, is_ambiguous, _ = str(error).rpartition("; say --")
            advice = f"{cause}; send it in JSON as {_KINDS[self._kind][1]}"
            raise Refusal(advice if is_ambiguous else str(error), column=self.name) from None
        if reader.unreadable() or (self._kind == "vector" and _is_no_vector(cells)):
            raise self._unreadable(cell)
        if (np.abs(encoded.cells()) > LARGEST_NUMBER).any():
            raise self._refusal(cell, "is too large")
        return encoded, reader.notices()

    def as_cells(self, cells: Sequence[object]) -> Cells:
        return Cells.from_objects(cells).blanked(self._missing_codes)

    def json_schema(self) -> JsonSchema:
        """Tools render a description as Markdown, so text from the data never goes into one."""
        types, expected = _KINDS[self._kind]
        described: JsonSchema = {"type": [*types, "null"], "description": f"Send {expected}."}
        known = self._first.categories if isinstance(self._first, Category) else ()
        return described | {"examples": [*known] if known else [self.example()]}

    def example(self) -> Json:
        match self._first:
            case Category(categories=known):
                return next(iter(known), None)
            case Boolean() if not self._holds_lists:
                return True
            case Text():
                return "Some text"
            case Number() | Date() as column if not self._holds_lists and column.format.span:
                text = column.spell(column.format.span.usual_high)
                if isinstance(column, Date):
                    return text
                number = float(text.replace(",", "."))
                return number if abs(number) <= LARGEST_NUMBER else None
        return None

    def _items(self, cell: object) -> list[object]:
        return cell if self._holds_lists and isinstance(cell, list) else [cell]

    def _unreadable(self, cell: object) -> Refusal:
        return self._refusal(cell, f"is not {_KINDS[self._kind][1]}")

    def _refusal(self, cell: object, fault: str) -> Refusal:
        cause = f"column {self.name!r} has {reprlib.repr(cell)}, which {fault}"
        return Refusal(cause, column=self.name)


def _item(column: AnyColumn, cell: object) -> object:
    """The number that a column takes from a vector of training's length, and otherwise None."""
    item = column.item if isinstance(column, Number) else None
    if item and isinstance(cell, list) and len(cell) == item.length:
        return cell[int(item.key)]
    return None


def _is_no_vector(cells: Cells) -> bool:
    """Whether a lone cell holds something, but not a list of numbers."""
    return not (cells.vectors.lengths[0] or cells.lists[0] == [] or is_missing(cells.texts[0]))
