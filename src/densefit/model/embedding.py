"""A row's learnt representation: the activations of a network's last hidden layer.

Each network of an ensemble has units of its own, which cannot be averaged with another's. So the
embedding comes from one network: the one with the most weight among those with a hidden layer.
"""

from collections.abc import Sequence

import numpy as np

from densefit.features.encoded import Encoded
from densefit.features.images.views import View
from densefit.model.member import Member, pieces
from densefit.support.thread_pool import open_thread_pool


def embed(members: Sequence[Member], rows: Encoded, views: Sequence[View]) -> np.ndarray:
    """A row of float32 for each row. For images it is the mean over the test-time augmentations."""
    member = max(members, key=lambda member: (_has_hidden_layer(member), member.weight))
    represent = _last_hidden_layer if _has_hidden_layer(member) else _weighted_inputs

    def embed_piece(piece: slice) -> np.ndarray:
        some_rows = rows.with_cells(rows.cells(piece))
        return np.mean([represent(member, view.of(some_rows)) for view in views], axis=0)

    widest = max(rows.width, *member.network.architecture.sizes)
    with open_thread_pool() as pool:
        return np.concatenate(pool.map(embed_piece, pieces(len(rows), widest)), dtype=np.float32)


def _has_hidden_layer(member: Member) -> bool:
    return len(member.network.architecture.blocks) > 1


def _last_hidden_layer(member: Member, rows: Encoded) -> np.ndarray:
    network = member.network_with_layers
    output_layers = network.architecture.blocks[-1].layers(network.owned[-1])
    return member.forward(member.features(rows), slice(-len(output_layers)))


def _weighted_inputs(member: Member, rows: Encoded) -> np.ndarray:
    """A linear model has no hidden layer. What it has learnt is how much each feature matters."""
    importances = np.linalg.norm(member.network_with_layers.weights[0].value, axis=0)
    return np.hstack([member.features.dense(rows.cells()) * importances, member.outputs(rows)])
