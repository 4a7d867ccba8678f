"""JSON Lines, and a JSON document in any of the layouts that pandas writes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any

from densefit.data.adapter import TableFile
from densefit.data.batches import INDEX_PREFIX, TableBatch, column_names, rows_per_batch
from densefit.data.frames import batch_of_records
from densefit.data.options import Template
from densefit.data.pandas_index import UNNAMED_INDEX, holds_dates
from densefit.data.tables.layout import names_by_position
from densefit.data.tables.text import open_text
from densefit.support import limits
from densefit.support.errors import DensefitError

Record = Mapping[str, object]


class Json(TableFile):
    suffixes = (".jsonl", ".ndjson", ".json")
    signatures = (b'{"', b"[{", b"{\n", b"[\n")

    def batches(self) -> Iterator[TableBatch]:
        if not self._widths:
            return
        keys = list(self._widths)
        size = rows_per_batch(sum(self._widths.values()))
        records = self._records()
        while batch := list(islice(records, size)):
            yield batch_of_records(batch, keys)

    @cached_property
    def _widths(self) -> dict[str, int]:
        """The cells under each key. Writers drop empty fields, so this takes a whole pass."""
        widths: dict[str, int] = {}
        for record in self._records():
            if not isinstance(record, Mapping):
                raise DensefitError("each record must be an object of names and values")
            if not record.keys() <= widths.keys():
                for key, cell in record.items():
                    widths.setdefault(key, len(cell) if isinstance(cell, list) else 1)
            limits.COLUMNS.check(len(widths), "the table")
        return widths

    def _records(self) -> Iterator[Record]:
        with open_text(self.file, self.options, self.notes) as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            start = list(islice(lines, 2))
            may_be_lines = len(start) == 2 or self.file.suffix in (".jsonl", ".ndjson")
            if start and may_be_lines and _is_whole_object(start[0][1]):
                yield from (_record(*numbered) for numbered in chain(start, lines))
            elif start:
                self.file.check_size()
                document = json.loads("".join(line for _, line in start) + file.read())
                yield from records_in(document, self.template)


def records_in(document: Any, template: Template) -> list[Record]:
    """`document` is decoded JSON, which may have any shape."""
    match document:
        case [[*first], *_] as rows:
            return _zipped(names_by_position(len(first), len(first), template), list(rows))
        case [*records]:
            return records
        case {"columns": [*names], "data": [*rows]}:
            return _indexed(_zipped(column_names(names), rows), document.get("index", []))
        case {"schema": {"primaryKey": [*index]}, "data": [*records]}:
            keys = {key: UNNAMED_INDEX if key == "index" else INDEX_PREFIX + key for key in index}
            return [{keys.get(key, key): cell for key, cell in row.items()} for row in records]
        case dict():
            return _in_object(document, set(template.columns))
    raise DensefitError("it holds neither a list of records nor an object of columns")


def _in_object(document: Record, known_columns: set[str]) -> list[Record]:
    """An object may hold columns, wrap a list of records, hold rows by their index, or be a row."""
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list)]
    wrapped = [items for items in lists if items and isinstance(items[0], dict)]
    are_columns = len(lists) == len(values) > 1 and len(set(map(len, lists))) == 1
    if len(wrapped) == 1 and not are_columns and known_columns.isdisjoint(document):
        return wrapped[0]
    if values and len(lists) == len(values):
        return _zipped(list(document), list(zip(*lists, strict=True)))
    objects = [value for value in values if isinstance(value, dict)]
    if not values or len(objects) < len(values):
        return [document]
    inner = list(dict.fromkeys(key for value in objects for key in value))
    has_rows_outside = _are_row_names(list(document)) and not _are_row_names(inner)
    if has_rows_outside or known_columns & set(inner) > known_columns & set(document):
        return _indexed(objects, list(document))
    rows: dict[str, dict[str, object]] = {key: {} for key in inner}
    for name, column in zip(document, objects):
        for key, cell in column.items():
            rows[key][name] = cell
    return _indexed(list(rows.values()), inner)


def _are_row_names(keys: list[str]) -> bool:
    return all(map(str.isdecimal, keys)) or holds_dates(keys)


def _indexed(records: Sequence[Record], index: Sequence[object]) -> list[Record]:
    """These layouts do not keep the name of an index, so it matters only if it holds dates."""
    if not holds_dates(index):
        return list(records)
    return [{UNNAMED_INDEX: key, **record} for key, record in zip(index, records, strict=True)]


def _zipped(names: list[str], rows: Sequence[Sequence[object]]) -> list[Record]:
    return [dict(zip(names, row, strict=True)) for row in rows]


def _is_whole_object(line: str) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(line), dict)
    return False


def _record(number: int, line: str) -> Record:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise DensefitError(f"line {number} is no JSON record: {error.msg}") from None
