"""Inferring the task from the labels, and fitting the `Task` for that task."""

from typing import Literal, NamedTuple, get_args

import numpy as np
from msgspec.structs import replace

from densefit.data.cells import Cells
from densefit.data.dates import looks_like_date
from densefit.data.options import Dialect
from densefit.data.raw_dataset import RawDataset
from densefit.net.losses import OutputName
from densefit.support.arrays import has_fractions
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.tasks.classes import Classes
from densefit.tasks.codes_or_quantity import is_quantity
from densefit.tasks.label_sets import LabelSets, are_binary
from densefit.tasks.labels import as_number_matrix, is_one_hot, label_columns
from densefit.tasks.metric_names import REGRESSION_METRICS, MetricName
from densefit.tasks.numbers import NumberLoss, Numbers

AnyTask = Classes | LabelSets | Numbers
TaskName = Literal["classification", "regression", "multilabel"]

_NUMBER_LOSSES: dict[str, NumberLoss] = {name: name for name in get_args(NumberLoss)}
_FEW_DATES = 4
_FEWEST_ROWS_PER_CLASS = 10


class TaskOptions(NamedTuple):
    """The user's settings that affect the task. None leaves a setting to be inferred."""

    task: TaskName | None = None
    loss: str | None = None
    output: OutputName | None = None
    label_separator: str | None = None
    sorts_classes: bool = False  # In Python's own order, as scikit-learn's scorers expect.
    metric: MetricName | None = None


def fit_task(
    raw: RawDataset,
    settings: TaskOptions,
    dialect: Dialect,
    inputs: np.ndarray | None,
    notes: Notes,
    further_labels: np.ndarray | None = None,
) -> AnyTask:
    """Fit a task to the training labels, inferring which one unless the settings say.

    Every training row must have a label. `inputs` are the rows' columns as numbers, or None for
    data without columns. They help to tell class codes from quantities, and to explain outliers.
    Any `further_labels` become classes too, even if no training row has them.
    """
    labels = raw.train.labels
    weights = raw.train.weights
    names = raw.targets
    if labels.ndim == 2 and len(names) == 1 and labels.shape[1] > 1:  # One column, of vectors.
        names = tuple(f"{names[0]}[{place}]" for place in range(labels.shape[1]))
    loss = _NUMBER_LOSSES.get(settings.loss or "")
    metric = settings.metric
    task = _task_from_settings(settings)
    if settings.loss == "cross_entropy" and metric in REGRESSION_METRICS:
        raise DensefitError(f"the metric {metric} is for regression, and cross_entropy is not")
    if task is None:
        task = _task_for_metric(metric, raw, inputs) if metric else _infer_task(raw, inputs, notes)
    if task == "regression":
        is_custom = settings.loss == "custom"
        return Numbers.fit(labels, names, dialect, loss, inputs, notes, weights, is_custom, metric)
    if further_labels is not None and labels.ndim == 1:
        labels = np.concatenate([labels.astype(object), further_labels])
        if weights is not None:
            weights = np.pad(weights, (0, len(further_labels)), "minimum")
    if task == "multilabel":
        return LabelSets.fit(labels, names, settings.label_separator, notes, weights)
    output = settings.output or "softmax"
    return Classes.fit(labels, names, output, settings.sorts_classes, notes, weights)


def with_metric(task: AnyTask, metric: MetricName | None) -> AnyTask:
    wants_numbers = metric in REGRESSION_METRICS
    if metric and wants_numbers != isinstance(task, Numbers):
        purpose = "regression" if wants_numbers else "classification"
        raise DensefitError(f"the metric {metric} is for {purpose}, not {task.kind}")
    return replace(task, metric=metric)


def task_among_labels(labels: np.ndarray) -> TaskName:
    """Choose between classification and multilabel, when regression is ruled out."""
    if labels.ndim != 2 or labels.shape[1] == 1:
        return "multilabel" if label_columns(labels)[0].holds_lists else "classification"
    if labels.dtype.kind not in "biuf":
        labels = as_number_matrix(label_columns(labels))
    return "classification" if is_one_hot(labels) else "multilabel"


def _task_from_settings(settings: TaskOptions) -> TaskName | None:
    """The task that the user named, or that another of their settings implies."""
    implied: TaskName
    if settings.loss in _NUMBER_LOSSES:
        implied = "regression"
        setting = f"the {settings.loss} loss"
    elif settings.label_separator:
        implied = "multilabel"
        setting = "label_separator"
    else:
        return settings.task
    if settings.task not in (None, implied):
        raise DensefitError(f"{setting} is for {implied}, not {settings.task}")
    return implied


def _task_for_metric(metric: MetricName, raw: RawDataset, inputs: np.ndarray | None) -> TaskName:
    """The task that a metric calls for, if no other setting has named one."""
    columns = label_columns(raw.train.labels)
    if metric in REGRESSION_METRICS:
        if any(np.isnan(cells.numerals.values).all() for cells in columns):
            raise DensefitError(
                f"the metric {metric} is for regression, but the target holds no numbers; for "
                "classes, choose log_loss, roc_auc, accuracy or f1_macro"
            )
        return "regression"
    inferred = _infer_task(raw, inputs, Notes())
    if inferred != "regression":
        return inferred
    if len(columns) == 1 and _could_be_codes(columns[0]):
        return "classification"
    raise DensefitError(
        f"the metric {metric} is for classification, but the target looks like a quantity; choose "
        "rmse, mae or rmsle, or say --task classification if its values are classes"
    )


def _infer_task(raw: RawDataset, inputs: np.ndarray | None, notes: Notes) -> TaskName:
    labels = raw.train.labels
    columns = label_columns(labels)
    if len(columns) > 1:
        if all(are_binary(cells).all() for cells in columns):
            return task_among_labels(labels)
        return "regression"
    (cells,) = columns
    if raw.has_nominal_labels:
        return "classification"
    if cells.holds_lists:
        return "multilabel"
    if _holds_dates(cells):
        raise DensefitError(
            "the target holds dates, which cannot be predicted as they are; make a column of the "
            "days from a start date and predict that, or say --task classification"
        )
    name = "".join(raw.targets)
    return "regression" if is_quantity(cells, name, inputs, notes) else "classification"


def _could_be_codes(cells: Cells) -> bool:
    """Whether the values are whole numbers that recur often enough to be learnt as classes."""
    recur = len(cells) >= _FEWEST_ROWS_PER_CLASS * len(cells.values)
    return recur and not has_fractions(cells.numerals.values)


def _holds_dates(cells: Cells) -> bool:
    # The values are spelt one by one, since the first usually settles it.
    count = len(cells.values)
    return count > _FEW_DATES and all(
        looks_like_date(cells.text_at(place)) for place in range(count)
    )
