"""Features turn encoded rows into what a network reads. They are fitted once, and stored."""

from typing import TYPE_CHECKING, ClassVar

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.net.embeddings import Mixed
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError
from densefit.support.graph import Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Features(msgspec.Struct, frozen=True):
    # Whether they are worked out, and so quickest to store, with a row for each example.
    is_by_example: ClassVar[bool] = False
    # Whether they cost enough, and take little enough room, to be kept between epochs.
    is_worth_keeping: ClassVar[bool] = False

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def embeddings(self) -> int:
        """The number of sparse features."""
        return 0

    def dense(self, rows: Array) -> Array:
        """Float32, with a row for each example, on any array library."""
        raise NotImplementedError

    def sparse(self, rows: Encoded) -> "csr_array":
        raise NotImplementedError

    def __call__(self, rows: Encoded | Array) -> Array:
        """The dense features, or `Mixed` ones if there are sparse ones too."""
        rows = Encoded.of(rows)
        dense = self.dense(rows.cells())
        return Mixed(dense, self.sparse(rows)) if self.embeddings else dense

    def onnx_dense(self, rows: Value) -> Value:
        """As `dense`, but with a row for each feature."""
        raise NotImplementedError

    def onnx_sparse(self, rows: Value) -> list[tuple[Value, Value]]:
        """Pairs of picks and amounts, each with a row for each example."""
        return []

    def codes_in_use(self, column: int) -> np.ndarray:
        """The categories of a column that any feature depends on."""
        return np.empty(0)

    def pull_back(self, slopes: np.ndarray) -> np.ndarray:
        """Turn slopes by the features into slopes by the flattened inputs."""
        raise DensefitError("this needs a model of images")
