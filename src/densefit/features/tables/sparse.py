"""Sparse features, which get embeddings: one for each category or each term of a text."""

from typing import TYPE_CHECKING

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.support.graph import Graph, Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class CategoryFeatures(msgspec.Struct, frozen=True, tag="categories"):
    """The one-hot encoding of a column with many categories, scaled by `gain`."""

    column: int
    gain: float
    codes: np.ndarray  # The sorted codes of the categories that have a feature.

    @property
    def count(self) -> int:
        return len(self.codes)

    def __call__(self, rows: Encoded) -> "csr_array":
        from scipy.sparse import csr_array

        codes = rows.column(self.column).astype(int).clip(-1, self.codes[-1] + 1)
        indices = self._indices()[codes]
        starts = np.append(0, np.cumsum(indices >= 0)).astype(np.int32)
        values = np.full(starts[-1], self.gain, np.float32)
        return csr_array((values, indices[indices >= 0], starts), (len(indices), self.count))

    def onnx(self, rows: Value) -> tuple[Value, Value]:
        beyond_last = np.array(self.codes[-1] + 1.0)
        codes = rows.take([self.column], 1).op("Min", beyond_last).astype(np.int64)
        indices = self._indices().astype(np.int64)
        values = np.where(indices >= 0, self.gain, 0).astype(np.float32)
        return (
            rows.graph.node("Gather", indices.clip(0), codes),
            rows.graph.node("Gather", values, codes),
        )

    def _indices(self) -> np.ndarray:
        """A table from a category's code to its feature's index, or to -1 if it has none.

        The last entry serves both unseen categories, whose code is -1, and all higher codes.
        """
        indices = np.full(self.codes[-1] + 2, -1, np.int32)
        indices[self.codes] = np.arange(self.count)
        return indices


class TermFeatures(msgspec.Struct, frozen=True, tag="terms"):
    """The bag of words of a text column, scaled by `gain`."""

    column: int
    gain: float
    count: int
    name: str

    @property
    def codes(self) -> np.ndarray:
        return np.empty(0, int)

    def __call__(self, rows: Encoded) -> "csr_array":
        return rows.terms(self.column) * np.float32(self.gain)

    def onnx(self, rows: Value) -> tuple[Value, Value]:
        indices, amounts = onnx_terms(rows.graph, self.name)
        return indices, amounts * self.gain


def onnx_terms(graph: Graph, name: str) -> tuple[Value, Value]:
    """The two inputs that stand for a column of text: its terms' indices, and their amounts."""
    indices = graph.input(f"{name} (terms)", np.int64, f"terms of {name}")
    amounts = graph.input(f"{name} (amounts)", np.float32, f"terms of {name}")
    return indices, amounts


SparseFeatures = CategoryFeatures | TermFeatures
