"""A family of network shapes for images, from small to large, and the work that each takes."""

import math
from typing import NamedTuple

import numpy as np

from densefit.backends.engine import step_work
from densefit.features.images.compact import plane_shapes
from densefit.settings.config import Config, fill

Shape = tuple[int, ...]


class Tier(NamedTuple):
    """A hidden layer. With one tile it is an ordinary dense layer."""

    tiles: int  # Along a side.
    units: int  # In a tile.
    reach: float = 0  # How many pixels, or tiles of the layer below, a tile reads.


class Design(NamedTuple):
    side: int
    tiers: tuple[Tier, ...]


_SCALES = 2.0 ** np.arange(-4, 6.1, 0.5)
_PIXELS_READ, _TILES_READ = 20, 12


def tiled_design(scale: float) -> Design:
    """About `scale` x 0.5 M weights. The grid grows finer up to 16 tiles, and then tiles widen."""
    grid = min(round(12 * scale**0.25), 16)
    width, side = (scale * (12 / grid) ** 2) ** 0.5, min(32, round(32 * scale**0.3))
    first = Tier(grid, _units(16 * width), _PIXELS_READ)
    last = Tier(1, _units(max(224 * scale**0.5, 64)))
    # For each middle layer: its grid as a share of the first one, and the units in a tile.
    # Small networks, which short runs get, do better with one wide layer than with two.
    middle = [(0.42, 48)] if scale < 0.6 else [(0.5, 32), (0.25, 36)]
    tiers = [Tier(round(part * grid), _units(units * width), _TILES_READ) for part, units in middle]
    return Design(side, (first, *tiers, last))


def _units(about: float) -> int:
    """A multiple of 16, since Muon's kernel works on that many units at a time."""
    return 16 * max(1, round(about / 16))


def whole_design(scale: float) -> Design:
    """Ordinary dense layers, for training without the spatial prior."""
    units = 64 * round(8 * scale**0.5)
    return Design(round(min(16 * scale**0.12, 20)), (Tier(1, units),) * (2 if scale < 1 else 3))


def choose_design(config: Config, shape: Shape, classes: int, work: float) -> Config:
    """Extra work goes about equally to a larger network and to more passes."""
    ideal = max(6e6 * (work / 2.9e12) ** 0.45, input_work(shape) / 2)
    design = tiled_design if config.spatial_prior else whole_design
    candidates = [_fitted(design(scale), config, shape, classes) for scale in _SCALES]
    return min(candidates, key=lambda each: abs(math.log(network_work(each, shape) / ideal)))


def complete_prior(config: Config, shape: Shape) -> Config:
    """Find tiles for layers that the user chose. A layer that no grid divides stays dense."""
    if not config.spatial_prior:
        return config
    planes = _planes(config, shape)
    hidden = config.hidden or ()
    tiles = _tiles_that_divide(hidden, max(planes[0])) if config.tiles is None else config.tiles
    below = [(max(planes[0]), _pixels(planes)), *zip(tiles, hidden)]
    # A tile reads a patch nearly twice as wide as itself, and no less than 3 x 3.
    fan_in = [
        math.ceil(inputs * min(1, max(1.7 / side, 3 / side_below)) ** 2)
        for side, (side_below, inputs) in zip(tiles, below)
    ]
    return fill(config, tiles=tiles, fan_in=tuple(fan_in))


def input_work(shape: Shape) -> float:
    """The work of preparing one image, as the arithmetic that would take as long."""
    return 350 * math.prod(shape)


def network_work(config: Config, shape: Shape) -> float:
    fan_in, hidden = config.fan_in or (), config.hidden or ()
    fan_in += (_pixels(_planes(config, shape)), *hidden)[len(fan_in) :]
    weights = sum(units * inputs for units, inputs in zip(hidden, fan_in))
    return step_work(weights, sum(hidden))


def _fitted(design: Design, config: Config, shape: Shape, classes: int) -> Config:
    """Shrink the grids to suit a small image, and widen the last layer for many classes."""
    config = fill(config, side=min(design.side, max(shape[:2])))
    planes = _planes(config, shape)
    side_below, cell_inputs = max(planes[0]), _pixels(planes) / math.prod(planes[0])
    inputs, hidden, tiles, fan_in = _pixels(planes), [], [], []
    for tier in design.tiers:
        side = min(tier.tiles, max(side_below * 2 // 3, 1))
        hidden.append(tier.units * side**2)
        if side > 1:
            tiles.append(side)
            fan_in.append(min(inputs, round(tier.reach * cell_inputs)))
        inputs, side_below, cell_inputs = hidden[-1], side, tier.units
    if len(hidden) > len(tiles):
        hidden[-1] = max(hidden[-1], min(4 * classes, 1024))
    return fill(config, hidden=tuple(hidden), tiles=tuple(tiles), fan_in=tuple(fan_in))


def _tiles_that_divide(hidden: tuple[int, ...], side: int) -> tuple[int, ...]:
    tiles: list[int] = []
    for units in hidden[: max(1, len(hidden) - 1)]:
        fitting = [n for n in range(2, side // 2 + 1) if units % n**2 == 0 and units >= 8 * n**2]
        if not fitting:
            break
        tiles.append(side := max(fitting))
    return tuple(tiles)


def _planes(config: Config, shape: Shape) -> list[tuple[int, int]]:
    if config.features == "compact" and config.side:
        return plane_shapes(shape, config.side)
    return [(shape[0], shape[1])] * shape[2]


def _pixels(planes: list[tuple[int, int]]) -> int:
    return sum(map(math.prod, planes))
