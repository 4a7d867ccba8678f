"""A network's parameters as one flat vector: their starting values, views and copies."""

from functools import cached_property
from itertools import zip_longest
from typing import Self, cast

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from densefit.net.architecture import Architecture
from densefit.net.blocks import Owned
from densefit.net.embeddings import Mixed
from densefit.net.folding import Trained, fold_blocks
from densefit.net.initialisers import Initialiser, LayerShape
from densefit.net.layers import Layer, Parameter
from densefit.support.arrays import Array, map_values, namespace
from densefit.support.errors import DensefitError

NetworkInputs = Array | Mixed

# Embeddings start with this standard deviation. It is small, because a rare input is seldom updated
# and keeps its starting values as noise.
_EMBEDDING_DEVIATION = 0.02


class NetworkState(msgspec.Struct, frozen=True):
    """All that defines a network, as it is stored."""

    architecture: Architecture
    parameters: np.ndarray
    statistics: np.ndarray  # Batch normalisation's running means, then its variances.


class FlatParameters:
    """The part of a `Network` that keeps its numbers, and hands each layer a view of its own."""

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
    def layers(self) -> tuple[Layer, ...]:
        """The layers of all the blocks, in order. To put in one of your own, write a `Block`."""
        layers = []
        for block, owned in zip(self.architecture.blocks, self.owned):
            layers.extend(block.layers(owned))
        return tuple(layers)

    def weight_matrix(self, index: int) -> np.ndarray:
        """A layer's weights as a full (units, inputs) matrix, with any skipped zeros put back."""
        return self.architecture.blocks[index].weight_matrix(self.owned[index])

    def folded_blocks(self) -> list[Trained]:
        """The blocks that prediction runs, each simplified as `folding.py` says."""
        return fold_blocks(self.architecture.blocks, self.owned)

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

    def _for_first_layer(self, inputs: NetworkInputs) -> Array:
        """Layers are declared to take arrays. `Mixed` inputs go only to one that has embeddings."""
        return cast(Array, inputs)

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


def starting_state(
    architecture: Architecture, initialiser: Initialiser, seed: int, dtype: DTypeLike
) -> NetworkState:
    """The numbers of an untrained network."""
    random = np.random.default_rng(seed)
    parameters = _starting_parameters(architecture, initialiser, random, dtype)
    statistics = np.zeros((2, architecture.unit_count), dtype)
    statistics[1] = 1  # The variances.
    state = NetworkState(architecture, parameters, statistics)
    for block, owned in zip(architecture.blocks, FlatParameters(state).owned):
        block.initialise(owned, random)
    return state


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


def _zeros_like(values: Array) -> Array:
    """Unlike NumPy's, these take no memory until they are written, which prediction never does."""
    return namespace(values).zeros(values.shape, dtype=values.dtype, device=values.device)
