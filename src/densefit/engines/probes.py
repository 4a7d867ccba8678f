"""Small sample problems. An engine times a few steps on one, to plan a time budget."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from densefit.net import ACTIVATIONS, Architecture, Dense, Gated, Network
from densefit.net.tiles import grid_positions, wire_tiles

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BATCH_SIZE = 96


class Probe(NamedTuple):
    network: Network
    dense: np.ndarray
    sparse: "csr_array | None" = None


def image_probe() -> Probe:
    sizes = 576, 1152, 576, 10
    sources = wire_tiles(grid_positions(24, 24), sizes[1:3], (6, 3), (48, 288))
    network = Network.create(sizes, dtype=np.float32, batch_norm=True, sources=sources)
    return Probe(network, _random_inputs(sizes[0], steps=4))


def table_probe() -> Probe:
    """A network like the portfolio's first, for ten binned columns."""
    from scipy.sparse import csr_array

    relu = ACTIVATIONS["relu"]
    knots = (13,) * 10
    blocks = [Gated(64, relu, knots=knots, factor_decay=0.3), Dense(64, relu), Dense(10)]
    network = Network.create(Architecture(len(knots), blocks), dtype=np.float32)
    dense = _random_inputs(len(knots), steps=12)
    # A binned column uses two neighbouring knots in each row.
    below = (12 * dense).astype(np.int32) + 13 * np.arange(len(knots), dtype=np.int32)
    indices = np.stack([below, below + 1], axis=-1).ravel()
    starts = np.arange(0, len(indices) + 1, 2 * len(knots), dtype=np.int32)
    shares = np.full(len(indices), 0.5, np.float32)
    return Probe(network, dense, csr_array((shares, indices, starts), (len(dense), sum(knots))))


def _random_inputs(width: int, steps: int) -> np.ndarray:
    return np.random.default_rng(0).random((steps * BATCH_SIZE, width), np.float32)
