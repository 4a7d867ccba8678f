"""A table's schema: which columns a model uses, and how each is read."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from densefit.data.cells import Cells
from densefit.data.frames import column_of_record, few_records, only_record
from densefit.data.missing import blanked_table, codes_for
from densefit.data.options import Names
from densefit.data.raw_dataset import Inputs
from densefit.data.sources import as_table
from densefit.data.table import Table
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.pretrained.encoder import Encoder
from densefit.features.schema import Schema
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Number, Text
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.reader import TableReader, cells_for
from densefit.support.errors import DensefitError, listing
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes

# For each column that is left out, by name, the reason why.
Reasons = dict[str, str]

# With more rows, a column that is wholly blank deserves a notice, although each cell is plain.
_MOST_PLAIN_ROWS = 25

# Encodes one source's cell for the columns at these places, and returns it with any notices.
CellParser = Callable[[str, list[int]], tuple[Encoded, list[str]]]

_ONNX_CONVENTIONS = {
    "number": "The graph does not parse text: give numbers in training's unit, and NaN if missing.",
    "date": "Give dates as days since 1970: in UTC if training's had a time zone, and otherwise by "
    "their own clock.",
    "category": "Categories match in any case and with spaces around them, but not with tabs, line "
    "breaks or no-break spaces around them. An unknown category gives no notice.",
    "hashed": "Hashed categories need the operator com.microsoft.MurmurHash3.",
}


class TableSchema(Schema, frozen=True, dict=True, tag="table"):
    kind = "table"
    columns: tuple[AnyColumn, ...]
    left_out: Reasons = {}  # noqa: RUF012

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def input_places(self) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.input_names)}
        return np.array([places[column.source] for column in self.columns])

    @property
    def encoder_name(self) -> str | None:
        if self._encoder is None:
            return None
        return self._encoder.name

    @property
    def _encoder(self) -> Encoder | None:
        """The pretrained encoder, which all the columns of text share."""
        for column in self.columns:
            if isinstance(column, Text) and column.encoder:
                return column.encoder
        return None

    @property
    def kinds_by_column(self) -> list[str]:
        return [column.kind for column in self.columns]

    @property
    def embeddings(self) -> int:
        return sum(column.embeddings for column in self.columns)

    @property
    def outside_onnx(self) -> str:
        names = [column.name for column in self.columns if isinstance(column, Text)]
        if not names:
            return ""
        work = "Splitting text into terms"
        if self._encoder:
            work += ", and encoding it,"
        return (
            f"{work} stays outside the graph. In place of {listing(names)}, it takes the inputs "
            "'NAME (terms)' and 'NAME (amounts)' that model.onnx_terms(data) gives"
        )

    @property
    def onnx_conventions(self) -> str:
        sentences = []
        for column in self.columns:
            if column.kind in _ONNX_CONVENTIONS:
                sentences.append(_ONNX_CONVENTIONS[column.kind])
            if isinstance(column, Category) and column.hashed:
                sentences.append(_ONNX_CONVENTIONS["hashed"])
        return " ".join(dict.fromkeys(sentences))

    def with_encoder(self, encoder: Encoder) -> Self:
        columns = []
        for column in self.columns:
            if isinstance(column, Text):
                column = msgspec.structs.replace(column, encoder=encoder)
            columns.append(column)
        return msgspec.structs.replace(self, columns=tuple(columns))

    def with_encoder_at(self, name: str) -> Self:
        if self._encoder is None:
            return super().with_encoder_at(name)
        return self.with_encoder(self._encoder.at(name))

    def take(self, raw: object) -> Table:
        table = as_table(raw, self.source_columns)
        if table is None:
            table = self._table_from_array(raw)
        return blanked_table(table, self.missing)

    def _table_from_array(self, raw: object) -> Table:
        """Rows without headings must have all of training's inputs, in the same order."""
        names = self.input_names
        array = raw if isinstance(raw, np.ndarray) else np.array(raw, object)
        if array.shape[1:] != (len(names),):
            raise DensefitError(f"the model takes a table with the columns {listing(names)}")
        return Table({name: Cells.from_numpy(cells) for name, cells in zip(names, array.T)})

    def encode(self, raw: object, notes: Notes) -> Encoded:
        record = only_record(raw)
        if record is None or not record.keys() >= self.places_by_source.keys():
            rows = self._plain_rows(few_records(raw, _MOST_PLAIN_ROWS))
            return super().encode(raw, notes) if rows is None else rows

        def parse(source: str, places: list[int]) -> tuple[Encoded, list[str]]:
            cells = Cells.from_column(column_of_record(raw, source))
            table = blanked_table(Table({source: cells}), self.missing)
            reader = TableReader([self.columns[place] for place in places], [table])
            return reader.encode(table), reader.notices()

        row, notices = self.read_record(record, parse)
        notes.warn(*notices)
        return row

    def _plain_rows(self, records: Sequence[Mapping[str, object]]) -> Encoded | None:
        """The encoded records, if there are any and all their cells are plain."""
        rows = []
        for record in records:
            if not record.keys() >= self.places_by_source.keys():
                return None
            rows.append(self._plain_values(record))
            if None in rows[-1]:
                return None
        return Encoded(np.array(rows, np.float64)) if rows else None

    def _plain_values(self, record: Mapping[str, object]) -> list[float | None]:
        """Each column's value, or None where its cell is not plain."""
        values = [encode_plain(record[source]) for encode_plain, source in self._plain_encoders]
        for place in self._places_with_missing_codes:
            values[place] = None
        return values

    def read_record(
        self, record: Mapping[str, object], parse: CellParser
    ) -> tuple[Encoded, list[str]]:
        """Encode one row, which has a cell for every source, without building a table of it.

        Most cells are plain: they need no parsing and deserve no notice, like a number in
        training's range. `parse` hands any other to a `TableReader`, as a table of one cell.
        """
        values = self._plain_values(record)
        bags = {}
        notices = []
        if None in values:
            for source, places in self.places_by_source.items():
                if all(values[place] is not None for place in places):
                    continue
                parsed, own_notices = parse(source, places)
                notices += own_notices
                for place, value in zip(places, parsed.cells()[0]):
                    values[place] = value
                for index, terms in parsed.bags.items():
                    bags[places[index]] = terms
        return Encoded(np.array([values], np.float64), bags), notices

    @cached_property
    def places_by_source(self) -> dict[str, list[int]]:
        """For each of the user's columns that is used, the places of those read from it."""
        places: dict[str, list[int]] = {}
        for place, column in enumerate(self.columns):
            places.setdefault(column.source, []).append(place)
        return places

    @cached_property
    def _plain_encoders(self) -> list[tuple[Callable[[object], float | None], str]]:
        return [(column.encode_plain, column.source) for column in self.columns]

    @cached_property
    def _places_with_missing_codes(self) -> list[int]:
        sources = [column.source for column in self.columns]
        return [place for place, source in enumerate(sources) if codes_for(source, self.missing)]

    def encode_training(self, inputs: Inputs, notes: Notes) -> Encoded:
        reader = self.reader([inputs])
        rows = reader.encode(inputs)
        notes.warn(*reader.training_notices())
        return rows

    def reader(self, chunks: Iterable[Inputs]) -> TableReader:
        return TableReader(self.columns, chunks)

    def as_written(self, inputs: Inputs) -> np.ndarray:
        assert isinstance(inputs, Table)
        return np.column_stack([cells.row_texts() for cells in cells_for(self.columns, inputs)])

    def spell(self, place: int, encoded: np.ndarray) -> list[str]:
        column = self.columns[place]
        return ["" if math.isnan(value) else column.spell(value) for value in encoded]

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        by_column = []
        for column in self.columns:
            name = f"{column.name} (input)" if column.name in taken_names else column.name
            values = column.onnx_values(graph, name)
            codes = codes_for(column.name, self.missing)
            if codes and column.source == column.name and not isinstance(column, Text):
                values = column.onnx_blanked(values, name, codes)
            by_column.append(values.reshape(-1, 1))
        return graph.node("Concat", *by_column, axis=1)

    def pruned(self, features: Sequence[Features]) -> Self:
        columns = []
        for place, column in enumerate(self.columns):
            if isinstance(column, Category):
                used = [of_member.codes_in_use(place) for of_member in features]
                column = column.keeping(np.concatenate(used))
            columns.append(column)
        return msgspec.structs.replace(self, columns=tuple(columns))


def kind_name(column: AnyColumn) -> str:
    """What the user's own column is, which differs for a column of lists."""
    if not column.is_list_item:
        return column.kind
    return "vector" if isinstance(column, Number) else "set of labels"
