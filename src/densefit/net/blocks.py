"""Blocks, of which a network is a list.

A block is an immutable description, such as "64 ReLU units with dropout". It says what parameters
it needs (`shape`), what it computes (`forward` or `layers`), and how it simplifies once training is
over (`fold`). The parameters themselves belong to the network, in one flat vector.

The class alone is enough to train on the reference engine. The fused engine also needs an emitter
in `engines/fused/blocks.py`, and ONNX export needs a rule in `model/export/`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from densefit.net import layers
from densefit.net.activations import ActivationFunction
from densefit.net.embeddings import Embeddings
from densefit.net.layers import Backward, Layer, Mode, Parameter
from densefit.net.tiles import TiledLinear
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


class Trained(NamedTuple):
    """A block with the values of its parameters, as prediction and export use it."""

    block: "Block"
    weights: np.ndarray
    biases: np.ndarray
    gains: np.ndarray
    table: np.ndarray
    statistics: np.ndarray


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

    def bound(self, lows: Owned, highs: Owned, no_less: np.ndarray, no_more: np.ndarray) -> None:
        """Set the bounds on the parameters that keep some weights no less, or no more, than zero.

        Both masks have a row for each unit and a column for each dense input; see `monotone.py`.
        """
        raise DensefitError(f"the block {self.name} cannot be made monotone")

    def shrink(self, owned: Owned, rate: float) -> None:
        """Apply any regularisation of the block's own, after each of the optimiser's steps."""

    def forward(self, inputs: Array, owned: Owned, mode: Mode) -> tuple[Array, Backward]:
        """Return the outputs and the `backward` function, as the layers in `layers.py` do."""
        raise NotImplementedError

    def layers(self, owned: Owned) -> list[Layer]:
        """A block that is made of several layers overrides this instead of `forward`."""
        return [_BlockLayer(self, owned)]

    def fold(self, trained: Trained, following: list[Trained]) -> list[Trained]:
        """Return blocks that predict the same as this one and those after it, with less work.

        The `following` blocks are already folded. A block may simplify itself, or multiply itself
        into the next one and drop out of the list. It must not change any array in place. If it
        changes its own values, it must return a new block object with them, because
        `Network.folded` takes a list of the same objects to mean that nothing changed.
        """
        return [trained, *following]

    def weight_matrix(self, owned: Owned) -> np.ndarray:
        """The weights as a full matrix, with a row for each unit and a column for each input."""
        return owned.weights.value


BlockClass = TypeVar("BlockClass", bound=type[Block])
STORED_KINDS: dict[type[Block], str] = {}


def stored_as(kind: str) -> Callable[[BlockClass], BlockClass]:
    """Let model files hold this dataclass under the name `kind`, so that it loads without code.

    Its fields are stored. Each is a number, a boolean, a string, None or an array, except that one
    called `activation` holds an activation. A subclass is not covered, and counts as custom.
    """

    def register(block_class: BlockClass) -> BlockClass:
        STORED_KINDS[block_class] = kind
        return block_class

    return register


@stored_as("dense")
@dataclass(frozen=True, eq=False)
class Dense(Block):
    """A fully connected layer: dropout(activation(batch_norm(x @ W.T) + b)).

    Dropout, the activation and batch normalisation are each optional.
    """

    units: int
    activation: ActivationFunction | None = None
    batch_norm: bool = False
    dropout: float = 0.0
    sources: np.ndarray | None = None  # For each tile, the inputs that it reads; see `tiles.py`.
    embeddings: int = 0  # The number of sparse inputs; see `embeddings.py`.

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

    def bound(self, lows: Owned, highs: Owned, no_less: np.ndarray, no_more: np.ndarray) -> None:
        if type(self) is not Dense or self.sources is not None:
            super().bound(lows, highs, no_less, no_more)
        lows.weights.value[no_less] = 0
        highs.weights.value[no_more] = 0
        lows.gains.value[...] = 0  # A negative gain would turn a unit's direction round.

    def fold(self, trained: Trained, following: list[Trained]) -> list[Trained]:
        """In prediction, batch normalisation is a fixed scale and shift, which W and b absorb."""
        # A subclass may use its gains for something else.
        if not self.batch_norm or type(self) is not Dense:
            return [trained, *following]
        mean, variance = trained.statistics
        scale, shift = layers.batch_norm_as_affine(trained.gains, trained.biases, mean, variance)
        folded = trained._replace(
            block=replace(self, batch_norm=False),
            weights=trained.weights * scale[:, None],
            biases=shift,
            gains=trained.gains[:0],
            table=trained.table * scale,
        )
        return [folded, *following]

    def weight_matrix(self, owned: Owned) -> np.ndarray:
        """A tiled block's zeros are put back, and embeddings become the last columns."""
        weights, table = owned.weights.value, owned.table.value
        if self.sources is None:
            return np.hstack([weights, table.T]) if len(table) else weights
        matrix = np.zeros((len(weights), owned.inputs), weights.dtype)
        columns = np.repeat(self.sources, len(weights) // len(self.sources), axis=0)
        np.put_along_axis(matrix, columns, weights, axis=1)
        return matrix


class _BlockLayer(NamedTuple):
    """A block together with its parameters, which makes it a layer."""

    block: Block
    owned: Owned

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        return self.block.forward(inputs, self.owned, mode)
