"""From a design to one member's settings, for this table and around the user's own settings."""

import math
from dataclasses import replace

import numpy as np

from densefit.features.tables.encoders import MOST_BINNED_COLUMNS
from densefit.model.settings.config import Config, has_length, size_in_bytes
from densefit.model.settings.specs import Spec, connections, steps_per_epoch
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import Task
from densefit.training.recipes.optimiser import RATE_WITHOUT_NORMALISATION, with_rates
from densefit.training.recipes.portfolio import Design
from densefit.training.splits.dataset import Dataset

_MOST_KNOTS = 1000  # In all columns together.
_MOST_BINS_WITHOUT_GATES = 20  # Each is then a dense input, and costs as much as a column.
_MOST_LOOKED_UP_WEIGHTS = 1_600_000
_BYTES_FOR_A_COLUMN = 600
_MOST_MUON_UNITS = 128  # Orthogonalising a wider layer would take longer than the rest of a step.
_USUAL_WIDTH = 64  # For a design that has no hidden layer of its own.
_MOST_SOLVER_WORK = 3e9


def apply_design(design: Design, base: Spec, request: Config, dataset: Dataset) -> Spec:
    """The design's spec. `base` has the settings on which a design has no view."""
    design = _adapted(design, request)
    if request.max_size:
        design = _within(size_in_bytes(request.max_size), design, dataset)
    spec = replace(
        base,
        features="standard" if design.is_solved else "sparse",
        reads_text=design.reads_text or "text" not in dataset.schema.column_kinds,
        bins=_bins(design, dataset),
        generated=design.generated,
        min_frequency=design.min_frequency,
        hidden=_narrowed(design, dataset),
        activation=design.activation,
        first_activation=design.activation,
        batch_norm=design.batch_norm,
        dropout=design.dropout,
        gates=design.gates,
        gate_pace=design.gate_pace,
        gate_penalty=design.gate_penalty,
        factor_decay=design.factor_decay,
        initialiser=design.initialiser,
        label_smoothing=design.label_smoothing,
        optimiser=design.optimiser,
        momentum=design.momentum,
        muon_decay=design.muon_decay,
        averaging=design.averaging,
        patience=0 if has_length(request) else design.patience,
    ).overridden_by(request)
    spec = replace(spec, muon_units=min(max(spec.hidden, default=1), _MOST_MUON_UNITS))
    shrinkage = design.learning_rate * design.weight_decay
    spec = with_rates(spec, request, design.learning_rate, shrinkage)
    return _with_length(spec, design, request, dataset.training_rows)


def _adapted(design: Design, request: Config) -> Design:
    """Change whatever in the design would not work with the user's settings."""
    if request.increasing or request.decreasing:
        design = design._replace(activation="relu")
    width = max(design.hidden, default=_USUAL_WIDTH)
    if isinstance(request.dropout, tuple):
        design = design._replace(hidden=(width,) * len(request.dropout))

    if request.features not in (None, "sparse", "robust"):
        design = design._replace(gates=False, bins=0)
    if request.batch_norm or request.optimiser == "sgd" or request.gates is False:
        design = design._replace(gates=False, bins=min(design.bins, _MOST_BINS_WITHOUT_GATES))
    cannot_normalise = request.gates or request.hidden == () or request.batch_size == 1
    if design.batch_norm and (request.batch_norm is False or cannot_normalise):
        rate = design.learning_rate * RATE_WITHOUT_NORMALISATION
        design = design._replace(batch_norm=False, learning_rate=rate)

    if request.hidden:
        # A narrow layer has no units to spare for dropout, and a wide one needs smaller steps.
        dropout = design.dropout * min(1, min(request.hidden) / width)
        rate = design.learning_rate / max(1, max(request.hidden) / width) ** 0.5
        design = design._replace(dropout=round(dropout, 2), learning_rate=rate)
    return design


def _with_length(spec: Spec, design: Design, request: Config, rows: int) -> Spec:
    """Larger tables get larger batches and more steps, but fewer passes."""
    sixteens = int(np.clip(round(design.batch * rows**0.5 / 16), 2, 32))
    own_batch_size = min(16 * sixteens, rows)
    batch_size = min(request.batch_size or own_batch_size, rows)
    rows_seen = max(round(design.length * rows**0.5), rows)
    # A batch of four times the rows makes about twice the progress.
    own_steps = max(1, int(rows_seen / math.sqrt(own_batch_size * batch_size)))
    steps = request.steps or own_steps
    if request.epochs:
        steps = request.epochs * steps_per_epoch(rows, batch_size)
    spec = replace(
        spec,
        batch_size=batch_size,
        check_every=max(5, steps // design.checks),
        time=0.0,
        epochs=0,
        steps=0 if has_length(request) else own_steps,
        stages=(),
    )
    return spec.overridden_by(request)


def _bins(design: Design, dataset: Dataset) -> int:
    if dataset.first_train.encoded.dense is None:
        return 0
    columns = dataset.first_train.encoded.width - dataset.schema.kinds_by_column.count("text")
    most_by_rows = dataset.training_rows // design.rows_per_bin
    binned_columns = min(columns + design.generated, MOST_BINNED_COLUMNS)
    most_by_columns = _MOST_KNOTS // max(1, binned_columns)
    bins = min(design.bins, most_by_rows, most_by_columns)
    return bins if bins > 1 else 0  # One bin would only repeat the column.


def _embeddings(dataset: Dataset, with_text: bool) -> int:
    columns = [column for column in dataset.schema.columns if with_text or column.kind != "text"]
    return sum(column.embeddings for column in columns)


def _narrowed(design: Design, dataset: Dataset) -> tuple[int, ...]:
    """The first layer narrows to keep a table of many categories or words small."""
    if not design.hidden:
        return ()
    # A few rows cannot make use of many weights, which would only make the model's file large.
    weights = min(_MOST_LOOKED_UP_WEIGHTS, max(dataset.training_rows**2 // 10, 30_000))
    most_units = max(16, weights // (_embeddings(dataset, design.reads_text) + 1) // 16 * 16)
    first, *later = design.hidden
    return (min(first, most_units), *later)


def _within(size: float, design: Design, dataset: Dataset) -> Design:
    """A design that is narrow enough for three of its networks to fit in this many bytes."""
    # In a wide table, what the file holds on the columns may leave room for only one.
    room = min(size / 3, size - _BYTES_FOR_A_COLUMN * dataset.first_train.encoded.width)
    while design.hidden and design.hidden[0] > 4 and 4 * _weight_count(design, dataset) > room:
        narrower = tuple(max(4, 3 * units // 16 * 4) for units in design.hidden)
        fewer_bins = max(7 * design.bins // 8, min(design.bins, 4))
        design = design._replace(hidden=narrower, bins=fewer_bins)
    return design


def _weight_count(design: Design, dataset: Dataset) -> int:
    inputs = dataset.first_train.encoded.width * (2 + design.bins) + _embeddings(
        dataset, design.reads_text
    )
    return connections((inputs, *design.hidden, dataset.task.width))


def is_solvable(dataset: Dataset) -> bool:
    """Whether ridge and lasso regression apply, and would be quick. They do not read text."""
    features = 2 * dataset.first_train.encoded.width + _embeddings(dataset, with_text=False)
    fewer, more = sorted([len(dataset.first_train), features])
    return (
        _has_squared_loss(dataset.task)
        and not (dataset.stored or np.isnan(dataset.labelled.labels).any())
        and fewer**2 * more <= _MOST_SOLVER_WORK
    )


def _has_squared_loss(task: Task) -> bool:
    return isinstance(task, Numbers) and task.loss_name == "squared" and not task.has_custom_loss
