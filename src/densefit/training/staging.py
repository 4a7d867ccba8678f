"""Preparing rows that are read many times: in every epoch, or at every evaluation."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from densefit.engines.engine import Engine
from densefit.features.base import Features
from densefit.features.encoded import Encoded
from densefit.features.standard import Standardised
from densefit.support.arrays import map_arrays, slices
from densefit.training.splits.dataset import Rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_CACHED_NUMBERS = 30_000_000


class Staged(NamedTuple):
    """A part's rows on the engine's device, with whichever features are worth computing once.

    The part's dense features are `features.dense(rows.cells(places))`. If they are cached, then
    `rows` holds them and `features` is the identity.
    """

    rows: Encoded
    places: np.ndarray
    features: Features
    sparse: "csr_array | None"  # The sparse features, in the order of the part's rows.

    @classmethod
    def of(cls, part: Rows, features: Features, engine: Engine, may_cache: bool = True) -> Self:
        """Dense features may not be cached if the user's augmentation is to alter the rows."""
        rows, index = part.rows, part.index
        sparse = features.sparse(rows[index]) if features.embeddings else None
        is_worthwhile = (
            features.is_worth_keeping and len(part) * features.width <= _MOST_CACHED_NUMBERS
        )
        # A device without float64 would round the values before they are centred, which loses
        # small differences between large values, such as timestamps.
        would_round = rows.array.dtype == np.float64 and not engine.has_float64
        if may_cache and (is_worthwhile or would_round):
            cached = np.empty((len(part), features.width), np.float32)
            for piece in slices(len(part), 100_000 // features.width + 1):
                cached[piece] = features.dense(rows.cells(index[piece]))
            rows, index = Encoded(cached), np.arange(len(part))
            features = Standardised.identity(features.width)
        return cls(Encoded(engine.put(rows.array)), index, map_arrays(engine.put, features), sparse)
