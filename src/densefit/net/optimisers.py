"""Optimisers. `start` returns the state, and `update` changes it and the parameters in place."""

from dataclasses import dataclass

from densefit.net.blocks import Block, Dense
from densefit.net.network import Network
from densefit.support.arrays import Array, namespace

NEWTON_SCHULZ_STEPS = 3
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # From Jordan et al. 2024.
MUON_STEP_SIZE = 0.6  # A step's root mean square at a rate of 1: about twice that of AdamW.
TINY_SQUARE = 1e-24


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
        momenta = self.momentum, self.square_momentum
        return corrected, *momenta, square_correction, self.epsilon, rates


@dataclass(frozen=True)
class Muon(AdamW):
    """AdamW, except that the weights of a small tile move along their orthogonalised momentum.

    Orthogonalisation makes all directions of the tile learn at one pace (Jordan et al. 2024). Its
    cost grows with the tile's units, so tiles above `most_units`, and untiled layers, use AdamW.
    """

    most_units: int = 32

    def orthogonalises(self, block: Block) -> bool:
        if not isinstance(block, Dense) or block.sources is None:
            return False
        return block.units <= self.most_units * len(block.sources)

    def update(self, network: Network, state: Array, rate: float, step: int) -> None:
        xp, shape = namespace(state), network.architecture
        tiled = [
            (part.weights, (len(block.sources), -1, block.sources.shape[1]))  # type: ignore[attr-defined]
            for block, part in zip(shape.blocks, shape.placements)
            if self.orthogonalises(block)
        ]
        decayed = [network.parameters[part] * (1 - rate * self.weight_decay) for part, _ in tiled]
        super().update(network, state, rate, step)
        for (part, dimensions), weights in zip(tiled, decayed):
            nesterov = self.momentum * state[0][part] + (1 - self.momentum) * network.gradient[part]
            tiles = orthogonalised(xp.reshape(nesterov, dimensions))
            size = MUON_STEP_SIZE * max(tiles.shape[1:]) ** 0.5
            network.parameters[part] = weights - rate * size * xp.reshape(tiles, (-1,))


def orthogonalised(tiles: Array) -> Array:
    """Bring each matrix's singular values near 1, by Newton-Schulz iterations."""
    squares = namespace(tiles).sum(tiles**2, axis=(1, 2), keepdims=True)
    tiles, (a, b, c) = tiles / (squares + TINY_SQUARE) ** 0.5, NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = tiles @ tiles.mT
        tiles = a * tiles + (b * gram + c * gram @ gram) @ tiles
    return tiles


Optimiser = SGD | AdamW


def _zeros(network: Network, rows: int) -> Array:
    values = network.parameters
    return namespace(values).zeros((rows, len(values)), dtype=values.dtype, device=values.device)


def _decay_weights(network: Network, fraction: float) -> None:
    weights = network.parameters[: network.architecture.weight_count]
    weights *= 1 - fraction
