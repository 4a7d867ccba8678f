"""A first layer whose inputs are mostly zero, such as categories and words.

Its product is a sum of the rows of weights that the non-zero inputs pick.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from densefit.net.layers import Backward, Layer, Mode, Parameter
from densefit.support.arrays import Array, namespace

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Mixed:
    """Some dense features, and beside them sparse ones, which stay on the CPU."""

    dense: Array
    sparse: "csr_array"

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(self.dense[rows], self.sparse[rows])

    def astype(self, dtype: type) -> Self:
        return type(self)(self.dense.astype(dtype), self.sparse.astype(dtype))


@dataclass
class Embeddings:
    dense: Layer
    table: Parameter  # A row for each sparse input, and a column for each unit.

    def forward(self, inputs: Mixed, mode: Mode) -> tuple[Array, Backward]:
        outputs, dense_backward = self.dense.forward(inputs.dense, mode)
        picks, active = inputs.sparse, slice(None)
        if not isinstance(outputs, np.ndarray):  # A device gets only the columns in use, dense.
            active = np.unique(picks.indices).astype(np.int64)  # type: ignore[assignment]
            picks = namespace(outputs).asarray(picks[:, active].toarray(), device=outputs.device)

        def backward(error: Array) -> Array:
            self.table.gradient[...] = 0
            self.table.gradient[active] = picks.T @ error
            return dense_backward(error)

        return outputs + picks @ self.table.value[active], backward
