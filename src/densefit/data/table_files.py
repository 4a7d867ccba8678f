"""Reading CSV, TSV, Excel and Parquet files, a chunk at a time."""

import csv
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from densefit.data.cells import as_text
from densefit.data.grid import CELLS_PER_CHUNK, tables_from_rows
from densefit.data.options import ReadOptions, Template
from densefit.data.table import Table
from densefit.support import limits
from densefit.support.errors import DensefitError, listing, reading

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
_SAMPLE_BYTES = 4_000_000
# Latin look-alikes are left out: on a few accents they would beat the far commoner cp1252.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251"]


def table_chunks(path: Path, options: ReadOptions, template: Template) -> Iterator[Table]:
    suffix = path.suffix.lower()
    read = _parquet if suffix in _PARQUET else _workbook if suffix in _WORKBOOKS else _text
    with reading(path, "a table"):
        chunks = read(path, options, template)
        if (first := next(chunks, None)) is None:
            raise DensefitError("the table has no rows")
        yield from (table.read_as(options) for table in chain([first], chunks))


def _text(path: Path, options: ReadOptions, template: Template) -> Iterator[Table]:
    import chardet

    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    detected = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
    encoding = options.encoding or detected["encoding"]
    if encoding is None:
        raise DensefitError(
            "this is not text, and its suffix is not that of a format densefit reads"
        )
    try:
        with path.open(encoding=encoding, newline="") as file:
            delimiter = _delimiter(file.readlines(50_000), options)
            file.seek(0)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            rows = ((reader.line_num, row) for row in reader)
            yield from tables_from_rows(rows, delimiter, options, template)
    except csv.Error as error:
        raise DensefitError(
            f"a quote is out of place at or before line {reader.line_num}: {error}"
        ) from None
    except UnicodeDecodeError:
        raise DensefitError(f"the text is not all {encoding}; name its --encoding") from None


def _delimiter(lines: list[str], options: ReadOptions) -> str:
    import clevercsv

    if options.delimiter:
        return options.delimiter.replace("tab", "\t")
    # Titles, which follow no dialect, come first.
    lines = [line for line in lines if line.strip()]
    sample = "".join(lines[min(len(lines) // 4, 10) :][:50])
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or ","


def _workbook(path: Path, options: ReadOptions, template: Template) -> Iterator[Table]:
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.UNPACKED.check(sum(each.file_size for each in archive.infolist()), "it")
    workbook = CalamineWorkbook.from_path(path)
    name = options.sheet or workbook.sheet_names[0]
    if name not in workbook.sheet_names:
        raise DensefitError(f"there is no sheet {name!r}, only {listing(workbook.sheet_names)}")
    rows = ([as_text(cell) for cell in row] for row in workbook.get_sheet_by_name(name).to_python())
    yield from tables_from_rows(enumerate(rows, start=1), "\t", options, template)


def _parquet(path: Path, _options: ReadOptions, _template: Template) -> Iterator[Table]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        rows, columns = file.metadata.num_rows, file.metadata.num_columns
        limits.COLUMNS.check(columns, "the table")
        limits.UNPACKED.check(8 * rows * columns, "it")
        yield from map(Table.from_frame, file.iter_batches(max(20, CELLS_PER_CHUNK // columns)))
