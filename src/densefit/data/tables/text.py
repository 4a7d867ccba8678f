"""Delimited text. Python finds the layout in the first rows, and Arrow parses all the cells."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from densefit.data.options import Dialect, ReadOptions, Template
from densefit.data.spelling import as_text
from densefit.data.table import Table
from densefit.data.tables.layout import ROWS_TO_JUDGE, Layout, find_layout
from densefit.data.tables.packing import Packed
from densefit.data.tables.syntax import Syntax
from densefit.support import limits
from densefit.support.errors import DensefitError

BLOCK_SIZE = 2**21
_SAMPLE_SIZE = 2**16
# Latin look-alikes are left out: on a few accents they would beat the far commoner cp1252.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251"]


@contextmanager
def open_text(packed: Packed, options: ReadOptions) -> Iterator[IO[str]]:
    import chardet

    # ASCII fits nearly every encoding, so judge by the first stretch that has anything else.
    blocks = packed.blocks(_SAMPLE_SIZE)
    first = next(blocks, b"")
    sample = next((block for block in chain([first], blocks) if not block.isascii()), first)
    sample = (sample if sample is first else sample.lstrip(bytes(range(0x80, 0xC0)))) + next(
        blocks, b""
    )
    detected = chardet.detect(sample, max_bytes=_SAMPLE_SIZE + 8, include_encodings=_ENCODINGS)
    encoding = options.encoding or detected["encoding"]
    if encoding is None:
        raise DensefitError(
            "this is not text, and its suffix is not that of a format densefit reads"
        )
    try:
        with packed.open() as file:
            yield io.TextIOWrapper(file, encoding)
    except UnicodeDecodeError:
        raise DensefitError(f"the text is not all {encoding}; name its --encoding") from None


def read_text(
    packed: Packed, options: ReadOptions, template: Template, whole: bool
) -> Iterator[Table]:
    with open_text(packed, options) as file:
        syntax = Syntax.detect(file.read(4 * _SAMPLE_SIZE), options, template)
    with open_text(packed, options) as file:
        blocks = syntax.blocks(file, BLOCK_SIZE)
        start = next(blocks, "")
        while start.count("\n") < 20 and (more := next(blocks, "")):
            start += more
        lines = io.StringIO(start)
        rows = islice(_rows(lines, syntax), ROWS_TO_JUDGE)
        layout = find_layout([list(map(as_text, row)) for row in rows], options, template)
        lines.seek(0)
        list(islice(_rows(lines, syntax), layout.start))
        parsed = _parse_blocks(chain([lines.read()], blocks), syntax, layout)
        if whole and (parts := list(parsed)):
            parsed = iter(
                [(pa.concat_tables(p[0] for p in parts), np.concatenate([p[1] for p in parts]))]
            )
            del parts
        for cells, places in parsed:
            dialect = Dialect(delimiter=syntax.delimiter)
            yield replace(
                Table.from_arrow(cells), dialect=dialect, places=places, notes=layout.notes
            )


def _rows(lines: IO[str] | list[str], syntax: Syntax) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW.most))
    return csv.reader(lines, delimiter=syntax.delimiter, quotechar=syntax.quote)


def _parse_blocks(
    blocks: Iterator[str], syntax: Syntax, layout: Layout
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yield the rows that hold data, and their numbers in the file."""
    done, used = 0, [place for place, name in enumerate(layout.names) if name]
    for block in filter(None, blocks):
        cells = _parse(block, syntax, layout, layout.start + done)
        # Files that were joined end to end repeat their header.
        is_data = ~_rows_equal_to(cells, [""] * cells.num_columns)
        is_data &= ~_rows_equal_to(cells, layout.header) if layout.header else True
        places, done = done + 1 + np.flatnonzero(is_data), done + cells.num_rows
        cells = cells.select(used).rename_columns([layout.names[place] for place in used])
        if len(places):
            yield cells if is_data.all() else cells.filter(is_data), places


def _parse(block: str, syntax: Syntax, layout: Layout, rows_above: int) -> pa.Table:
    needed = max(place for place, name in enumerate(layout.names, start=1) if name)
    first = next(_rows(io.StringIO(block[: limits.ROW.most].lstrip("\n")), syntax), [])
    names = [str(place) for place in range(max(needed, len(first)))]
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
        raise _wrong_width(rows_above + numbers[overflow.argmax()] + 1, len(names), needed)
    cells = cells.select(names[:needed])
    if not ragged:
        return cells
    mended = [
        _mended(next(_rows([text], syntax), []), needed, rows_above + number + 1, syntax)
        for number, text in ragged.items()
    ]
    cells = pa.concat_tables([cells, pa.table(list(map(list, zip(*mended))), schema=cells.schema)])
    return cells.take(np.argsort(np.concatenate([numbers, list(ragged)])))


def _mended(row: list[str], needed: int, line: int, syntax: Syntax) -> list[str]:
    """Blank cells may be lacking or too many, where no filled one could then be misplaced."""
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
