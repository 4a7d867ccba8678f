"""From encoded rows to one network's scores: its features, its layers, and the mean over views."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from densefit.features.base import Features
from densefit.features.images.views import View
from densefit.features.tables.words import Rows
from densefit.net.embeddings import Mixed
from densefit.net.network import Network
from densefit.support.arrays import Array, namespace, slices, take_rows
from densefit.support.thread_pool import ThreadPool

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Scorer:
    features: Features
    network: Network
    views: tuple[View, ...] = (View(),)

    def __call__(self, rows: Rows) -> Array:
        total = sum(self.network.scores(self.features(view.of(rows))) for view in self.views)
        return total / len(self.views)

    def in_pieces(
        self,
        rows: Rows,
        chosen: Array,
        pool: ThreadPool,
        piece_size: int = 250_000,
        sparse: "csr_array | None" = None,
    ) -> Array:
        """Score the chosen rows a few at a time, so that memory stays small.

        `sparse` has their sparse features, if those are at hand already.
        """

        def score(piece: slice) -> Array:
            some = take_rows(rows, chosen[piece])
            if sparse is None:
                return self(some)
            return self.network.scores(Mixed(self.features.dense(some), sparse[piece]))

        widest = max(int(np.prod(rows.shape[1:])), *self.network.architecture.sizes)
        scores = pool.map(score, slices(len(chosen), max(16, piece_size // widest)))
        return namespace(scores[0]).concat(scores)
