"""The Python side of the kernels that predict: which members they cover, and how to call them."""

from collections.abc import Sequence

import numpy as np

from densefit.engines.engine import KernelPredictor
from densefit.engines.fused.compact import ChosenImages, Transform
from densefit.engines.fused.prediction import Buffers, Layers, add_image_outputs
from densefit.engines.fused.table_prediction import FirstLayer, Places, add_row_outputs
from densefit.engines.fused.workspace import read_only
from densefit.features.augmentation import Moves
from densefit.features.base import Features
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View
from densefit.features.tables.added_columns import AddedColumns
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.shared_features import (
    expansion_without_text,
    split_features,
)
from densefit.net import ACTIVATIONS, Dense, Network


def kernel_predictor(features: Features, network: Network) -> KernelPredictor | None:
    """The predictor for this network, or None if the kernels lack one of its parts."""
    if network.parameters.dtype != np.float32:
        return None
    for block in network.architecture.blocks:
        if type(block) is not Dense or block.activation not in (None, *ACTIVATIONS.values()):
            return None
    if isinstance(features, CompactImage):
        return _ImagePredictor(features, network)
    expansion = expansion_without_text(features)
    if expansion is None:
        return None
    added, _ = split_features(features)
    return _TablePredictor(added, expansion, network)


class _ImagePredictor:
    def __init__(self, features: CompactImage, network: Network) -> None:
        self._transform = Transform.of(features)
        self._widest = max(network.architecture.sizes)
        self._layers = Layers.of(network.folded_blocks(), self._widest)

    def add_outputs(
        self, cells: np.ndarray, views: Sequence[View], share: float, totals: np.ndarray
    ) -> None:
        images = read_only(np.ascontiguousarray(cells, np.uint8))
        chosen = np.arange(len(images))
        buffers = Buffers.of(self._widest)
        scratch = self._transform.scratch(1)
        for view in views:
            inputs = ChosenImages(images, chosen, _moves(view, images), self._transform, scratch)
            add_image_outputs(inputs, self._layers, buffers, share / len(views), totals)


def _moves(view: View, images: np.ndarray) -> Moves:
    """The augmentation that gives this view of every image."""
    moves = Moves.none(len(images))
    moves.matrices[:, :, 2] = view.down, view.across
    moves.flips[:] = view.mirrored
    return moves


class _TablePredictor:
    def __init__(
        self, added: Sequence[AddedColumns], expansion: Expansion, network: Network
    ) -> None:
        self._added = added
        first_block, *later_blocks = network.folded_blocks()
        self._first, dense_part = FirstLayer.split(expansion, first_block)
        self._widest = max(len(self._first.lines), *network.architecture.sizes[1:])
        self._layers = Layers.of([dense_part, *later_blocks], self._widest)

    def add_outputs(
        self, cells: np.ndarray, views: Sequence[View], share: float, totals: np.ndarray
    ) -> None:
        if cells.shape[1] < len(self._first.centres):  # The caller may have added them already.
            cells = np.hstack([cells, *(added(cells) for added in self._added)])
        by_column = np.require(cells.T, np.float64, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
        buffers = Buffers.of(self._widest)
        places = Places.of(len(self._first.lookups), self._layers.table[0]["units"])
        add_row_outputs(by_column, self._first, self._layers, buffers, places, share, totals)
