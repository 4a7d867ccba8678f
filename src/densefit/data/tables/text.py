"""Delimited text, such as CSV.

`syntax.py` finds the delimiter and the quote, and cuts the text into blocks of whole rows.
`layout.py` finds the header among the first rows. Arrow then parses each block into a batch.
"""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from densefit.data.adapter import TableFile
from densefit.data.archives import PackedFile
from densefit.data.batches import ROW_NUMBERS, Columns, TableBatch
from densefit.data.options import ReadOptions
from densefit.data.spelling import as_text
from densefit.data.tables.layout import (
    ROWS_TO_JUDGE,
    Layout,
    find_layout,
    find_remarks,
)
from densefit.data.tables.syntax import Syntax
from densefit.data.tables.totals import without_totals
from densefit.support import limits
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes

BLOCK_SIZE = 2**21
_SAMPLE_SIZE = 2**16
# Each batch costs some time for each column, so a wide table's batches are made of several blocks.
_COLUMNS_PER_BLOCK = 200
_MOST_JOINED_BLOCKS = 16


class DelimitedText(TableFile):
    """CSV and its relatives. Every cell is read as text, and the schema decides what it means."""

    suffixes = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".psv")
    _lines_above = 0  # Those of the titles and the header.

    def recognises_path(self) -> bool:
        return True  # Text comes under any suffix, so it is the registry's last resort for a file.

    def batches(self) -> Iterator[TableBatch]:
        with open_text(self.file, self.options, self.notes) as file:
            syntax = Syntax.detect(file.read(4 * _SAMPLE_SIZE), self.options, self.template)
            self.delimiter = syntax.delimiter
        read = partial(self._all_batches, syntax)
        if self.options.all_rows:
            yield from read()
        else:
            yield from without_totals(read, lambda row: self._lines_above + row, self.notes)

    def _all_batches(self, syntax: Syntax) -> Iterator[Columns]:
        with open_text(self.file, self.options, self.notes) as file:
            blocks = syntax.blocks(file, BLOCK_SIZE)
            start = next(blocks, "")
            while start.count("\n") < 20 and (more := next(blocks, "")):
                start += more
            lines = io.StringIO(start)
            rows = [list(map(as_text, row)) for row in islice(_rows(lines, syntax), ROWS_TO_JUDGE)]
            layout = find_layout(rows, self.options, self.template)
            width = max(map(len, rows), default=0)
            del rows
            self.notes.merge(layout.notes)
            self._lines_above = layout.start
            lines.seek(0)
            list(islice(_rows(lines, syntax), layout.start))  # Skip the titles and the header.
            count = min(1 + width // _COLUMNS_PER_BLOCK, _MOST_JOINED_BLOCKS)
            blocks = _joined(chain([lines.read()], blocks), count)
            yield from _parse_blocks(blocks, syntax, layout, self.notes)


def _joined(blocks: Iterator[str], count: int) -> Iterator[str]:
    """So many blocks at a time, as one."""
    for first in blocks:
        yield "".join([first, *islice(blocks, count - 1)])


@contextmanager
def open_text(packed: PackedFile, options: ReadOptions, notes: Notes) -> Iterator[IO[str]]:
    """Open a file as text, in the encoding that the user named or that chardet detects."""
    import chardet

    # ASCII fits nearly every encoding, so judge by the first stretch that has anything else.
    blocks = packed.blocks(_SAMPLE_SIZE)
    first = next(blocks, b"")
    sample = next((block for block in chain([first], blocks) if not block.isascii()), first)
    if sample is not first:
        # A later block may start in the middle of a UTF-8 character.
        sample = sample.lstrip(bytes(range(0x80, 0xC0)))
    sample += next(blocks, b"")
    detected = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_SAMPLE_SIZE + 8,
        prefer_superset=True,
    )
    encoding = options.encoding or detected["encoding"]
    if encoding is None:
        raise DensefitError(
            "this is not text, and its suffix is not that of a format densefit reads"
        )
    if not (options.encoding or sample.isascii() or encoding.lower().startswith("utf-8")):
        notes.warn(f"Read the text as {encoding}; if letters come out wrong, name its --encoding")
    try:
        with packed.open() as file:
            yield io.TextIOWrapper(file, encoding)
    except UnicodeDecodeError:
        raise DensefitError(f"the text is not all {encoding}; name its --encoding") from None


def _rows(lines: IO[str] | list[str], syntax: Syntax) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW.most))
    return csv.reader(lines, delimiter=syntax.delimiter, quotechar=syntax.quote)


def _parse_blocks(
    blocks: Iterator[str], syntax: Syntax, layout: Layout, notes: Notes
) -> Iterator[Columns]:
    """Yield the rows that hold data, with their numbers in the file."""
    done = 0
    used = [index for index, name in enumerate(layout.names) if name]
    for block in filter(None, blocks):
        first_line = layout.start + done + 1
        cells, one_cell_rows = _parse(block, syntax, layout, first_line)
        numbers = done + 1 + np.arange(cells.num_rows)
        done += cells.num_rows
        blanks = [""] * cells.num_columns
        is_blank = _rows_equal_to(cells, blanks)
        is_lone = np.zeros(cells.num_rows, bool)  # Whether only the first cell is filled.
        if len(used) > 2:
            is_lone = _rows_equal_to(cells.remove_column(0), blanks) & ~is_blank
        is_lone[one_cell_rows] = True
        is_header = np.zeros(cells.num_rows, bool)
        if layout.header:  # Files that were joined end to end repeat their header.
            is_header = _rows_equal_to(cells, layout.header)
        is_remark = find_remarks(is_lone, is_blank, is_header, first_line, notes)
        for row in one_cell_rows:
            if not is_remark[row]:
                raise _wrong_width(first_line + row, 1, cells.num_columns)
        cells = cells.select(used).rename_columns([layout.names[index] for index in used])
        cells = cells.append_column(ROW_NUMBERS, pa.array(numbers))
        is_data = ~(is_blank | is_header | is_remark)
        if not is_data.all():
            cells = cells.filter(is_data)
        if cells.num_rows:
            yield dict(zip(cells.column_names, cells.columns))


def _parse(
    block: str, syntax: Syntax, layout: Layout, first_line: int
) -> tuple[pa.Table, list[int]]:
    """Parse a block with Arrow. It rejects rows of another width, so those are mended here.

    Rows of a single cell are padded, and their indices returned, since they may be titles.
    """
    needed = max(count for count, name in enumerate(layout.names, start=1) if name)
    first = next(_rows(io.StringIO(block[: limits.ROW.most].lstrip("\n")), syntax), [])
    names = [str(index) for index in range(max(needed, len(first)))]
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    content = block.encode()
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        # With threads, Arrow cannot number the ragged rows.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=syntax.delimiter,
            quote_char=syntax.quote,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    numbers = np.delete(np.arange(cells.num_rows + len(ragged)), list(ragged))
    overflow = ~_rows_equal_to(cells.select(names[needed:]), [""] * (len(names) - needed))
    if overflow.any():
        raise _wrong_width(first_line + numbers[overflow.argmax()], len(names), needed)
    cells = cells.select(names[:needed])
    if not ragged:
        return cells, []
    rows = {number: next(_rows([text], syntax), []) for number, text in ragged.items()}
    lone = [number for number, row in rows.items() if len(row) == 1 < needed and row[0].strip()]
    rows |= {number: rows[number] + [""] * (needed - 1) for number in lone}
    mended = [_mended(row, needed, first_line + number, syntax) for number, row in rows.items()]
    cells = pa.concat_tables([cells, pa.table(list(map(list, zip(*mended))), schema=cells.schema)])
    return cells.take(np.argsort(np.concatenate([numbers, list(ragged)]))), lone


def _mended(row: list[str], needed: int, line: int, syntax: Syntax) -> list[str]:
    """Add or drop blank cells, but only where no filled cell could land in the wrong column."""
    filled = [cell for cell in row if cell.strip()]
    if not filled:
        return [""] * needed
    if len(row) >= needed and not "".join(row[needed:]).strip():
        return row[:needed]
    if syntax.delimiter == "\t" and len(filled) == needed:
        return filled
    raise _wrong_width(line, len(row), needed)


def _rows_equal_to(cells: pa.Table, row: list[str]) -> np.ndarray:
    is_equal = np.ones(cells.num_rows, bool)
    for column, text in zip(cells.itercolumns(), row):
        if not is_equal.any():
            break
        is_equal &= pc.equal(pc.utf8_trim(column, " \t\xa0\ufeff"), text).to_numpy()
    return is_equal


def _wrong_width(line: int, found: int, needed: int) -> DensefitError:
    return DensefitError(
        f"line {line} has {found} cells where {needed} are expected; it may be cut short, "
        "have a stray quote or delimiter, or need --delimiter"
    )
