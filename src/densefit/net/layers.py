"""The layers. Each `forward` returns its outputs and the function that undoes the step.

That function takes the error signal (the loss's derivative by the layer's outputs), writes
the gradients of the layer's own parameters, and returns the error signal for its inputs.
Arrays have one row per example.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from densefit.net.activations import ActivationFunction
from densefit.support.arrays import Array, namespace

Backward = Callable[[Array], Array]

NORM_EPSILON = 1e-5
NORM_MOMENTUM = 0.1


class Random(Protocol):
    """A source of uniform numbers, such as `numpy.random.Generator`."""

    def random(self, size: tuple[int, ...], /) -> Array: ...


class Mode(NamedTuple):
    training: bool = False
    random: Random | None = None
    passes_error: bool = True  # Training has no use for the error at the network's inputs.


class Parameter(NamedTuple):
    """Matching views into the network's flat parameters and its flat gradient."""

    value: Array
    gradient: Array


class Layer(Protocol):
    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]: ...


@dataclass
class Linear:
    weights: Parameter  # A row for each unit.

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        def backward(error: Array) -> Array:
            self.weights.gradient[...] = error.T @ inputs
            return error @ self.weights.value if mode.passes_error else None

        return inputs @ self.weights.value.T, backward


@dataclass
class Bias:
    biases: Parameter

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        def backward(error: Array) -> Array:
            self.biases.gradient[...] = namespace(error).sum(error, axis=0)
            return error

        return inputs + self.biases.value, backward


@dataclass
class BatchNorm:
    """Standardise each unit over the batch, then scale it. A `Bias` follows as the shift."""

    gains: Parameter
    running_mean: Array
    running_variance: Array

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        xp = namespace(inputs)
        mean, variance = self.running_mean, self.running_variance
        if mode.training:
            mean, variance = xp.mean(inputs, axis=0), xp.var(inputs, axis=0)
            self.running_mean += NORM_MOMENTUM * (mean - self.running_mean)
            self.running_variance += NORM_MOMENTUM * (variance - self.running_variance)
        scale = (variance + NORM_EPSILON) ** -0.5
        standard = (inputs - mean) * scale

        def backward(error: Array) -> Array:
            self.gains.gradient[...] = xp.sum(error * standard, axis=0)
            if mode.training:
                # Each input also moved the batch's mean and variance.
                through_variance = standard * (self.gains.gradient / error.shape[0])
                error = error - xp.mean(error, axis=0) - through_variance
            return error * (self.gains.value * scale)

        return standard * self.gains.value, backward


@dataclass
class Activation:
    activation_function: ActivationFunction

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        def backward(error: Array) -> Array:
            return error * self.activation_function.slope(inputs)

        return self.activation_function.value(inputs), backward


@dataclass
class Dropout:
    """Drop units in training, and scale up the rest so that prediction needs no change."""

    rate: float

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        if not mode.training:
            return inputs, lambda error: error
        if mode.random is None:
            raise ValueError("training with dropout needs random=numpy.random.default_rng()")
        kept = mode.random.random(inputs.shape) >= self.rate
        mask = namespace(inputs).astype(kept, inputs.dtype) / (1 - self.rate)

        def backward(error: Array) -> Array:
            return error * mask

        return inputs * mask, backward
