"""`RowKey`, which checks, parses and describes one key of a table's rows."""

import reprlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from densefit.data.cells import Cells
from densefit.data.missing import codes_for
from densefit.data.spelling import is_missing
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Boolean, Date, Text
from densefit.features.tables.reader import TableReader
from densefit.features.tables.schema import TableSchema, kind_name
from densefit.serving.refusal import CELL, LARGEST_NUMBER, TEXT, Refusal
from densefit.serving.rows import Json, JsonSchema
from densefit.support.errors import DensefitError
from densefit.support.limits import COLUMNS


class _JsonForm(NamedTuple):
    types: list[str]
    expected: str  # What an unreadable cell should have been.


_JSON_FORMS = {
    "number": _JsonForm(["number", "string"], "a number"),
    "boolean": _JsonForm(["boolean", "number", "string"], "true or false"),
    "date": _JsonForm(["string", "number"], "a date such as 2025-04-03"),
    "category": _JsonForm(["string", "number", "boolean"], "a category"),
    "text": _JsonForm(["string"], "text"),
    "vector": _JsonForm(["array", "string"], "a list of numbers"),
    "set of labels": _JsonForm(["array", "string"], "a list of labels"),
}


class RowKey:
    """One key of a row. It fills one of the schema's columns, or several if it holds a list."""

    def __init__(self, schema: TableSchema, name: str, places: list[int]) -> None:
        self.name = name
        self.places = places  # Of the columns that it fills.
        self._schema = schema
        self._first = schema.columns[places[0]]
        self._kind = kind_name(self._first)
        self._form = _JSON_FORMS[self._kind]
        self._limit = TEXT if self._kind == "text" else CELL
        self._missing_codes = codes_for(name, schema.missing)

    def is_one_cell(self, value: object) -> bool:
        """Whether this has the shape of one row's cell, and not that of a whole column."""
        return all(isinstance(item, str | int | float | None) for item in self._items(value))

    def _check(self, cell: object) -> None:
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

    def parse(self, cell: object, places: list[int]) -> tuple[Encoded, list[str]]:
        """Encode the cell for the columns at these places, and return it with any notices.

        It is read as a file of its own, so that no other cell can settle what 1,234 means.
        """
        self._check(cell)
        cells = self.as_cells([cell])
        table = Table({self.name: cells})
        reader = TableReader([self._schema.columns[place] for place in places], [table])
        try:
            encoded = reader.encode(table)
        except DensefitError as error:
            raise Refusal(self._reworded(str(error)), column=self.name) from None
        if reader.has_unreadable_cells or (self._kind == "vector" and _is_no_vector(cells)):
            raise self._unreadable(cell)
        if (np.abs(encoded.cells()) > LARGEST_NUMBER).any():
            raise self._refusal(cell, "is too large")
        return encoded, reader.notices()

    def as_cells(self, cells: Sequence[object]) -> Cells:
        return Cells.from_objects(cells).blanked(self._missing_codes)

    def json_schema(self) -> JsonSchema:
        """Tools render a description as Markdown, so text from the data never goes into one."""
        examples = [self.example()]
        if isinstance(self._first, Category) and self._first.categories:
            examples = list(self._first.categories)
        return {
            "type": [*self._form.types, "null"],
            "description": f"Send {self._form.expected}.",
            "examples": examples,
        }

    def example(self) -> Json:
        column = self._first
        if column.is_list_item:
            return None
        if isinstance(column, Category):
            return next(iter(column.categories), None)
        if isinstance(column, Boolean):
            return True
        if isinstance(column, Text):
            return "Some text"
        if column.span is None:
            return None
        text = column.spell(column.span.usual_high)
        if isinstance(column, Date):
            return text
        number = float(text.replace(",", "."))
        return number if abs(number) <= LARGEST_NUMBER else None

    def _items(self, cell: object) -> list[object]:
        if isinstance(cell, list) and self._first.is_list_item:
            return cell
        return [cell]

    def _reworded(self, message: str) -> str:
        """Replace any advice to give an option, which only the commands that read files have."""
        cause, advice_start, _ = message.rpartition("; say --")
        if not advice_start:
            return message
        return f"{cause}; send it in JSON as {self._form.expected}"

    def _unreadable(self, cell: object) -> Refusal:
        return self._refusal(cell, f"is not {self._form.expected}")

    def _refusal(self, cell: object, fault: str) -> Refusal:
        cause = f"column {self.name!r} has {reprlib.repr(cell)}, which {fault}"
        return Refusal(cause, column=self.name)


def _is_no_vector(cells: Cells) -> bool:
    """Whether a lone cell holds something, but not a list of numbers."""
    if cells.vectors.lengths[0] > 0:
        return False
    is_empty = cells.lists[0] == [] or is_missing(cells.texts[0])
    return not is_empty
