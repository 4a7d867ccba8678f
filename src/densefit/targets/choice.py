"""Inferring the task from the labels, and fitting its target."""

import re
from typing import Literal, NamedTuple, get_args

import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import Dialect
from densefit.data.raw_dataset import RawDataset
from densefit.net.losses import OutputName
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.targets.class_names import is_one_hot
from densefit.targets.classes import Classes
from densefit.targets.label_sets import LabelSets, are_flags
from densefit.targets.labels import label_columns
from densefit.targets.numbers import NumberLoss, Numbers

AnyTarget = Classes | LabelSets | Numbers
Task = Literal["classification", "regression", "multilabel"]

_MANY = 20
_NAME_OF_CLASSES = re.compile(
    r"(?i)(^|[\W_])(label|class|category|id|code|type|digit|letter|species)$"
)


class Wishes(NamedTuple):
    """The settings that bear on the target."""

    task: Task | None = None
    loss: str | None = None
    output: OutputName | None = None
    label_separator: str | None = None
    sorts_classes: bool = False  # As Python sorts them, which scikit-learn's scorers rely on.


def fit_target(
    raw: RawDataset, wishes: Wishes, dialect: Dialect, inputs: np.ndarray | None, notes: Notes
) -> AnyTarget:
    """All of the training rows have labels.

    `inputs` are their columns as numbers, if they have any.
    """
    labels, names, weights = raw.train.labels, raw.targets, raw.train.weights
    loss: NumberLoss | None = next((n for n in get_args(NumberLoss) if n == wishes.loss), None)
    implied = "regression" if loss else "multilabel" if wishes.label_separator else None
    task = wishes.task or implied or _infer_task(raw, inputs, notes)
    if implied not in (None, task):
        raise DensefitError(
            f"{f'the {loss} loss' if loss else 'label_separator'} is for {implied}, not {task}"
        )
    if task == "regression":
        is_custom = wishes.loss == "custom"
        return Numbers.fit(
            labels, names, dialect, loss or "squared", inputs, notes, weights, is_custom
        )
    if task == "multilabel":
        return LabelSets.fit(labels, names, wishes.label_separator, notes, weights)
    output = wishes.output or "softmax"
    return Classes.fit(labels, names, output, wishes.sorts_classes, notes, weights)


def task_among_labels(labels: np.ndarray) -> Task:
    """For labels that are known not to be quantities."""
    if labels.ndim != 2 or labels.shape[1] == 1:
        return "classification"
    if labels.dtype.kind not in "biuf":
        labels = np.column_stack([c.numerals.values[c.codes] for c in label_columns(labels)])
    return "classification" if is_one_hot(labels) else "multilabel"


def _infer_task(raw: RawDataset, inputs: np.ndarray | None, notes: Notes) -> Task:
    labels = raw.train.labels
    columns = label_columns(labels)
    if len(columns) > 1:
        return (
            task_among_labels(labels) if all(are_flags(c).all() for c in columns) else "regression"
        )
    is_named = any(map(_NAME_OF_CLASSES.search, raw.targets))
    is_quantity = not raw.has_nominal_labels and _is_quantity(columns[0], inputs, is_named, notes)
    return "regression" if is_quantity else "classification"


def _is_quantity(cells: Cells, inputs: np.ndarray | None, is_named: bool, notes: Notes) -> bool:
    numbers = cells.numerals.values[cells.codes]
    is_finite = np.isfinite(numbers)
    values, places, counts = np.unique(numbers[is_finite], return_inverse=True, return_counts=True)
    # A few words among many numbers are slips, which regression then names.
    if len(values) <= 4 or is_finite.mean() < (0.5 if len(values) > _MANY else 1):
        return False
    if (values % 1).any() or (len(values) > _MANY and cells.numerals.units):
        return len(values) > _MANY or bool(np.median(counts) <= 3)
    is_scattered = np.ptp(values) > 2 * len(values)
    if len(values) <= _MANY:
        return bool(is_scattered and counts.mean() < 1.5)
    if counts.mean() < 1.5 or (is_scattered and np.median(counts) <= 3):
        return True
    fifths = [part.mean() for part in np.array_split(counts, 5)]
    counts_off = values[0] in (0, 1) and np.ptp(values) < 1.05 * len(values)
    if is_named or (counts_off and max(fifths) < 2 * min(fifths)):
        is_quantity = False
    elif inputs is None:
        is_quantity = not counts_off
    else:
        is_on_a_grid = np.gcd.reduce(np.diff(values).astype(np.int64)) > 1 and max(
            fifths
        ) > 2 * min(fifths)
        is_quantity = bool(is_on_a_grid or _neighbours_are_alike(inputs[is_finite], places, counts))
    taken, other = ("a quantity", "classification") if is_quantity else ("classes", "regression")
    if is_quantity or not (is_named or counts_off):
        notes.warn(
            f"Took the target's {len(values):,} whole numbers as {taken}; else say --task {other}"
        )
    return is_quantity


def _neighbours_are_alike(inputs: np.ndarray, places: np.ndarray, counts: np.ndarray) -> bool:
    """Rows with close quantities have alike inputs. Rows with close class numbers need not."""
    from scipy.special import fdtrc

    columns, quarters = (
        inputs.T[:: max(1, inputs.shape[1] // 100)],
        4 * np.arange(len(counts)) // len(counts),
    )
    for column in columns:
        means = np.bincount(places, np.searchsorted(np.sort(column), column)) / counts
        # An analysis of variance: do the quarters of the range differ more than the values in each?
        fitted = (np.bincount(quarters, means) / np.bincount(quarters))[quarters]
        ratio = (fitted.var() / 3) / (((means - fitted).var() + 1e-9) / (len(means) - 4))
        if fdtrc(3, len(means) - 4, ratio) * len(columns) < 1e-3:
            return True
    return False
