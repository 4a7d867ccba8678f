"""Computing a table's features. Each column is expanded into several.

A plain network struggles with the thresholds and special values that decision trees find easily.
So beside each standardised number go its piecewise-linear encoding and indicators. `encoders`
chooses these features during training; this module only computes them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.standard import Standardised
from densefit.features.tables.bins import BinFeatures
from densefit.features.tables.sparse import SparseFeatures
from densefit.support.arrays import Array, namespace
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array

FAR = 1e4  # Standardised values are clipped here, so that infinity is just very large.
SOFT_LIMIT = 3.0


class Lines(msgspec.Struct, frozen=True):
    """Many affine functions, each of one column: (value - origin) * slope."""

    columns: np.ndarray
    origins: np.ndarray  # These two have the shape (lines, 1), to broadcast over the examples.
    slopes: np.ndarray

    @classmethod
    def collect(cls, lines: Sequence[tuple[int, float, float]]) -> Self:
        columns, origins, slopes = np.array(lines, np.float64).reshape(-1, 3).T
        return cls(
            columns.astype(np.int64),
            origins.astype(np.float32)[:, None],
            slopes.astype(np.float32)[:, None],
        )

    def __call__(self, by_column: Array) -> Array:
        return (by_column[self.columns] - self.origins) * self.slopes

    def onnx(self, by_column: Value) -> Value:
        return (by_column.take(self.columns) - self.origins) * self.slopes


class Expansion(Features, frozen=True, tag="expansion"):
    """All columns' features, grouped by kind so that each kind takes one vectorised step.

    Every kind starts as affine functions of the standardised columns, and differs in what follows.
    """

    is_worth_keeping = True
    standardised: Standardised
    clips: bool  # Whether outliers are smoothly clipped to within SOFT_LIMIT.
    numbers: Lines
    piecewise_linear: Lines  # Clipped to -1..1, so that each rises across one bin.
    flags: Lines  # Indicators, which are 1 within -1..1: of a category or of a special value.
    waves: Lines  # Passed through a sine, to encode the time of day, week and year.
    gaps: np.ndarray  # The columns that get a missing-value indicator.
    gains: np.ndarray  # A final factor for each feature, which includes its column's relevance.
    sparse_features: tuple[SparseFeatures, ...] = ()
    bins: BinFeatures | None = None  # A gated network has these in place of `piecewise_linear`.

    @property
    def width(self) -> int:
        return self.gains.shape[0]

    @property
    def embeddings(self) -> int:
        return sum(part.count for part in self._sparse_parts)

    @property
    def knots(self) -> tuple[int, ...]:
        if self.bins is None:
            return ()
        return tuple(self.bins.counts.tolist())

    @property
    def lines(self) -> tuple[Lines, Lines, Lines, Lines]:
        """The dense features are those of these lines, in this order, and then the `gaps`."""
        return self.numbers, self.piecewise_linear, self.flags, self.waves

    @property
    def _sparse_parts(self) -> tuple[SparseFeatures | BinFeatures, ...]:
        """The sparse features are those of these parts, in this order."""
        if self.bins is None:
            return self.sparse_features
        return (*self.sparse_features, self.bins)

    def dense(self, rows: Array) -> Array:
        xp = namespace(rows)
        values = self.standardised.dense(rows).T
        missing = xp.isnan(values)
        values = xp.where(missing, xp.zeros_like(values), values.clip(-FAR, FAR))
        numbers = self.numbers(values)
        if self.clips:
            numbers = numbers / xp.sqrt(1 + (numbers / SOFT_LIMIT) ** 2)
        features = [
            numbers,
            self.piecewise_linear(values).clip(-1, 1),
            xp.astype(xp.abs(self.flags(values)) < 1, xp.float32),
            xp.sin(self.waves(values)),
            xp.astype(missing[self.gaps], xp.float32),
        ]
        return (xp.concat(features) * self.gains).T

    def sparse(self, rows: Encoded) -> "csr_array":
        from scipy.sparse import hstack

        matrices = [part(rows) for part in self._sparse_parts]
        if len(matrices) == 1:
            return matrices[0]
        return hstack(matrices, format="csr")

    def onnx_dense(self, rows: Value) -> Value:
        values = self.standardised.onnx_dense(rows)
        missing = values.op("IsNaN")
        values = missing.op("Where", 0, values.op("Clip", -FAR, FAR))
        numbers = self.numbers.onnx(values)
        if self.clips:
            numbers = numbers / (numbers * numbers / SOFT_LIMIT**2 + 1).op("Sqrt")
        parts = [
            numbers,
            self.piecewise_linear.onnx(values).op("Clip", -1, 1),
            self.flags.onnx(values).op("Abs").op("Less", 1).astype(np.float32),
            self.waves.onnx(values).op("Sin"),
            missing.take(self.gaps).astype(np.float32),
        ]
        return rows.graph.node("Concat", *parts, axis=0) * self.gains

    def onnx_sparse(self, rows: Value) -> list[tuple[Value, Value]]:
        pairs = []
        first = 0
        for part in self._sparse_parts:
            indices, values = part.onnx(rows)
            pairs.append((indices + np.array(first), values))
            first += part.count
        return pairs

    def directions(self, columns: np.ndarray) -> np.ndarray:
        """A monotone column has only numbers and pieces, which both rise with it."""
        columns = np.pad(columns, (0, self.standardised.width - len(columns)))
        rising = columns[np.append(self.numbers.columns, self.piecewise_linear.columns)]
        return np.pad(rising, (0, self.width - len(rising)))

    def source_columns(self) -> np.ndarray:
        sources = [lines.columns for lines in self.lines]
        sources.append(self.gaps)
        sources.extend(np.full(part.count, part.column) for part in self.sparse_features)
        if self.bins:
            sources.append(np.repeat(self.bins.columns, self.bins.counts))
        return np.concatenate(sources).astype(int)

    def codes_in_use(self, column: int) -> np.ndarray:
        flagged = self.flags.origins[self.flags.columns == column, 0]
        embedded = [part.codes for part in self.sparse_features if part.column == column]
        return np.concatenate([flagged, *embedded])
