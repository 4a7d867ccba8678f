"""Optimisers, which move the parameters theta against their gradient dtheta.

`start` returns what an optimiser remembers between steps, and `update` changes that and the
parameters in place. Weight decay multiplies the weights by 1 - rate * weight_decay before a step.
"""

from dataclasses import dataclass

import numpy as np

from densefit.net.network import Network
from densefit.support.arrays import Array, namespace

# Each entry is one number for all steps, or an array with a number for each step.
Coefficients = tuple[np.ndarray | float, ...]


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, with momentum and decoupled weight decay.

        v     = momentum * v + dtheta
        theta = theta - rate * v

    Without momentum, the velocity v is just the gradient. The rate is given to each `update`.
    """

    momentum: float = 0.0
    weight_decay: float = 0.0

    def start(self, network: Network) -> Array:
        """Return the state before the first step, which is a velocity of zero."""
        return _zeros(network, 1)

    def update(self, network: Network, state: Array, rate: float, step: int) -> None:
        """Take one step from `network.gradient`, changing the parameters and `state` in place."""
        velocity = state[0]
        velocity *= self.momentum
        velocity += network.gradient
        _decay_weights(network, rate * self.weight_decay)
        network.parameters -= rate * velocity

    def coefficients(self, rates: np.ndarray, steps: np.ndarray) -> Coefficients:
        """The numbers in `update`, for many steps at once, as a compiled kernel takes them."""
        return rates, self.momentum


@dataclass(frozen=True)
class AdamW:
    """Adam, with decoupled weight decay.

        m     = momentum * m + (1 - momentum) * dtheta
        s     = square_momentum * s + (1 - square_momentum) * dtheta^2
        theta = theta - rate * m' / (sqrt(s') + epsilon)

    Both means start at zero, so they are too small at first. m' and s' correct for that: each is
    divided by 1 minus its momentum to the power of the step.
    """

    momentum: float = 0.9
    square_momentum: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def start(self, network: Network) -> Array:
        """Return the state before the first step, in which both means are zero."""
        return _zeros(network, 2)

    def update(self, network: Network, state: Array, rate: float, step: int) -> None:
        """Take one step from `network.gradient`, in place. `step` counts from 1."""
        mean, square = state
        mean += (1 - self.momentum) * (network.gradient - mean)
        square += (1 - self.square_momentum) * (network.gradient**2 - square)
        size = (square / (1 - self.square_momentum**step)) ** 0.5 + self.epsilon
        _decay_weights(network, rate * self.weight_decay)
        network.parameters -= rate / (1 - self.momentum**step) * mean / size

    def coefficients(self, rates: np.ndarray, steps: np.ndarray) -> Coefficients:
        corrected = rates / (1 - self.momentum**steps)
        square_correction = 1 / (1 - self.square_momentum**steps)
        return corrected, self.momentum, self.square_momentum, square_correction, self.epsilon


Optimiser = SGD | AdamW


def _zeros(network: Network, rows: int) -> Array:
    values = network.parameters
    return namespace(values).zeros((rows, len(values)), dtype=values.dtype, device=values.device)


def _decay_weights(network: Network, fraction: float) -> None:
    weights = network.parameters[: network.architecture.weight_count]
    weights *= 1 - fraction
