"""Features of a table that first gains further columns: target encodings and generated columns."""

from typing import TYPE_CHECKING

import numpy as np

from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.generated import GeneratedColumns
from densefit.features.tables.target_encoding import TargetEncoding
from densefit.net.embeddings import Mixed
from densefit.support.arrays import Array
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array

AddedColumns = TargetEncoding | GeneratedColumns  # Each reads only the table's own columns.


class WithAddedColumns(Features, frozen=True, tag="statistics"):
    """An expansion of the table's columns and, to their right, of the added ones.

    During training, the rows arrive with those already appended, since a training row's target
    encodings must come from other rows. Other rows get theirs here.
    """

    is_worth_keeping = True
    encodings: tuple[TargetEncoding, ...]
    expansion: Expansion
    generated: GeneratedColumns | None = None

    @property
    def added(self) -> tuple[AddedColumns, ...]:
        if self.generated is None:
            return self.encodings
        return (*self.encodings, self.generated)

    @property
    def width(self) -> int:
        return self.expansion.width

    @property
    def embeddings(self) -> int:
        return self.expansion.embeddings

    @property
    def knots(self) -> tuple[int, ...]:
        return self.expansion.knots

    def __call__(self, rows: Encoded | Array) -> Array | Mixed:
        return self.expansion(self.extended(Encoded.of(rows)))

    def extended(self, rows: Encoded) -> Encoded:
        """The rows with the added columns, unless they have them already."""
        if rows.width == self.expansion.standardised.width:
            return rows
        cells = rows.cells()
        return rows.with_cells(np.hstack([cells, *(added(cells) for added in self.added)]))

    def dense(self, rows: Array) -> Array:
        return self.expansion.dense(self.extended(Encoded(rows)).array)

    def sparse(self, rows: Encoded) -> "csr_array":
        return self.expansion.sparse(self.extended(rows))

    def onnx_dense(self, rows: Value) -> Value:
        return self.expansion.onnx_dense(self._onnx_extended(rows))

    def onnx_sparse(self, rows: Value) -> list[tuple[Value, Value]]:
        if self.generated is None:  # Target encodings have only dense features.
            return self.expansion.onnx_sparse(rows)
        return self.expansion.onnx_sparse(self._onnx_extended(rows))

    def _onnx_extended(self, rows: Value) -> Value:
        rows = rows.astype(np.float64)
        return rows.op("Concat", *(added.onnx(rows) for added in self.added), axis=1)

    def directions(self, columns: np.ndarray) -> np.ndarray:
        return self.expansion.directions(columns)

    def source_columns(self) -> np.ndarray:
        further = np.concatenate([added.source_columns for added in self.added])
        table_width = self.expansion.standardised.width - len(further)
        sources = np.append(np.arange(table_width), further)
        return sources[self.expansion.source_columns()]

    def paired_columns(self) -> np.ndarray:
        pairs = [encoding.columns for encoding in self.encodings if len(encoding.columns) > 1]
        if self.generated:
            pairs.extend(zip(self.generated.left, self.generated.right))
        return np.unique(np.array(pairs, int))

    def codes_in_use(self, column: int) -> np.ndarray:
        # The key of a single column is its code plus 1.
        alone = [encoding.keys - 1 for encoding in self.encodings if encoding.columns == (column,)]
        return np.concatenate([self.expansion.codes_in_use(column), *alone])
