"""Activation functions, each above its derivative."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from densefit.support.arrays import Array, namespace

ActivationName = Literal["relu", "sigmoid", "tanh", "gelu"]

GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


def relu(x: Array) -> Array:
    return x.clip(0, None)


def relu_slope(x: Array) -> Array:
    return namespace(x).astype(x > 0, x.dtype)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), in a form that cannot overflow."""
    return 0.5 + 0.5 * tanh(x / 2)


def sigmoid_slope(x: Array) -> Array:
    y = sigmoid(x)
    return y * (1 - y)


def tanh(x: Array) -> Array:
    return namespace(x).tanh(x)


def tanh_slope(x: Array) -> Array:
    return 1 - tanh(x) ** 2


def gelu(x: Array) -> Array:
    """The tanh form of Hendrycks and Gimpel's GELU."""
    return x * (1 + tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))) / 2


def gelu_slope(x: Array) -> Array:
    gate = tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))
    return (1 + gate + x * (1 - gate**2) * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)) / 2


class Curve(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]


ACTIVATIONS: dict[ActivationName, Curve] = {
    "relu": Curve(relu, relu_slope),
    "sigmoid": Curve(sigmoid, sigmoid_slope),
    "tanh": Curve(tanh, tanh_slope),
    "gelu": Curve(gelu, gelu_slope),
}
