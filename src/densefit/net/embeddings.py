"""Embeddings: the weights of sparse inputs, such as categories and words.

A sparse input is zero in most examples, so its weights are kept as one row of a table, and an
example adds up only the rows of its non-zero inputs.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import DTypeLike

from densefit.net.layers import Backward, Layer, Mode, Parameter
from densefit.support.arrays import Array, namespace

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Mixed:
    """A batch with both dense and sparse features. The sparse ones always stay on the CPU."""

    dense: Array
    sparse: "csr_array"

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(self.dense[rows], self.sparse[rows])

    def astype(self, dtype: DTypeLike) -> Self:
        return type(self)(self.dense.astype(dtype), self.sparse.astype(dtype))


@dataclass
class Embeddings:
    """A layer for the dense inputs x, plus a table E for the sparse inputs s.

    y  = dense(x) + s @ E
    dE = s.T @ dy
    """

    dense: Layer
    table: Parameter  # A row for each sparse input, and a column for each unit.

    def forward(self, inputs: Array | Mixed, mode: Mode) -> tuple[Array, Backward]:
        assert isinstance(inputs, Mixed), "a layer with embeddings needs sparse inputs too"
        outputs, dense_backward = self.dense.forward(inputs.dense, mode)
        sparse = inputs.sparse
        active: slice | np.ndarray = slice(None)
        if not isinstance(outputs, np.ndarray):
            # PyTorch is given a dense matrix of only those columns that the batch uses.
            active = np.unique(sparse.indices).astype(np.int64)
            sparse = namespace(outputs).asarray(sparse[:, active].toarray(), device=outputs.device)

        def backward(gradient: Array) -> Array:
            self.table.gradient[...] = 0
            self.table.gradient[active] = sparse.T @ gradient
            return dense_backward(gradient)

        return outputs + sparse @ self.table.value[active], backward
