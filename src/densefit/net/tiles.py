"""The spatial prior: a weight matrix whose blocks of zeros are skipped.

A layer's units are grouped into tiles on a grid over the image, and each tile reads only the
inputs nearest to it. Every unit has its own weights; nothing is shared.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.net.layers import NO_GRADIENT, Backward, Mode, Parameter
from densefit.support.arrays import Array, namespace


@dataclass
class TiledLinear:
    """`Linear` for each tile t, on its own window of the inputs: y[t] = x[sources[t]] @ W[t].T"""

    weights: Parameter  # A row for each unit, tile after tile.
    sources: np.ndarray  # For each tile, the inputs that it reads.
    input_count: int

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        xp = namespace(inputs)
        tiles, fan_in = self.sources.shape
        rows = inputs.shape[0]
        weights = xp.reshape(self.weights.value, (tiles, -1, fan_in))
        windows = xp.reshape(inputs.T[self._sources], (tiles, fan_in, rows))

        def backward(gradient: Array) -> Array:
            gradient = xp.reshape(gradient.T, (tiles, -1, rows))
            self.weights.gradient[...] = xp.reshape(gradient @ windows.mT, (-1, fan_in))
            if not mode.needs_input_gradient:
                return NO_GRADIENT
            window_gradients = xp.reshape(weights.mT @ gradient, (-1, rows))
            padded = xp.concat([window_gradients, xp.zeros_like(window_gradients[:1])])
            return xp.sum(padded[self._readers], axis=1).T

        return xp.reshape(weights @ windows, (-1, rows)).T, backward

    @cached_property
    def _readers(self) -> Array:
        """For each input, its places in the windows, padded with the place past the end.

        Summing over these does the work of a scatter, which the array API lacks.
        """
        sources = self.sources.ravel()
        counts = np.bincount(sources, minlength=self.input_count)
        readers = np.full((self.input_count, counts.max()), len(sources))
        is_filled = np.arange(counts.max()) < counts[:, None]
        readers[is_filled] = np.argsort(sources, kind="stable")
        return self._on_device(readers)

    @cached_property
    def _sources(self) -> Array:
        return self._on_device(self.sources)

    def _on_device(self, indices: np.ndarray) -> Array:
        return namespace(self.weights.value).asarray(indices, device=self.weights.value.device)


def full_matrix(weights: np.ndarray, sources: np.ndarray, input_count: int) -> np.ndarray:
    """A tiled layer's weights with the zeros put back, so that each input has a column."""
    matrix = np.zeros((len(weights), input_count), weights.dtype)
    columns = np.repeat(sources, len(weights) // len(sources), axis=0)
    np.put_along_axis(matrix, columns, weights, axis=1)
    return matrix


def grid_positions(height: int, width: int) -> np.ndarray:
    """The centres of a grid's cells in the unit square, row by row."""
    cells = np.indices((height, width)).reshape(2, -1).T
    return (cells + 0.5) / (height, width)


def wire_tiles(
    positions: np.ndarray, hidden: Sequence[int], grids: Sequence[int], fan_ins: Sequence[int]
) -> tuple[np.ndarray, ...]:
    """Choose the sources of each tiled layer, given where the network's inputs lie."""
    wiring = []
    jitter = np.random.default_rng(0)
    for units, grid, fan_in in zip(hidden, grids, fan_ins):
        centres = grid_positions(grid, grid)
        distances = np.linalg.norm(centres[:, None] - positions, axis=2)
        nearest = np.argsort(distances, kind="stable")[:, :fan_in]
        wiring.append(np.sort(nearest))
        positions = np.repeat(centres, units // grid**2, axis=0)
        # Ties would favour the top left neighbours of every tile.
        positions += jitter.uniform(-0.005, 0.005, positions.shape) / grid
    return tuple(wiring)
