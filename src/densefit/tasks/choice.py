"""Inferring the task from the labels, and fitting the `Task` for that task."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from densefit.data.dates import looks_like_date
from densefit.data.options import Dialect
from densefit.data.raw_dataset import RawDataset
from densefit.net.losses import OutputName
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.tasks.classes import Classes
from densefit.tasks.label_sets import LabelSets, are_binary
from densefit.tasks.labels import is_one_hot, label_columns
from densefit.tasks.numbers import NumberLoss, Numbers
from densefit.tasks.quantities import is_quantity

AnyTask = Classes | LabelSets | Numbers
TaskName = Literal["classification", "regression", "multilabel"]

_FEW_DATES = 4


class TaskOptions(NamedTuple):
    """The user's settings that affect the target. None leaves a setting to be inferred."""

    task: TaskName | None = None
    loss: str | None = None
    output: OutputName | None = None
    label_separator: str | None = None
    sorts_classes: bool = False  # In Python's own order, as scikit-learn's scorers expect.


def fit_task(
    raw: RawDataset,
    settings: TaskOptions,
    dialect: Dialect,
    inputs: np.ndarray | None,
    notes: Notes,
    further_labels: np.ndarray | None = None,
) -> AnyTask:
    """Fit the target to the training labels, inferring the task unless the settings give it.

    Every training row must have a label. `inputs` are the rows' columns as numbers, or None for
    data without columns. They help to tell class codes from quantities, and to explain outliers.
    Any `further_labels` become classes too, even if no training row has them.
    """
    labels, names, weights = raw.train.labels, raw.targets, raw.train.weights
    loss: NumberLoss | None = next((n for n in get_args(NumberLoss) if n == settings.loss), None)
    if labels.ndim == 2 and len(names) == 1 < labels.shape[1]:  # One column, of vectors.
        names = tuple(f"{names[0]}[{place}]" for place in range(labels.shape[1]))
    implied = "regression" if loss else "multilabel" if settings.label_separator else None
    task = settings.task or implied or _infer_task(raw, inputs, notes)
    if implied not in (None, task):
        raise DensefitError(
            f"{f'the {loss} loss' if loss else 'label_separator'} is for {implied}, not {task}"
        )
    if task == "regression":
        is_custom = settings.loss == "custom"
        return Numbers.fit(
            labels, names, dialect, loss or "squared", inputs, notes, weights, is_custom
        )
    if further_labels is not None and labels.ndim == 1:
        labels = np.concatenate([labels.astype(object), further_labels])
        weights = None if weights is None else np.pad(weights, (0, len(further_labels)), "minimum")
    if task == "multilabel":
        return LabelSets.fit(labels, names, settings.label_separator, notes, weights)
    output = settings.output or "softmax"
    return Classes.fit(labels, names, output, settings.sorts_classes, notes, weights)


def task_among_labels(labels: np.ndarray) -> TaskName:
    """Choose between classification and multilabel, when regression is ruled out."""
    if labels.ndim != 2 or labels.shape[1] == 1:
        return "multilabel" if label_columns(labels)[0].holds_lists else "classification"
    if labels.dtype.kind not in "biuf":
        labels = np.column_stack([c.numerals.values[c.codes] for c in label_columns(labels)])
    return "classification" if is_one_hot(labels) else "multilabel"


def _infer_task(raw: RawDataset, inputs: np.ndarray | None, notes: Notes) -> TaskName:
    labels = raw.train.labels
    columns = label_columns(labels)
    if len(columns) > 1:
        return (
            task_among_labels(labels) if all(are_binary(c).all() for c in columns) else "regression"
        )
    (cells,) = columns
    if raw.has_nominal_labels:
        return "classification"
    if cells.holds_lists:
        return "multilabel"
    if len(cells.values) > _FEW_DATES and all(map(looks_like_date, cells.texts)):
        raise DensefitError(
            "the target holds dates, which cannot be predicted as they are; make a column of the "
            "days from a start date and predict that, or say --task classification"
        )
    name = "".join(raw.targets)
    return "regression" if is_quantity(cells, name, inputs, notes) else "classification"
