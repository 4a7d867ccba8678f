"""Target encoding: extra columns with the row count and the mean label of each row's category.

It applies to columns with many categories, and to pairs of them. The embedding of a rare category
gets few updates, whereas these statistics make direct use of its few rows.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec
import numpy as np

from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.tables.categories import Category
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.hashing import BUCKETS_PER_VALUE
from densefit.features.tables.inference import AnyColumn
from densefit.features.weighting import row_equivalents
from densefit.support.arrays import Array
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PRIOR_ROWS = 5  # Each mean is shrunk towards the overall mean, as if by this many rows.
_INNER_FOLDS = 10
_MOST_PAIRED = 7
_MOST_COLUMNS = 120
_LEAST_REPEATS = 0.3  # The share of rows whose pair of categories another row must have too.
_RADIX = 2**20  # Above any code.
_MIXER, _PRIME = 16_777_619, 2**31 - 1
# The mean of one row would give its target away, so means are rounded to this share of a deviation.
_RESOLUTION = 1 / 32


class Outcomes(NamedTuple):
    """The training rows' targets, as target encoding needs them."""

    departures: np.ndarray  # Each label minus the weighted mean, with a column for each target.
    deviations: np.ndarray  # The standard deviation of each target.
    weights: np.ndarray  # How many rows each row counts as.
    folds: np.ndarray  # A row is encoded from the other folds. A group is never split.

    @classmethod
    def of(cls, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Self:
        weights = row_equivalents(weights)
        departures = targets - np.average(targets, 0, weights)
        deviations = np.sqrt(np.average(departures**2, 0, weights))
        _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
        folds = np.random.default_rng(0).integers(_INNER_FOLDS, size=len(groups))[firsts[places]]
        return cls(departures, np.where(deviations > 0, deviations, 1), weights, folds)

    def totals(self, places: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` keys, the total weight of its rows and their summed departures."""
        parts = (self.weights, *(self.weights * self.departures.T))
        return np.column_stack([np.bincount(places, part, count) for part in parts])

    def figures(self, totals: np.ndarray) -> np.ndarray:
        """From `totals` to the encoding: the log of the count, and the shrunk means, rounded."""
        exact = np.hstack([np.log1p(totals[:, :1]), totals[:, 1:] / (totals[:, :1] + _PRIOR_ROWS)])
        steps = _RESOLUTION * np.append(1, self.deviations)
        return (exact / steps).round() * steps


class TargetEncoding(msgspec.Struct, frozen=True):
    """A table of statistics for the categories of one column, or of a pair of columns."""

    columns: tuple[int, ...]
    keys: np.ndarray  # Sorted. Each stands for a category or a pair of them.
    figures: np.ndarray  # A row for each key, and one of zeros for any other.
    # Pairs are hashed into so many buckets, or the keys would list the combinations of real rows.
    buckets: int | None = None

    @classmethod
    def fit(cls, columns: tuple[int, ...], rows: np.ndarray, outcomes: Outcomes) -> Self:
        buckets = None
        if len(columns) > 1:
            buckets = BUCKETS_PER_VALUE * len(np.unique(_keys(rows, columns)))
        keys, places = np.unique(_keys(rows, columns, buckets), return_inverse=True)
        totals = outcomes.totals(places, len(keys) + 1)
        is_used = totals[:-1, 0] > 0
        figures = outcomes.figures(totals[np.append(is_used, True)])
        return cls(columns, keys[is_used], figures.astype(np.float32), buckets)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        keys = _keys(rows, self.columns, self.buckets)
        if len(self.keys) and (end := self.keys[-1] + 1) < 100 * len(keys):
            # For many rows, a table with an entry for every key is much quicker than a search.
            table = np.full(end + 1, -1, np.int32)
            table[self.keys] = np.arange(len(self.keys))
            return self.figures.take(table.take(keys, mode="clip"), axis=0)
        places = np.searchsorted(self.keys, keys)
        return self.figures[np.where(self.keys.take(places, mode="clip") == keys, places, -1)]

    def out_of_fold(self, rows: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        """Encode the training rows themselves, each from the labels in the other folds only."""
        keys, places = np.unique(_keys(rows, self.columns, self.buckets), return_inverse=True)
        cells = outcomes.folds * len(keys) + places
        by_fold = outcomes.totals(cells, _INNER_FOLDS * len(keys))
        whole = by_fold.reshape(_INNER_FOLDS, len(keys), -1).sum(axis=0)
        return outcomes.figures(whole[places] - by_fold[cells])

    def onnx(self, rows: Value) -> Value:
        codes = rows.take(self.columns, 1) + np.array(1.0)
        keys = (codes @ _RADIX ** np.arange(len(self.columns), dtype=float)).astype(np.int64)
        if self.buckets:
            mixer, prime, buckets = (np.array(n, np.int64) for n in (_MIXER, _PRIME, self.buckets))
            keys = (keys * mixer).op("Mod", prime).op("Mod", buckets)
        places = keys.op(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_int64s=self.keys.tolist(),
            values_int64s=list(range(len(self.keys))),
            default_int64=-1,
        )
        return rows.graph.node("Gather", self.figures, places).astype(np.float64)


class TargetEncoded(Features, frozen=True, tag="statistics"):
    """An expansion of the table's columns and, to their right, of its target encodings.

    During training, the rows arrive with out-of-fold encodings already appended. Other rows get
    theirs here, from the stored statistics.
    """

    is_worth_keeping = True
    encodings: tuple[TargetEncoding, ...]
    expansion: Expansion

    @property
    def width(self) -> int:
        return self.expansion.width

    @property
    def embeddings(self) -> int:
        return self.expansion.embeddings

    @property
    def knots(self) -> tuple[int, ...]:
        return self.expansion.knots

    def dense(self, rows: Array) -> Array:
        if rows.shape[1] < self.expansion.standardised.width:
            rows = append_encodings(self.encodings, rows)
        return self.expansion.dense(rows)

    def sparse(self, rows: Encoded) -> "csr_array":
        return self.expansion.sparse(rows)

    def onnx_dense(self, rows: Value) -> Value:
        further = (each.onnx(rows) for each in self.encodings)
        return self.expansion.onnx_dense(rows.graph.node("Concat", rows, *further, axis=1))

    def onnx_sparse(self, rows: Value) -> list[tuple[Value, Value]]:
        return self.expansion.onnx_sparse(rows)

    def directions(self, columns: np.ndarray) -> np.ndarray:
        return self.expansion.directions(columns)

    def codes_in_use(self, column: int) -> np.ndarray:
        alone = [each.keys - 1 for each in self.encodings if each.columns == (column,)]
        return np.concatenate([self.expansion.codes_in_use(column), *alone])


def fit_target_encodings(
    columns: Sequence[AnyColumn], rows: np.ndarray, outcomes: Outcomes
) -> tuple[TargetEncoding, ...]:
    """Fit the encodings whose out-of-fold values predict the labels significantly, best first."""

    def predictive(candidates: list[tuple[int, ...]]) -> list[TargetEncoding]:
        fitted = (
            TargetEncoding.fit(each, rows, outcomes)
            for each in candidates
            if len(np.unique(_keys(rows, each))) < (1 - _LEAST_REPEATS / 2) * len(rows)
        )
        judged = [(_agreement(each, rows, outcomes), each) for each in fitted]
        return [
            each for agreement, each in sorted(judged, key=lambda pair: -pair[0]) if agreement > 4
        ]

    singles = predictive(
        [(n,) for n, each in enumerate(columns) if isinstance(each, Category) and each.embeddings]
    )
    pairs = predictive(
        list(combinations(sorted(each.columns[0] for each in singles[:_MOST_PAIRED]), 2))
    )
    return tuple(singles + pairs)[: _MOST_COLUMNS // (1 + outcomes.departures.shape[1])]


def append_encodings(
    encodings: Sequence[TargetEncoding], rows: np.ndarray, outcomes: Outcomes | None = None
) -> np.ndarray:
    """Give `outcomes` if these are the training rows, which then get out-of-fold values."""
    further = (
        each(rows) if outcomes is None else each.out_of_fold(rows, outcomes) for each in encodings
    )
    return np.hstack([rows, *further])


def _agreement(encoding: TargetEncoding, rows: np.ndarray, outcomes: Outcomes) -> float:
    """The z-score of the covariance between the labels and their out-of-fold encodings."""
    means = encoding.out_of_fold(rows, outcomes)[:, 1:]
    products = outcomes.weights * (means * outcomes.departures).sum(axis=1)
    return float(products.sum() / (np.linalg.norm(products) + 1e-12))


def _keys(rows: np.ndarray, columns: tuple[int, ...], buckets: int | None = None) -> np.ndarray:
    keys = (rows[:, columns].astype(np.int64) + 1) @ _RADIX ** np.arange(len(columns))
    return keys * _MIXER % _PRIME % buckets if buckets else keys
