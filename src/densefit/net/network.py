"""A stack of layers over one flat parameter vector."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from densefit.net.activations import ACTIVATIONS
from densefit.net.architecture import Architecture
from densefit.net.initialisers import INITIALISERS, Initialiser, InitialiserName
from densefit.net.layers import (
    Activation,
    Backward,
    BatchNorm,
    Bias,
    Dropout,
    Layer,
    Linear,
    Mode,
    Parameter,
    Random,
)
from densefit.net.losses import CrossEntropy
from densefit.net.tiles import TiledLinear
from densefit.support.arrays import Array, map_values, namespace
from densefit.support.errors import DensefitError

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class NetworkState(msgspec.Struct, frozen=True):
    """All that defines a network, as it is stored."""

    architecture: Architecture
    parameters: np.ndarray
    statistics: np.ndarray  # Batch normalisation's running means, then its variances.


class Network:
    """The layers hold views into `parameters` and `gradient`, so change those in place."""

    def __init__(self, state: NetworkState) -> None:
        self.state = state
        self.architecture = state.architecture
        self.parameters: Array = state.parameters
        self.statistics: Array = state.statistics
        self.gradient: Array = namespace(self.parameters).zeros_like(self.parameters)
        self.weights = [
            self._view(place.weights, (shape.units, shape.fan_in))
            for place, shape in zip(self.architecture.placements, self.architecture.shapes)
        ]
        self.layers = [layer for index in range(len(self.weights)) for layer in self._stage(index)]

    @classmethod
    def create(
        cls,
        sizes: Sequence[int] | Architecture,
        *,
        initialiser: InitialiserName | Initialiser = "he",
        seed: int = 0,
        dtype: Any = np.float64,
        **options: Any,
    ) -> Self:
        """Start a new network. `options` are the other fields of `Architecture`."""
        architecture = (
            sizes if isinstance(sizes, Architecture) else Architecture(tuple(sizes), **options)
        )
        draw = INITIALISERS[initialiser] if isinstance(initialiser, str) else initialiser
        random = np.random.default_rng(seed)
        parameters = np.zeros(architecture.parameter_count, dtype)
        for place, shape in zip(architecture.placements, architecture.shapes):
            drawn = draw(shape, random)
            weights, biases = drawn if isinstance(drawn, tuple) else (drawn, 0)
            if np.shape(weights) != (shape.units, shape.fan_in):
                raise DensefitError(
                    f"the initialiser gave weights of shape {np.shape(weights)}; "
                    f"(units, fan_in) is {(shape.units, shape.fan_in)}"
                )
            parameters[place.weights] = np.ravel(weights)
            parameters[place.biases] = biases
            parameters[place.gains] = 1
        statistics = np.zeros((2, architecture.unit_count), dtype)
        statistics[1] = 1
        return cls(NetworkState(architecture, parameters, statistics))

    def forward(
        self, inputs: Array, *, training: bool = False, random: Random | None = None
    ) -> tuple[Array, Backward]:
        """Return the scores, and the function that backpropagates an error signal from them.

        That function fills `gradient`, and returns the error signal at the inputs.
        """
        return self._forward(inputs, Mode(training, random))

    def backpropagate(
        self,
        inputs: Array,
        labels: Array,
        loss: CrossEntropy = CrossEntropy(),  # noqa: B008
        *,
        weights: Array | None = None,
        l2: float = 0.0,
        random: Random | None = None,
    ) -> Array:
        """Fill `gradient` for one training batch, and return its loss without the penalty."""
        scores, backward = self._forward(inputs, Mode(True, random, passes_error=False))
        value, error = loss(scores, labels, weights)
        backward(error)
        if l2:
            count = self.architecture.weight_count
            self.gradient[:count] += l2 * self.parameters[:count]
        return value

    def penalty(self, l2: float) -> float:
        """l2 / 2 times the sum of squared weights. Biases and gains are exempt."""
        weights = self.parameters[: self.architecture.weight_count]
        return l2 / 2 * float(weights @ weights)

    def scores(self, inputs: Array) -> Array:
        for layer in self.layers:
            inputs, _ = layer.forward(inputs, Mode())
        return inputs

    def objective(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        loss: CrossEntropy = CrossEntropy(),  # noqa: B008
        *,
        weights: np.ndarray | None = None,
        l2: float = 0.0,
        seed: int = 0,
    ) -> Objective:
        """The cost as a function for `scipy.optimize.minimize(..., jac=True)`.

        Every call draws the same dropout masks, so that the function is deterministic.
        """

        def cost_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            self.parameters[:] = parameters
            random = np.random.default_rng(seed)
            value = self.backpropagate(inputs, labels, loss, weights=weights, l2=l2, random=random)
            return float(value) + self.penalty(l2), self.gradient.copy()

        return cost_and_gradient

    def weight_matrix(self, index: int) -> np.ndarray:
        """A layer's weights as a full (units, inputs) matrix, with any skipped zeros put back."""
        weights, shape = self.weights[index].value, self.architecture.shapes[index]
        if index >= len(self.architecture.sources):
            return weights
        sources = self.architecture.sources[index]
        matrix = np.zeros((shape.units, shape.inputs), weights.dtype)
        columns = np.repeat(sources, shape.units // len(sources), axis=0)
        np.put_along_axis(matrix, columns, weights, axis=1)
        return matrix

    def astype(self, dtype: Any) -> Self:
        """A copy of this network in another precision."""
        return type(self)(map_values(lambda values: values.astype(dtype), self.state))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the layers would turn their views into separate arrays.
        return type(self), (self.state,)

    def _forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        steps = []
        for layer in self.layers:
            inputs, step_back = layer.forward(inputs, mode)
            steps.append(step_back)
            mode = mode._replace(passes_error=True)

        def backward(error: Array) -> Array:
            for step_back in reversed(steps):
                error = step_back(error)
            return error

        return inputs, backward

    def _stage(self, index: int) -> list[Layer]:
        architecture, weights = self.architecture, self.weights[index]
        place, shape = architecture.placements[index], architecture.shapes[index]
        layers: list[Layer] = [Linear(weights)]
        if index < len(architecture.sources):
            layers = [TiledLinear(weights, architecture.sources[index], shape.inputs)]
        if architecture.batch_norm and not shape.is_output:
            layers.append(BatchNorm(self._view(place.gains), *self.statistics[:, place.units]))
        layers.append(Bias(self._view(place.biases)))
        if not shape.is_output:
            layers.append(Activation(ACTIVATIONS[architecture.activation]))
        if architecture.dropout_after(index):
            layers.append(Dropout(architecture.dropout_after(index)))
        return layers

    def _view(self, run: slice, shape: tuple[int, ...] = (-1,)) -> Parameter:
        reshape = namespace(self.parameters).reshape
        return Parameter(reshape(self.parameters[run], shape), reshape(self.gradient[run], shape))
