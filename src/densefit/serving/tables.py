"""Reading a table's rows, each of which is a JSON object with a key for every column."""

import reprlib
from collections.abc import Iterable, Iterator

from densefit.data.batches import Columns
from densefit.data.options import ReadOptions
from densefit.data.pandas_index import index_levels
from densefit.data.spelling import as_text
from densefit.data.table import Table
from densefit.data.tables.json_files import Record, records_in
from densefit.features.encoded import Encoded
from densefit.features.tables.schema import TableSchema
from densefit.serving.keys import RowKey
from densefit.serving.refusal import Refusal
from densefit.serving.rows import Body, Json, JsonSchema, Row, RowReader
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.notices import Notes

_ABSENT = object()
_SEND_RECORDS = "send a list of records, as pandas' to_json(orient='records') writes them"
_MOST_NOTICES = 20  # For one row. They are far longer than the cells that they are about.


class TableRows(RowReader):
    def __init__(self, schema: TableSchema) -> None:
        self._schema = schema
        self.width = len(schema.columns)
        places = schema.places_by_source
        self._keys = [RowKey(schema, name, places[name]) for name in places]
        self._keys_by_name = {key.name: key for key in self._keys}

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
            return Body(self._with_index_as_columns(records), is_list=True)
        except (DensefitError, ValueError, TypeError, AttributeError):
            raise Refusal(f"the body is neither a row nor a table; {_SEND_RECORDS}") from None

    def read(self, rows: Iterable[object]) -> Iterator[Row]:
        return map(self._read, rows)

    def as_inputs(self, rows: Iterable[object]) -> Table:
        records = [self._record(row) for row in rows]
        columns = {}
        for key in self._keys:
            columns[key.name] = key.as_cells([record[key.name] for record in records])
        return Table(columns)

    def json_schema(self) -> JsonSchema:
        return {
            "type": "object",
            "description": "Every column is required, and null is a missing value. Other keys are "
            "ignored.",
            "properties": {key.name: key.json_schema() for key in self._keys},
            "required": [key.name for key in self._keys],
        }

    def example(self) -> Json:
        return {key.name: key.example() for key in self._keys}

    def _is_row(self, document: dict[str, object]) -> bool:
        return any(key.is_one_cell(_find(document, key.name)) for key in self._keys)

    def _with_index_as_columns(self, records: list[Record]) -> list[Record]:
        """Give each level of a pandas index that the model uses the name of its column."""
        first_row: Columns = {}
        if records:
            first_row = {key: [cell] for key, cell in records[0].items()}
        names = index_levels(
            first_row, ReadOptions(), self._schema.template, Notes(), is_for_training=False
        )
        new_names = {key: name for key, name in names.items() if name}
        return [{new_names.get(key, key): cell for key, cell in row.items()} for row in records]

    def _read(self, row: object) -> Row:
        record = self._record(row)

        def parse(name: str, places: list[int]) -> tuple[Encoded, list[str]]:
            return self._keys_by_name[name].parse(record[name], places)

        encoded, notices = self._schema.read_record(record, parse)
        if len(notices) > _MOST_NOTICES:
            more = counted(len(notices) - _MOST_NOTICES, "more notice")
            notices = [*notices[:_MOST_NOTICES], f"And {more}"]
        return Row(encoded, notices, self._id(row))

    def _record(self, row: object) -> dict[str, object]:
        """The row's cells, under the exact names that the schema has for them."""
        if not isinstance(row, dict):
            raise Refusal(f"a row must be an object, not {reprlib.repr(row)}; {_SEND_RECORDS}")
        if row.keys() >= self._keys_by_name.keys():
            return row
        record = {key.name: _find(row, key.name) for key in self._keys}
        absent = [name for name, cell in record.items() if cell is _ABSENT]
        if absent:
            raise Refusal(
                f"the model needs columns that are missing: {listing(absent)}; write a missing "
                "value as null",
                column=absent[0],
            )
        return record

    def _id(self, row: object) -> str | None:
        cell = _find(row, self._schema.id_column or "id")
        if cell is None or isinstance(cell, str | int | float):
            return as_text(cell)
        return None


def _find(row: object, name: str) -> object:
    """A row's cell, found as in a file: in either case, and `address.city` within `address`."""
    if not isinstance(row, dict):
        return _ABSENT
    if name in row:
        return row[name]
    wanted = name.casefold()
    alike = [key for key in row if key.strip().casefold() == wanted]
    if len(alike) == 1:
        return row[alike[0]]
    for place, letter in enumerate(name):
        if letter == "." and name[:place] in row:
            parent = row[name[:place]]
            if parent is None:
                return None
            return _find(parent, name[place + 1 :])
    return _ABSENT
