"""Further columns for large categories and pairs of them: their rows' count and mean truth.

A rare category's own weights are barely trained, but what its few rows say can be read at once.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from densefit.features.base import Features
from densefit.features.tables.columns import AnyColumn, Category
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.words import Rows
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PRIOR_ROWS = 5  # A mean starts as if from so many usual rows.
_INNER_FOLDS = 10
_MOST_PAIRED = 7
_MOST_COLUMNS = 120
_LEAST_REPEATS = 0.3  # The share of rows whose pair of categories another row must have too.
_RADIX = 2**20  # Above any code.


class Tabulation(msgspec.Struct, frozen=True):
    columns: tuple[int, ...]
    keys: np.ndarray  # Sorted.
    figures: np.ndarray  # A row for each key, and one of zeros for any other.

    @classmethod
    def fit(cls, columns: tuple[int, ...], rows: np.ndarray, truth: np.ndarray) -> Self:
        keys, places = np.unique(_keys(rows, columns), return_inverse=True)
        figures = _figures(_totals(places, len(keys) + 1, truth))
        return cls(columns, keys, figures.astype(np.float32))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        keys = _keys(rows, self.columns)
        places = np.searchsorted(self.keys, keys)
        return self.figures[np.where(self.keys.take(places, mode="clip") == keys, places, -1)]

    def by_other_rows(self, rows: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """For the training rows themselves, which must not see their own truth."""
        places, count = np.searchsorted(self.keys, _keys(rows, self.columns)), len(self.keys)
        cells = np.random.default_rng(0).integers(_INNER_FOLDS, size=len(rows)) * count + places
        own = _totals(cells, _INNER_FOLDS * count, truth)
        return _figures(own.reshape(_INNER_FOLDS, count, -1).sum(axis=0)[places] - own[cells])

    def onnx(self, rows: Value) -> Value:
        codes = rows.take(self.columns, 1) + np.array(1.0)
        keys = (codes @ _RADIX ** np.arange(len(self.columns), dtype=float)).astype(np.int64)
        places = keys.op(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_int64s=self.keys.tolist(),
            values_int64s=list(range(len(self.keys))),
            default_int64=-1,
        )
        return rows.graph.node("Gather", self.figures, places).astype(np.float64)


class WithStatistics(Features, frozen=True, tag="statistics"):
    """The expansion of rows that have the further columns on their right."""

    is_worth_keeping = True
    tabulations: tuple[Tabulation, ...]
    expansion: Expansion

    @property
    def width(self) -> int:
        return self.expansion.width

    @property
    def lookups(self) -> int:
        return self.expansion.lookups

    def dense(self, rows: np.ndarray) -> np.ndarray:
        return self.expansion.dense(widened(self.tabulations, rows))

    def sparse(self, rows: Rows) -> "csr_array":
        return self.expansion.sparse(rows)

    def onnx_dense(self, rows: Value) -> Value:
        further = (each.onnx(rows) for each in self.tabulations)
        return self.expansion.onnx_dense(rows.graph.node("Concat", rows, *further, axis=1))

    def onnx_sparse(self, rows: Value) -> list[tuple[Value, Value]]:
        return self.expansion.onnx_sparse(rows)

    def codes_in_use(self, column: int) -> np.ndarray:
        alone = [each.keys - 1 for each in self.tabulations if each.columns == (column,)]
        return np.concatenate([self.expansion.codes_in_use(column), *alone])


def tabulate(
    columns: Sequence[AnyColumn], rows: np.ndarray, truth: np.ndarray
) -> tuple[Tabulation, ...]:
    """Keep those that tell most about rows that they have not seen."""

    def telling(candidates: list[tuple[int, ...]]) -> list[Tabulation]:
        fitted = (Tabulation.fit(each, rows, truth) for each in candidates)
        judged = [
            (_agreement(each, rows, truth), each)
            for each in fitted
            if len(each.keys) < (1 - _LEAST_REPEATS / 2) * len(rows)
        ]
        return [
            each for agreement, each in sorted(judged, key=lambda pair: -pair[0]) if agreement > 4
        ]

    singles = telling(
        [(n,) for n, each in enumerate(columns) if isinstance(each, Category) and each.lookups]
    )
    pairs = telling(
        list(combinations(sorted(each.columns[0] for each in singles[:_MOST_PAIRED]), 2))
    )
    return tuple(singles + pairs)[: _MOST_COLUMNS // (1 + truth.shape[1])]


def widened(
    tabulations: Sequence[Tabulation], rows: np.ndarray, own_truth: np.ndarray | None = None
) -> np.ndarray:
    """Give `own_truth` if these are the rows that were tabulated."""
    further = (
        each(rows) if own_truth is None else each.by_other_rows(rows, own_truth)
        for each in tabulations
    )
    return np.hstack([rows, *further])


def _agreement(tabulation: Tabulation, rows: np.ndarray, truth: np.ndarray) -> float:
    """In standard errors, between the rows' truth and the means of the others with their key."""
    products = (tabulation.by_other_rows(rows, truth)[:, 1:] * (truth - truth.mean(axis=0))).sum(
        axis=1
    )
    return float(products.sum() / (np.linalg.norm(products) + 1e-12))


def _keys(rows: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
    return (rows[:, columns].astype(np.int64) + 1) @ _RADIX ** np.arange(len(columns))


def _totals(places: np.ndarray, count: int, truth: np.ndarray) -> np.ndarray:
    """For each place, its rows and their summed departures from the mean."""
    parts = (np.ones(len(truth)), *(truth - truth.mean(axis=0)).T)
    return np.column_stack([np.bincount(places, part, count) for part in parts])


def _figures(totals: np.ndarray) -> np.ndarray:
    return np.hstack([np.log1p(totals[:, :1]), totals[:, 1:] / (totals[:, :1] + _PRIOR_ROWS)])
