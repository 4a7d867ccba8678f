"""The network: the forward pass through its layers, and the backward loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, Unpack

import numpy as np
from numpy.typing import DTypeLike

from densefit.net.architecture import Architecture, DenseOptions
from densefit.net.initialisers import INITIALISERS, Initialiser
from densefit.net.layers import Backward, Mode, Random
from densefit.net.losses import CrossEntropy, Loss, LossFunction
from densefit.net.parameters import FlatParameters, NetworkInputs, NetworkState, starting_state
from densefit.support.arrays import Array

__all__ = ["Network", "NetworkState"]

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Network(FlatParameters):
    """A sequence of `layers`, each of which reads the outputs of the one before.

    All their parameters lie in one flat vector, `parameters`, and all their gradients in another,
    `gradient`. The layers hold views into those, so change them only in place. `FlatParameters`
    does that bookkeeping, and you need not read it to follow this class.
    """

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
            **options: `activation`, `batch_norm`, `dropout`, and the other arguments of
                `Architecture.dense`.
        """
        if isinstance(sizes, Architecture):
            architecture = sizes
        else:
            architecture = Architecture.dense(sizes, **options)
        if isinstance(initialiser, str):
            initialiser = INITIALISERS[initialiser]
        return cls(starting_state(architecture, initialiser, seed, dtype))

    def forward(
        self,
        inputs: NetworkInputs,
        *,
        training: bool = False,
        random: Random | None = None,
        needs_input_gradient: bool = True,
    ) -> tuple[Array, Backward]:
        """Run the layers from the first to the last.

        As a layer does, this returns the outputs y and a function from dy to dx. That function is
        `backward`, with the steps of this pass.
        """
        mode = Mode(training, random, needs_input_gradient)
        values = self._for_first_layer(inputs)
        steps = []
        for layer in self.layers:
            values, step = layer.forward(values, mode)
            steps.append(step)
            mode = Mode(training, random)  # Only the first layer may skip its dx.
        return values, partial(self.backward, steps)

    def backward(self, steps: Sequence[Backward], gradient: Array) -> Array:
        """The chain rule: each layer's dx is the dy of the layer before it.

        `steps` are the functions that the layers returned, and `gradient` is the last layer's dy.
        Each step writes its layer's part of `self.gradient`. The result is the first layer's dx.
        """
        for step in reversed(steps):
            gradient = step(gradient)
        return gradient

    def backpropagate(
        self,
        inputs: NetworkInputs,
        labels: Array,
        loss: LossFunction = CrossEntropy(),  # noqa: B008
        *,
        weights: Array | None = None,
        l2: float = 0.0,
        random: Random | None = None,
    ) -> Array:
        """Fill `gradient` for one training batch, and return its loss L.

        The gradient is that of the cost, which is L plus the `penalty`. `weights` has a number for
        each row, and dropout draws its masks from `random`.
        """
        outputs, backward = self.forward(
            inputs, training=True, random=random, needs_input_gradient=False
        )
        value, output_gradient = loss(outputs, labels, weights)
        backward(output_gradient)
        if l2:
            count = self.architecture.weight_count
            self.gradient[:count] += l2 * self.parameters[:count]
        return value

    def penalty(self, l2: float) -> float:
        """The L2 penalty on the weights. Biases and gains are exempt.

            penalty = l2 / 2 * sum(W^2)
            dW      = l2 * W

        Its gradient pulls every weight towards zero.
        """
        weights = self.parameters[: self.architecture.weight_count]
        return l2 / 2 * float(weights @ weights)

    def scores(self, inputs: NetworkInputs) -> Array:
        """The outputs of the last layer, in prediction mode."""
        values = self._for_first_layer(inputs)
        for layer in self.layers:
            values, _ = layer.forward(values, Mode())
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

    def __repr__(self) -> str:
        return f"Network({self.architecture}, {self.architecture.parameter_count:,} parameters)"
