"""A family of network shapes for images, from small to large, and the work that each takes."""

import math
from typing import NamedTuple

import numpy as np

from densefit.engines.engine import step_work
from densefit.features.images.compact import plane_shapes
from densefit.model.settings.config import Config, fill

Shape = tuple[int, ...]


class ImageDesign(NamedTuple):
    side: int  # Of the compact input.
    tiled: tuple[tuple[int, int], ...]  # For each tiled layer: tiles along a side, units in a tile.
    dense: tuple[int, ...]  # The units of the layers after those.


# Each design takes up to twice the work of the one before. Depth and fine grids pay better than
# wide tiles do. Tiles have a multiple of 16 units, which fills Muon's registers.
_TILED_DESIGNS = (
    ImageDesign(12, ((5, 16), (3, 16)), (64,)),
    ImageDesign(14, ((6, 16), (3, 32)), (64,)),
    ImageDesign(20, ((7, 16), (4, 32)), (64,)),
    ImageDesign(24, ((8, 16), (5, 16), (3, 32)), (64,)),
    ImageDesign(28, ((10, 16), (6, 16), (4, 32)), (64,)),
    ImageDesign(32, ((13, 16), (8, 16), (5, 16), (3, 32)), (48,)),
    ImageDesign(32, ((14, 16), (9, 16), (6, 32), (3, 32)), (48,)),
    ImageDesign(32, ((15, 16), (10, 16), (7, 32), (4, 32)), (96,)),
    ImageDesign(32, ((20, 16), (13, 16), (9, 16), (6, 32), (4, 32)), (64,)),
    ImageDesign(32, ((20, 16), (13, 32), (9, 32), (6, 32), (4, 64)), (128,)),
    ImageDesign(32, ((22, 32), (15, 32), (10, 32), (7, 32), (4, 32)), (64,)),
    ImageDesign(32, ((21, 32), (14, 64), (9, 64), (6, 96), (4, 96)), (256,)),
)
# These are for training without the spatial prior.
_DENSE_DESIGNS = tuple(
    ImageDesign(
        round(min(16 * scale**0.12, 20)), (), (64 * round(8 * scale**0.5),) * (2 + (scale >= 1))
    )
    for scale in (2.0 ** np.arange(-4, 6.1, 0.5)).tolist()
)
_PIXELS_READ = 20  # By a tile of the first layer.


def choose_design(config: Config, shape: Shape, classes: int, work: float) -> Config:
    """Extra work goes somewhat more to further passes than to a larger network."""
    ideal = max(6e6 * (work / 2.9e12) ** 0.42, input_work(shape) / 2)
    designs = _TILED_DESIGNS if config.spatial_prior else _DENSE_DESIGNS
    candidates = [_fitted(design, config, shape, classes) for design in designs]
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


def _fitted(design: ImageDesign, config: Config, shape: Shape, classes: int) -> Config:
    """Shrink the grids to suit a small image, and widen the last layer for many classes."""
    config = fill(config, side=min(design.side, max(shape[:2])))
    planes = _planes(config, shape)
    side_below, inputs = max(planes[0]), _pixels(planes)
    reach = _PIXELS_READ * inputs / math.prod(planes[0])
    hidden, tiles, fan_in = list[int](), list[int](), list[int]()
    for side, units in design.tiled:
        # A grid is coarser than the one below it, and a small image runs out of grids early.
        if (side := min(side, int(side_below * 0.7))) < 2:
            break
        hidden.append(units * side**2)
        tiles.append(side)
        fan_in.append(min(inputs, round(reach)))
        # The next layer's tiles read 12 narrow tiles of this one, or 8 or 9 wide ones.
        inputs, side_below, reach = hidden[-1], side, 96 + 6 * units
    hidden += [*design.dense[:-1], max(design.dense[-1], min(4 * classes, 1024))]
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
