"""`Features`, the interface of the transforms that turn encoded rows into a network's inputs.

Each network has its own features, which are fitted to its training rows and stored with it.
"""

from typing import TYPE_CHECKING, ClassVar

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.net.embeddings import Mixed
from densefit.net.tiles import grid_positions
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Features(msgspec.Struct, frozen=True):
    """Gives dense features and, for large categories and text, sparse ones beside them."""

    # Whether they are costly and small enough to compute once, rather than again in every epoch.
    is_worth_keeping: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """The number of dense features."""
        raise NotImplementedError

    @property
    def embeddings(self) -> int:
        """The number of sparse features, each of which has an embedding in the first layer."""
        return 0

    @property
    def knots(self) -> tuple[int, ...]:
        """The last sparse features may be the knots of binned columns. Each column's count."""
        return ()

    def __call__(self, rows: Encoded | Array) -> Array | Mixed:
        """The network's inputs: the dense features, or `Mixed` if there are sparse ones too."""
        rows = Encoded.of(rows)
        dense = self.dense(rows.cells())
        if self.embeddings:
            return Mixed(dense, self.sparse(rows))
        return dense

    def dense(self, rows: Array) -> Array:
        """From `Encoded.cells` to float32 of shape (examples, width), in the same array library."""
        raise NotImplementedError

    def sparse(self, rows: Encoded) -> "csr_array":
        """A matrix of shape (examples, embeddings)."""
        raise NotImplementedError

    def onnx_dense(self, rows: Value) -> Value:
        """As `dense`, in an ONNX graph, and transposed to the shape (width, examples)."""
        raise NotImplementedError

    def onnx_sparse(self, rows: Value) -> list[tuple[Value, Value]]:
        """As `sparse`, in an ONNX graph: (indices, values) pairs with a row for each example."""
        return []

    def directions(self, columns: np.ndarray) -> np.ndarray:
        """Each dense feature's direction in a monotone network, given each column's."""
        raise NotImplementedError

    def source_columns(self) -> np.ndarray:
        """For each feature, dense and then sparse, a column of the table that it depends on."""
        raise NotImplementedError

    def paired_columns(self) -> np.ndarray:
        """The columns that feed a feature of two columns."""
        return np.empty(0, int)

    def codes_in_use(self, column: int) -> np.ndarray:
        """The codes of those categories of a column that any feature depends on."""
        return np.empty(0)

    def positions(self, image_shape: tuple[int, ...]) -> np.ndarray:
        """Where in the image each dense feature lies, so that tiles can be wired to windows."""
        height, width, channels = image_shape
        return np.repeat(grid_positions(height, width), channels, axis=0)

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        """Backpropagate gradients from the features to the flattened pixels."""
        raise DensefitError("this needs a model of images")
