"""A part's rows where the engine computes, with whatever features are worth working out once."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from densefit.backends.engine import Engine
from densefit.features.base import Features
from densefit.features.standard import Standardised
from densefit.features.tables.words import numbers_of
from densefit.preparation.dataset import Part
from densefit.support.arrays import Array, map_arrays, slices, take_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_KEPT_NUMBERS = 30_000_000


class Staged(NamedTuple):
    """`features.dense(rows[places])` are the part's dense features."""

    rows: Array
    places: np.ndarray
    features: Features
    sparse: "csr_array | None"

    @classmethod
    def of(cls, part: Part, features: Features, engine: Engine, is_fixed: bool = True) -> Self:
        """Unless the rows are `fixed`, they may still be altered on their way to the network."""
        rows, index = numbers_of(part.rows), part.index
        sparse = features.sparse(part.rows[index]) if features.embeddings else None
        is_worthwhile = (
            features.is_worth_keeping and len(part) * features.width <= _MOST_KEPT_NUMBERS
        )
        # Rounded before they are centred, small steps on a large offset would be lost.
        would_round = rows.dtype == np.float64 and not engine.has_float64
        if is_fixed and (is_worthwhile or would_round):
            kept = np.empty((len(part), features.width), np.float32)
            for piece in slices(len(part), 100_000 // features.width + 1):
                kept[piece] = features.dense(take_rows(rows, index[piece]))
            ones = np.ones(features.width, np.float32)
            rows, index, features = kept, np.arange(len(part)), Standardised(0 * ones, ones)
        return cls(engine.put(rows), index, map_arrays(engine.put, features), sparse)
