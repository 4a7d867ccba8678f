"""The piecewise-linear encoding as sparse features, which a gated block reads (`net/gates.py`)."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.support.arrays import slices
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CELLS_AT_ONCE = 16_000  # The steps in between then stay in cache, which halves the time.


class BinFeatures(msgspec.Struct, frozen=True, dict=True):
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

    @classmethod
    def joined(cls, parts: Sequence["BinFeatures"]) -> Self:
        """The features of all these parts, in their order."""
        knots = []
        column_count = 0
        for part in parts:
            knots.append(part.knots + 2 * column_count)
            column_count += len(part.columns)
        return cls(
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.lows for part in parts]),
            np.concatenate([part.spans for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate(knots),
        )

    def reading(self, places: np.ndarray) -> Self:
        """The same features, of cells in which column n is at `places[n]`."""
        return msgspec.structs.replace(self, columns=places[self.columns])

    @property
    def count(self) -> int:
        return len(self.knots)

    def __call__(self, rows: Encoded) -> "csr_array":
        """Every row has exactly two entries for each column, which the kernels rely on."""
        from scipy.sparse import csr_array

        cells = rows.cells()
        indices = np.empty((len(cells), 2 * len(self.columns)), np.int32)
        values = np.empty(indices.shape, np.float32)
        for piece in slices(len(cells), _CELLS_AT_ONCE // len(self.columns) + 1):
            indices[piece], values[piece] = self.entries(cells[piece])
        starts = np.arange(len(rows) + 1, dtype=np.int32) * indices.shape[1]
        return csr_array((values.ravel(), indices.ravel(), starts), (len(rows), self.count))

    def entries(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the two knots of each column, and then their shares."""
        # With a row for each column, one search ends near where the next one starts.
        shares = ((cells[:, self.columns] - self.lows) / self.spans).T
        is_present = ~np.isnan(shares)
        # Unlike `clip`, these two turn NaN into a number.
        places = np.fmin(np.fmax(shares, 0), 1) + self._origins[:, None]
        positions = np.interp(places, self.knots, self._knot_numbers)
        below = np.minimum(positions.astype(np.int32), self._last_bins[:, None])
        upper = (positions - below).astype(np.float32) * is_present
        indices = np.empty((len(cells), 2 * len(self.columns)), np.int32)
        indices[:, 0::2] = below.T
        indices[:, 1::2] = below.T + 1
        values = np.empty(indices.shape, np.float32)
        values[:, 0::2] = (is_present - upper).T
        values[:, 1::2] = upper.T
        return indices, values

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

    @cached_property
    def _knot_numbers(self) -> np.ndarray:
        return np.arange(self.count, dtype=np.float64)

    @cached_property
    def _origins(self) -> np.ndarray:
        return 2.0 * np.arange(len(self.columns))

    @cached_property
    def _last_bins(self) -> np.ndarray:
        """The index of each column's last knot but one."""
        return (np.cumsum(self.counts) - 2).astype(np.int32)
