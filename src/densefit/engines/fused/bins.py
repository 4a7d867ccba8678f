"""The kernel for `BinFeatures.entries`, which is most of the work of staging a table's rows."""

import msgspec
import numpy as np

from densefit.engines.fused.compiler import entry_point
from densefit.engines.fused.workspace import read_only
from densefit.features.base import Features
from densefit.features.tables.added_columns import WithAddedColumns
from densefit.features.tables.bins import BinFeatures
from densefit.features.tables.expansion import Expansion


def with_compiled_bins(features: Features) -> Features:
    """The same features. Any bins among them are found by the kernel."""
    if isinstance(features, WithAddedColumns):
        return msgspec.structs.replace(features, expansion=with_compiled_bins(features.expansion))
    if isinstance(features, Expansion) and features.bins:
        bins = CompiledBins(**msgspec.structs.asdict(features.bins))
        return msgspec.structs.replace(features, bins=bins)
    return features


def compile_bins() -> None:
    CompiledBins.of([0], [np.arange(2.0)]).entries(np.zeros((1, 1)))


class CompiledBins(BinFeatures, frozen=True):
    def entries(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = np.empty((len(cells), 2 * len(self.columns)), np.int32)
        values = np.empty(indices.shape, np.float32)
        shares = ((cells[:, self.columns] - self.lows) / self.spans).T
        places = _floats(shares + self._origins[:, None])
        locate(places, _floats(self.knots), np.cumsum(self.counts), indices, values)
        return indices, values


def _floats(array: np.ndarray) -> np.ndarray:
    return read_only(np.ascontiguousarray(array, np.float64))


@entry_point
def locate(
    places: np.ndarray, knots: np.ndarray, ends: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> None:
    """`places` has a row for each column, with its cells on the axis of the knots."""
    start = 0
    for column in range(len(ends)):
        cells = places[column]
        # All rows take each turn of a binary search together, which leaves no branch to mispredict.
        for row in range(len(cells)):
            indices[row, 2 * column] = start
        bins = ends[column] - start - 1
        while bins > 1:
            half = bins // 2
            for row in range(len(cells)):
                below = indices[row, 2 * column]
                indices[row, 2 * column] = below + (
                    half if knots[below + half] <= cells[row] else 0
                )
            bins -= half
        for row in range(len(cells)):
            below = indices[row, 2 * column]
            upper = (cells[row] - knots[below]) / (knots[below + 1] - knots[below])
            upper = upper if upper > 0 else 0.0  # This also turns NaN into zero.
            upper = upper if upper < 1 else 1.0
            present = 1.0 if cells[row] == cells[row] else 0.0
            indices[row, 2 * column + 1] = below + 1
            values[row, 2 * column] = present - upper
            values[row, 2 * column + 1] = upper
        start = ends[column]
