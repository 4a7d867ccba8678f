"""Monotone networks: bounds on the parameters under which outputs follow some inputs one way only.

Every input and unit gets a *direction*: 1 if it may only rise as the constrained columns rise, -1
if it may only fall, and 0 if it does not depend on them. A weight keeps this true if its sign is
the product of the directions at its two ends. With activations that never fall, the guarantee then
holds for every input, however far from the training data.

Units of both directions let the network bend both ways, and units of direction 0 leave it free in
all other columns. Training keeps to the bounds by clipping the parameters after each step.
"""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from densefit.net.architecture import Architecture
from densefit.net.blocks import Block, Dense, Owned
from densefit.net.network import Network, NetworkState
from densefit.support.errors import DensefitError

_DIRECTIONS = (1, -1, 0)  # Hidden units take these in turn.


class Bounds(NamedTuple):
    """The lowest and the highest value of each of a network's flat parameters."""

    lows: np.ndarray
    highs: np.ndarray


@runtime_checkable
class Boundable(Protocol):
    """A block other than `Dense` can be made monotone only if it has this method."""

    def bound(self, lows: Owned, highs: Owned, no_less: np.ndarray, no_more: np.ndarray) -> None:
        """Set the bounds on the parameters that keep some weights no less, or no more, than zero.

        Both masks have a row for each unit and a column for each dense input.
        """


def monotone_bounds(architecture: Architecture, inputs: np.ndarray, outputs: np.ndarray) -> Bounds:
    """`inputs` and `outputs` have a direction for each. An output with NaN is left free."""
    lows = _network_filled_with(-np.inf, architecture)
    highs = _network_filled_with(np.inf, architecture)
    hidden = [np.resize(_DIRECTIONS, units) for units in architecture.sizes[1:-1]]
    directions = [inputs, *hidden, outputs]
    for index, block in enumerate(architecture.blocks):
        sources, units = directions[index], directions[index + 1]
        signs = np.outer(units, sources)
        is_bound = (sources != 0) & ~np.isnan(signs)
        no_less = is_bound & (signs >= 0)
        no_more = is_bound & (signs <= 0)
        _bound(block, lows.owned[index], highs.owned[index], no_less, no_more)
    return Bounds(lows.parameters, highs.parameters)


def _bound(
    block: Block, lows: Owned, highs: Owned, no_less: np.ndarray, no_more: np.ndarray
) -> None:
    if type(block) is Dense and block.sources is None:
        lows.weights.value[no_less] = 0
        highs.weights.value[no_more] = 0
        lows.gains.value[...] = 0  # A negative gain would turn a unit's direction round.
    elif isinstance(block, Boundable):
        block.bound(lows, highs, no_less, no_more)
    else:
        raise DensefitError(f"the block {block.name} cannot be made monotone")


def _network_filled_with(value: float, architecture: Architecture) -> Network:
    parameters = np.full(architecture.parameter_count, value, np.float32)
    statistics = np.zeros((2, architecture.unit_count), np.float32)
    return Network(NetworkState(architecture, parameters, statistics))
