"""`Member`: one trained network of a model, with the features that it reads.

A network's outputs are logits for classes, and standardised values for numbers. Everything that
runs a trained network starts here. Prediction, Shapley values, embeddings and the validation during
training call `forward`, and the kernels and the exports read `network_with_layers.folded_blocks()`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from densefit.engines.engine import KernelPredictor
from densefit.features.encoded import ALL, Encoded, EncodedArray
from densefit.features.fitting import AnyFeatures
from densefit.features.images.views import View
from densefit.net.embeddings import Mixed
from densefit.net.layers import (
    Backward,
    BatchNorm,
    Bias,
    Dropout,
    Layer,
    Mode,
    batch_norm_as_affine,
)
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
    """Features, and the network that was trained on them. Its arrays may be PyTorch's.

    No weights are copied to predict, so a member costs little to make, and it follows any change
    that is made to its parameters in place.
    """

    features: AnyFeatures
    network: NetworkState
    weight: float = 1.0  # Its weight in the mean of the members' outputs.

    @cached_property
    def network_with_layers(self) -> Network:
        """The network that users get. Its layers are views of the arrays in `network`."""
        return _CheckedNetwork(self.network)

    @cached_property
    def _layers(self) -> "list[Layer | _ScaleAndShift]":
        """The same function as the network's layers compute outside training, in fewer passes."""
        kept: list[Layer | _ScaleAndShift] = []
        for layer in self.network_with_layers.layers:
            # The first layer stays as it is, since its inputs are the caller's.
            previous = kept[-1] if len(kept) > 1 else None
            if isinstance(layer, Bias) and isinstance(previous, BatchNorm):
                kept[-1] = _ScaleAndShift(previous, layer)
            elif not isinstance(layer, Dropout):
                kept.append(layer)
        return kept

    def forward(self, inputs: Array | Mixed, layers: slice = ALL) -> Array:
        """The network's outputs for these features, or else the outputs of only some layers.

        The inputs to any layer but the first may be overwritten.
        """
        values = cast(Array, inputs)  # `Mixed` inputs go only to a layer that has embeddings.
        for layer in self._layers[layers]:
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
        views: Sequence[View] = (View(),),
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
) -> None:
    """Add each kernel's share of its outputs for the chosen rows to `totals`."""

    def add(piece: slice) -> None:
        cells = rows.cells(chosen[piece])
        if cells.ndim == 2:
            # A table's kernel reads whole columns, and all the members can share one such copy.
            cells = np.asfortranarray(cells)
        for kernel, share in kernels:
            kernel.add_outputs(cells, views, share, totals[piece])

    rows_that_fit = _KERNEL_PIECE_SIZE // rows.width + 1
    rows_per_thread = math.ceil(len(chosen) / pool.size)
    pool.map(add, slices(len(chosen), min(rows_that_fit, rows_per_thread, _MOST_KERNEL_ROWS)))


@dataclass(frozen=True)
class _ScaleAndShift:
    """Batch normalisation and the bias after it, which in prediction are one affine map.

    Folding the map into the weights would be no quicker, and would need a copy of them that goes
    stale when they change. The inputs are overwritten, since they are a product's fresh outputs.
    """

    norm: BatchNorm
    bias: Bias

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, None]:
        norm = self.norm
        scale, shift = batch_norm_as_affine(
            norm.gains.value, self.bias.biases.value, norm.running_mean, norm.running_variance
        )
        inputs *= scale
        inputs += shift
        return inputs, None


class _CheckedNetwork(Network):
    """A member's network, which refuses inputs that are not its own features."""

    def scores(self, inputs: Array | Mixed) -> Array:
        self._check(inputs)
        return super().scores(inputs)

    def _forward(self, inputs: Array | Mixed, mode: Mode) -> tuple[Array, Backward]:
        self._check(inputs)
        return super()._forward(inputs, mode)

    def _check(self, inputs: Array | Mixed) -> None:
        """Encoded rows can have the right width by chance, and would then give wrong outputs."""
        dense = inputs.dense if isinstance(inputs, Mixed) else inputs
        width = self.architecture.sizes[0]
        if isinstance(dense, Encoded | EncodedArray) or np.shape(dense)[1:] != (width,):
            raise DensefitError(
                f"this network takes its own {width:,} features, which model.network_inputs(X) "
                "gives; rows from model.encode(X) go to model.scores"
            )
