"""Blocks, of which a network is a list.

A block is an immutable description, such as "64 ReLU units with dropout". It says what parameters
it needs (`shape`), and what it computes (`forward` or `layers`). The parameters themselves belong
to the network, in one flat vector.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densefit.net import layers
from densefit.net.activations import ActivationFunction
from densefit.net.embeddings import Embeddings
from densefit.net.layers import Backward, Layer, Mode, Parameter
from densefit.net.tiles import TiledLinear, full_matrix
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError


class Shape(NamedTuple):
    """How many outputs a block has, and how many parameters of each kind it needs.

    Weights start from the initialiser, biases at 0 and gains at 1. Weight decay and the L2 penalty
    apply only to weights and embeddings.
    """

    outputs: int
    weights: tuple[int, int] = (0, 0)  # A row for each unit.
    biases: int = 0
    gains: int = 0
    embeddings: int = 0  # The number of sparse inputs. Each has a row of `outputs` weights.


class Owned(NamedTuple):
    """A block's views into the network's flat parameters and gradient."""

    inputs: int
    weights: Parameter
    biases: Parameter
    gains: Parameter
    table: Parameter  # The embeddings.
    statistics: Array  # Two rows, with a number for each output. They are stored, but not learnt.


class Block:
    """Subclass this for a custom layer: write `forward`, and `shape` if it has parameters."""

    @property
    def name(self) -> str:
        """What messages and model files call a custom block."""
        return type(self).__name__

    def shape(self, inputs: int) -> Shape:
        """The outputs and parameters for so many inputs. By default there are no parameters."""
        return Shape(outputs=inputs)

    def initialise(self, owned: Owned, random: np.random.Generator) -> None:
        """Change the usual starting values in place, if the block needs others."""

    def shrink(self, owned: Owned, rate: float) -> None:
        """Apply any regularisation of the block's own, after each of the optimiser's steps."""

    def forward(self, inputs: Array, owned: Owned, mode: Mode) -> tuple[Array, Backward]:
        """Return the outputs and the `backward` function, as the layers in `layers.py` do."""
        raise NotImplementedError

    def layers(self, owned: Owned) -> list[Layer]:
        """A block that is made of several layers overrides this instead of `forward`."""
        return [_BlockLayer(self, owned)]

    def weight_matrix(self, owned: Owned) -> np.ndarray:
        """The weights as a full matrix, with a row for each unit and a column for each input."""
        return owned.weights.value


@dataclass(frozen=True, eq=False)
class Dense(Block):
    """A fully connected layer.

        y = dropout(activation(batch_norm(x @ W.T) + b))

    Dropout, the activation and batch normalisation are each optional.
    """

    units: int
    activation: ActivationFunction | None = None
    batch_norm: bool = False
    dropout: float = 0.0
    sources: np.ndarray | None = None  # For each tile, the inputs that it reads; see `tiles.py`.
    embeddings: int = 0  # The number of sparse inputs; see `embeddings.py`.

    def __post_init__(self) -> None:
        if not isinstance(self.activation, ActivationFunction | None):
            raise DensefitError(
                f"a block's activation is an object such as Relu(), and not {self.activation!r}"
            )

    @property
    def tile_count(self) -> int:
        """A block without tiles counts as one tile."""
        return 1 if self.sources is None else len(self.sources)

    def shape(self, inputs: int) -> Shape:
        fan_in = inputs if self.sources is None else self.sources.shape[1]
        return Shape(
            outputs=self.units,
            weights=(self.units, fan_in),
            biases=self.units,
            gains=self.units if self.batch_norm else 0,
            embeddings=self.embeddings,
        )

    def layers(self, owned: Owned) -> list[Layer]:
        sums: Layer = layers.Linear(owned.weights)
        if self.sources is not None:
            sums = TiledLinear(owned.weights, self.sources, owned.inputs)
        if self.embeddings:
            sums = Embeddings(sums, owned.table)
        stack = [sums]
        if self.batch_norm:
            stack.append(layers.BatchNorm(owned.gains, *owned.statistics))
        stack.append(layers.Bias(owned.biases))
        if self.activation:
            stack.append(layers.Activation(self.activation))
        if self.dropout:
            stack.append(layers.Dropout(self.dropout))
        return stack

    def weight_matrix(self, owned: Owned) -> np.ndarray:
        """A tiled block's zeros are put back, and embeddings become the last columns."""
        weights, table = owned.weights.value, owned.table.value
        if self.sources is not None:
            return full_matrix(weights, self.sources, owned.inputs)
        return np.hstack([weights, table.T]) if len(table) else weights


class _BlockLayer(NamedTuple):
    """A block together with its parameters, which makes it a layer."""

    block: Block
    owned: Owned

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        return self.block.forward(inputs, self.owned, mode)
