"""Initialisers, which draw a layer's starting weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class LayerShape(NamedTuple):
    """What an initialiser is told about the layer whose weights it draws."""

    inputs: int
    units: int
    fan_in: int  # The inputs that one unit reads: all of them, unless the layer is tiled.
    is_output: bool


# Returns weights of shape (units, fan_in), or a pair of those and the biases.
Initialiser = Callable[
    [LayerShape, np.random.Generator], np.ndarray | tuple[np.ndarray, np.ndarray]
]


def he(layer: LayerShape, random: np.random.Generator) -> np.ndarray:
    """Variance 2 / fan-in, which keeps the signal's size through ReLU layers."""
    return _normal(layer, random, variance=2 / layer.fan_in)


def quiet(layer: LayerShape, random: np.random.Generator) -> np.ndarray:
    """As `he`, with an output layer a tenth as large, so that the first answers are not noise."""
    return he(layer, random) * (0.1 if layer.is_output else 1)


def glorot(layer: LayerShape, random: np.random.Generator) -> np.ndarray:
    """Variance 2 / (fan-in + fan-out), which suits tanh and sigmoid layers."""
    return _normal(layer, random, variance=2 / (layer.fan_in + layer.units))


def zero(layer: LayerShape, random: np.random.Generator) -> np.ndarray:
    return np.zeros((layer.units, layer.fan_in))


def _normal(layer: LayerShape, random: np.random.Generator, variance: float) -> np.ndarray:
    return random.standard_normal((layer.units, layer.fan_in), np.float32) * variance**0.5


INITIALISERS: dict[str, Initialiser] = {"he": he, "quiet": quiet, "glorot": glorot, "zero": zero}
