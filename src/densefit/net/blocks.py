"""A network is a list of blocks. A block says what numbers it owns, and which layers use them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.net import layers
from densefit.net.activations import ActivationFunction
from densefit.net.embeddings import Embeddings
from densefit.net.layers import Backward, Layer, Mode, Parameter
from densefit.net.tiles import TiledLinear
from densefit.support.arrays import Array


class Shape(NamedTuple):
    """Weights start from the initialiser, biases at 0 and gains at 1. Only weights decay."""

    outputs: int
    weights: tuple[int, int] = (0, 0)  # A row for each unit.
    biases: int = 0
    gains: int = 0
    embeddings: int = 0  # Rows of `outputs` further weights, one for each sparse input.


class Owned(NamedTuple):
    """A block's views into the network's flat vectors."""

    inputs: int
    weights: Parameter
    biases: Parameter
    gains: Parameter
    table: Parameter
    statistics: Array  # Two rows, with a number for each output. They are stored, but not learnt.


class Block:
    """Subclass this for a layer of your own: write `forward`, and `shape` if it has parameters."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def shape(self, inputs: int) -> Shape:
        return Shape(outputs=inputs)

    def forward(self, inputs: Array, owned: Owned, mode: Mode) -> tuple[Array, Backward]:
        """As a layer's `forward`."""
        raise NotImplementedError

    def layers(self, owned: Owned) -> list[Layer]:
        return [_Bound(self, owned)]


@dataclass(frozen=True, eq=False)
class Dense(Block):
    """Weighted sums, then any normalisation, a bias, any activation and any dropout."""

    units: int
    activation: ActivationFunction | None = None
    batch_norm: bool = False
    dropout: float = 0.0
    sources: np.ndarray | None = None  # For each tile, the inputs that it reads.
    embeddings: int = 0

    def shape(self, inputs: int) -> Shape:
        fan_in = inputs if self.sources is None else self.sources.shape[1]
        units = self.units
        return Shape(units, (units, fan_in), units, units * self.batch_norm, self.embeddings)

    def layers(self, owned: Owned) -> list[Layer]:
        sums: Layer = layers.Linear(owned.weights)
        if self.sources is not None:
            sums = TiledLinear(owned.weights, self.sources, owned.inputs)
        stack = [Embeddings(sums, owned.table) if self.embeddings else sums]
        if self.batch_norm:
            stack.append(layers.BatchNorm(owned.gains, *owned.statistics))
        stack.append(layers.Bias(owned.biases))
        if self.activation:
            stack.append(layers.Activation(self.activation))
        if self.dropout:
            stack.append(layers.Dropout(self.dropout))
        return stack


class _Bound(NamedTuple):
    block: Block
    owned: Owned

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        return self.block.forward(inputs, self.owned, mode)
