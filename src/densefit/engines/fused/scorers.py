"""The Python side of scoring with kernels: which members they cover, and how they are called."""

from collections.abc import Sequence

import numpy as np

from densefit.engines.engine import KernelScorer
from densefit.engines.fused.compact import ChosenImages, Transform
from densefit.engines.fused.scoring import Buffers, Layers, score_images
from densefit.engines.fused.table_scoring import FirstLayer, Places, score_rows
from densefit.engines.fused.workspace import read_only
from densefit.features.augmentation import Moves
from densefit.features.base import Features
from densefit.features.images.compact import CompactImage
from densefit.features.images.views import View
from densefit.features.tables.expansion import Expansion
from densefit.features.tables.sparse import CategoryFeatures
from densefit.features.tables.target_encoding import TargetEncoded, append_encodings
from densefit.net import ACTIVATIONS, Dense, Network


def kernel_scorer(features: Features, network: Network) -> KernelScorer | None:
    """The scorer for this network, or None if the kernels lack one of its parts."""
    blocks, built_in = network.architecture.blocks, (None, *ACTIVATIONS.values())
    if network.parameters.dtype != np.float32 or not all(
        type(each) is Dense and each.activation in built_in for each in blocks
    ):
        return None
    if isinstance(features, CompactImage):
        return _ImageScorer(features, network)
    expansion = features.expansion if isinstance(features, TargetEncoded) else features
    if not isinstance(expansion, Expansion):
        return None
    has_text = not all(isinstance(each, CategoryFeatures) for each in expansion.sparse_features)
    return None if has_text else _TableScorer(features, expansion, network)


class _ImageScorer:
    def __init__(self, features: CompactImage, network: Network) -> None:
        self._widest, self._transform = max(network.architecture.sizes), Transform.of(features)
        self._layers = Layers.of(network.folded_blocks(), self._widest)

    def add_scores(
        self, cells: np.ndarray, views: Sequence[View], share: float, totals: np.ndarray
    ) -> None:
        images, chosen = read_only(np.ascontiguousarray(cells, np.uint8)), np.arange(len(cells))
        buffers, scratch = Buffers.of(self._widest), self._transform.scratch(1)
        for down, across, is_mirrored in views:
            moves = Moves.none(len(images))
            moves.matrices[:, 0, 2] = down
            moves.matrices[:, 1, 1:] = (
                (-1, images.shape[2] - 1 + across) if is_mirrored else (1, across)
            )
            inputs = ChosenImages(images, chosen, moves, self._transform, scratch)
            score_images(inputs, self._layers, buffers, share / len(views), totals)


class _TableScorer:
    def __init__(self, features: Features, expansion: Expansion, network: Network) -> None:
        first, *later = network.folded_blocks()
        self._encodings = features.encodings if isinstance(features, TargetEncoded) else ()
        self._first, first = FirstLayer.split(expansion, first)
        self._widest = max(len(self._first.lines), *network.architecture.sizes[1:])
        self._layers = Layers.of([first, *later], self._widest)

    def add_scores(
        self, cells: np.ndarray, views: Sequence[View], share: float, totals: np.ndarray
    ) -> None:
        cells = append_encodings(self._encodings, cells) if self._encodings else cells
        by_column = np.require(cells.T, np.float64, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
        places = Places.of(len(self._first.lookups), self._layers.table[0]["units"])
        score_rows(
            by_column, self._first, self._layers, Buffers.of(self._widest), places, share, totals
        )
