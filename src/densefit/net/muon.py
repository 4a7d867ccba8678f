"""The Muon optimiser, which treats a layer's weights as a matrix and not as separate numbers."""

from dataclasses import dataclass

import numpy as np

from densefit.net.architecture import Architecture
from densefit.net.blocks import Block, Dense
from densefit.net.network import Network
from densefit.net.optimisers import AdamW, Coefficients
from densefit.support.arrays import Array, namespace

NEWTON_SCHULZ_STEPS = 3
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # From Jordan et al. 2024.
MUON_STEP_SIZE = 0.6  # A step's root mean square at a rate of 1: about twice that of AdamW.
TINY_SQUARE = 1e-24


@dataclass(frozen=True)
class Muon(AdamW):
    """AdamW, except that hidden weights move along their orthogonalised momentum.

    Orthogonalisation makes all directions of a matrix learn at one pace (Jordan et al. 2024). It
    applies to each tile, and to each untiled layer between two hidden layers. Its cost grows with
    the units, so a tile or a layer of more than `most_units` uses AdamW.
    """

    most_units: int = 32
    matrix_decay: float | None = None  # For the orthogonalised weights; `weight_decay` if None.

    def orthogonalises(self, block: Block, is_first: bool) -> bool:
        """Whether this block's weights take Muon's step, and not AdamW's."""
        if not isinstance(block, Dense):
            return False
        is_tiled = block.sources is not None
        is_between_hidden_layers = block.activation is not None and not is_first
        if not (is_tiled or is_between_hidden_layers):
            return False
        return block.units <= self.most_units * block.tile_count

    def update(self, network: Network, state: Array, rate: float, step: int) -> None:
        xp = namespace(state)
        matrices = self._matrices(network.architecture)
        # AdamW's step moves every parameter, so Muon's starts from copies that are taken before it.
        kept = 1 - rate * self._matrix_decay
        decayed = [network.parameters[part] * kept for part, _ in matrices]
        super().update(network, state, rate, step)
        mean = state[0]
        for (part, dimensions), weights in zip(matrices, decayed):
            nesterov = self.momentum * mean[part] + (1 - self.momentum) * network.gradient[part]
            tiles = orthogonalised(xp.reshape(nesterov, dimensions))
            size = MUON_STEP_SIZE * max(tiles.shape[1:]) ** 0.5
            network.parameters[part] = weights - rate * size * xp.reshape(tiles, (-1,))

    def coefficients(self, rates: np.ndarray, steps: np.ndarray) -> Coefficients:
        return *super().coefficients(rates, steps), 1 - rates * self._matrix_decay

    @property
    def _matrix_decay(self) -> float:
        return self.weight_decay if self.matrix_decay is None else self.matrix_decay

    def _matrices(self, architecture: Architecture) -> list[tuple[slice, tuple[int, int, int]]]:
        """Where each orthogonalised block's weights lie, and their shape as a stack of tiles."""
        matrices = []
        for index, block in enumerate(architecture.blocks):
            if isinstance(block, Dense) and self.orthogonalises(block, is_first=index == 0):
                _, fan_in = architecture.shapes[index].weights
                dimensions = block.tile_count, -1, fan_in
                matrices.append((architecture.placements[index].weights, dimensions))
        return matrices


def orthogonalised(tiles: Array) -> Array:
    """Bring each matrix's singular values near 1, by Newton-Schulz iterations."""
    squares = namespace(tiles).sum(tiles**2, axis=(1, 2), keepdims=True)
    tiles = tiles / (squares + TINY_SQUARE) ** 0.5
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = tiles @ tiles.mT
        tiles = a * tiles + (b * gram + c * gram @ gram) @ tiles
    return tiles
