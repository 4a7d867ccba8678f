"""How each column is distributed in a sample of training rows. A fold's networks all share this.

A median or a bin edge is one row's value, which a model file must not reveal. So each is rounded,
by too little to matter to the network.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.features.rows import Rows
from densefit.features.tables.categories import Category
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.privacy import FEW_VALUES, are_common_numbers
from densefit.features.tables.relevance import (
    chi_squared_relevance,
    commonest_classes,
    special_values,
)
from densefit.support.rounding import round_against, round_edges, round_significant

_CATEGORIES_COMPARED = 20  # In measuring relevance, the rarer ones count as one.


@dataclass(frozen=True)
class Distribution:
    """One column of a sample of rows. Its cells are read again only if more is asked of it."""

    sample: Rows
    place: int
    strata: np.ndarray  # For each row, its class or the bin that its numeric label falls in.
    # These are measured for all columns together, since a table may have thousands.
    missing_rows: float
    distinct_count: float
    mean: float
    deviation: float
    lower_quartile: float
    median: float
    upper_quartile: float
    relevance: float  # How much the column tells about the strata on its own.

    def _present_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows have a value, and those values."""
        cells = self.sample.column(self.place).astype(np.float64)
        is_present = np.isfinite(cells)
        return is_present, cells[is_present]

    @cached_property
    def mean_and_deviation(self) -> tuple[float, float]:
        return self._rounded(self.mean, self.deviation)

    @cached_property
    def median_and_spread(self) -> tuple[float, float]:
        spread = self.upper_quartile - self.lower_quartile
        if spread == 0:
            # A column that is mostly one value has no quartile range. Its others set the scale.
            _, values = self._present_rows()
            spread = float(np.median(np.abs(values[values != self.median] - self.median)))
        return self._rounded(self.median, spread)

    def _rounded(self, centre: float, spread: float) -> tuple[float, float]:
        if self._has_common_values:
            return centre, spread
        return round_against(centre, spread, 3), round_significant(spread, 3)

    @cached_property
    def _has_common_values(self) -> bool:
        """Whether so many sources share each value that it needs no rounding."""
        if self.distinct_count > FEW_VALUES:
            return False
        is_present, values = self._present_rows()
        return are_common_numbers(np.unique(values), values, self.sample.groups[is_present])

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values in order, and how many rows have each."""
        _, values = self._present_rows()
        return np.unique(values, return_counts=True)

    def bin_edges(self, bins: int) -> np.ndarray:
        """The edges of quantile bins. A very common value takes up no more than one bin."""
        distinct, counts = self.distinct
        if len(distinct) <= 2:
            return distinct[:0]
        for _ in range(4):
            counts = np.minimum(counts, max(1, counts.sum() // bins))
        ranks = np.searchsorted(np.cumsum(counts), np.linspace(1, counts.sum(), bins + 1))
        edges = distinct[np.unique(ranks)]
        return edges if self._has_common_values else round_edges(edges)

    @cached_property
    def special_values(self) -> np.ndarray:
        """Numbers that act as codes, the clearest first."""
        is_present, values = self._present_rows()
        groups = self.sample.groups[is_present]
        return special_values(values, self.strata[is_present], groups, *self.distinct)


def distributions_of(
    columns: Sequence[AnyColumn], sample: Rows, strata: np.ndarray
) -> list[Distribution]:
    strata = commonest_classes(strata)
    by_column = np.array(sample.inputs().T, np.float64, order="C")
    by_column[np.isinf(by_column)] = np.nan
    in_order = np.sort(by_column, axis=1)  # Missing values come last.
    is_present = np.isfinite(in_order)
    counts = is_present.sum(axis=1)
    distinct_counts = (counts > 0) + (in_order[:, 1:] > in_order[:, :-1]).sum(axis=1)
    means = in_order.sum(axis=1, where=is_present) / np.maximum(counts, 1)
    squares = np.square(in_order - means[:, None]).sum(axis=1, where=is_present)
    deviations = np.sqrt(squares / np.maximum(counts, 1))
    quartiles = _quantiles(in_order, counts, np.array([0.25, 0.5, 0.75]))
    relevances = _relevances(columns, by_column, in_order, strata)

    measures = [len(sample) - counts, distinct_counts, means, deviations, quartiles, relevances]
    by_place = enumerate(np.column_stack(measures).tolist())
    return [Distribution(sample, place, strata, *figures) for place, figures in by_place]


def _relevances(
    columns: Sequence[AnyColumn], by_column: np.ndarray, in_order: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    octiles = in_order[:, np.linspace(0, len(strata) - 1, 9).astype(int)[1:-1]]
    # A value that lies on an octile gets a bin of its own, and so do missing values.
    bins = np.isfinite(by_column).astype(np.uint8)
    for octile in octiles.T:
        bins += by_column >= octile[:, None]
        bins += by_column > octile[:, None]
    for place, column in enumerate(columns):
        if isinstance(column, Category):
            bins[place] = np.fmax(by_column[place] + 1, 0).clip(0, _CATEGORIES_COMPARED + 1)
    return chi_squared_relevance(bins, strata)


def _quantiles(in_order: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each sorted row, the quantiles of its first `counts` values, by linear interpolation."""
    positions = np.maximum(counts - 1, 0)[:, None] * shares
    below = np.take_along_axis(in_order, np.floor(positions).astype(int), axis=1)
    above = np.take_along_axis(in_order, np.ceil(positions).astype(int), axis=1)
    return below + (above - below) * (positions % 1)
