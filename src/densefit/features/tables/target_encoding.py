"""Target encoding: extra columns with the row count and the mean label of each row's category.

It applies to columns with many categories, and to pairs of them. The embedding of a rare category
gets few updates, whereas these statistics make direct use of its few rows. A category or pair
that only one source has gets none, since they would give that source's label away.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.features.tables.categories import Category
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.privacy import count_sources
from densefit.features.weighting import row_equivalents
from densefit.support.graph import Value

_PRIOR_ROWS = 5  # Each mean is shrunk towards the overall mean, as if by this many rows.
_INNER_FOLDS = 10
_MOST_PAIRED = 8
_LEAST_Z_SCORE = 4
_MOST_COLUMNS = 120
_MOST_ROWS_SEARCHED = 1000  # For more rows, building a hash table of the keys is quicker.
_RADIX = 2**20  # Above any code.
_MIXER, _PRIME = 16_777_619, 2**31 - 1
# A mean of few rows says much about each, so means are rounded to this share of a deviation.
_RESOLUTION = 1 / 32


class Outcomes(NamedTuple):
    """The training rows' targets, as target encoding needs them."""

    residuals: np.ndarray  # Each label minus the weighted mean, with a column for each target.
    deviations: np.ndarray  # The standard deviation of each target.
    weights: np.ndarray  # How many rows each row counts as.
    folds: np.ndarray  # A row is encoded from the other folds. A group is never split.
    groups: np.ndarray

    @classmethod
    def of(cls, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Self:
        weights = row_equivalents(weights)
        residuals = targets - np.average(targets, 0, weights)
        deviations = np.sqrt(np.average(residuals**2, 0, weights))
        _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
        drawn = np.random.default_rng(0).integers(_INNER_FOLDS, size=len(groups))
        folds = drawn[firsts[places]]  # Each row goes where its group's first row does.
        return cls(residuals, np.where(deviations > 0, deviations, 1), weights, folds, places)

    def totals(self, places: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` keys: its sources, its rows' weight and their summed residuals."""
        sources = count_sources(places, self.groups)
        parts = (self.weights, *(self.weights * self.residuals.T))
        sums = [np.bincount(places, part, count) for part in parts]
        return np.column_stack([np.pad(sources, (0, count - len(sources))), *sums])

    def figures(self, totals: np.ndarray) -> np.ndarray:
        """From `totals` to the encoding: the log of the count, and the shrunk means, rounded."""
        sources, weights, residuals = np.hsplit(totals, [1, 2])
        exact = np.hstack([np.log1p(weights), residuals / (weights + _PRIOR_ROWS)])
        steps = _RESOLUTION * np.append(1, self.deviations)
        return np.where(sources > 1, (exact / steps).round() * steps, 0)


class TargetEncoding(msgspec.Struct, frozen=True):
    """A table of statistics for the categories of one column, or of a pair of columns."""

    columns: tuple[int, ...]
    keys: np.ndarray  # Sorted. Each stands for a category or a pair of them.
    figures: np.ndarray  # A row for each key, and one of zeros for any other.
    buckets: int | None = None  # Format 3 hashed the keys of pairs into so many buckets.

    @classmethod
    def fit(cls, columns: tuple[int, ...], rows: np.ndarray, outcomes: Outcomes) -> Self:
        keys, places = np.unique(_keys(rows, columns), return_inverse=True)
        figures = outcomes.figures(outcomes.totals(places, len(keys) + 1))
        is_known = np.zeros(len(keys), bool)
        is_known[places] = _are_known(rows, columns)
        is_used = is_known & figures[:-1].any(axis=1)
        return cls(columns, keys[is_used], figures[np.append(is_used, True)].astype(np.float32))

    @property
    def width(self) -> int:
        return self.figures.shape[1]

    @property
    def source_columns(self) -> np.ndarray:
        return np.full(self.width, self.columns[0])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        keys = _keys(rows, self.columns, self.buckets)
        if len(keys) > _MOST_ROWS_SEARCHED:
            found = pc.index_in(keys, pa.array(self.keys))
            return self.figures.take(found.fill_null(-1).to_numpy(), axis=0)
        places = np.searchsorted(self.keys, keys)
        is_known = self.keys.take(places, mode="clip") == keys
        return self.figures[np.where(is_known, places, -1)]

    def out_of_fold(self, rows: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        """Encode the training rows themselves, each from the labels in the other folds only."""
        keys, places = np.unique(_keys(rows, self.columns), return_inverse=True)
        cells = outcomes.folds * len(keys) + places
        by_fold = outcomes.totals(cells, _INNER_FOLDS * len(keys))
        whole = by_fold.reshape(_INNER_FOLDS, len(keys), -1).sum(axis=0)
        figures = outcomes.figures(whole[places] - by_fold[cells])
        return np.where(_are_known(rows, self.columns)[:, None], figures, 0)

    def onnx(self, rows: Value) -> Value:
        codes = rows.take(self.columns, 1) + np.array(1.0)
        keys = (codes @ _RADIX ** np.arange(len(self.columns), dtype=float)).astype(np.int64)
        if self.buckets:
            keys = keys * np.array(_MIXER, np.int64)
            keys = keys.op("Mod", np.array(_PRIME, np.int64))
            keys = keys.op("Mod", np.array(self.buckets, np.int64))
        places = keys.look_up_integers(self.keys, np.arange(len(self.keys)), -1)
        return rows.graph.node("Gather", self.figures, places).astype(np.float64)


def fit_target_encodings(
    columns: Sequence[AnyColumn], rows: np.ndarray, outcomes: Outcomes
) -> tuple[TargetEncoding, ...]:
    """Fit the encodings whose out-of-fold values predict the labels significantly, best first."""
    by_z_score: dict[float, TargetEncoding] = {}

    def predictive(candidates: Iterable[tuple[int, ...]]) -> list[TargetEncoding]:
        z_scores = []
        for candidate in candidates:
            encoding = TargetEncoding.fit(candidate, rows, outcomes)
            z_score = _agreement(encoding, rows, outcomes)
            # An equal score means that it divides the rows just as an earlier one does.
            if z_score > _LEAST_Z_SCORE and z_score not in by_z_score:
                by_z_score[z_score] = encoding
                z_scores.append(z_score)
        return [by_z_score[z_score] for z_score in sorted(z_scores, reverse=True)]

    large_categories = [
        place
        for place, column in enumerate(columns)
        if isinstance(column, Category) and column.embeddings
    ]
    singles = predictive((place,) for place in large_categories)
    paired = sorted(encoding.columns[0] for encoding in singles[:_MOST_PAIRED])
    encodings = singles + predictive(combinations(paired, 2))
    columns_per_encoding = 1 + outcomes.residuals.shape[1]
    return tuple(encodings[: _MOST_COLUMNS // columns_per_encoding])


def _agreement(encoding: TargetEncoding, rows: np.ndarray, outcomes: Outcomes) -> float:
    """The z-score of the covariance between the labels and their out-of-fold encodings."""
    means = encoding.out_of_fold(rows, outcomes)[:, 1:]
    products = outcomes.weights * (means * outcomes.residuals).sum(axis=1)
    return float(products.sum() / (np.linalg.norm(products) + 1e-12))


def _are_known(rows: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
    """Unknown categories share a code, but nothing else, so they get no statistics."""
    return rows[:, columns].min(axis=1) >= 0


def _keys(rows: np.ndarray, columns: tuple[int, ...], buckets: int | None = None) -> np.ndarray:
    """One number for each row's codes in these columns, which are its digits in a large base."""
    digits = rows[:, columns].astype(np.int64) + 1
    keys = digits @ _RADIX ** np.arange(len(columns))
    if buckets:
        return keys * _MIXER % _PRIME % buckets
    return keys
