"""The layers, each with its forward rule and its derivative. Start reading here.

A layer turns inputs x into outputs y. Both have a row for each example. A d before a name means the
gradient of the loss L with respect to it, so dy is dL/dy, and has the shape of y.

A layer's `forward` returns y and a function, `backward`. That function is given dy. It writes the
gradients of the layer's own parameters, and returns dx. Backpropagation calls these functions from
the last layer to the first.

Arrays may be NumPy's or PyTorch's. `namespace(array)` gives the library of one, so read `xp.sum` as
`numpy.sum`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

import numpy as np

from densefit.net.activations import ActivationFunction
from densefit.support.arrays import Array, namespace

Backward = Callable[[Array], Array]

NORM_EPSILON = 1e-5
NORM_MOMENTUM = 0.1
NO_GRADIENT = np.empty(0)  # What `backward` may return when its dx is not needed.


class Random(Protocol):
    """A source of uniform numbers, such as `numpy.random.Generator`."""

    def random(self, size: tuple[int, ...], /) -> Array: ...


class Mode(NamedTuple):
    """How one forward pass is run."""

    training: bool = False
    random: Random | None = None  # Dropout draws its masks from this.
    # Training has no use for the first layer's dx, so that layer may skip it.
    needs_input_gradient: bool = True


class Parameter(NamedTuple):
    """Numbers that are learnt, and an array of the same shape for their gradient.

    Change them in place, as in `weights.value[...] -= rate * weights.gradient`.
    """

    value: Array
    gradient: Array

    @classmethod
    def of(cls, value: Array) -> Self:
        """A parameter with these values, and a gradient of zero."""
        return cls(value, namespace(value).zeros_like(value))

    def __repr__(self) -> str:
        return f"Parameter(shape={tuple(self.value.shape)})"


class Layer(Protocol):
    """Anything with a `forward` that returns its outputs and its `backward` function."""

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]: ...


@dataclass
class Linear:
    """A weighted sum of the inputs for each unit.

        y  = x @ W.T
        dW = dy.T @ x
        dx = dy @ W

    W has a row for each unit, and a column for each input.
    """

    weights: Parameter

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        def backward(gradient: Array) -> Array:
            self.weights.gradient[...] = gradient.T @ inputs
            if not mode.needs_input_gradient:
                return NO_GRADIENT
            return gradient @ self.weights.value

        return inputs @ self.weights.value.T, backward


@dataclass
class Bias:
    """A learnt offset for each unit.

        y  = x + b
        db = sum(dy), over the examples
        dx = dy

    Every example shares b, which is why db adds up their gradients.
    """

    biases: Parameter

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        def backward(gradient: Array) -> Array:
            self.biases.gradient[...] = namespace(gradient).sum(gradient, axis=0)
            return gradient

        return inputs + self.biases.value, backward


@dataclass
class Activation:
    """A nonlinear function f, applied to each number on its own.

        y  = f(x)
        dx = dy * f'(x)

    Where the slope f' is near zero, almost no gradient gets through.
    """

    function: ActivationFunction

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        def backward(gradient: Array) -> Array:
            return gradient * self.function.slope(inputs)

        return self.function.value(inputs), backward


@dataclass
class Dropout:
    """Set random units to zero in training, and scale up the rest so that the mean is unchanged.

        m  = 0 with probability `rate`, and otherwise 1 / (1 - rate)
        y  = x * m
        dx = dy * m

    In prediction, y = x.
    """

    rate: float

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        if not mode.training:
            return inputs, lambda gradient: gradient
        if mode.random is None:
            raise ValueError("training with dropout needs random=numpy.random.default_rng()")
        kept = mode.random.random(inputs.shape) >= self.rate
        mask = namespace(inputs).astype(kept, inputs.dtype) / (1 - self.rate)

        def backward(gradient: Array) -> Array:
            return gradient * mask

        return inputs * mask, backward


@dataclass
class BatchNorm:
    """Standardise each unit over the batch, then scale it by a learnt gain g.

        z  = (x - mean(x)) / s,  where s = sqrt(variance(x) + epsilon)
        y  = g * z
        dg = sum(dy * z)
        dx = g / s * (dy - mean(dy) - z * mean(dy * z))

    Sums and means run over the examples. Prediction uses moving averages of the mean and variance
    instead, so that a row's answer does not depend on its batch. A `Bias` follows as the shift.
    """

    gains: Parameter
    running_mean: Array = field(repr=False)
    running_variance: Array = field(repr=False)

    def forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        xp = namespace(inputs)
        mean, variance = self.running_mean, self.running_variance
        if mode.training:
            mean = xp.mean(inputs, axis=0)
            variance = xp.var(inputs, axis=0)
            self.running_mean += NORM_MOMENTUM * (mean - self.running_mean)
            self.running_variance += NORM_MOMENTUM * (variance - self.running_variance)
        scale = (variance + NORM_EPSILON) ** -0.5
        standard = (inputs - mean) * scale

        def backward(gradient: Array) -> Array:
            self.gains.gradient[...] = xp.sum(gradient * standard, axis=0)
            if mode.training:
                # Each input also moved the batch's mean and variance.
                through_variance = standard * (self.gains.gradient / gradient.shape[0])
                gradient = gradient - xp.mean(gradient, axis=0) - through_variance
            return gradient * (self.gains.value * scale)

        return standard * self.gains.value, backward
