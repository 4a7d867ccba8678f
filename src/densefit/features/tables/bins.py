"""The piecewise-linear encoding as sparse features, which a gated block reads (`net/gates.py`)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class BinFeatures(msgspec.Struct, frozen=True):
    """Each binned column has a feature for each of its bin edges, which are called knots.

    A value activates the knots on either side of it, with shares that sum to 1. A value beyond the
    ends counts as the nearest end, and a missing one activates nothing.
    """

    columns: np.ndarray
    lows: np.ndarray  # Each column's first knot.
    spans: np.ndarray  # From there to its last knot.
    counts: np.ndarray  # Each column's number of knots.
    # The knots of all columns on one axis, on which those of the nth column run from 2n to 2n + 1.
    # A single search can then place every cell.
    knots: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[int], edges: Sequence[np.ndarray]) -> Self:
        lows = np.array([column_edges[0] for column_edges in edges])
        highs = np.array([column_edges[-1] for column_edges in edges])
        spans = highs - lows
        knots = []
        for index, column_edges in enumerate(edges):
            shares = (column_edges - lows[index]) / spans[index]
            # Edges that are very close together may now be equal.
            knots.append(np.unique(shares + 2 * index))
        counts = np.array([len(column_knots) for column_knots in knots])
        return cls(np.array(columns), lows, spans, counts, np.concatenate(knots))

    @property
    def count(self) -> int:
        return len(self.knots)

    def __call__(self, rows: Encoded) -> "csr_array":
        """Every row has exactly two entries for each column, which the kernels rely on."""
        from scipy.sparse import csr_array

        # With a row for each column, one search ends near where the next one starts.
        shares = ((rows.cells()[:, self.columns] - self.lows) / self.spans).T
        is_present = ~np.isnan(shares)
        places = np.where(is_present, shares, 0).clip(0, 1) + self._origins[:, None]
        positions = np.interp(places, self.knots, np.arange(self.count))
        below = np.minimum(positions.astype(np.int32), self._last_bins[:, None])
        upper = (positions - below).astype(np.float32) * is_present
        indices = np.stack([below.T, below.T + 1], axis=-1).ravel()
        values = np.stack([(is_present - upper).T, upper.T], axis=-1).ravel()
        starts = np.arange(len(rows) + 1, dtype=np.int32) * 2 * len(self.columns)
        return csr_array((values, indices, starts), (len(rows), self.count))

    def onnx(self, rows: Value) -> tuple[Value, Value]:
        """ONNX has no search, so a position is the sum of how far a value is across each bin."""
        zero = np.array(0.0)
        one = np.array(1.0)
        shares = (rows.take(self.columns, 1).astype(np.float64) - self.lows) / self.spans
        is_missing = shares.op("IsNaN")
        places = is_missing.op("Where", zero, shares).op("Max", zero).op("Min", one) + self._origins
        firsts = np.cumsum(self.counts) - self.counts
        bins = firsts[:, None] + np.arange(self.counts.max() - 1)
        # Columns with fewer bins are padded with bins that count for nothing.
        is_real = bins <= self._last_bins[:, None]
        bins = np.minimum(bins, self._last_bins[:, None])
        slopes = np.where(is_real, 1 / np.diff(self.knots)[bins], 0)
        across = (places.op("Unsqueeze", np.array([2])) - self.knots[bins]) * slopes
        positions = across.op("Max", zero).op("Min", one).op("ReduceSum", np.array([2]), keepdims=0)
        positions = positions + firsts.astype(np.float64)
        below = positions.op("Floor").op("Min", self._last_bins.astype(np.float64))
        upper = (positions - below).astype(np.float32)
        present = is_missing.op("Not").astype(np.float32)
        indices = below.astype(np.int64)
        return (
            indices.op("Concat", indices + np.array(1), axis=1),
            (present - upper * present).op("Concat", upper * present, axis=1),
        )

    @property
    def _origins(self) -> np.ndarray:
        return 2.0 * np.arange(len(self.columns))

    @property
    def _last_bins(self) -> np.ndarray:
        """The index of each column's last knot but one."""
        return (np.cumsum(self.counts) - 2).astype(np.int32)
