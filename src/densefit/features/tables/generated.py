"""Generated columns: the ratio, product, difference or sum of two of a table's columns.

A network learns a sharp function of one column quickly, through its bins, but one of a ratio only
slowly. To find the combinations that matter, an additive model is first fitted to the training
rows. What it leaves unexplained, its residuals, mostly comes from columns acting together. Each
candidate is then judged by how much of the residuals its own bins explain.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Self

import msgspec
import numpy as np

from densefit.features.rows import Rows
from densefit.features.tables.categories import Category
from densefit.features.tables.columns import Date, Number
from densefit.features.tables.distributions import Distribution
from densefit.features.tables.inference import AnyColumn
from densefit.support.graph import Value

RATIO, PRODUCT, DIFFERENCE, SUM = range(4)

_MOST_PAIRED = 20
_MOST_ADDITIVE_COLUMNS = 32
_LEAST_VALUES = 4  # A column with fewer is as good as a category.
_MOST_TARGETS = 3
_BINS = 24  # One more holds the missing values.
_ROWS_FOR_BINS = 256
_PRIOR_ROWS = 10  # A bin's mean is shrunk towards zero, as if by this many rows.
_BACKFITTING_PASSES = 2
_FARTHEST_RESIDUAL = 4  # In standard deviations. A few outliers must not choose the columns.
# All candidates are judged on a few rows, and only the best go on to more. Each pair has the rows,
# and how many candidates stay for each column that is wanted.
_SCREENINGS = ((1000, 8), (4000, 3))
_LEAST_Z_SCORE = 5  # Of a candidate's gain. Among hundreds, the luckiest reaches about 4.


class GeneratedColumns(msgspec.Struct, frozen=True):
    """Column n is `operations[n]` of the table's columns `left[n]` and `right[n]`.

    It is missing where either of them is, and where a ratio would divide by zero. It is rounded to
    float32, so that equal differences such as 5.99 - 1 and 104.99 - 100 come out equal.
    """

    operations: np.ndarray  # Sorted, so that each operation is one slice of the columns.
    left: np.ndarray
    right: np.ndarray

    @property
    def width(self) -> int:
        return len(self.operations)

    @property
    def source_columns(self) -> np.ndarray:
        return self.left

    def subset(self, chosen: np.ndarray) -> Self:
        chosen = np.sort(chosen)
        return type(self)(self.operations[chosen], self.left[chosen], self.right[chosen])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.by_column(rows.T).T.astype(np.float64)

    def by_column(self, columns: np.ndarray) -> np.ndarray:
        """From the table's columns to the generated ones, each with a column in a row."""
        results = columns[self.left].astype(np.float64, copy=False)
        right = columns[self.right].astype(np.float64, copy=False)
        ratios, products, differences, sums = self._slices()
        with np.errstate(all="ignore"):
            results[ratios] /= np.where(right[ratios] == 0, np.nan, right[ratios])
            results[products] *= right[products]
            results[differences] -= right[differences]
            results[sums] += right[sums]
            return results.astype(np.float32)

    def onnx(self, rows: Value) -> Value:
        parts = []
        for operator, chosen in zip(("Div", "Mul", "Sub", "Add"), self._slices()):
            if chosen.start == chosen.stop:
                continue
            right = rows.take(self.right[chosen], 1)
            if operator == "Div":
                right = right.op("Equal", np.array(0.0)).op("Where", np.array(np.nan), right)
            parts.append(rows.take(self.left[chosen], 1).op(operator, right))
        return rows.graph.node("Concat", *parts, axis=1).astype(np.float32).astype(np.float64)

    def _slices(self) -> list[slice]:
        starts = np.searchsorted(self.operations, np.arange(SUM + 2)).tolist()
        return list(map(slice, starts[:-1], starts[1:]))


def choose_generated_columns(
    columns: Sequence[AnyColumn],
    distributions: Sequence[Distribution],
    sample: Rows,
    targets: np.ndarray,
    most: int,
    monotone: Sequence[int],
) -> GeneratedColumns | None:
    """Up to `most` columns that explain more than chance would, or None if there are none.

    `targets` has the labels of the `sample` as numbers. A `monotone` column is never used,
    since the network could otherwise fall with it by way of a generated column.
    """
    places = sorted(range(len(columns)), key=lambda place: -distributions[place].relevance)
    free_places = [place for place in places if place not in monotone]
    candidates = _candidates(columns, distributions, free_places)
    if not candidates.width:
        return None

    most_rows, _ = _SCREENINGS[-1]
    cells = np.ascontiguousarray(sample[:most_rows].inputs().T)
    additive = places[:_MOST_ADDITIVE_COLUMNS]
    is_category = np.array([isinstance(columns[place], Category) for place in additive])
    residuals = _additive_residuals(cells[additive], is_category, targets[:most_rows])

    for rows, kept_per_column in _SCREENINGS:
        if candidates.width > most * kept_per_column:
            bins = _binned(candidates.by_column(cells[:, :rows]))
            gains = _gains(bins, residuals[:, :rows])
            candidates = candidates.subset(np.argsort(-gains)[: most * kept_per_column])

    # By chance, a gain has a chi-squared distribution, with a degree of freedom for each bin. It is
    # larger if sample weights have put several copies of a row in the sample.
    _, copies = np.unique(sample[:most_rows].index, return_counts=True)
    least_gain = _BINS + _LEAST_Z_SCORE * np.sqrt(2 * _BINS / len(residuals))
    least_gain *= np.average(copies, weights=copies)
    chosen = _greedy_choice(_binned(candidates.by_column(cells)), residuals, most, least_gain)
    if not chosen:
        return None
    return candidates.subset(np.array(chosen))


def _candidates(
    columns: Sequence[AnyColumn], distributions: Sequence[Distribution], places: list[int]
) -> GeneratedColumns:
    """Every operation on each pair of the first numbers at `places`, and gaps between dates."""
    numbers: list[int] = []
    for place in places:
        has_many_values = distributions[place].distinct_count >= _LEAST_VALUES
        if len(numbers) < _MOST_PAIRED and type(columns[place]) is Number and has_many_values:
            numbers.append(place)
    # A ratio and its inverse tell the same, so the column with fewer zeros is the one that divides.
    numbers.sort(key=lambda place: -_zeros(distributions[place]))
    dates = [place for place in places if isinstance(columns[place], Date)][:_MOST_PAIRED]

    found: list[tuple[int, ...]] = []
    for operation in (RATIO, PRODUCT, DIFFERENCE, SUM):
        found.extend((operation, *pair) for pair in combinations(numbers, 2))
        if operation == DIFFERENCE:
            found.extend((operation, *pair) for pair in combinations(dates, 2))
    return GeneratedColumns(*np.array(found, np.int64).reshape(-1, 3).T)


def _zeros(distribution: Distribution) -> int:
    values, counts = distribution.distinct
    return int(counts[values == 0].sum())


def _additive_residuals(
    cells: np.ndarray, is_category: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """What is left of the targets after backfitting a mean to each bin of each column.

    The result has a row for each of the targets that are least explained, and a variance of 1.
    """
    bins = _binned(cells)
    bins[is_category] = np.fmax(cells[is_category] + 1, 0).clip(0, _BINS)
    residuals = np.array((targets - targets.mean(axis=0)).T, np.float64, order="C")
    for _ in range(_BACKFITTING_PASSES):
        for column_bins in bins:
            _subtract_bin_means(residuals, column_bins)
    residuals = residuals[np.argsort(-residuals.var(axis=1))[:_MOST_TARGETS]]
    limit = _FARTHEST_RESIDUAL * residuals.std()
    residuals = residuals.clip(-limit, limit)
    return residuals / max(np.sqrt(residuals.var(axis=1).sum()), 1e-12)


def _greedy_choice(
    bins: np.ndarray, residuals: np.ndarray, most: int, least_gain: float
) -> list[int]:
    """Take the best candidate, remove what it explains, and repeat. Near-copies then lose out."""
    chosen: list[int] = []
    while len(chosen) < most:
        gains = _gains(bins, residuals)
        gains[chosen] = 0
        best = int(np.argmax(gains))
        if gains[best] <= least_gain * residuals.var(axis=1).sum():
            break
        chosen.append(best)
        _subtract_bin_means(residuals, bins[best])
    return chosen


def _binned(by_column: np.ndarray) -> np.ndarray:
    """Each cell's bin. Squashing gives bins of about equal counts, far quicker than sorting."""
    with np.errstate(all="ignore"):
        sample = np.sort(by_column[:, :_ROWS_FOR_BINS], axis=1)  # Missing values come last.
        counts = np.count_nonzero(~np.isnan(sample), axis=1)
        places = counts[:, None] * np.array([1, 4, 7]) // 8
        lower, median, upper = np.hsplit(np.take_along_axis(sample, places, axis=1), 3)
        distances = by_column - median
        spreads = np.where(upper > lower, (upper - lower) / 3, 1)
        squashed = distances / (np.abs(distances) + spreads)
        positions = (squashed + 1) * (_BINS / 2)
    return np.fmin(positions, _BINS).astype(np.intp)  # This turns NaN into the last bin.


def _gains(bins: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each row of `bins`, by how much its bins' means would lower the sum of squares."""
    gains = np.zeros(len(bins))
    for place, column_bins in enumerate(bins):
        counts = np.bincount(column_bins) + _PRIOR_ROWS
        for of_target in residuals:
            sums = np.bincount(column_bins, of_target)
            gains[place] += sums @ (sums / counts)
    return gains


def _subtract_bin_means(residuals: np.ndarray, bins: np.ndarray) -> None:
    counts = np.bincount(bins) + _PRIOR_ROWS
    for of_target in residuals:
        of_target -= (np.bincount(bins, of_target) / counts)[bins]
