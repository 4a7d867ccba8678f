"""The automatic recipe for images. docs/explanation/images.md gives the reasons."""

import math

import numpy as np

from densefit.features.images.schema import ImageSchema
from densefit.features.images.views import shift_step
from densefit.model.settings.config import Config, fill, has_length
from densefit.model.settings.specs import steps_per_epoch
from densefit.training.recipes.designs import (
    choose_design,
    complete_prior,
    input_work,
    network_work,
)
from densefit.training.recipes.optimiser import (
    RATE_WITHOUT_NORMALISATION,
    batch_size_near,
    tune_optimiser,
)
from densefit.training.recipes.precision import with_precision
from densefit.training.recipes.symmetry import Symmetries, find_symmetries
from densefit.training.splits.dataset import Dataset

_MOST_DEFAULT_EPOCHS = 150
_MOST_USEFUL_WORK_PER_IMAGE = 1e10  # Beyond this, a larger network would only memorise.
_BFLOAT16_GAIN = 1.3  # In the speed of a whole step. The machine is measured in float32.
_MOST_CHECKS = 50
_EPOCHS_WITHOUT_DROPOUT = 25


def image_recipe(config: Config, dataset: Dataset, work: float | None) -> Config:
    assert isinstance(dataset.schema, ImageSchema)
    shape, rows = dataset.schema.shape, len(dataset.train)
    config = with_precision(config)
    is_drawing = dataset.schema.framing is not None
    if work and config.precision == "bfloat16":
        work *= _BFLOAT16_GAIN
    work = work or _default_work(rows, shape)
    config = fill(config, spatial_prior=config.hidden != (), features="compact", batch_norm=True)
    if config.activation is None:
        config = fill(config, first_activation="abs", activation="silu")
    if config.hidden is None:
        # Drawings are simple, and gain more from further distorted passes than from size.
        useful_work = min(work, _MOST_USEFUL_WORK_PER_IMAGE * rows) / (12 if is_drawing else 1)
        config = choose_design(config, shape, dataset.target.width, useful_work)
    config = complete_prior(fill(config, side=min(20, max(shape[:2]))), shape)

    affordable_epochs = work / (input_work(shape) + network_work(config, shape)) / rows
    if not has_length(config):
        config = fill(config, epochs=int(np.clip(affordable_epochs, 1, _MOST_DEFAULT_EPOCHS)))
    epochs = config.epochs or affordable_epochs
    batch_size = config.batch_size or batch_size_near(
        min(max(192, (epochs * rows) ** 0.5 / 2.2), 300 + epochs, rows / 8)
    )
    config, epoch_steps = fill(config, batch_size=batch_size), steps_per_epoch(rows, batch_size)
    steps = config.steps or sum(config.stages or ()) or epochs * epoch_steps

    epochs = steps / epoch_steps
    config = _choose_augmentation(config, dataset, epochs, is_drawing)
    if config.tiles and not is_drawing and epochs > _EPOCHS_WITHOUT_DROPOUT:
        config = fill(config, dropout=_rising_dropout(config, epochs))
    if config.optimiser is None and config.tiles and config.batch_norm:
        config = fill(config, optimiser="muon", momentum=0.85)
    factor = 1.0 if config.batch_norm and config.hidden else RATE_WITHOUT_NORMALISATION
    config = tune_optimiser(config, factor * 0.014, factor * min(0.004, 0.065 / steps**0.5))
    return fill(
        config,
        whitening=0.1 if is_drawing else 0.37,
        label_smoothing=0.1,
        # The end of the schedule is best; an earlier evaluation beats it only by luck.
        keep_best=bool(config.patience),
        check_every=epoch_steps * max(1, round(epochs / _MOST_CHECKS)),
    )


def _default_work(rows: int, shape: tuple[int, ...]) -> float:
    """It depends on the data alone, not the machine, so the same seed gives the same model."""
    largeness = max(1, math.prod(shape) / (32 * 32 * 3))
    return float(np.clip(1.2e8 * rows, 4e11 * largeness**0.75, 6e12 * largeness**0.25))


def _rising_dropout(config: Config, epochs: float) -> tuple[float, ...]:
    """Photos are learnt by heart in many passes, and mostly by the last layers."""
    most = min(0.4 * math.log10(epochs / _EPOCHS_WITHOUT_DROPOUT), 0.3)
    return tuple(np.linspace(0, most, len(config.hidden or ())).round(2).tolist())


def _choose_augmentation(
    config: Config, dataset: Dataset, epochs: float, is_drawing: bool
) -> Config:
    """Augmentation slows learning, so it grows with the epochs, to full strength at about 100.

    A small shift pays at once, since it lets prediction average shifted views.
    """
    shape = dataset.train.rows.shape[1:]
    side, strength = min(shape[:2]), max(0, math.log10(epochs / 3))
    is_open = config.mirror is None or config.shift is None
    keeps = (
        find_symmetries(dataset.train, dataset.target)
        if is_open
        else Symmetries(bool(config.mirror), bool(config.shift))
    )
    if keeps.shift and is_drawing:
        bend = min(0.4 + 0.6 * strength, 1.2)
        config = fill(
            config,
            shift=shift_step(shape),
            rotation=round(10 * bend, 1),
            scale=round(0.1 * bend, 3),
            elastic=round(0.03 * side * bend, 2),
        )
    elif keeps.shift:
        reach = round(side * min(0.08 * strength, 1 / 8))
        config = fill(config, shift=max(reach, shift_step(shape)))
    config = fill(config, mirror=keeps.mirror)
    return fill(config, views=(5 if config.shift else 1) * (2 if config.mirror else 1))
