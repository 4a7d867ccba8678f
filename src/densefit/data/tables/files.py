"""Choosing the reader for a table's file."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from densefit.data.options import ReadOptions, Template
from densefit.data.table import Table
from densefit.data.tables.packing import Packed, unpack
from densefit.data.tables.text import read_text
from densefit.data.tables.typed import PARQUET_SUFFIXES, read_arff, read_json, read_parquet
from densefit.data.tables.workbook import read_workbook
from densefit.support.errors import DensefitError, reading

# The last argument asks for the whole table as one chunk.
Reader = Callable[[Packed, ReadOptions, Template, bool], Iterator[Table]]

_READERS: dict[str, Reader] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys(PARQUET_SUFFIXES, read_parquet),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    ".arff": read_arff,
}


def table_chunks(
    path: Path, options: ReadOptions, template: Template, whole: bool = False
) -> Iterator[Table]:
    with reading(path, "a table"):
        packed = unpack(path)
        read = read_parquet if path.is_dir() else _READERS.get(packed.suffix, read_text)
        chunks = read(packed, options, template, whole)
        if (first := next(chunks, None)) is None:
            raise DensefitError("the table has no rows")
        yield from (table.read_as(options) for table in chain([first], chunks))


def read_table(path: Path, options: ReadOptions, template: Template) -> Table:
    (table,) = table_chunks(path, options, template, whole=True)
    return table
