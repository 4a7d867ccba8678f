"""Activation functions, each above its derivative."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from densefit.support.arrays import Array, namespace

GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


@dataclass(frozen=True)
class ActivationFunction:
    """The nonlinear function f of a hidden unit. Subclass it for a custom one."""

    @property
    def name(self) -> str:
        """What settings and model files call this function."""
        return type(self).__name__.lower()

    def value(self, x: Array) -> Array:
        """f(x), for each number in x."""
        raise NotImplementedError

    def slope(self, x: Array) -> Array:
        """The derivative f'(x), for each number in x."""
        raise NotImplementedError


class Relu(ActivationFunction):
    """f(x) = max(x, 0). Its slope is 1 where x > 0, and 0 elsewhere."""

    def value(self, x: Array) -> Array:
        return x.clip(0, None)

    def slope(self, x: Array) -> Array:
        return namespace(x).astype(x > 0, x.dtype)


class Sigmoid(ActivationFunction):
    """f(x) = 1 / (1 + exp(-x)). Its slope is f(x) (1 - f(x)), which is at most 1/4."""

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def slope(self, x: Array) -> Array:
        y = sigmoid(x)
        return y * (1 - y)


class Tanh(ActivationFunction):
    """f(x) = tanh(x). Its slope is 1 - f(x)^2."""

    def value(self, x: Array) -> Array:
        return namespace(x).tanh(x)

    def slope(self, x: Array) -> Array:
        return 1 - self.value(x) ** 2


class Gelu(ActivationFunction):
    """Hendrycks and Gimpel's f(x) = x P(Z < x) for a standard normal Z, approximated with tanh."""

    def value(self, x: Array) -> Array:
        return x * (1 + self._gate(x)) / 2

    def slope(self, x: Array) -> Array:
        gate = self._gate(x)
        return (1 + gate + x * (1 - gate**2) * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)) / 2

    def _gate(self, x: Array) -> Array:
        return namespace(x).tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))


class Silu(ActivationFunction):
    """f(x) = x sigmoid(x), which is a smooth ReLU."""

    def value(self, x: Array) -> Array:
        return x * sigmoid(x)

    def slope(self, x: Array) -> Array:
        gate = sigmoid(x)
        return gate * (1 + x * (1 - gate))


class Abs(ActivationFunction):
    """f(x) = |x|. A unit that detects an edge then responds whichever side is brighter."""

    def value(self, x: Array) -> Array:
        return abs(x)

    def slope(self, x: Array) -> Array:
        return namespace(x).sign(x)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), in a form that cannot overflow."""
    return 0.5 + 0.5 * namespace(x).tanh(x / 2)


ACTIVATIONS: dict[str, ActivationFunction] = {
    function.name: function for function in (Relu(), Sigmoid(), Tanh(), Gelu(), Silu(), Abs())
}

if TYPE_CHECKING:
    ActivationName = str
else:
    # "custom" records in a run's settings that Python code gave the activation.
    ActivationName = Literal[(*ACTIVATIONS, "custom")]
