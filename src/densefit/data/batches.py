"""Batches of a table's rows, as sources yield them: measuring, cutting and joining them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from densefit.data.arrow_types import ArrowColumn, combined, plain_columns
from densefit.data.spelling import as_text
from densefit.support import limits

# An Arrow column has one type, which the cells of a spreadsheet, of JSON or of a pandas object
# column need not share. Such a column is a list of Python values, in a dict of columns.
RawColumn: TypeAlias = ArrowColumn | list[object]
Columns: TypeAlias = dict[str, RawColumn]
TableBatch: TypeAlias = pa.RecordBatch | pa.Table | Columns
# A source that skips empty rows adds a column of this name, with each row's number in its file.
ROW_NUMBERS = "__densefit_row_number__"
# This starts the name of a column that holds a level of a pandas index.
INDEX_PREFIX = "__index:"

CELLS_PER_BATCH = 400_000
_BYTES_PER_CELL = 8


def rows_per_batch(cells_in_a_row: float) -> int:
    return max(20, int(CELLS_PER_BATCH // max(cells_in_a_row, 1)))


def as_columns(batch: TableBatch) -> Columns:
    """Bring any batch into one form, with unique names."""
    if isinstance(batch, dict):
        return dict(zip(column_names(batch), batch.values()))
    columns = dict(zip(column_names(batch.schema.names), plain_columns(batch)))
    for level in (batch.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(level, dict):  # A range, whose numbers are not stored with the rows.
            if level["name"] is not None:
                columns[f"{INDEX_PREFIX}{level['name']}"] = pa.nulls(len(batch))
        elif level in columns:
            columns[INDEX_PREFIX + level] = columns.pop(level)
    return columns


def column_names(header: Iterable[object]) -> list[str]:
    """Make a header's names unique: a blank third one is `column_3`, and a repeat `score (2)`."""
    written = list(map(as_text, header))
    if not all(written):
        written = [name or f"column_{place}" for place, name in enumerate(written, start=1)]
    limits.COLUMNS.check(len(written) - written.count(ROW_NUMBERS), "the table")
    taken = set(written)
    if len(taken) == len(written):
        return written
    repeats = dict.fromkeys(written, 0)
    names = []
    for stem in written:
        name = stem
        repeats[stem] += 1
        while repeats[stem] > 1 and name in taken:
            name = f"{stem} ({repeats[stem]})" if name == stem else f"{name}'"
        taken.add(name)
        names.append(name)
    return names


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def size_in_bytes(columns: Columns) -> int:
    """About how much memory the cells take. Even the shortest one will become a float64."""
    size = 0
    for cells in columns.values():
        least = _BYTES_PER_CELL * len(cells)
        if isinstance(cells, list) or pa.types.is_primitive(cells.type):
            size += least
        else:
            size += max(least, cells.nbytes)
    return size


def chosen_rows(columns: Columns, rows: np.ndarray) -> Columns:
    """A copy of the rows at these indices."""
    indices = pa.array(rows, pa.int64())
    return {
        name: [cells[row] for row in rows] if isinstance(cells, list) else cells.take(indices)
        for name, cells in columns.items()
    }


def compacted(columns: Columns) -> Columns:
    """A copy to pickle, since pickling a slice would store the whole of the array behind it."""
    return {
        name: cells if isinstance(cells, list) else pa.concat_arrays([combined(cells)])
        for name, cells in columns.items()
    }


def in_pieces(columns: Columns, most_bytes: int) -> Iterator[Columns]:
    """Cut a large batch, such as a whole data frame, into views of about this size."""
    count = row_count(columns)
    step = max(1, count * most_bytes // max(size_in_bytes(columns), 1))
    if step >= count:
        yield columns
        return
    for start in range(0, count, step):
        yield {name: cells[start : start + step] for name, cells in columns.items()}


def joined(batches: Sequence[Columns]) -> Columns:
    """Join batches that have the same columns, though perhaps not the same types."""
    if len(batches) == 1:
        return batches[0]
    return {name: _joined([batch[name] for batch in batches]) for name in batches[0]}


def _joined(parts: list[RawColumn]) -> RawColumn:
    if not any(isinstance(part, list) for part in parts):
        with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
            tables = [pa.table([part], ["cells"]) for part in parts]
            return pa.concat_tables(tables, promote_options="permissive")[0]
    # No Arrow type holds them all, as with numbers in one part and words in another.
    cells: list[object] = []
    for part in parts:
        cells += part if isinstance(part, list) else part.to_pylist()
    return cells
