"""Features that are nearly all zero: one for each category of a large column, or each term of a
text.
"""

from typing import TYPE_CHECKING

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class CategoryFeatures(msgspec.Struct, frozen=True, tag="categories"):
    column: int
    gain: float
    codes: np.ndarray  # Those with a feature, sorted.

    @property
    def count(self) -> int:
        return len(self.codes)

    def __call__(self, rows: Encoded) -> "csr_array":
        from scipy.sparse import csr_array

        picks = self._picks()[rows.column(self.column).astype(int).clip(-1, self.codes[-1] + 1)]
        starts = np.append(0, np.cumsum(picks >= 0)).astype(np.int32)
        amounts = np.full(starts[-1], self.gain, np.float32)
        return csr_array((amounts, picks[picks >= 0], starts), (len(picks), self.count))

    def onnx(self, rows: Value) -> tuple[Value, Value]:
        codes = (
            rows.take([self.column], 1).op("Min", np.array(self.codes[-1] + 1.0)).astype(np.int64)
        )
        picks = self._picks().astype(np.int64)
        amounts = np.where(picks >= 0, self.gain, 0).astype(np.float32)
        return rows.graph.node("Gather", picks.clip(0), codes), rows.graph.node(
            "Gather", amounts, codes
        )

    def _picks(self) -> np.ndarray:
        """By code.

        The last place serves unseen categories, whose code is -1, and all later ones.
        """
        picks = np.full(self.codes[-1] + 2, -1, np.int32)
        picks[self.codes] = np.arange(self.count)
        return picks


class TermFeatures(msgspec.Struct, frozen=True, tag="terms"):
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
        picks = rows.graph.input(f"{self.name} (terms)", np.int64, f"terms of {self.name}")
        amounts = rows.graph.input(f"{self.name} (amounts)", np.float32, f"terms of {self.name}")
        return picks, amounts * self.gain


SparseFeatures = CategoryFeatures | TermFeatures
