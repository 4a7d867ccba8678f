"""Preparing rows that are read many times: in every epoch, or at every evaluation."""

import math
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from densefit.engines.engine import Engine, Inputs, SparseRows, mixed
from densefit.features.encoded import Encoded
from densefit.features.fitting import AnyFeatures
from densefit.features.images.views import View
from densefit.features.rows import Rows
from densefit.features.standard import Standardised
from densefit.model.member import Member, add_kernel_outputs
from densefit.net.network import Network, NetworkState
from densefit.support.arrays import map_arrays, slices, to_numpy

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_CACHED_NUMBERS = 30_000_000
_NUMBERS_AT_ONCE = 100_000
_FEWEST_ROWS_IN_BATCH = 16  # In smaller batches, the kernels are slower than NumPy on all the rows.


class Staged(NamedTuple):
    """Rows on the engine's device, with whichever features are worth computing once.

    Their dense features are `features.dense(encoded.cells(places))`. If those are cached, then
    `encoded` holds them and `features` is the identity.
    """

    encoded: Encoded
    places: np.ndarray
    features: AnyFeatures
    sparse: "csr_array | None"  # The sparse features, in the order of the rows.

    @classmethod
    def of(cls, rows: Rows, features: AnyFeatures, engine: Engine, may_cache: bool = True) -> Self:
        """Dense features may not be cached if the user's augmentation is to alter the rows."""
        sparse = None
        if features.embeddings:
            sparse = engine.sparse_features(features, rows.encoded[rows.index])
        array = rows.encoded.array
        places = rows.index
        if may_cache and _should_cache(rows, features, engine):
            array = _dense_features(rows, features)
            places = np.arange(len(rows))
            features = Standardised.identity(features.width)
        return cls(Encoded(engine.put(array)), places, map_arrays(engine.put, features), sparse)


class ValidationRows:
    """Rows that one engine's network is run on many times, with other weights each time."""

    def __init__(self, rows: Rows, features: AnyFeatures, engine: Engine) -> None:
        self._engine = engine
        self._staged = Staged.of(rows, features, engine)
        self._batches = math.ceil(len(rows) / engine.rule.batch_size)
        self._deferred = self._deferred_inputs()

    def outputs(self, state: NetworkState, views: tuple[View, ...]) -> np.ndarray:
        """The network's outputs with these weights, by the quickest means."""
        engine = self._engine
        rows, places, features, sparse = self._staged
        if self._deferred is not None:
            return engine.forward_pass(state, self._deferred, self._batches)[: len(places)]
        if rows.images is not None:
            predictor = engine.kernel_predictor(features, Network(state))
            if predictor:
                outputs = np.zeros((len(places), state.architecture.sizes[-1]))
                add_kernel_outputs([(predictor, 1.0)], rows, places, views, outputs, engine.pool)
                return outputs
        outputs = Member(features, state).outputs_in_pieces(
            rows, engine.put(places), engine.pool, views, engine.piece_size, sparse
        )
        return to_numpy(outputs)

    def _deferred_inputs(self) -> Inputs | None:
        """A stand-in for a table's features, in which the last row fills up the last batch."""
        rows, places, features, sparse = self._staged
        batch_size = self._engine.rule.batch_size
        if rows.images is not None or batch_size < _FEWEST_ROWS_IN_BATCH:
            return None
        order = np.minimum(np.arange(self._batches * batch_size), len(places) - 1)
        dense = self._engine.deferred_inputs(features, rows.array, places[order], None)
        if dense is None or sparse is None:
            return dense
        return mixed(dense, SparseRows(sparse, order))


def _should_cache(rows: Rows, features: AnyFeatures, engine: Engine) -> bool:
    # A device without float64 would round the values before they are centred, which loses small
    # differences between large values, such as timestamps.
    if rows.encoded.array.dtype == np.float64 and not engine.has_float64:
        return True
    return features.is_worth_keeping and len(rows) * features.width <= _MOST_CACHED_NUMBERS


def _dense_features(rows: Rows, features: AnyFeatures) -> np.ndarray:
    dense = np.empty((len(rows), features.width), np.float32)
    for piece in slices(len(rows), _NUMBERS_AT_ONCE // features.width + 1):
        dense[piece] = features.dense(rows.encoded.cells(rows.index[piece]))
    return dense
