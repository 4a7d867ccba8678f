"""The automatic recipe for images. docs/recipes.md gives the reasons."""

import math
from typing import Any, NamedTuple

import numpy as np

from densefit.features.compact import plane_shapes
from densefit.features.forms import ImageForm
from densefit.training.config import Resolved, fill, has_length
from densefit.training.problem import Problem
from densefit.training.recipes.optimiser import tune_optimiser
from densefit.training.recipes.symmetry import Symmetries, find_symmetries, shift_step
from densefit.training.schedules import steps_per_epoch

_DEFAULT_WORK_PER_IMAGE = 1.2e8
_LEAST_DEFAULT_WORK, _MOST_DEFAULT_WORK = 4e11, 6e12
_MOST_DEFAULT_EPOCHS = 150


class Tier(NamedTuple):
    """A hidden layer. With one tile it is an ordinary dense layer."""

    tiles: int  # Along a side.
    units: int  # In a tile.
    reach: float = 0  # How many pixels, or tiles of the layer below, a tile reads.


class Design(NamedTuple):
    side: int
    tiers: tuple[Tier, ...]


# From the least work to the most.
DESIGNS = (
    Design(12, (Tier(6, 12, 13), Tier(2, 48, 16))),
    Design(16, (Tier(8, 12, 13), Tier(3, 32, 12))),
    Design(20, (Tier(10, 16, 13), Tier(5, 24, 9), Tier(1, 128))),
    Design(32, (Tier(12, 16, 20), Tier(6, 32, 9), Tier(3, 64, 9), Tier(1, 128))),
    Design(32, (Tier(16, 16, 12), Tier(8, 32, 9), Tier(4, 96, 9), Tier(1, 256))),
    Design(32, (Tier(16, 32, 12), Tier(8, 64, 9), Tier(4, 160, 9), Tier(1, 512))),
)
DENSE_DESIGNS = tuple(
    Design(side, (Tier(1, units),) * depth)
    for side, units, depth in (
        (12, 256, 2),
        (16, 384, 2),
        (16, 512, 3),
        (20, 1024, 3),
        (20, 2048, 3),
    )
)


def image_recipe(config: Resolved, problem: Problem, work: float | None) -> Resolved:
    assert isinstance(problem.form, ImageForm)
    shape, rows = problem.form.shape, len(problem.train)
    is_drawing = problem.form.framing is not None
    work = work or float(
        np.clip(rows * _DEFAULT_WORK_PER_IMAGE, _LEAST_DEFAULT_WORK, _MOST_DEFAULT_WORK)
    )
    config = fill(config, spatial_prior=config.hidden != (), features="compact", batch_norm=True)
    config = _choose_network(config, problem, work)

    images_seen = work / _work_per_image(config, shape)
    batch_size = 48 * 2 ** round(math.log2(np.clip(images_seen**0.5 / 3.5, 96, 400) / 48))
    config = fill(config, batch_size=min(batch_size, max(16, rows // 8)))
    epoch_steps = steps_per_epoch(rows, min(config.batch_size, rows))
    if not has_length(config):
        config = fill(config, epochs=int(np.clip(images_seen // rows, 1, _MOST_DEFAULT_EPOCHS)))
    steps = (
        config.steps
        or sum(config.stages or ())
        or (config.epochs or images_seen / rows) * epoch_steps
    )

    config = _choose_augmentation(config, problem, steps / epoch_steps, is_drawing)
    config = tune_optimiser(config, rate=0.014, shrinkage=min(0.004, 0.09 / steps**0.5))
    return fill(
        config,
        whitening=0.1 if is_drawing else 0.42,
        label_smoothing=0.1,
        keep_best=False,  # The end of the schedule is best; only luck makes a check before it win.
        check_every=epoch_steps * max(1, round(steps / epoch_steps / 50)),
    )


def prior_settings(config: Resolved, problem: Problem) -> dict[str, Any]:
    """Complete the compact input and the spatial prior, where the user asked for them in part."""
    settings: dict[str, Any] = (
        {"side": 16, "whitening": 0.35} if config.features == "compact" else {}
    )
    if not (config.spatial_prior and isinstance(problem.form, ImageForm)):
        return settings
    planes = _planes(fill(config, **settings), problem.form.shape)
    tiles = config.tiles or _tiles_that_divide(config.hidden, max(planes[0]))
    # A tile reads a patch about twice as wide as itself, and no less than 3 x 3.
    below = [(max(planes[0]), _pixels(planes)), *zip(tiles, config.hidden)]
    fan_in = [
        math.ceil(inputs * min(1, max(1.7 / side, 3 / side_below)) ** 2)
        for side, (side_below, inputs) in zip(tiles, below)
    ]
    return settings | {"tiles": tiles, "fan_in": tuple(fan_in)}


def _choose_network(config: Resolved, problem: Problem, work: float) -> Resolved:
    """More work is best spent partly on more passes and partly on a larger network."""
    shape = problem.train.rows.shape[1:]
    if config.hidden is not None or config.tiles:
        config = fill(config, side=20 if config.spatial_prior else 16)
        config = fill(config, hidden=tuple(32 * side**2 for side in config.tiles or ()))
        return fill(
            config, **prior_settings(fill(config, whitening=0.0), problem) | {"whitening": None}
        )
    ideal = 5.5e6 * (min(work, 1e10 * len(problem.train)) / 2.9e12) ** 0.47
    designs = DESIGNS if config.spatial_prior else DENSE_DESIGNS
    candidates = [_apply(design, config, shape, len(problem.classes)) for design in designs]
    return min(candidates, key=lambda each: abs(math.log(_work_per_image(each, shape) / ideal)))


def _apply(design: Design, config: Resolved, shape: tuple[int, ...], classes: int) -> Resolved:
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


def _choose_augmentation(
    config: Resolved, problem: Problem, epochs: float, is_drawing: bool
) -> Resolved:
    """Augmentation costs fitting speed, so it grows with the number of passes."""
    shape = problem.train.rows.shape[1:]
    side, step = min(shape[:2]), shift_step(shape)
    is_open = config.mirror is None or config.shift is None
    keeps = (
        find_symmetries(problem.train) if is_open else Symmetries(config.mirror, config.shift > 0)
    )
    strength = float(np.clip(math.log(max(epochs, 1) / 3) / math.log(10), 0, 1.5))
    if is_drawing:
        bend = min(0.4 + 0.6 * strength, 1.2) * keeps.shift
        config = fill(
            config,
            shift=step * keeps.shift,
            rotation=round(10 * bend, 1),
            scale=round(0.1 * bend, 3),
            elastic=round(0.03 * side * bend, 2),
        )
    config = fill(
        config, shift=round(side / 32 * min(3.3 * strength, 3)) * keeps.shift, mirror=keeps.mirror
    )
    return fill(config, views=(5 if config.shift else 1) * (2 if config.mirror else 1))


def _tiles_that_divide(hidden: tuple[int, ...], side: int) -> tuple[int, ...]:
    tiles: list[int] = []
    for units in hidden[: max(1, len(hidden) - 1)]:
        fitting = [n for n in range(2, side // 2 + 1) if units % n**2 == 0 and units >= 8 * n**2]
        if not fitting:
            break
        tiles.append(side := max(fitting))
    return tuple(tiles)


def _planes(config: Resolved, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    if config.features == "compact":
        return plane_shapes(shape, config.side)
    return [(shape[0], shape[1])] * shape[2]


def _pixels(planes: list[tuple[int, int]]) -> int:
    return sum(map(math.prod, planes))


def _work_per_image(config: Resolved, shape: tuple[int, ...]) -> float:
    """One training pass, with memory traffic counted as the arithmetic that takes as long."""
    fan_in = config.fan_in or ()
    fan_in += (_pixels(_planes(config, shape)), *config.hidden)[len(fan_in) :]
    weights = sum(units * inputs for units, inputs in zip(config.hidden, fan_in))
    return 350 * math.prod(shape) + 10 * weights + 300 * sum(config.hidden)
