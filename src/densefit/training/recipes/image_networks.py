"""A family of network shapes for images, from small to large, and the work that each takes."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densefit.engines.engine import step_work
from densefit.features.images.compact import plane_shapes
from densefit.model.settings.config import Config
from densefit.model.settings.specs import Spec

Shape = tuple[int, ...]


class ImageDesign(NamedTuple):
    side: int  # Of the compact input.
    tiled: tuple[tuple[int, int], ...]  # For each tiled layer: tiles along a side, units in a tile.
    fan_in: tuple[int, ...]  # Of each tiled layer after the first.
    dense: tuple[int, ...]  # The units of the layers after those.


# Each design takes up to twice the work of the one before. Depth and fine grids pay better than
# wide tiles do. Tiles have a multiple of 16 units, which fills Muon's registers.
_TILED_DESIGNS = (
    ImageDesign(12, ((5, 16), (3, 16)), (192,), (64,)),
    ImageDesign(14, ((6, 16), (3, 32)), (192,), (64,)),
    ImageDesign(20, ((7, 16), (4, 32)), (144,), (64,)),
    ImageDesign(24, ((8, 16), (5, 16), (3, 32)), (144, 256), (64,)),
    ImageDesign(28, ((10, 16), (6, 16), (4, 32)), (144, 256), (64,)),
    ImageDesign(30, ((12, 16), (8, 16), (5, 16), (3, 32)), (144, 256, 256), (64,)),
    ImageDesign(32, ((13, 16), (8, 16), (5, 32), (3, 32)), (144, 256, 384), (64,)),
    ImageDesign(32, ((15, 16), (10, 16), (6, 32), (4, 32)), (144, 256, 384), (64,)),
    ImageDesign(32, ((18, 16), (12, 16), (8, 32), (5, 32), (3, 32)), (144, 192, 288, 384), (64,)),
    ImageDesign(32, ((20, 16), (13, 32), (9, 32), (6, 32), (4, 64)), (192, 288, 288, 288), (128,)),
    ImageDesign(32, ((22, 32), (15, 32), (10, 32), (7, 32), (4, 32)), (288, 288, 288, 288), (64,)),
    ImageDesign(32, ((21, 32), (14, 64), (9, 64), (6, 96), (4, 96)), (288, 480, 480, 672), (256,)),
)
_PIXELS_READ = 20  # By a tile of the first layer.


def _dense_design(scale: float) -> ImageDesign:
    side = round(min(16 * scale**0.12, 20))
    units = 64 * round(8 * scale**0.5)
    layers = 3 if scale >= 1 else 2
    return ImageDesign(side, (), (), (units,) * layers)


# These are for training without the spatial prior.
_DENSE_DESIGNS = tuple(_dense_design(scale) for scale in (2.0 ** np.arange(-4, 6.1, 0.5)).tolist())


def with_layers_for(work: float, spec: Spec, request: Config, shape: Shape, outputs: int) -> Spec:
    """Extra work goes about equally to further passes and to a larger network."""
    ideal = max(5.8e6 * (work / 2.9e12) ** 0.48, input_work(shape) / 2)

    def distance_from_ideal(candidate: Spec) -> float:
        return abs(math.log(network_work(candidate, shape) / ideal))

    designs = _TILED_DESIGNS if spec.spatial_prior else _DENSE_DESIGNS
    candidates = [_with_design(design, spec, request, shape, outputs) for design in designs]
    return min(candidates, key=distance_from_ideal)


def with_tiles(spec: Spec, request: Config, shape: Shape) -> Spec:
    """Find tiles for layers that the user chose. A layer that no grid divides stays dense."""
    if not spec.spatial_prior:
        return spec
    planes = _planes(spec, shape)
    side_below = max(planes[0])
    inputs = _pixels(planes)
    tiles = request.tiles
    if tiles is None:
        tiles = _tiles_that_divide(spec.hidden, side_below)
    fan_in = []
    for side, units in zip(tiles, spec.hidden):
        # A tile reads a patch nearly twice as wide as itself, and no less than 3 x 3.
        share_of_side = min(1, max(1.7 / side, 3 / side_below))
        fan_in.append(math.ceil(inputs * share_of_side**2))
        side_below = side
        inputs = units
    return replace(spec, tiles=tiles, fan_in=tuple(fan_in)).overridden_by(request)


def input_work(shape: Shape) -> float:
    """The work of preparing one image, as the arithmetic that would take as long."""
    return 350 * math.prod(shape)


def network_work(spec: Spec, shape: Shape) -> float:
    layer_inputs = (_pixels(_planes(spec, shape)), *spec.hidden)
    fan_in = spec.fan_in + layer_inputs[len(spec.fan_in) :]
    weights = sum(units * inputs for units, inputs in zip(spec.hidden, fan_in))
    return step_work(weights, sum(spec.hidden))


def _with_design(
    design: ImageDesign, spec: Spec, request: Config, shape: Shape, outputs: int
) -> Spec:
    """Shrink the grids to suit a small image, and widen the last layer for many classes."""
    spec = replace(spec, side=request.side or min(design.side, max(shape[:2])))
    planes = _planes(spec, shape)
    side_below = max(planes[0])
    inputs = _pixels(planes)
    first_fan_in = round(_PIXELS_READ * inputs / math.prod(planes[0]))
    hidden, tiles, fan_in = [], [], []
    for (usual_side, units), usual_fan_in in zip(design.tiled, (first_fan_in, *design.fan_in)):
        # A grid is coarser than the one below it, and a small image runs out of grids early.
        side = min(usual_side, int(side_below * 0.7))
        if side < 2:
            break
        hidden.append(units * side**2)
        tiles.append(side)
        fan_in.append(min(inputs, usual_fan_in))
        inputs = hidden[-1]
        side_below = side
    hidden.extend(design.dense)
    hidden[-1] = max(hidden[-1], min(4 * outputs, 1024))
    spec = replace(spec, hidden=tuple(hidden), tiles=tuple(tiles), fan_in=tuple(fan_in))
    return spec.overridden_by(request)


def _tiles_that_divide(hidden: tuple[int, ...], side: int) -> tuple[int, ...]:
    """The finest grids whose tiles have 8 units or more. The last of several layers stays dense."""
    tiles = []
    for units in hidden[:-1] or hidden:
        sides = range(2, side // 2 + 1)
        fitting = [count for count in sides if units % count**2 == 0 and units >= 8 * count**2]
        if not fitting:
            break
        side = max(fitting)
        tiles.append(side)
    return tuple(tiles)


def _planes(spec: Spec, shape: Shape) -> list[tuple[int, int]]:
    """The height and width of each channel, as the first layer reads it."""
    if spec.features == "compact":
        return plane_shapes(shape, spec.side)
    height, width, channels = shape
    return [(height, width)] * channels


def _pixels(planes: list[tuple[int, int]]) -> int:
    return sum(height * width for height, width in planes)
