"""Reading a table's rows, each of which is a JSON object with a key for every column."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from densefit.data.batches import Columns
from densefit.data.options import ReadOptions
from densefit.data.pandas_index import IndexReader
from densefit.data.spelling import as_text
from densefit.data.table import Table
from densefit.data.tables.json_files import Record, records_in
from densefit.features.encoded import Bags, Encoded
from densefit.features.tables.schema import TableSchema
from densefit.serving.fields import Field
from densefit.serving.refusal import Refusal
from densefit.serving.rows import Body, Json, JsonSchema, Row, RowReader
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.notices import Notes

_ABSENT = object()
_SEND_RECORDS = "send a list of records, as pandas' to_json(orient='records') writes them"
_MOST_NOTICES = 20  # For one row. They are far longer than the cells that they are about.


class TableRows(RowReader):
    def __init__(self, schema: TableSchema) -> None:
        self._schema, self.width = schema, len(schema.columns)
        places: dict[str, list[int]] = {}
        for place, column in enumerate(schema.columns):
            places.setdefault(column.source, []).append(place)
        self._fields = [Field(schema, name, each) for name, each in places.items()]
        self._has_shortcut = all(field.is_simple for field in self._fields)

    def parse(self, body: bytes) -> Body:
        """An object that is no row may hold rows as a JSON file does, such as column by column."""
        parsed = super().parse(body)
        if parsed.is_list:
            return parsed
        (document,) = parsed.items
        if not isinstance(document, dict) or self._is_row(document):
            return parsed
        try:
            records = records_in(document, self._schema.template)
            if len(records) == 1 and records[0] is document:
                return parsed
            return Body(self._with_index_as_columns(records), True)
        except (DensefitError, ValueError, TypeError, AttributeError):
            raise Refusal(f"the body is neither a row nor a table; {_SEND_RECORDS}") from None

    def read(self, rows: Iterable[object]) -> Iterator[Row]:
        return (self._read_ordinary(row) or self._read_any(row) for row in rows)

    def as_inputs(self, rows: Iterable[object]) -> Table:
        columns = zip(self._fields, zip(*map(self._cells, rows)))
        return Table({field.name: field.as_cells(cells) for field, cells in columns})

    def json_schema(self) -> JsonSchema:
        return {
            "type": "object",
            "description": "Every column is required, and null is a missing value. Other keys are "
            "ignored.",
            "properties": {field.name: field.json_schema() for field in self._fields},
            "required": [field.name for field in self._fields],
        }

    def example(self) -> Json:
        return {field.name: field.example() for field in self._fields}

    def _is_row(self, document: dict[str, object]) -> bool:
        return any(field.is_one_cell(_find(document, field.name)) for field in self._fields)

    def _with_index_as_columns(self, records: list[Record]) -> list[Record]:
        """Give each level of a pandas index that the model uses the name of its column."""
        first_row: Columns = {key: [cell] for record in records[:1] for key, cell in record.items()}
        index = IndexReader(
            ReadOptions(), self._schema.template, is_for_training=False, notes=Notes()
        )
        names = index.levels_in(first_row)
        return [{names.get(key) or key: cell for key, cell in row.items()} for row in records]

    def _read_ordinary(self, row: object) -> Row | None:
        """A shortcut for the usual row, of known categories and numbers in training's range."""
        if not (self._has_shortcut and isinstance(row, dict)):
            return None
        values = [column.encode_plain(row.get(column.name)) for column in self._schema.columns]
        if None in values:
            return None
        return Row(Encoded(np.array([values], np.float64)), [], self._id(row))

    def _read_any(self, row: object) -> Row:
        values, bags, notices = [math.nan] * self.width, dict[int, Bags](), list[str]()
        for field, cell in zip(self._fields, self._cells(row)):
            field.check(cell)
            if unusual := field.encode_plain(cell, values):
                encoded, found = field.parse(cell, unusual)
                for place, value in zip(unusual, encoded.cells()[0]):
                    values[place] = value
                bags |= {unusual[index]: each for index, each in encoded.bags.items()}
                notices += found
        if (more := len(notices) - _MOST_NOTICES) > 0:
            notices[_MOST_NOTICES:] = [f"And {counted(more, 'more notice')}"]
        return Row(Encoded(np.array([values], np.float64), bags), notices, self._id(row))

    def _cells(self, row: object) -> list[object]:
        if not isinstance(row, dict):
            raise Refusal(f"a row must be an object, not {reprlib.repr(row)}; {_SEND_RECORDS}")
        cells = [_find(row, field.name) for field in self._fields]
        if absent := [field.name for field, cell in zip(self._fields, cells) if cell is _ABSENT]:
            raise Refusal(
                f"the model needs columns that are missing: {listing(absent)}; write a missing "
                "value as null",
                column=absent[0],
            )
        return cells

    def _id(self, row: object) -> str | None:
        cell = _find(row, self._schema.id_column or "id")
        return as_text(cell) if cell is None or isinstance(cell, str | int | float) else None


def _find(row: object, name: str) -> object:
    """A row's cell, found as in a file: in either case, and `address.city` within `address`."""
    if not isinstance(row, Mapping):
        return _ABSENT
    if name in row:
        return row[name]
    wanted = name.casefold()
    if len(alike := [key for key in row if key.strip().casefold() == wanted]) == 1:
        return row[alike[0]]
    for place in (place for place, letter in enumerate(name) if letter == "."):
        if (parent := row.get(name[:place], _ABSENT)) is not _ABSENT:
            return None if parent is None else _find(parent, name[place + 1 :])
    return _ABSENT
