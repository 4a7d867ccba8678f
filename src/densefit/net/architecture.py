"""The shape of a network, and where each layer's numbers lie in its flat vectors."""

from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from densefit.net.activations import ActivationName
from densefit.support.errors import DensefitError


class LayerShape(NamedTuple):
    inputs: int
    units: int
    fan_in: int  # The inputs that one unit reads: all of them, unless the layer is tiled.
    is_output: bool


class Placement(NamedTuple):
    weights: slice
    biases: slice
    gains: slice  # Empty without batch normalisation.
    units: slice  # Among the units of all layers; also indexes the running statistics.


class Architecture(msgspec.Struct, frozen=True):
    sizes: tuple[int, ...]  # Inputs, each hidden layer, outputs.
    activation: ActivationName = "relu"
    batch_norm: bool = False
    dropout: tuple[float, ...] = ()  # The share dropped after each hidden layer, first to last.
    sources: tuple[np.ndarray, ...] = ()  # For the first layers, if they are tiled.

    def __post_init__(self) -> None:
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            raise DensefitError(f"sizes must be two or more positive numbers, not {self.sizes}")
        if self.dropout and len(self.dropout) != len(self.sizes) - 2:
            raise DensefitError("dropout needs one rate for each hidden layer")

    @property
    def shapes(self) -> list[LayerShape]:
        fan_ins = [sources.shape[1] for sources in self.sources]
        fan_ins += self.sizes[len(fan_ins) : -1]
        return [
            LayerShape(self.sizes[index], units, fan_ins[index], index == len(fan_ins) - 1)
            for index, units in enumerate(self.sizes[1:])
        ]

    @property
    def placements(self) -> list[Placement]:
        """All weights come first, so that decay and the penalty apply to one slice."""
        shapes = self.shapes
        weights = _runs([shape.units * shape.fan_in for shape in shapes], 0)
        biases = _runs([shape.units for shape in shapes], weights[-1].stop)
        gain_counts = [shape.units * (self.batch_norm and not shape.is_output) for shape in shapes]
        gains = _runs(gain_counts, biases[-1].stop)
        units = _runs([shape.units for shape in shapes], 0)
        return [Placement(*runs) for runs in zip(weights, biases, gains, units)]

    @property
    def weight_count(self) -> int:
        return self.placements[-1].weights.stop

    @property
    def parameter_count(self) -> int:
        return self.placements[-1].gains.stop

    @property
    def unit_count(self) -> int:
        return sum(self.sizes[1:])

    def dropout_after(self, layer: int) -> float:
        return self.dropout[layer] if layer < len(self.dropout) else 0.0


def _runs(lengths: list[int], start: int) -> list[slice]:
    edges = list(accumulate(lengths, initial=start))
    return [slice(*pair) for pair in zip(edges, edges[1:])]  # noqa: RUF007
