"""`Member`: one trained network of a model, with the features that it reads.

A network's outputs are logits for classes, and standardised values for numbers.

When training ends, each member is `folded`: its gates and batch normalisation are multiplied into
its weights. Those weights are what the model saves and shows, and what prediction, the kernels,
Shapley values and the exports all read.
"""

import math
import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Self, cast

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from densefit.engines.engine import KernelPredictor
from densefit.features.encoded import ALL, Encoded, EncodedArray
from densefit.features.fitting import AnyFeatures
from densefit.features.images.views import View
from densefit.features.tables.shared_features import SharedColumns
from densefit.net.blocks import Dense
from densefit.net.embeddings import Mixed
from densefit.net.layers import Backward, Mode, Random
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import Array, map_values, namespace, slices
from densefit.support.errors import DensefitError
from densefit.support.thread_pool import ThreadPool

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PIECE_SIZE = 250_000  # Numbers in one layer's outputs for a piece of rows, which then fit in cache.
_KERNEL_PIECE_SIZE = 3_000_000
_MOST_KERNEL_ROWS = 9600
# With fewer rows, a matrix product spends most of its time in fetching the weights.
_FEWEST_ROWS_IN_PIECE = 16
_PREDICTING = Mode()


class Member(msgspec.Struct, frozen=True, dict=True):
    """Features, and the network that was trained on them. Its arrays may be PyTorch's."""

    features: AnyFeatures
    network: NetworkState
    weight: float = 1.0  # Its weight in the mean of the members' outputs.

    @cached_property
    def network_with_layers(self) -> Network:
        """Its layers are views of the arrays in `network`, and must only be read."""
        return Network(self.network)

    @cached_property
    def editable_network(self) -> Network:
        """The same for users, who may change its parameters in place."""
        return _CheckedNetwork(self.network)

    def checksum(self) -> int:
        """A number that changes whenever a user edits the network, and is free until one may."""
        if "editable_network" not in vars(self):
            return 0
        of_parameters = zlib.crc32(self.network.parameters.data)
        return zlib.crc32(self.network.statistics.tobytes(), of_parameters)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...], dict[str, Network]]:
        """A user may copy the editable network along with its model, and then edit the copy."""
        cached = {}
        if "editable_network" in vars(self):
            cached["editable_network"] = self.editable_network
        return type(self), msgspec.structs.astuple(self), cached

    def folded(self) -> Self:
        """A member that gives the same outputs with less work.

        One with a block of the user's stays as it is, so that its file names the same blocks.
        """
        if not all(type(block) is Dense for block in self.network.architecture.blocks):
            return self
        return msgspec.structs.replace(self, network=self.network_with_layers.folded().state)

    def forward(self, inputs: Array | Mixed, layers: slice = ALL) -> Array:
        """The network's outputs for these features, or else the outputs of only some layers."""
        values = cast(Array, inputs)  # `Mixed` inputs go only to a layer that has embeddings.
        for layer in self.network_with_layers.layers[layers]:
            values, _ = layer.forward(values, _PREDICTING)
        return values

    def outputs(self, rows: Encoded, views: Sequence[View] = (View(),)) -> Array:
        """The outputs for all these rows at once, averaged over the views of each image."""
        first, *others = (self.forward(self.features(view.of(rows))) for view in views)
        return sum(others, start=first) / len(views)

    def outputs_in_pieces(
        self,
        rows: Encoded | Array,
        chosen: Array,
        pool: ThreadPool,
        views: Sequence[View],
        piece_size: int = PIECE_SIZE,
        sparse: "csr_array | None" = None,
    ) -> Array:
        """The outputs for the rows at the indices `chosen`, a few at a time to save memory.

        `sparse` has the chosen rows' sparse features, if the caller has computed them already.
        """
        encoded = Encoded.of(rows)

        def outputs_of(piece: slice) -> Array:
            cells = encoded.cells(chosen[piece])
            if sparse is None:
                return self.outputs(encoded.with_cells(cells), views)
            return self.forward(Mixed(self.features.dense(cells), sparse[piece]))

        widest = max(encoded.width, *self.network.architecture.sizes)
        outputs = pool.map(outputs_of, pieces(len(chosen), widest, piece_size))
        return namespace(outputs[0]).concat(outputs)

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy whose network has the present weights, and computes in another precision."""
        network = map_values(lambda values: values.astype(dtype), self.network)
        return msgspec.structs.replace(self, network=network)


def pieces(row_count: int, widest: int, piece_size: int = PIECE_SIZE) -> list[slice]:
    """Runs of rows to take at a time, given the most numbers that one row needs at any stage."""
    return slices(row_count, max(_FEWEST_ROWS_IN_PIECE, piece_size // widest))


def add_kernel_outputs(
    kernels: Sequence[tuple[KernelPredictor, float]],
    rows: Encoded,
    chosen: np.ndarray,
    views: Sequence[View],
    totals: np.ndarray,
    pool: ThreadPool,
    columns: SharedColumns | None = None,
) -> None:
    """Add each kernel's share of its outputs for the chosen rows to `totals`.

    `columns` saves each kernel from computing the columns that its features add.
    """

    def add(piece: slice) -> None:
        cells = rows.cells(chosen[piece])
        if cells.ndim == 2:
            # A table's kernel reads whole columns, and all the members can share one such copy.
            cells = np.asfortranarray(cells)
        cells_by_kernel = columns.for_each(cells) if columns else repeat(cells)
        for (kernel, share), own_cells in zip(kernels, cells_by_kernel):
            kernel.add_outputs(own_cells, views, share, totals[piece])

    rows_that_fit = _KERNEL_PIECE_SIZE // rows.width + 1
    rows_per_thread = math.ceil(len(chosen) / pool.size)
    pool.map(add, slices(len(chosen), min(rows_that_fit, rows_per_thread, _MOST_KERNEL_ROWS)))


class _CheckedNetwork(Network):
    """A member's network, which refuses inputs that are not its own features."""

    def scores(self, inputs: Array | Mixed) -> Array:
        self._check(inputs)
        return super().scores(inputs)

    def forward(
        self,
        inputs: Array | Mixed,
        *,
        training: bool = False,
        random: Random | None = None,
        needs_input_gradient: bool = True,
    ) -> tuple[Array, Backward]:
        self._check(inputs)
        return super().forward(
            inputs, training=training, random=random, needs_input_gradient=needs_input_gradient
        )

    def _check(self, inputs: Array | Mixed) -> None:
        """Encoded rows can have the right width by chance, and would then give wrong outputs."""
        dense = inputs.dense if isinstance(inputs, Mixed) else inputs
        width = self.architecture.sizes[0]
        if isinstance(dense, Encoded | EncodedArray) or np.shape(dense)[1:] != (width,):
            raise DensefitError(
                f"this network takes its own {width:,} features, which model.network_inputs(X) "
                "gives; rows from model.encode(X) go to model.scores"
            )
