"""Optimisers: explicit state from `start`, and an `update` that works in place."""

from dataclasses import dataclass

from densefit.net.network import Network
from densefit.support.arrays import Array, namespace


@dataclass(frozen=True)
class SGD:
    """velocity = momentum * velocity + gradient;  parameters -= rate * velocity"""

    momentum: float = 0.0
    weight_decay: float = 0.0

    def start(self, network: Network) -> Array:
        return _zeros(network, 1)

    def update(self, network: Network, state: Array, rate: float, step: int) -> None:
        velocity = state[0]
        velocity *= self.momentum
        velocity += network.gradient
        _decay_weights(network, rate * self.weight_decay)
        network.parameters -= rate * velocity

    def coefficients(self, rates: Array, steps: Array) -> tuple[Array, ...]:
        """The numbers in `update`, for many steps at once, as a compiled kernel takes them."""
        return rates, self.momentum


@dataclass(frozen=True)
class AdamW:
    """parameters -= rate * mean / (sqrt(mean square) + epsilon)

    Both means are moving averages of the gradient, corrected for their start at zero.
    """

    momentum: float = 0.9
    square_momentum: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def start(self, network: Network) -> Array:
        return _zeros(network, 2)

    def update(self, network: Network, state: Array, rate: float, step: int) -> None:
        """`step` counts from 1."""
        mean, square = state
        mean += (1 - self.momentum) * (network.gradient - mean)
        square += (1 - self.square_momentum) * (network.gradient**2 - square)
        size = (square / (1 - self.square_momentum**step)) ** 0.5 + self.epsilon
        _decay_weights(network, rate * self.weight_decay)
        network.parameters -= rate / (1 - self.momentum**step) * mean / size

    def coefficients(self, rates: Array, steps: Array) -> tuple[Array, ...]:
        corrected = rates / (1 - self.momentum**steps)
        square_correction = 1 / (1 - self.square_momentum**steps)
        return corrected, self.momentum, self.square_momentum, square_correction, self.epsilon


Optimiser = SGD | AdamW


def _zeros(network: Network, rows: int) -> Array:
    values = network.parameters
    return namespace(values).zeros((rows, len(values)), dtype=values.dtype, device=values.device)


def _decay_weights(network: Network, share: float) -> None:
    weights = network.parameters[: network.architecture.weight_count]
    weights *= 1 - share
