"""Starting weights for a first tiled layer, which make its units detectors of edges and colours.

Training would find such filters anyway, but each tile would have to find them alone. The tiles only
start alike. Each has its own weights from the first step on.
"""

import math

import numpy as np

from densefit.features.images.compact import CompactImage
from densefit.net import Dense, Network
from densefit.net.tiles import grid_positions

_PIXELS_IN_WINDOW = 20  # The two lengths below suit such a window, and grow with a larger one.
_PERIOD = 3.0
_RADIUS = 1.0  # The standard deviation of the Gaussian that fades a filter out.
_LENGTH = 2.8  # Of each unit's vector of weights.
_RANDOM_SHARE = 0.2  # Of the weights that were drawn, which keeps any two units apart.


def start_as_edge_detectors(network: Network, features: CompactImage) -> None:
    """Replace the random weights of the first layer, if it has tiles.

    Most of a tile's units get Gabor filters of the brightness, in several directions and two
    phases. The others get the mean of each plane.
    """
    block = network.architecture.blocks[0]
    if not isinstance(block, Dense) or block.sources is None:
        return
    tiles, fan_in = block.sources.shape
    units = block.units // tiles
    plane_sizes = [height * width for height, width in features.shapes]
    planes = np.repeat(np.arange(len(plane_sizes)), plane_sizes)[block.sources]
    offsets = _offsets(features, block.sources)
    brightness_pixels = np.count_nonzero(planes == 0) / tiles
    offsets /= max(1, brightness_pixels / _PIXELS_IN_WINDOW) ** 0.5
    fading = np.exp(-0.5 * (offsets**2).sum(axis=2) / _RADIUS**2)

    filters = np.empty((tiles, units, fan_in))
    biases = np.zeros((tiles, units))
    means = 2 * min(len(plane_sizes), units // 5)
    for unit in range(means):
        filters[:, unit] = np.sqrt(fading) * (planes == unit // 2)
        # The absolute value would lose a mean's sign, unless a bias moves its fold to one side.
        biases[:, unit] = -1 if unit % 2 else 1
    filters[:, means:] = _gabor_filters(offsets, fading * (planes == 0), units - means)
    filters *= _LENGTH / (np.linalg.norm(filters, axis=2, keepdims=True) + 1e-6)

    first = network.owned[0]
    first.weights.value[...] *= _RANDOM_SHARE
    first.weights.value[...] += filters.reshape(-1, fan_in)
    first.biases.value[...] = biases.ravel()


def _offsets(features: CompactImage, sources: np.ndarray) -> np.ndarray:
    """How far down and across each tile's inputs lie from its centre, in pixels of brightness."""
    side = math.isqrt(len(sources))
    centres = grid_positions(side, side)
    positions = features.positions(image_shape=())
    return (positions[sources] - centres[:, None]) * features.shapes[0]


def _gabor_filters(offsets: np.ndarray, fading: np.ndarray, count: int) -> np.ndarray:
    """For each tile, so many faded waves. Each direction has one for lines and one for edges."""
    numbers = np.arange(count)
    angles = np.pi * (numbers // 2) / math.ceil(count / 2)
    phases = np.pi / 2 * (numbers % 2)
    distances = offsets @ np.array([np.sin(angles), np.cos(angles)])
    waves = np.cos(2 * np.pi * distances / _PERIOD + phases).swapaxes(1, 2)
    fading = fading[:, None]
    # With a sum of zero, a filter ignores how bright its window is.
    totals = (fading * waves).sum(axis=2, keepdims=True)
    return fading * (waves - totals / (fading.sum(axis=2, keepdims=True) + 1e-6))
