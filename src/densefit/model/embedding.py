"""A row's learnt representation: the activations of a network's last hidden layer.

Each network of an ensemble has units of its own, which cannot be averaged with another's. So the
embedding comes from one network: the one with the most weight among those with a hidden layer.
"""

import numpy as np

from densefit.features.encoded import Encoded
from densefit.model.ensemble_scoring import Ensemble
from densefit.model.scorer import Scorer, pieces
from densefit.support.arrays import Array
from densefit.support.thread_pool import open_thread_pool


def embed(ensemble: Ensemble, rows: Encoded, views: int | None) -> np.ndarray:
    """A row of float32 for each row. For images it is the mean over the test-time augmentations."""
    depths = np.array([len(each.network.architecture.blocks) for each in ensemble.scorers])
    scorer = ensemble.scorers[np.argmax(ensemble.shares + (depths > 1))]
    represent = _last_hidden_layer if depths.max() > 1 else _weighted_inputs

    def embed_piece(piece: slice) -> np.ndarray:
        some = rows.with_cells(rows.cells(piece))
        return np.mean([represent(scorer, view.of(some)) for view in ensemble.views(views)], axis=0)

    runs = pieces(len(rows), max(rows.width, *scorer.network.architecture.sizes))
    with open_thread_pool() as pool:
        return np.concatenate(pool.map(embed_piece, runs), dtype=np.float32)


def _last_hidden_layer(scorer: Scorer, rows: Encoded) -> Array:
    network = scorer.network
    output_layers = network.architecture.blocks[-1].layers(network.owned[-1])
    return scorer.forward(scorer.features(rows), slice(-len(output_layers)))


def _weighted_inputs(scorer: Scorer, rows: Encoded) -> Array:
    """A linear model has no hidden layer. What it has learnt is how much each feature matters."""
    importances = np.linalg.norm(scorer.network.weights[0].value, axis=0)
    return np.hstack([scorer.features.dense(rows.cells()) * importances, scorer(rows)])
