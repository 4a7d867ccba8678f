"""A stack of layers over one flat parameter vector."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self, TypedDict, Unpack

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from densefit.net.activations import ActivationFunction
from densefit.net.architecture import Architecture, Placement
from densefit.net.blocks import Dense, Owned, Shape
from densefit.net.initialisers import INITIALISERS, Initialiser, LayerShape
from densefit.net.layers import NORM_EPSILON, Backward, Mode, Parameter, Random
from densefit.net.losses import CrossEntropy, Loss
from densefit.support.arrays import Array, map_values, namespace
from densefit.support.errors import DensefitError

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_PREDICTING = Mode()
_LOOKUP_SPREAD = 0.02  # Enough to tell units apart. A rare input keeps most of it, as noise.


class DenseOptions(TypedDict, total=False):
    activation: str | ActivationFunction | Sequence[str | ActivationFunction]
    batch_norm: bool
    dropout: Sequence[float]
    sources: Sequence[np.ndarray]
    embeddings: int


class NetworkState(msgspec.Struct, frozen=True):
    """All that defines a network, as it is stored."""

    architecture: Architecture
    parameters: np.ndarray
    statistics: np.ndarray  # Batch normalisation's running means, then its variances.


class Network:
    """The layers hold views into `parameters` and `gradient`, so change those in place."""

    def __init__(self, state: NetworkState, gradient: Array | None = None) -> None:
        self.state = state
        self.architecture = architecture = state.architecture
        self.parameters: Array = state.parameters
        self.statistics: Array = state.statistics
        self.gradient: Array = _zeros_like(self.parameters) if gradient is None else gradient
        self.owned = list(
            map(self._owned, architecture.sizes, architecture.shapes, architecture.placements)
        )
        self.weights = [owned.weights for owned in self.owned]
        self.layers = [
            layer
            for block, owned in zip(architecture.blocks, self.owned)
            for layer in block.layers(owned)
        ]

    @classmethod
    def create(
        cls,
        sizes: Sequence[int] | Architecture,
        *,
        initialiser: str | Initialiser = "he",
        seed: int = 0,
        dtype: DTypeLike = np.float64,
        **options: Unpack[DenseOptions],
    ) -> Self:
        """Start a new network, from its blocks or from the sizes of its dense layers."""
        built = sizes if isinstance(sizes, Architecture) else Architecture.dense(sizes, **options)
        draw = INITIALISERS[initialiser] if isinstance(initialiser, str) else initialiser
        random = np.random.default_rng(seed)
        parameters = np.zeros(built.parameter_count, dtype)
        for inputs, shape, place in zip(built.sizes, built.shapes, built.placements):
            parameters[place.gains] = 1
            if not all(shape.weights):
                continue
            drawn = draw(LayerShape(inputs, *shape.weights, place is built.placements[-1]), random)
            weights, biases = drawn if isinstance(drawn, tuple) else (drawn, 0)
            if np.shape(weights) != shape.weights:
                raise DensefitError(
                    f"the initialiser gave weights of shape {np.shape(weights)}; "
                    f"(units, fan_in) is {shape.weights}"
                )
            parameters[place.weights], parameters[place.biases] = np.ravel(weights), biases
            if shape.embeddings and np.any(weights):
                table = random.random(shape.embeddings * shape.outputs, np.float32)
                parameters[place.table] = (table - 0.5) * (_LOOKUP_SPREAD * 12**0.5)
        statistics = np.zeros((2, built.unit_count), dtype)
        statistics[1] = 1
        return cls(NetworkState(built, parameters, statistics))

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
        loss: Loss = CrossEntropy(),  # noqa: B008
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
            inputs, _ = layer.forward(inputs, _PREDICTING)
        return inputs

    def objective(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        loss: Loss = CrossEntropy(),  # noqa: B008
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
        owned, sources = (
            self.owned[index],
            getattr(self.architecture.blocks[index], "sources", None),
        )
        weights = owned.weights.value
        if sources is None:
            return np.hstack([weights, owned.table.value.T]) if len(owned.table.value) else weights
        matrix = np.zeros((len(weights), owned.inputs), weights.dtype)
        np.put_along_axis(matrix, np.repeat(sources, len(weights) // len(sources), 0), weights, 1)
        return matrix

    def folded(self) -> Self:
        """An equal network for prediction, with batch normalisation multiplied into the weights."""
        blocks = self.architecture.blocks
        if not all(type(block) is Dense for block in blocks) or not any(
            o.gains.value.size for o in self.owned
        ):
            return self
        plain = [dataclasses.replace(block, batch_norm=False) for block in blocks]  # type: ignore[type-var]
        architecture = Architecture(self.architecture.sizes[0], plain)
        parameters = self.parameters[: architecture.parameter_count].copy()
        folded = type(self)(NetworkState(architecture, parameters, self.statistics))
        for old, new in zip(self.owned, folded.owned):
            if old.gains.value.size:
                mean, variance = old.statistics
                factors = old.gains.value / np.sqrt(variance + NORM_EPSILON)
                new.weights.value[...] *= factors[:, None]
                new.table.value[...] *= factors
                new.biases.value[...] -= factors * mean
        return folded

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy of this network in another precision."""
        return type(self)(map_values(lambda values: values.astype(dtype), self.state))

    def __reduce__(self) -> tuple[type[Self], tuple[NetworkState]]:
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

    def _owned(self, inputs: int, shape: Shape, place: Placement) -> Owned:
        def view(run: slice, *sides: int) -> Parameter:
            reshape = namespace(self.parameters).reshape
            return Parameter(
                reshape(self.parameters[run], sides), reshape(self.gradient[run], sides)
            )

        return Owned(
            inputs,
            view(place.weights, *shape.weights),
            view(place.biases, shape.biases),
            view(place.gains, shape.gains),
            view(place.table, shape.embeddings, shape.outputs),
            self.statistics[:, place.units],
        )


def _zeros_like(values: Array) -> Array:
    """Unlike NumPy's own, these cost no memory until they are written, as in prediction."""
    return namespace(values).zeros(values.shape, dtype=values.dtype, device=values.device)
