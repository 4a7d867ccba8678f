"""Telling duplicate rows from rows that are equal by chance.

With a few discrete columns, such as a product code and a ticked box, equal rows are expected, and
new data will have them too. They are split like any other rows. Equal rows of continuous
measurements are duplicates, and would flatter the score if they fell on both sides of a split.

With only three or four columns of a few values each, oversampled rows cannot be told from chance.
"""

from typing import NamedTuple, Self

import numpy as np

from densefit.data.split import first_rows_of, numbered
from densefit.support.arrays import DenseOrSparse, has_fractions, is_sparse, slices, take_rows

_BYTES_PER_SCAN = 2**21
_MOST_COLUMNS = 2000
_MOST_CELLS = 100_000_000
# A column with at least this many rows for each value may be a key that determines other columns.
_ROWS_PER_KEY = 20
_MOST_KEYS = 3
_SURE_TO_REPEAT = 2.0  # A row that is expected this often repeats by chance.
_EXCESS = 2.5  # Repeats beyond this multiple of the expected number are not chance.


class _Column(NamedTuple):
    codes: np.ndarray  # For each distinct row, the number of its value.
    value_count: int
    is_discrete: bool

    @classmethod
    def of(cls, cells: np.ndarray) -> Self:
        codes = numbered(cells)
        value_count = int(codes.max()) + 1
        return cls(codes, value_count, value_count <= 2 or not has_fractions(cells))


def row_hashes(rows: DenseOrSparse) -> np.ndarray:
    """A number for each row that is equal for equal rows."""
    random = np.random.default_rng(0)
    if is_sparse(rows):
        projections = rows @ random.random(rows.shape[1])
        return projections.astype(np.float64).view(np.uint64)
    row_bytes = rows[:1].nbytes
    word = np.dtype(np.uint32 if row_bytes % 4 == 0 else np.uint8)
    factors = random.integers(2**63, size=row_bytes // word.itemsize, dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(rows), np.uint64)
    for scan in slices(len(rows), max(1, _BYTES_PER_SCAN // row_bytes)):
        cells = rows[scan]
        if rows.dtype.kind == "f":
            cells = cells + 0.0  # This turns minus zero into zero.
        words = np.ascontiguousarray(cells).reshape(len(cells), -1).view(word)
        hashes[scan] = np.einsum("rw,w->r", words, factors)
    return hashes


def chance_repeats(rows: DenseOrSparse, hashes: np.ndarray) -> np.ndarray:
    """For each row, given its hash, whether it repeats no more often than chance would explain.

    A row's expected count is the product of its values' frequencies, as if the columns were
    independent. In images and very large matrices, every repeat counts as a duplicate.
    """
    groups = numbered(hashes)
    first_rows = first_rows_of(groups)
    counts = np.bincount(groups)
    width = rows.shape[1]
    if rows.ndim != 2 or width > _MOST_COLUMNS or len(counts) * width > _MOST_CELLS:
        return np.zeros(len(hashes), bool)
    total = len(hashes)
    columns = [_Column.of(cells) for cells in take_rows(rows, first_rows).T.copy()]
    weights = counts.astype(float)
    expected = np.full(len(counts), float(total))
    is_typical = np.ones(len(counts), bool)  # Whether each of its values is in other rows too.
    for codes, _, is_discrete in _independent_columns(columns, total):
        frequencies = np.bincount(codes, weights)[codes]
        if not is_discrete:  # A row's own duplicates do not make a continuous value more likely.
            frequencies -= weights
            is_typical &= frequencies > 0
        expected *= frequencies / total
    expected = np.maximum(expected, 1e-9)

    # Rows of similar probability form a band, whose repeats are compared with a Poisson model's.
    bands = (np.log2(expected) + 30).astype(int)
    repeats = np.bincount(bands, counts - 1)
    repeats_by_chance = np.bincount(bands, expected / -np.expm1(-expected) - 1)
    is_explained = repeats[bands] <= _EXCESS * repeats_by_chance[bands]
    is_commonplace = is_typical & (counts >= max(50, total / 50))
    is_chance = is_explained | (expected >= _SURE_TO_REPEAT) | is_commonplace
    return is_chance[groups]


def _independent_columns(columns: list[_Column], total: int) -> list[_Column]:
    """Leave out the columns that a key determines, as a product code does the product's price."""
    keys = [
        column
        for column in columns
        if column.is_discrete and _ROWS_PER_KEY * column.value_count <= total
    ]
    keys.sort(key=lambda key: key.value_count, reverse=True)
    for key in keys[:_MOST_KEYS]:
        if not any(column is key for column in columns):
            continue  # An earlier key determines this one.
        # For each row, one row that has the same key.
        row_of_value = np.zeros(key.value_count, int)
        row_of_value[key.codes] = np.arange(len(key.codes))
        partners = row_of_value[key.codes]
        columns = [
            column
            for column in columns
            if column is key or (column.codes[partners] != column.codes).any()
        ]
    return columns
