"""A network's list of blocks, and where each block's parameters lie in the flat vector.

The vector holds all weights, then all embeddings, then all biases, then all gains.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, zip_longest
from typing import NamedTuple, Self, TypedDict

import numpy as np

from densefit.net.activations import ACTIVATIONS, ActivationFunction
from densefit.net.blocks import Block, Dense, Shape
from densefit.support.errors import DensefitError


class Placement(NamedTuple):
    """One block's slices of the flat parameters, and of the gradient."""

    weights: slice
    table: slice
    biases: slice
    gains: slice
    units: slice  # Among the outputs of all blocks; also indexes the running statistics.


class DenseOptions(TypedDict, total=False):
    """The keywords of `Architecture.dense`."""

    activation: str | ActivationFunction | Sequence[str | ActivationFunction]
    batch_norm: bool
    dropout: float | Sequence[float]
    sources: Sequence[np.ndarray]
    embeddings: int


class Architecture:
    """A network's blocks in order, and where each one's parameters lie in the flat vector.

    Args:
        inputs: The number of dense inputs.
        blocks: The hidden blocks, and then the output layer.
    """

    def __init__(self, inputs: int, blocks: Sequence[Block]) -> None:
        self.blocks = tuple(blocks)
        self.sizes: tuple[int, ...] = (inputs,)  # Inputs, then each block's outputs.
        self.shapes: list[Shape] = []
        for block in blocks:
            self.shapes.append(block.shape(self.sizes[-1]))
            self.sizes += (self.shapes[-1].outputs,)
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            raise DensefitError(f"sizes must be two or more positive numbers, not {self.sizes}")
        # All weights come first, so that decay and the penalty apply to one slice.
        weights = _consecutive_slices((math.prod(shape.weights) for shape in self.shapes), 0)
        tables = _consecutive_slices(
            (shape.embeddings * shape.outputs for shape in self.shapes), weights[-1].stop
        )
        biases = _consecutive_slices((shape.biases for shape in self.shapes), tables[-1].stop)
        gains = _consecutive_slices((shape.gains for shape in self.shapes), biases[-1].stop)
        units = _consecutive_slices(self.sizes[1:], 0)
        self.placements = [
            Placement(*slices) for slices in zip(weights, tables, biases, gains, units)
        ]

    @classmethod
    def dense(
        cls,
        sizes: Sequence[int],
        activation: str | ActivationFunction | Sequence[str | ActivationFunction] = "relu",
        batch_norm: bool = False,
        dropout: float | Sequence[float] = 0.0,
        sources: Sequence[np.ndarray] = (),
        embeddings: int = 0,
    ) -> Self:
        """Dense blocks of these sizes, which start with the inputs and end with the outputs.

        `activation` and `dropout` are one for all hidden layers, or one for each. `sources` makes
        the first few layers tiled, and `embeddings` gives the first layer that many sparse inputs.
        """
        hidden = sizes[1:-1]
        if isinstance(dropout, int | float):
            dropout = [dropout] * len(hidden)
        if dropout and len(dropout) != len(hidden):
            raise DensefitError("dropout needs one rate for each hidden layer")
        if isinstance(activation, str) or not isinstance(activation, Sequence):
            activation = [activation] * len(hidden)
        functions = [_activation_function(given) for given in activation]
        blocks = [
            Dense(units, function, batch_norm, rate or 0.0, tiles)
            for units, function, rate, tiles in zip_longest(hidden, functions, dropout, sources)
        ]
        if len(sizes) > 1:  # Otherwise there are no blocks, which the constructor refuses.
            blocks.append(Dense(sizes[-1]))
            blocks[0] = replace(blocks[0], embeddings=embeddings)
        return cls(sizes[0], blocks)

    def __repr__(self) -> str:
        """The sizes from the inputs to the outputs, such as `4 -> 16 (relu) -> 3`."""
        stages = [str(self.sizes[0])]
        for block, units in zip(self.blocks, self.sizes[1:]):
            details = ", ".join(_details(block))
            stages.append(f"{units} ({details})" if details else str(units))
        return " -> ".join(stages)

    @property
    def weights_per_row(self) -> int:
        """The number of weights that every example uses, which leaves out the embeddings."""
        return self.placements[-1].weights.stop

    @property
    def weight_count(self) -> int:
        """The number of weights and embeddings, which are the parameters that decay."""
        return self.placements[-1].table.stop

    @property
    def parameter_count(self) -> int:
        """The length of the flat vector."""
        return self.placements[-1].gains.stop

    @property
    def unit_count(self) -> int:
        """The number of outputs of all blocks together."""
        return sum(self.sizes[1:])


def _activation_function(given: str | ActivationFunction) -> ActivationFunction:
    if not isinstance(given, str):
        return given
    if given not in ACTIVATIONS:
        raise DensefitError(
            f"there is no activation {given!r}; choose from {', '.join(ACTIVATIONS)}, "
            "or subclass ActivationFunction"
        )
    return ACTIVATIONS[given]


def _details(block: Block) -> list[str]:
    """What a block does, apart from weighted sums."""
    if type(block) is not Dense:
        return [block.name]
    details = []
    if block.sources is not None:
        details.append(f"{block.tile_count} tiles")
    if block.embeddings:
        details.append(f"{block.embeddings} embeddings")
    if block.batch_norm:
        details.append("batch norm")
    if block.activation:
        details.append(block.activation.name)
    if block.dropout:
        details.append(f"dropout {block.dropout:g}")
    return details


def _consecutive_slices(lengths: Iterable[int], start: int) -> list[slice]:
    return [slice(*pair) for pair in pairwise(accumulate(lengths, initial=start))]
