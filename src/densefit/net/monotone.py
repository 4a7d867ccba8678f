"""Monotone networks: bounds on the parameters under which outputs follow some inputs one way only.

Every input and unit gets a *direction*: 1 if it may only rise as the constrained columns rise, -1
if it may only fall, and 0 if it does not depend on them. A weight keeps this true if its sign is
the product of the directions at its two ends. With activations that never fall, the guarantee then
holds for every input, however far from the training data.

Units of both directions let the network bend both ways, and units of direction 0 leave it free in
all other columns. Training keeps to the bounds by clipping the parameters after each step.
"""

from typing import NamedTuple

import numpy as np

from densefit.net.architecture import Architecture
from densefit.net.network import Network, NetworkState

_DIRECTIONS = (1, -1, 0)  # Hidden units take these in turn.


class Bounds(NamedTuple):
    """The lowest and the highest value of each of a network's flat parameters."""

    lows: np.ndarray
    highs: np.ndarray


def monotone_bounds(architecture: Architecture, inputs: np.ndarray, outputs: np.ndarray) -> Bounds:
    """`inputs` and `outputs` have a direction for each. An output with NaN is left free."""
    statistics = np.zeros((2, architecture.unit_count), np.float32)
    lows, highs = (
        Network(
            NetworkState(architecture, np.full(architecture.parameter_count, end, "f4"), statistics)
        )
        for end in (-np.inf, np.inf)
    )
    hidden = [np.resize(_DIRECTIONS, units) for units in architecture.sizes[1:-1]]
    layers = zip(
        architecture.blocks, lows.owned, highs.owned, [inputs, *hidden], [*hidden, outputs]
    )
    for block, low, high, sources, units in layers:
        signs = np.outer(units, sources)
        is_bound = (sources != 0) & ~np.isnan(signs)
        block.bound(low, high, is_bound & (signs >= 0), is_bound & (signs <= 0))
    return Bounds(lows.parameters, highs.parameters)
