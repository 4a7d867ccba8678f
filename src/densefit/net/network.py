"""The network: the forward pass, backpropagation and initialisation, over one flat vector."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Self, TypedDict, Unpack, cast

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from densefit.net.activations import ActivationFunction
from densefit.net.architecture import Architecture
from densefit.net.blocks import Owned, Trained
from densefit.net.embeddings import Mixed
from densefit.net.initialisers import INITIALISERS, Initialiser, LayerShape
from densefit.net.layers import Backward, Layer, Mode, Parameter, Random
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
        self.architecture = state.architecture
        self.parameters: Array = state.parameters
        self.statistics: Array = state.statistics
        self.gradient: Array = _zeros_like(self.parameters) if gradient is None else gradient

    @cached_property
    def owned(self) -> list[Owned]:
        """Each block's views into the flat vectors."""
        return [self._owned_by(index) for index in range(len(self.architecture.blocks))]

    @cached_property
    def weights(self) -> list[Parameter]:
        """Each block's weights, with their gradient."""
        return [owned.weights for owned in self.owned]

    @cached_property
    def layers(self) -> list[Layer]:
        """The layers of all the blocks, in order."""
        layers = []
        for block, owned in zip(self.architecture.blocks, self.owned):
            layers.extend(block.layers(owned))
        return layers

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
        if isinstance(sizes, Architecture):
            architecture = sizes
        else:
            architecture = Architecture.dense(sizes, **options)
        if isinstance(initialiser, str):
            initialiser = INITIALISERS[initialiser]
        random = np.random.default_rng(seed)
        parameters = _starting_parameters(architecture, initialiser, random, dtype)
        statistics = np.zeros((2, architecture.unit_count), dtype)
        statistics[1] = 1  # The variances.
        network = cls(NetworkState(architecture, parameters, statistics))
        for block, owned in zip(architecture.blocks, network.owned):
            block.initialise(owned, random)
        return network

    def forward(
        self, inputs: Array | Mixed, *, training: bool = False, random: Random | None = None
    ) -> tuple[Array, Backward]:
        """Return the outputs, and the function that backpropagates from them.

        That function takes the gradient of the loss with respect to the outputs. It fills
        `self.gradient`, and returns the gradient with respect to the inputs.
        """
        return self._forward(inputs, Mode(training, random))

    def backpropagate(
        self,
        inputs: Array | Mixed,
        labels: Array,
        loss: Loss = CrossEntropy(),  # noqa: B008
        *,
        weights: Array | None = None,
        l2: float = 0.0,
        random: Random | None = None,
    ) -> Array:
        """Fill `gradient` for one training batch, and return its loss without the penalty."""
        mode = Mode(training=True, random=random, needs_input_gradient=False)
        outputs, backward = self._forward(inputs, mode)
        value, output_gradient = loss(outputs, labels, weights)
        backward(output_gradient)
        if l2:
            count = self.architecture.weight_count
            self.gradient[:count] += l2 * self.parameters[:count]
        return value

    def penalty(self, l2: float) -> float:
        """l2 / 2 times the sum of squared weights. Biases and gains are exempt."""
        weights = self.parameters[: self.architecture.weight_count]
        return l2 / 2 * float(weights @ weights)

    def scores(self, inputs: Array | Mixed) -> Array:
        """The outputs of the last layer, in prediction mode."""
        values = _for_first_layer(inputs)
        for layer in self.layers:
            values, _ = layer.forward(values, _PREDICTING)
        return values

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
            trained = Trained(
                block,
                owned.weights.value,
                owned.biases.value,
                owned.gains.value,
                owned.table.value,
                owned.statistics,
            )
            folded = block.fold(trained, folded)
        return folded

    def folded(self) -> Self:
        """A network of the `folded_blocks`, which predicts the same with less work."""
        folded = self.folded_blocks()
        blocks = [trained.block for trained in folded]
        if all(new is old for new, old in zip_longest(blocks, self.architecture.blocks)):
            return self
        architecture = Architecture(self.architecture.sizes[0], blocks)
        parameters = np.empty(architecture.parameter_count, self.parameters.dtype)
        for trained, place in zip(folded, architecture.placements):
            parameters[place.weights] = trained.weights.ravel()
            parameters[place.table] = trained.table.ravel()
            parameters[place.biases] = trained.biases
            parameters[place.gains] = trained.gains
        statistics = np.hstack([trained.statistics for trained in folded])
        return type(self)(NetworkState(architecture, parameters, statistics))

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy of this network in another precision."""
        return type(self)(map_values(lambda values: values.astype(dtype), self.state))

    def __reduce__(self) -> tuple[type[Self], tuple[NetworkState]]:
        # Pickling the layers would turn their views into separate arrays.
        return type(self), (self.state,)

    def _forward(self, inputs: Array | Mixed, mode: Mode) -> tuple[Array, Backward]:
        values = _for_first_layer(inputs)
        backwards = []
        for layer in self.layers:
            values, layer_backward = layer.forward(values, mode)
            backwards.append(layer_backward)
            mode = mode._replace(needs_input_gradient=True)

        def backward(gradient: Array) -> Array:
            for layer_backward in reversed(backwards):
                gradient = layer_backward(gradient)
            return gradient

        return values, backward

    def _owned_by(self, index: int) -> Owned:
        xp = namespace(self.parameters)
        shape = self.architecture.shapes[index]
        place = self.architecture.placements[index]

        def view(part: slice, *dimensions: int) -> Parameter:
            value = xp.reshape(self.parameters[part], dimensions)
            gradient = xp.reshape(self.gradient[part], dimensions)
            return Parameter(value, gradient)

        return Owned(
            inputs=self.architecture.sizes[index],
            weights=view(place.weights, *shape.weights),
            biases=view(place.biases, shape.biases),
            gains=view(place.gains, shape.gains),
            table=view(place.table, shape.embeddings, shape.outputs),
            statistics=self.statistics[:, place.units],
        )


def _starting_parameters(
    architecture: Architecture,
    initialiser: Initialiser,
    random: np.random.Generator,
    dtype: DTypeLike,
) -> np.ndarray:
    parameters = np.zeros(architecture.parameter_count, dtype)
    for inputs, shape, place in zip(
        architecture.sizes, architecture.shapes, architecture.placements
    ):
        parameters[place.gains] = 1
        if 0 in shape.weights:
            continue
        is_output = place is architecture.placements[-1]
        weights = initialiser(LayerShape(inputs, *shape.weights, is_output), random)
        biases: np.ndarray | float = 0
        if isinstance(weights, tuple):
            weights, biases = weights
        if np.shape(weights) != shape.weights:
            raise DensefitError(
                f"the initialiser gave weights of shape {np.shape(weights)}; "
                f"(units, fan_in) is {shape.weights}"
            )
        parameters[place.weights] = np.ravel(weights)
        parameters[place.biases] = biases
        if shape.embeddings and np.any(weights):
            uniform = random.random(shape.embeddings * shape.outputs, np.float32)
            parameters[place.table] = (uniform - 0.5) * (_EMBEDDING_DEVIATION * 12**0.5)
    return parameters


def _for_first_layer(inputs: Array | Mixed) -> Array:
    """Layers are declared to take arrays. `Mixed` inputs go only to one that has embeddings."""
    return cast(Array, inputs)


def _zeros_like(values: Array) -> Array:
    """Unlike NumPy's, these take no memory until they are written, which prediction never does."""
    return namespace(values).zeros(values.shape, dtype=values.dtype, device=values.device)
