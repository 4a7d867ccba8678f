"""Fitting the range of each input column, beyond which a new row is flagged.

The smallest and largest training values would make poor ends. They belong to one person each, and
with a hundred columns most new rows pass one of them by chance. So each end is moved out to an
extreme quantile of its column, and is then rounded outwards.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from densefit.features.encoded import Encoded
from densefit.features.schemas import AnySchema
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import UNSEEN, Date, Number
from densefit.features.weighting import row_equivalents
from densefit.model.training_range import FALSE_ALARM_RATE, TrainingRange
from densefit.support.arrays import slices
from densefit.features.rows import Rows

# A tail is estimated from its most extreme values: one for every 25 rows, from 5 up to 20.
_FEWEST_IN_TAIL, _MOST_IN_TAIL = 5, 20
_ROWS_PER_TAIL_ROW = 25
_SPARSE_SHARE = 0.1  # A matrix's column with fewer nonzero cells has no range of its own.
_CELLS_AT_ONCE = 1_000_000


class InputRanges(NamedTuple):
    """Two limits for each column. Each array has a row of low values and a row of high ones."""

    ends: np.ndarray  # Values beyond these are flagged.
    edges: np.ndarray  # The mean of the most extreme values, where the data starts to thin out.

    @classmethod
    def fit(cls, schema: AnySchema, part: Rows, new_value_column: int | None) -> Self:
        part = influential_rows(part)
        if not schema.columns:
            return cls(*_matrix_ranges(part))
        ends, edges = _numeric_ranges(part, np.arange(len(schema.columns)), None)
        for place, column in enumerate(schema.columns):
            if not isinstance(column, Number | Date):
                ends[:, place], edges[:, place] = (-np.inf, np.inf), 0
            if isinstance(column, Category) and (column.is_closed or place == new_value_column):
                # Known categories have codes from 0 up, so only an unknown one lies below this.
                ends[0, place] = UNSEEN / 2
        return cls(ends, edges)

    def including(self, earlier: TrainingRange) -> Self:
        """The ranges that also cover those of a model's earlier training."""
        ends = np.array([earlier.lows, earlier.highs])
        edges = earlier.extrapolation.edges if earlier.extrapolation else self.edges
        pairs = zip(self, (ends, edges))
        return type(self)(
            *(np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])]) for a, b in pairs)
        )


def influential_rows(part: Rows) -> Rows:
    """Leave out the rows whose weight is too small to have taught the model anything."""
    return part[row_equivalents(part.weights) > 0]


def extended_range(known: TrainingRange, part: Rows) -> TrainingRange:
    """The range after `partial_fit` on these rows. An unknown category stays outside it."""
    part, lows, highs = influential_rows(part), known.lows.copy(), known.highs.copy()
    outside = known.outside(part.rows[part.index])
    is_usable = np.isfinite(outside.values) & np.isfinite(highs[outside.columns])
    columns, values = outside.columns[is_usable], outside.values[is_usable]
    # One new row may set an end here, so the rounding is coarse enough to hide its value.
    precision = (np.maximum(highs[columns], values) - np.minimum(lows[columns], values)) / 16
    is_low = values < lows[columns]
    np.minimum.at(lows, columns[is_low], -_round_up(-values, precision)[is_low])
    np.maximum.at(highs, columns[~is_low], _round_up(values, precision)[~is_low])
    return TrainingRange(lows, highs, horizons=known.horizons)


def _matrix_ranges(part: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A matrix's ends and edges. Columns that are nearly always zero share one range.

    Such a column, a word's count for example, has too few values to estimate its own tail from.
    """
    width = part.rows.width
    nonzero = sum(np.asarray((block.array != 0).sum(axis=0)).ravel() for _, block in _blocks(part))
    is_separate = nonzero >= _SPARSE_SHARE * len(part)
    separate, shared = np.flatnonzero(is_separate), np.flatnonzero(~is_separate)
    found = _numeric_ranges(part, separate, shared if len(shared) else None)
    ends, edges = np.empty((2, 2, width))
    for whole, some in zip((ends, edges), found):
        whole[:, separate] = some[:, : len(separate)]
        if len(shared):
            whole[0, shared], whole[1, shared] = min(some[0, -2], 0), max(some[1, -1], 0)
    return ends, edges


def _blocks(part: Rows) -> Iterator[tuple[slice, Encoded]]:
    """The part's rows in runs that are small enough to copy, each with its place in the part."""
    rows = part.rows
    # At most ten times the stored cells are made dense, as only well-filled columns ever are.
    row_size = rows.width if rows.sparse is None else 10 * rows.stored_count // len(rows) + 1
    for piece in slices(len(part), max(1, _CELLS_AT_ONCE // row_size)):
        yield piece, rows[part.index[piece]]


def _numeric_ranges(
    part: Rows, separate: np.ndarray, shared: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The ends and edges of each of the `separate` columns.

    If there are `shared` columns, two more follow: for each row's least and greatest value in them.
    """

    def signed(block: Encoded) -> np.ndarray:
        """The values negated, then as they are, so that both tails are upper tails."""
        parts = [block.array[:, separate]]
        if shared is not None:
            parts += [block.array[:, shared].min(axis=1), block.array[:, shared].max(axis=1)]
        dense = parts if block.sparse is None else [each.toarray() for each in parts]
        values = np.hstack([each.reshape(len(block), -1) for each in dense])
        values = values.astype(np.result_type(values, np.float32), copy=False)
        values = np.hstack([-values, values])
        values[~np.isfinite(values)] = -np.inf
        return values

    # A group, such as one person's rows, counts once, with its most extreme value.
    part = part[np.argsort(part.groups, kind="stable")]
    groups = part.groups if part.groups[0] != part.groups[-1] else np.arange(len(part))
    tops, counts = np.full((_MOST_IN_TAIL + 1, 1), -np.inf), 0
    for piece, block in _blocks(part):
        values, starts = signed(block), np.unique(groups[piece], return_index=True)[1]
        values = np.maximum.reduceat(values, starts) if len(starts) < len(values) else values
        counts = counts + np.isfinite(values).sum(axis=0)
        tops = np.array(np.broadcast_to(tops, (len(tops), values.shape[1])))
        # After the first rows, most columns have nothing to add to their largest values.
        rising = np.flatnonzero(values.max(axis=0) > tops.min(axis=0))
        candidates = np.vstack([tops[:, rising], values[:, rising]])
        tops[:, rising] = np.partition(candidates, -len(tops), axis=0)[-len(tops) :]
    ordered = np.sort(signed(next(_blocks(part.sample(len(part))))[1]), axis=0)
    middles = len(ordered) - 1 - np.isfinite(ordered).sum(axis=0) // 2
    medians = ordered[middles, np.arange(len(middles))].astype(np.float64)

    ends, edges = np.full(len(medians), np.inf), np.zeros(len(medians))
    has_values = np.isfinite(medians)
    ends[has_values], edges[has_values] = _upper_tails(
        -np.sort(-tops[:, has_values], axis=0),
        medians[has_values],
        np.asarray(counts)[has_values],
        FALSE_ALARM_RATE / len(medians),
    )
    signs = np.array([[-1], [1]])
    return signs * ends.reshape(2, -1), signs * edges.reshape(2, -1)


def _upper_tails(
    tops: np.ndarray, medians: np.ndarray, counts: np.ndarray, chance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ends that a new value exceeds with this chance, and the edges.

    `tops` has each column's largest values, in falling order. The end is Weissman's estimate of an
    extreme quantile, from Hill's estimate of how heavy the tail is.
    """
    columns, ranks = np.arange(len(medians)), np.arange(len(tops))[:, None]
    sizes = (counts // _ROWS_PER_TAIL_ROW).clip(_FEWEST_IN_TAIL, _MOST_IN_TAIL).clip(None, counts)
    edges = np.mean(tops, axis=0, where=ranks < sizes)

    excesses = tops - medians
    used = np.minimum(sizes, (excesses > 0).sum(axis=0) - 1).clip(0)
    thresholds = excesses[used, columns].clip(0)
    ratios = np.divide(excesses, thresholds, out=np.ones_like(tops), where=ranks < used)
    tail_indices = np.log(ratios).sum(axis=0) / used.clip(1)
    quantiles = medians + thresholds * (used / (counts * chance)).clip(1) ** tail_indices.clip(0, 2)

    # The rounding is as coarse as the spread of the few largest values, so it singles out none of
    # them. If they are all equal, that value is not personal, and is kept.
    spreads = tops[0] - tops[np.minimum(_FEWEST_IN_TAIL, counts) - 1, columns]
    is_few = counts < _FEWEST_IN_TAIL
    spreads = np.where(is_few, np.maximum(spreads, np.abs(tops[0]) / 4), spreads)
    ends = _round_up(np.maximum(tops[0], np.where(spreads > 0, quantiles, -np.inf)), spreads)
    return ends, np.where(is_few, ends, edges)


def _round_up(values: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The next multiple of a power of two near `precision`, or the value itself if that is 0."""
    steps = 2 ** np.floor(np.log2(np.where(precision > 0, precision, 1)))
    return np.where(precision > 0, (np.floor(values / steps) + 1) * steps, values)
