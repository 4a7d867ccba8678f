"""Fitting the range of each input column, beyond which a new row is flagged.

The smallest and largest training values would make poor ends. They belong to one person each, and
with a hundred columns most new rows pass one of them by chance. So each end is moved out to an
extreme quantile of its column, and is then rounded outwards.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from densefit.data.split import numbered, stable_order
from densefit.features.encoded import Encoded
from densefit.features.rows import Rows
from densefit.features.schema_choice import AnySchema
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import UNSEEN, Date, Number
from densefit.model.training_range import FALSE_ALARM_RATE, TrainingRange
from densefit.support.arrays import is_sparse, slices
from densefit.support.rounding import round_up

# A tail is estimated from its most extreme values: one for every 25 rows, from 5 up to 20.
_ROWS_PER_TAIL_ROW = 25
_FEWEST_IN_TAIL = 5
_MOST_IN_TAIL = 20
_SPARSE_SHARE = 0.1  # A matrix's column with fewer nonzero cells has no range of its own.
_CELLS_AT_ONCE = 1_000_000
_ROWS_FOR_MEDIANS = 2000


class InputRanges(NamedTuple):
    """Two limits for each column. Each array has a row of low values and a row of high ones."""

    ends: np.ndarray  # Values beyond these are flagged.
    edges: np.ndarray  # The mean of the most extreme values, where the data starts to thin out.

    @classmethod
    def fit(cls, schema: AnySchema, rows: Rows, new_value_column: int | None) -> "InputRanges":
        rows = rows.influential()
        if not schema.columns:
            return _matrix_ranges(rows)
        every_column = np.arange(len(schema.columns))
        ends, edges = _numeric_ranges(rows, _Columns(every_column, shared=every_column[:0]))
        for place, column in enumerate(schema.columns):
            if not isinstance(column, Number | Date):
                ends[:, place] = (-np.inf, np.inf)
                edges[:, place] = 0
            if isinstance(column, Category) and (column.is_closed or place == new_value_column):
                # Known categories have codes from 0 up, so only an unknown one lies below this.
                ends[0, place] = UNSEEN / 2
        return cls(ends, edges)

    def including(self, earlier: TrainingRange) -> Self:
        """The ranges that also cover those of a model's earlier training."""
        ends = _covering(self.ends, earlier.lows, earlier.highs)
        if not earlier.extrapolation:
            return self._replace(ends=ends)
        lows, highs = earlier.extrapolation.edges
        return self._replace(ends=ends, edges=_covering(self.edges, lows, highs))


def _covering(limits: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    return np.array([np.minimum(limits[0], lows), np.maximum(limits[1], highs)])


def extended_range(known: TrainingRange, rows: Rows) -> TrainingRange:
    """The range after `partial_fit` on these rows. An unknown category stays outside it."""
    rows = rows.influential()
    outside = known.outside(rows.encoded[rows.index])
    is_usable = np.isfinite(outside.values) & np.isfinite(known.highs[outside.columns])
    columns = outside.columns[is_usable]
    values = outside.values[is_usable]

    lows = known.lows.copy()
    highs = known.highs.copy()
    # One new row may set an end here, so the rounding is coarse enough to hide its value.
    precision = (np.maximum(highs[columns], values) - np.minimum(lows[columns], values)) / 16
    is_low = values < lows[columns]
    np.minimum.at(lows, columns[is_low], -round_up(-values, precision)[is_low])
    np.maximum.at(highs, columns[~is_low], round_up(values, precision)[~is_low])
    return TrainingRange(lows, highs, horizons=known.horizons)


class _Columns(NamedTuple):
    """The places of the columns that get a range each, and of those that share one."""

    separate: np.ndarray
    shared: np.ndarray

    def values(self, block: Encoded) -> np.ndarray:
        """A row of values for each column, with NaN for any that is not finite.

        After the separate columns come each row's least and greatest value in any shared ones.
        """
        if len(self.shared):
            shared = block.array[:, self.shared]
            parts = [block.array[:, self.separate], shared.min(axis=1), shared.max(axis=1)]
            parts = [part.toarray() if is_sparse(part) else part for part in parts]
            cells = np.hstack([part.reshape(len(block), -1) for part in parts])
        else:
            cells = block.cells()
        values = np.array(cells.T, np.result_type(cells, np.float32), order="C")
        values[np.isinf(values)] = np.nan
        return values


def _matrix_ranges(rows: Rows) -> InputRanges:
    """Columns that are nearly always zero share one range.

    Such a column, a word's count for example, has too few values to estimate its own tail from.
    """
    nonzero = np.zeros(rows.encoded.width, int)
    for _, block in _blocks(rows):
        nonzero += np.asarray((block.array != 0).sum(axis=0)).ravel()
    is_separate = nonzero >= _SPARSE_SHARE * len(rows)
    columns = _Columns(np.flatnonzero(is_separate), np.flatnonzero(~is_separate))

    def for_every_column(limits: np.ndarray) -> np.ndarray:
        whole = np.empty((2, rows.encoded.width))
        whole[:, columns.separate] = limits[:, : len(columns.separate)]
        if len(columns.shared):
            whole[0, columns.shared] = min(limits[0, -2], 0)
            whole[1, columns.shared] = max(limits[1, -1], 0)
        return whole

    ends, edges = _numeric_ranges(rows, columns)
    return InputRanges(for_every_column(ends), for_every_column(edges))


def _blocks(rows: Rows) -> Iterator[tuple[slice, Encoded]]:
    """The rows in runs that are small enough to copy, each with its place among them."""
    encoded = rows.encoded
    row_size = encoded.width
    if encoded.sparse is not None:
        # At most ten times the stored cells are made dense, as only well-filled columns ever are.
        row_size = 10 * encoded.sparse.nnz // len(encoded) + 1
    for piece in slices(len(rows), max(1, _CELLS_AT_ONCE // row_size)):
        yield piece, encoded[rows.index[piece]]


def _numeric_ranges(rows: Rows, columns: _Columns) -> InputRanges:
    """The ranges of the separate columns, and then of the least and greatest shared values.

    Each column is *signed*: it is taken negated and then as it is, so both tails are upper tails.
    """
    medians = _medians(rows, columns)
    tops, counts = _largest_values(rows, columns, len(medians) // 2)

    has_values = np.isfinite(medians)
    ends = np.full(len(medians), np.inf)
    edges = np.zeros(len(medians))
    chance = FALSE_ALARM_RATE / len(medians)
    ends[has_values], edges[has_values] = _upper_tails(
        tops[:, has_values], medians[has_values], counts[has_values], chance
    )
    signs = np.array([[-1], [1]])
    return InputRanges(signs * ends.reshape(2, -1), signs * edges.reshape(2, -1))


def _medians(rows: Rows, columns: _Columns) -> np.ndarray:
    """The median of each signed column, in one block of rows that are chosen at random."""
    _, block = next(_blocks(rows.sample(_ROWS_FOR_MEDIANS)))
    ordered = np.sort(columns.values(block), axis=1)  # NaN comes last.
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    every_column = np.arange(len(ordered))
    medians = [-ordered[every_column, counts // 2], ordered[every_column, (counts - 1) // 2]]
    return np.concatenate(medians, dtype=np.float64)


def _largest_values(rows: Rows, columns: _Columns, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each signed column's largest values in falling order, and how many values it has.

    A group, such as one person's rows, counts once, with its most extreme value.
    """
    kept = _MOST_IN_TAIL + 1
    # Sorting puts NaN last, so the work is done on the least values of the opposite sign.
    least = np.full((2 * width, kept), np.nan)
    counts = np.zeros(width, int)
    for lows, highs in _extremes_of_groups(rows, columns):
        counts += np.count_nonzero(~np.isnan(lows), axis=1)
        found = np.vstack([_least(lows, kept), _least(-highs, kept)])
        least = _least(np.hstack([least, found]), kept)
    tops = -np.sort(least, axis=1).T
    return np.where(np.isnan(tops), -np.inf, tops), np.tile(counts, 2)


def _least(values: np.ndarray, count: int) -> np.ndarray:
    """So many of the least values in each row, in any order."""
    if values.shape[1] <= count:
        return values
    return np.partition(values, count, axis=1)[:, :count]


def _extremes_of_groups(rows: Rows, columns: _Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For some groups at a time, the least and the greatest value that each has in each column."""
    groups = numbered(rows.groups)
    sizes = np.bincount(groups)
    # If all the rows are one group's, they have only each other to be compared with.
    is_alone = (sizes[groups] == 1) | (len(sizes) == 1)
    for _, block in _blocks(rows[is_alone]):
        values = columns.values(block)
        yield values, values
    tied = rows[~is_alone][stable_order(groups[~is_alone])]
    for piece, block in _blocks(tied):
        values = columns.values(block)
        starts = np.append(0, np.flatnonzero(np.diff(tied.groups[piece])) + 1)
        yield np.fmin.reduceat(values, starts, axis=1), np.fmax.reduceat(values, starts, axis=1)


def _upper_tails(
    tops: np.ndarray, medians: np.ndarray, counts: np.ndarray, chance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ends that a new value exceeds with this chance, and the edges.

    `tops` has each column's largest values, in falling order. The end is Weissman's estimate of an
    extreme quantile, from Hill's estimate of how heavy the tail is.
    """
    columns = np.arange(len(medians))
    ranks = np.arange(len(tops))[:, None]
    sizes = (counts // _ROWS_PER_TAIL_ROW).clip(_FEWEST_IN_TAIL, _MOST_IN_TAIL).clip(None, counts)
    edges = np.mean(tops, axis=0, where=ranks < sizes)

    excesses = tops - medians
    used = np.minimum(sizes, (excesses > 0).sum(axis=0) - 1).clip(0)
    thresholds = excesses[used, columns].clip(0)
    ratios = np.divide(excesses, thresholds, out=np.ones_like(tops), where=ranks < used)
    tail_indices = np.log(ratios).sum(axis=0) / used.clip(1)
    growth = (used / (counts * chance)).clip(1) ** tail_indices.clip(0, 2)
    quantiles = medians + thresholds * growth

    # The rounding is as coarse as the spread of the few largest values, so it singles out none of
    # them. If they are all equal, that value is not personal, and is kept.
    largest = tops[0]
    spreads = largest - tops[np.minimum(_FEWEST_IN_TAIL, counts) - 1, columns]
    is_few = counts < _FEWEST_IN_TAIL
    spreads = np.where(is_few, np.maximum(spreads, np.abs(largest) / 4), spreads)
    ends = round_up(np.where(spreads > 0, np.maximum(largest, quantiles), largest), spreads)
    return ends, np.where(is_few, ends, edges)
