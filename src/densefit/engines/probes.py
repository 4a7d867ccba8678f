"""Small sample problems. An engine times a few steps on one, to plan a time budget."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from densefit.net import ACTIVATIONS, Architecture, Dense, Gated, Network
from densefit.net.tiles import grid_positions, wire_tiles

if TYPE_CHECKING:
    from scipy.sparse import csr_array

STEPS = 4
BATCH_SIZE = 96


class Probe(NamedTuple):
    network: Network
    dense: np.ndarray
    sparse: "csr_array | None" = None


def image_probe() -> Probe:
    sizes = 576, 1152, 576, 10
    sources = wire_tiles(grid_positions(24, 24), sizes[1:3], (6, 3), (48, 288))
    network = Network.create(sizes, dtype=np.float32, batch_norm=True, sources=sources)
    return Probe(network, _random_inputs(sizes[0]))


def table_probe() -> Probe:
    """A network like the portfolio's first, for ten binned columns."""
    from scipy.sparse import csr_array

    relu = ACTIVATIONS["relu"]
    knots = (13,) * 10
    blocks = [Gated(64, relu, knots=knots, factor_decay=0.3), Dense(64, relu), Dense(10)]
    network = Network.create(Architecture(len(knots), blocks), dtype=np.float32)
    # A binned column uses two of its knots in each row.
    sparse = csr_array(_random_inputs(sum(knots)) < 2 / knots[0], dtype=np.float32)
    return Probe(network, _random_inputs(len(knots)), sparse)


def _random_inputs(width: int) -> np.ndarray:
    return np.random.default_rng(0).random((width, STEPS * BATCH_SIZE), np.float32).T
