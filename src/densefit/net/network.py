"""The network: the forward pass, backpropagation and initialisation, over one flat vector."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Self, TypedDict, Unpack

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from densefit.net.activations import ActivationFunction
from densefit.net.architecture import Architecture, Placement
from densefit.net.blocks import Owned, Shape, Trained
from densefit.net.initialisers import INITIALISERS, Initialiser, LayerShape
from densefit.net.layers import Backward, Mode, Parameter, Random
from densefit.net.losses import CrossEntropy, Loss
from densefit.support.arrays import Array, map_values, namespace
from densefit.support.errors import DensefitError

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_PREDICTING = Mode()
# Embeddings start with this standard deviation. It is small, because a rare input is seldom updated
# and keeps its starting values as noise.
_EMBEDDING_DEVIATION = 0.02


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
    """The layers of an architecture, with their parameters and gradient in two flat vectors.

    The layers hold views into `parameters` and `gradient`, so change those only in place.
    """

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
        """Return a new, untrained network.

        Args:
            sizes: The numbers of inputs, of units in each hidden layer, and of outputs. Or else an
                `Architecture` of any blocks.
            initialiser: "he", "quiet", "glorot", "zero", or a function of `(layer, random)`.
            seed: Seeds the starting weights.
            dtype: The type of the parameters.
            **options: `activation`, `batch_norm`, `dropout` (a rate for each hidden layer), and the
                other arguments of `Architecture.dense`.
        """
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
                parameters[place.table] = (table - 0.5) * (_EMBEDDING_DEVIATION * 12**0.5)
        statistics = np.zeros((2, built.unit_count), dtype)
        statistics[1] = 1
        network = cls(NetworkState(built, parameters, statistics))
        for block, owned in zip(built.blocks, network.owned):
            block.initialise(owned, random)
        return network

    def forward(
        self, inputs: Array, *, training: bool = False, random: Random | None = None
    ) -> tuple[Array, Backward]:
        """Return the scores, and the function that backpropagates from them.

        That function takes the gradient of the loss with respect to the scores. It fills
        `self.gradient`, and returns the gradient with respect to the inputs.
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
        scores, backward = self._forward(inputs, Mode(True, random, needs_input_gradient=False))
        value, score_gradient = loss(scores, labels, weights)
        backward(score_gradient)
        if l2:
            count = self.architecture.weight_count
            self.gradient[:count] += l2 * self.parameters[:count]
        return value

    def penalty(self, l2: float) -> float:
        """l2 / 2 times the sum of squared weights. Biases and gains are exempt."""
        weights = self.parameters[: self.architecture.weight_count]
        return l2 / 2 * float(weights @ weights)

    def scores(self, inputs: Array) -> Array:
        """The outputs of the last layer, in prediction mode."""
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
        return self.architecture.blocks[index].weight_matrix(self.owned[index])

    def folded_blocks(self) -> list[Trained]:
        """The blocks that prediction runs, each simplified by its own `Block.fold`."""
        folded: list[Trained] = []
        for block, owned in zip(self.architecture.blocks[::-1], self.owned[::-1]):
            values = owned.weights.value, owned.biases.value, owned.gains.value, owned.table.value
            folded = block.fold(Trained(block, *values, owned.statistics), folded)
        return folded

    def folded(self) -> Self:
        """A network of the `folded_blocks`, which predicts the same with less work."""
        folded = self.folded_blocks()
        blocks = [each.block for each in folded]
        if all(new is old for new, old in zip_longest(blocks, self.architecture.blocks)):
            return self
        architecture = Architecture(self.architecture.sizes[0], blocks)
        parameters = np.empty(architecture.parameter_count, self.parameters.dtype)
        for each, place in zip(folded, architecture.placements):
            parameters[place.weights] = each.weights.ravel()
            parameters[place.table] = each.table.ravel()
            parameters[place.biases], parameters[place.gains] = each.biases, each.gains
        statistics = np.hstack([each.statistics for each in folded])
        return type(self)(NetworkState(architecture, parameters, statistics))

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy of this network in another precision."""
        return type(self)(map_values(lambda values: values.astype(dtype), self.state))

    def __reduce__(self) -> tuple[type[Self], tuple[NetworkState]]:
        # Pickling the layers would turn their views into separate arrays.
        return type(self), (self.state,)

    def _forward(self, inputs: Array, mode: Mode) -> tuple[Array, Backward]:
        backwards = []
        for layer in self.layers:
            inputs, layer_backward = layer.forward(inputs, mode)
            backwards.append(layer_backward)
            mode = mode._replace(needs_input_gradient=True)

        def backward(gradient: Array) -> Array:
            for layer_backward in reversed(backwards):
                gradient = layer_backward(gradient)
            return gradient

        return inputs, backward

    def _owned(self, inputs: int, shape: Shape, place: Placement) -> Owned:
        def view(part: slice, *dimensions: int) -> Parameter:
            reshape = namespace(self.parameters).reshape
            return Parameter(
                reshape(self.parameters[part], dimensions), reshape(self.gradient[part], dimensions)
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
    """Unlike NumPy's, these take no memory until they are written, which prediction never does."""
    return namespace(values).zeros(values.shape, dtype=values.dtype, device=values.device)
