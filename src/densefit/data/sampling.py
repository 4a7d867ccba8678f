"""Drawing a random sample of a table that is too large to hold in memory, in one pass.

The schema, the splits and the features are fitted to the sample. A second pass then encodes the
other rows to disk, and the networks train on all of them (`densefit.training.splits.stored_rows`).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from densefit.data.adapter import Source
from densefit.data.batches import Columns, chosen_rows, in_pieces, joined, row_count, size_in_bytes
from densefit.data.cells import Cells
from densefit.data.images.pixel_table import PixelColumns
from densefit.data.labelled_table import find_targets, table_with_labels
from densefit.data.options import Template
from densefit.data.raw_dataset import RawDataset, RawRows, Remainder
from densefit.data.table import Table
from densefit.support import limits
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes

# A table that passes either of these is large. They do not depend on the machine's memory, so that
# a run can be repeated on another machine.
MOST_ROWS = 400_000
MOST_BYTES = 512 * 2**20
CHUNK_BYTES = 12 * 2**20
# The sample has this share of the rows that had been read when the table proved to be large. If a
# column has many categories or words, each needs its rows, and the sample has as many as were read.
_SAMPLE_SHARE = 0.375
_PROBED_SHARE = 0.05
_FEWEST_ROWS_PER_VALUE = 20  # Among the probed rows. The smaller sample then has plenty of each.
_SLACK = 1.2  # The sample is thinned when it has grown by this factor.


class _SampledRows(NamedTuple):
    columns: Columns
    positions: np.ndarray  # Of its rows in the source.
    keys: np.ndarray  # A random number for each row. The sample is the rows with the lowest.

    def below(self, limit: float) -> "_SampledRows":
        rows = np.flatnonzero(self.keys <= limit)
        return _SampledRows(chosen_rows(self.columns, rows), self.positions[rows], self.keys[rows])


class _Reservoir:
    """Keeps every row until the table proves to be large, and from then on a uniform sample."""

    def __init__(self, on_large: Callable[[Columns], None]) -> None:
        """If the table is large, `on_large` gets each of its batches."""
        self.on_large = on_large
        self.pieces: list[_SampledRows] = []
        self.count = 0  # Of the rows that have been read.
        self.bytes_read = 0
        self.wanted = 0  # The size of the sample, or 0 while the table may still be small.
        self._limit = 1.0  # The highest key in the sample.
        self._random = np.random.default_rng(0)

    def add(self, columns: Columns) -> None:
        size = size_in_bytes(columns)
        if not _is_large(self.count + row_count(columns), self.bytes_read + size):
            self._add_piece(columns, size)
            return
        for piece in in_pieces(columns, CHUNK_BYTES):
            self._add_piece(piece, size_in_bytes(piece))

    def _add_piece(self, columns: Columns, size: int) -> None:
        rows = row_count(columns)
        piece = _SampledRows(columns, self.count + np.arange(rows), self._random.random(rows))
        self.count += rows
        self.bytes_read += size
        if self.wanted:
            self.on_large(columns)
            self.pieces.append(piece.below(self._limit))
            if self.count * self._limit > _SLACK * self.wanted:
                self.thin()
            return
        self.pieces.append(piece)
        if _is_large(self.count, self.bytes_read):
            share = 1 if self._has_rare_values() else _SAMPLE_SHARE
            self.wanted = math.ceil(share * min(self.count, MOST_ROWS))
            for earlier in self.pieces:
                self.on_large(earlier.columns)
            self.thin()

    def _has_rare_values(self) -> bool:
        """Whether a column has many distinct values, and these are not plainly measurements."""
        probe = joined([piece.below(_PROBED_SHARE).columns for piece in self.pieces])
        for column in probe.values():
            cells = Cells.from_column(column)
            is_varied = len(cells.values) * _FEWEST_ROWS_PER_VALUE > len(cells)
            if is_varied and not _are_measurements(cells):
                return True
        return False

    def thin(self) -> None:
        keys = np.concatenate([piece.keys for piece in self.pieces])
        self._limit = np.partition(keys, self.wanted - 1)[self.wanted - 1]
        for place, piece in enumerate(self.pieces):
            self.pieces[place] = piece.below(self._limit)
        self.pieces = [piece for piece in self.pieces if len(piece.keys)]


def _is_large(rows: int, size: int) -> bool:
    return rows > MOST_ROWS or size > MOST_BYTES


def _are_measurements(cells: Cells) -> bool:
    """Whole numbers may be codes, so only fractions count."""
    numbers = cells.numerals.values
    fractions = numbers[np.isfinite(numbers)] % 1
    return bool(np.count_nonzero(fractions) > len(numbers) / 2)


class _LabelSurvey:
    """Collects each distinct label, since a sample may miss a rare class."""

    def __init__(self, source: Source, given: np.ndarray | None) -> None:
        self.source = source
        self.given = given  # The labels, if they came apart from the table.
        self.done = 0
        self.targets: list[str] | None = None
        self.found: dict[str, object] | None = {}  # None if the labels cannot be classes.

    def add(self, columns: Columns) -> None:
        if self.found is None:
            return
        start = self.done
        self.done += row_count(columns)
        cells = self._cells(columns, start)
        if cells is None:
            self.found = None
            return
        _, first_rows = np.unique(cells.codes, return_index=True)
        distinct = cells[first_rows]
        as_labelled = distinct.row_texts() if self.source.delimiter else distinct.as_given()
        self.found |= dict(zip(distinct.row_texts(), as_labelled.tolist()))
        if len(self.found) > limits.CLASSES.most:
            self.found = None

    def _cells(self, columns: Columns, start: int) -> Cells | None:
        if self.given is not None:
            labels = self.given[start : self.done]
            return Cells.from_numpy(labels) if labels.ndim == 1 else None
        if self.targets is None:
            self.targets = find_targets(
                self.source.table_of([columns]), self.source.options, Template(), Notes()
            )
        name, *others = self.targets
        return None if others or name not in columns else Cells.from_column(columns[name])


def sampled_dataset(source: Source, labels: np.ndarray | None) -> RawDataset:
    """Read a table whole, or if it is large, a sample that knows how to read the other rows."""
    survey = _LabelSurvey(source, labels)
    reservoir = _Reservoir(survey.add)
    with source.naming_errors():
        for columns in _batches(source):
            reservoir.add(columns)
        if reservoir.wanted:
            reservoir.thin()
        table = source.table_of([piece.columns for piece in reservoir.pieces])
    if not reservoir.wanted:
        return _labelled(source, table, labels)
    if labels is not None and len(labels) != reservoir.count:
        raise DensefitError(f"there are {reservoir.count:,} inputs but {len(labels):,} labels")
    positions = np.concatenate([piece.positions for piece in reservoir.pieces])
    raw = _labelled_rows(source, table, labels, positions)
    if not raw.train.table or PixelColumns.find(table):  # Images are held whole, as bytes.
        whole = source.read()
        assert isinstance(whole, Table)
        return _labelled(source, whole, labels)
    distinct = np.fromiter(survey.found.values() if survey.found else (), object)
    chunks = partial(_other_rows, source, labels, positions, reservoir.count)
    remainder = Remainder(reservoir.count, positions, distinct, chunks)
    sample = replace(raw.train, positions=positions, total=reservoir.count)
    return replace(raw, train=sample, remainder=remainder)


def _other_rows(
    source: Source, labels: np.ndarray | None, sampled: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, RawRows]]:
    """Yield the rows that are not in the sample, in chunks, with their positions."""
    done = 0
    for batches in _in_chunks(source):
        start = done
        done += sum(map(row_count, batches))
        if done > count:
            break
        positions = np.arange(start, done)
        first, last = sampled.searchsorted([start, done])
        is_other = ~np.isin(positions, sampled[first:last])
        raw_rows = _labelled_rows(source, source.table_of(batches), labels, positions).train
        if is_other.any():
            yield positions[is_other], raw_rows[is_other]
    if done != count:
        raise DensefitError(f"{source.name} changed while it was being read")


def _in_chunks(source: Source) -> Iterator[list[Columns]]:
    batches = []
    size = 0
    with source.naming_errors():
        pieces = (piece for batch in _batches(source) for piece in in_pieces(batch, CHUNK_BYTES))
        for columns in pieces:
            batches.append(columns)
            size += size_in_bytes(columns)
            if size >= 0.75 * CHUNK_BYTES:
                yield batches
                batches = []
                size = 0
    if batches:
        yield batches


def _batches(source: Source) -> Iterator[Columns]:
    for columns in source.uniform_batches():
        assert isinstance(columns, dict)  # Only tables are sampled.
        yield columns


def _labelled_rows(
    source: Source, table: Table, labels: np.ndarray | None, positions: np.ndarray
) -> RawDataset:
    """`table` has the source's rows at these positions, and `labels` are for all of its rows."""
    if table.row_numbers is None:
        table = replace(table, row_numbers=positions + 1)
    return _labelled(source, table, None if labels is None else labels[positions])


def _labelled(source: Source, table: Table, labels: np.ndarray | None) -> RawDataset:
    if labels is None:
        return source.dataset_of(table)
    return table_with_labels(table, labels, source.options, source.template)
