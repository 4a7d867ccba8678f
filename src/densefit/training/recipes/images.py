"""The automatic recipe for images. docs/explanation/images.md gives the reasons."""

import math
from dataclasses import replace

import numpy as np

from densefit.features.images.schema import ImageSchema
from densefit.features.images.views import shift_step
from densefit.model.settings.config import Config, has_length
from densefit.model.settings.specs import Spec, steps_per_epoch
from densefit.training.recipes.image_networks import (
    Shape,
    input_work,
    network_work,
    with_layers_for,
    with_tiles,
)
from densefit.training.recipes.machine import quickest_precision
from densefit.training.recipes.optimiser import RATE_WITHOUT_NORMALISATION, with_rates
from densefit.training.recipes.plan import Plan
from densefit.training.recipes.symmetry import SymmetryProbe
from densefit.training.splits.dataset import Dataset

_MOST_DEFAULT_EPOCHS = 150
_MOST_USEFUL_WORK_PER_IMAGE = 1e10  # Beyond this, a larger network would only memorise.
_BFLOAT16_GAIN = 1.3  # In the speed of a whole step. The machine is measured in float32.
_FEW_IMAGES = 1000
_MANY_IMAGES = 45_000
_MOST_CHECKS = 50
_EPOCHS_WITHOUT_DROPOUT = 25
_FEWEST_EPOCHS_FOR_WARPS = 8


def image_plan(plan: Plan, dataset: Dataset, work: float | None) -> Plan:
    """`work` is the arithmetic that a time budget allows, if there is one."""
    assert isinstance(dataset.schema, ImageSchema)
    request = plan.request
    shape = dataset.schema.shape
    rows = len(dataset.first_train)
    is_drawing = dataset.schema.framing is not None
    spec = replace(
        plan.first,
        precision=quickest_precision(plan.first.backend, request.hidden),
        features="compact",
        side=min(20, max(shape[:2])),
        whitening=0.1 if is_drawing else 0.37,
        spatial_prior=request.hidden != (),
        batch_norm=True,
        initialiser="edges",
        first_activation="abs",
        activation="silu",
        label_smoothing=0.03,
    ).overridden_by(request)

    if not work:
        work = _default_work(rows, shape)
    elif spec.precision == "bfloat16":
        work *= _BFLOAT16_GAIN

    chosen = ["side", "whitening"]
    if request.hidden is None:
        useful_work = min(work, _MOST_USEFUL_WORK_PER_IMAGE * rows)
        # Passes over a few images soon stop helping, so those get a larger network instead.
        useful_work *= (_MANY_IMAGES / np.clip(rows, _FEW_IMAGES, _MANY_IMAGES)) ** 0.5
        if is_drawing:
            useful_work /= 5  # Drawings are simple, and gain more from passes than from size.
        spec = with_layers_for(useful_work, spec, request, shape, dataset.task.width)
        chosen += ["tiles", "fan_in"]
    else:
        spec = with_tiles(spec, request, shape)

    affordable_epochs = work / (input_work(shape) + network_work(spec, shape)) / rows
    if not has_length(request):
        spec = replace(spec, epochs=int(np.clip(affordable_epochs, 1, _MOST_DEFAULT_EPOCHS)))
    epochs = spec.epochs or affordable_epochs
    batch_size = request.batch_size or _batch_size(epochs, rows)
    epoch_steps = steps_per_epoch(rows, batch_size)
    steps = spec.steps or sum(spec.stages) or epochs * epoch_steps
    epochs = steps / epoch_steps
    check_every = epoch_steps * max(1, round(epochs / _MOST_CHECKS))
    spec = replace(spec, batch_size=batch_size, check_every=check_every)

    spec = _with_augmentation(spec, request, dataset, epochs, is_drawing)
    if spec.tiles and not is_drawing and epochs > _EPOCHS_WITHOUT_DROPOUT:
        spec = replace(spec, dropout=_rising_dropout(len(spec.hidden), epochs))
    spec = _with_optimiser(spec, request, steps)
    return replace(plan, specs=(spec.overridden_by(request),), chosen=tuple(chosen))


def _default_work(rows: int, shape: Shape) -> float:
    """It depends on the data alone, not the machine, so the same seed gives the same model."""
    largeness = max(1, math.prod(shape) / (32 * 32 * 3))
    return float(np.clip(1.6e8 * (rows + 2500), 4e11 * largeness**0.75, 6e12 * largeness**0.25))


def _batch_size(epochs: float, rows: int) -> int:
    """Longer training takes larger batches. Multiples of 48 fill the kernels' vectors exactly."""
    wanted = max(192, (epochs * rows) ** 0.5 / 1.6)
    wanted = min(wanted, 300 + epochs, rows / 8)
    if wanted < 48:
        return max(16, round(wanted))
    doublings = min(3, round(math.log2(wanted / 48)))
    return 48 * 2**doublings


def _rising_dropout(layers: int, epochs: float) -> tuple[float, ...]:
    """Photos are learnt by heart in many passes, and mostly by the last layers."""
    most = min(0.4 * math.log10(epochs / _EPOCHS_WITHOUT_DROPOUT), 0.3)
    return tuple(np.linspace(0, most, layers).round(2).tolist())


def _with_optimiser(spec: Spec, request: Config, steps: float) -> Spec:
    if request.optimiser is None and spec.tiles and spec.batch_norm:
        spec = replace(spec, optimiser="muon", momentum=0.75)
    factor = 1.0 if spec.batch_norm and spec.hidden else RATE_WITHOUT_NORMALISATION
    shrinkage = min(0.004, 0.065 / steps**0.5)
    spec = with_rates(spec, request, factor * 0.011, factor * shrinkage)
    return replace(spec, muon_decay=spec.weight_decay)


def _with_augmentation(
    spec: Spec, request: Config, dataset: Dataset, epochs: float, is_drawing: bool
) -> Spec:
    """Augmentation slows learning, so it grows with the epochs, to full strength at about 50.

    A small shift pays at once, since it lets prediction average shifted views.
    """
    shape = dataset.first_train.encoded.shape[1:]
    side = min(shape[:2])
    strength = max(0, math.log10(epochs / 3))
    probe = SymmetryProbe(dataset.first_train, dataset.task)
    if request.mirror is None:
        spec = replace(spec, mirror=probe.survives_mirrors())
    if request.shift is None and probe.survives_shifts():
        reach = int(side * min(0.03 + 0.08 * strength, 1 / 8))
        if is_drawing:  # Its figure is centred already.
            reach = 0
        spec = replace(spec, shift=max(reach, shift_step(shape)))

    if (
        spec.shift
        and epochs >= _FEWEST_EPOCHS_FOR_WARPS
        and probe.survives_warps(if_unsure=is_drawing)
    ):
        bend = min(0.4 + 0.6 * strength, 1.2)
        spec = replace(
            spec,
            rotation=round(10 * bend, 1),
            scale=round(0.1 * bend, 3),
            elastic=round(0.03 * side * bend, 2),
        )
    spec = spec.overridden_by(request)

    views = 5 if spec.shift else 1
    if spec.mirror:
        views *= 2
    return replace(spec, views=views)
