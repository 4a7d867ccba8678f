"""From encoded rows to one network's scores.

A network's scores are its raw outputs: logits for classes, and standardised values for numbers.
Training scores its held-out rows with the same `Scorer` that a saved model predicts with. It works
on NumPy arrays and on PyTorch tensors alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from densefit.engines.engine import KernelScorer
from densefit.features.base import Features
from densefit.features.encoded import ALL, Encoded
from densefit.features.images.views import View
from densefit.net import Network
from densefit.net.embeddings import Mixed
from densefit.net.layers import NORM_EPSILON, BatchNorm, Bias, Dropout, Layer, Mode
from densefit.support.arrays import Array, namespace, slices
from densefit.support.thread_pool import ThreadPool

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PIECE_SIZE = 250_000  # Numbers in one layer's outputs for a piece of rows, which then fit in cache.
_KERNEL_PIECE_SIZE, _MOST_KERNEL_ROWS = 3_000_000, 9600
_PREDICTING = Mode()


class Scorer:
    """One network with the features that it reads, prepared for prediction.

    `views` are the shifted and mirrored versions of an image whose scores are averaged, which is
    known as test-time augmentation. No weights are copied, so a scorer costs little to make, and it
    follows any change that is made to `network.parameters` in place.
    """

    def __init__(
        self, features: Features, network: Network, views: tuple[View, ...] = (View(),)
    ) -> None:
        self.features, self.network, self.views = features, network, views
        self._layers = _for_prediction(network.layers)

    def __call__(self, rows: Encoded) -> Array:
        """The scores of all these rows at once, averaged over the views."""
        total = sum(self.forward(self.features(view.of(rows))) for view in self.views)
        return total / len(self.views)

    def forward(self, values: Array, layers: slice = ALL) -> Array:
        """The scores for these features, or else the outputs of only some layers.

        The inputs to any layer but the first may be overwritten.
        """
        for layer in self._layers[layers]:
            values, _ = layer.forward(values, _PREDICTING)
        return values

    def in_pieces(
        self,
        rows: Encoded | Array,
        chosen: Array,
        pool: ThreadPool,
        piece_size: int = PIECE_SIZE,
        sparse: "csr_array | None" = None,
    ) -> Array:
        """Score the rows at the indices `chosen`, a few at a time, so that memory stays small.

        `sparse` has the chosen rows' sparse features, if the caller has computed them already.
        """
        encoded = Encoded.of(rows)

        def score(piece: slice) -> Array:
            cells = encoded.cells(chosen[piece])
            if sparse is None:
                return self(encoded.with_cells(cells))
            return self.forward(Mixed(self.features.dense(cells), sparse[piece]))

        widest = max(encoded.width, *self.network.architecture.sizes)
        scores = pool.map(score, pieces(len(chosen), widest, piece_size))
        return namespace(scores[0]).concat(scores)

    def __reduce__(self) -> tuple[type[Self], tuple[Features, Network, tuple[View, ...]]]:
        # Pickling the layers would turn their views of the weights into separate arrays.
        return type(self), (self.features, self.network, self.views)


def add_kernel_scores(
    scorers: Sequence[tuple[KernelScorer, float]],
    rows: Encoded,
    chosen: np.ndarray,
    views: Sequence[View],
    totals: np.ndarray,
    pool: ThreadPool,
) -> None:
    """Add each scorer's share of its scores for the chosen rows to `totals`."""

    def add(piece: slice) -> None:
        cells = rows.cells(chosen[piece])
        # A table's kernel reads whole columns, and all the scorers can share one such copy.
        cells = np.asfortranarray(cells) if cells.ndim == 2 else cells
        for scorer, share in scorers:
            scorer.add_scores(cells, views, share, totals[piece])

    size = min(
        _KERNEL_PIECE_SIZE // rows.width + 1, _MOST_KERNEL_ROWS, -(-len(chosen) // pool.size)
    )
    pool.map(add, slices(len(chosen), size))


def pieces(row_count: int, widest: int, piece_size: int = PIECE_SIZE) -> list[slice]:
    """Runs of rows to score at a time, given the most numbers that one row needs at any stage."""
    # With fewer than 16 rows, a matrix product spends most of its time in fetching the weights.
    return slices(row_count, max(16, piece_size // widest))


@dataclass(frozen=True)
class _ScaleAndShift:
    """Batch normalisation and the bias after it, which in prediction are one affine map.

    Folding the map into the weights would be no quicker, and would need a copy of them that goes
    stale when they change. The inputs are overwritten, since they are a product's fresh outputs.
    """

    norm: BatchNorm
    bias: Bias

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, None]:
        scale = self.norm.gains.value / (self.norm.running_variance + NORM_EPSILON) ** 0.5
        inputs *= scale
        inputs += self.bias.biases.value - scale * self.norm.running_mean
        return inputs, None


def _for_prediction(layers: Sequence[Layer]) -> list[Layer | _ScaleAndShift]:
    """The same function as these layers compute outside training, in fewer passes over the data."""
    kept: list[Layer | _ScaleAndShift] = []
    for layer in layers:
        if isinstance(layer, Bias) and kept[1:] and isinstance(norm := kept[-1], BatchNorm):
            kept[-1] = _ScaleAndShift(norm, layer)
        elif not isinstance(layer, Dropout):
            kept.append(layer)
    return kept
