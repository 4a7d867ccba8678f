"""Telling duplicate rows from rows that are equal by chance.

With a few discrete columns, such as a product code and a ticked box, equal rows are expected, and
new data will have them too. They are split like any other rows. Equal rows of continuous
measurements are duplicates, and would flatter the score if they fell on both sides of a split.
"""

import numpy as np

from densefit.support.arrays import Array, is_sparse, slices, take_rows

_BYTES_PER_SCAN = 2**21
_MOST_COLUMNS = 2000
# A column with at least this many rows for each value may be a key that determines other columns.
_ROWS_PER_KEY = 20
_SURE_TO_REPEAT = 2.0  # A row that is expected this often repeats by chance.
_EXCESS = 2.5  # Repeats beyond this multiple of the expected number are not chance.


def row_hashes(rows: Array) -> np.ndarray:
    """A number for each row that is equal for equal rows."""
    random = np.random.default_rng(0)
    if is_sparse(rows):
        return (rows @ random.random(rows.shape[1])).astype(np.float64).view(np.uint64)
    row_bytes = rows[:1].nbytes
    word = np.dtype(np.uint32 if row_bytes % 4 == 0 else np.uint8)
    factors = random.integers(2**63, size=row_bytes // word.itemsize, dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(rows), np.uint64)
    for scan in slices(len(rows), max(1, _BYTES_PER_SCAN // row_bytes)):
        part = rows[scan] + 0.0 if rows.dtype.kind == "f" else rows[scan]  # Minus zero is zero.
        words = np.ascontiguousarray(part).reshape(len(part), -1).view(word)
        hashes[scan] = np.einsum("rw,w->r", words, factors)
    return hashes


def chance_repeats(rows: Array, hashes: np.ndarray) -> np.ndarray:
    """The hashes of the rows that repeat no more often than chance would explain.

    A row's expected count is the product of its values' frequencies, as if the columns were
    independent. In images and very large matrices, every repeat counts as a duplicate.
    """
    distinct, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    if rows.ndim != 2 or rows.shape[1] > _MOST_COLUMNS or len(first) * rows.shape[1] > 1e8:
        return distinct[:0]
    total, expected = len(hashes), np.full(len(first), float(len(hashes)))
    columns = [_numbered(column) for column in take_rows(rows, first).T]
    is_typical = np.ones(len(first), bool)  # Whether each of its values occurs in other rows too.
    for codes, is_whole in _independent_columns(columns, total):
        others = np.bincount(codes, counts)[codes] - counts
        # For a continuous column, a row's own duplicates do not make its value more likely.
        expected *= (others + (counts if is_whole else 0)) / total
        is_typical &= is_whole | (others > 0)
    expected = np.maximum(expected, 1e-9)
    # Rows of similar probability form a band, whose repeats are compared with a Poisson model's.
    bands = (np.log2(expected) + 30).astype(int)
    by_chance = np.bincount(bands, expected / -np.expm1(-expected) - 1)
    is_explained = (np.bincount(bands, counts - 1) <= _EXCESS * by_chance)[bands]
    is_commonplace = is_typical & (counts >= max(50, total / 50))
    return distinct[is_explained | (expected >= _SURE_TO_REPEAT) | is_commonplace]


def _numbered(column: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return a code for each cell's value, and whether the column is discrete."""
    values, codes = np.unique(column, return_inverse=True)
    return codes, len(values) <= 2 or bool((np.nan_to_num(values * 1.0) % 1 == 0).all())


def _independent_columns(
    columns: list[tuple[np.ndarray, bool]], total: int
) -> list[tuple[np.ndarray, bool]]:
    """Leave out the columns that a key determines, as a product code does the product's price."""
    keys = [
        codes
        for codes, is_whole in columns
        if is_whole and _ROWS_PER_KEY * (codes.max() + 1) <= total
    ]
    for key in sorted(keys, key=np.max, reverse=True)[:3]:
        if any(key is codes for codes, _ in columns):
            example = np.zeros(key.max() + 1, int)
            example[key] = np.arange(len(key))
            columns = [(c, w) for c, w in columns if c is key or (c[example[key]] != c).any()]
    return columns
