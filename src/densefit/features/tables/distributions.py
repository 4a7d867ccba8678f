"""How each column is distributed in a sample of training rows. A fold's networks all share this.

A median or a bin edge is one row's value, which a model file must not reveal. So each is rounded,
by too little to matter to the network.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
    """One column of a sample of rows."""

    cells: np.ndarray  # These three have an entry for each row.
    strata: np.ndarray
    groups: np.ndarray
    values: np.ndarray  # The cells that are not missing, sorted.
    quartiles: np.ndarray  # Of the values: the lower quartile, the median and the upper quartile.
    relevance: float  # How much the column tells about the strata on its own.

    @property
    def missing_rows(self) -> int:
        return len(self.cells) - len(self.values)

    @property
    def is_constant(self) -> bool:
        return not len(self.values) or self.values[0] == self.values[-1]

    @cached_property
    def mean_and_deviation(self) -> tuple[float, float]:
        return self._rounded(self.values.mean(), self.values.std())

    @cached_property
    def median_and_spread(self) -> tuple[float, float]:
        lower, median, upper = self.quartiles.tolist()
        if upper > lower:
            return self._rounded(median, upper - lower)
        # A column that is mostly one value has no quartile range; its other values set the scale.
        others = self.values[self.values != median]
        return self._rounded(median, np.median(np.abs(others - median)))

    def _rounded(self, centre: float, spread: float) -> tuple[float, float]:
        if self._has_common_values:
            return centre, spread
        return round_against(centre, spread, 3), round_significant(spread, 3)

    @cached_property
    def _has_common_values(self) -> bool:
        """Whether so many sources share each value that it needs no rounding."""
        distinct, _ = self.distinct
        if len(distinct) > FEW_VALUES:
            return False
        is_present = np.isfinite(self.cells)
        return are_common_numbers(distinct, self.cells[is_present], self.groups[is_present])

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values, and how many rows have each."""
        is_last = np.append(self.values[1:] > self.values[:-1], True)[: len(self.values)]
        ends = np.flatnonzero(is_last)
        return self.values[ends], np.diff(ends, prepend=-1)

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
        is_present = np.isfinite(self.cells)
        strata = self.strata[is_present]
        groups = self.groups[is_present]
        return special_values(self.cells[is_present], strata, groups, *self.distinct)


def distributions_of(
    columns: Sequence[AnyColumn], cells: np.ndarray, strata: np.ndarray, groups: np.ndarray
) -> list[Distribution]:
    """All columns are sorted and measured together, since a table may have thousands.

    `strata` has the class of each row, or the bin that its numeric label falls in.
    """
    strata = commonest_classes(strata)
    by_column = np.array(cells.T, np.float64, order="C")
    by_column[np.isinf(by_column)] = np.nan
    in_order = np.sort(by_column, axis=1)  # Missing values come last.
    counts = np.isfinite(in_order).sum(axis=1)
    quartiles = _quantiles(in_order, counts, np.array([0.25, 0.5, 0.75]))
    octiles = in_order[:, np.linspace(0, len(cells) - 1, 9).astype(int)[1:-1]]

    # A value that lies on an octile gets a bin of its own, and so do missing values.
    bins = np.isfinite(by_column).astype(np.uint8)
    for octile in octiles.T:
        bins += by_column >= octile[:, None]
        bins += by_column > octile[:, None]
    for place, column in enumerate(columns):
        if isinstance(column, Category):
            bins[place] = np.fmax(by_column[place] + 1, 0).clip(0, _CATEGORIES_COMPARED + 1)
    relevances = chi_squared_relevance(bins, strata).tolist()

    distributions = []
    for place, count in enumerate(counts.tolist()):
        values = in_order[place, :count]
        distributions.append(
            Distribution(
                by_column[place], strata, groups, values, quartiles[place], relevances[place]
            )
        )
    return distributions


def _quantiles(in_order: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each sorted row, the quantiles of its first `counts` values, by linear interpolation."""
    positions = np.maximum(counts - 1, 0)[:, None] * shares
    below = np.take_along_axis(in_order, np.floor(positions).astype(int), axis=1)
    above = np.take_along_axis(in_order, np.ceil(positions).astype(int), axis=1)
    return below + (above - below) * (positions % 1)
