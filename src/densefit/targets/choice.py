"""Inferring the task from the labels, and fitting the `Target` for that task."""

import re
from typing import Literal, NamedTuple, get_args

import numpy as np

from densefit.data.cells import Cells
from densefit.data.dates import looks_like_date
from densefit.data.options import Dialect
from densefit.data.raw_dataset import RawDataset
from densefit.net.losses import OutputName
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes
from densefit.targets.classes import Classes
from densefit.targets.label_sets import LabelSets, are_binary
from densefit.targets.labels import is_one_hot, label_columns
from densefit.targets.numbers import NumberLoss, Numbers

AnyTarget = Classes | LabelSets | Numbers
Task = Literal["classification", "regression", "multilabel"]

_MANY, _FEW_DATES = 20, 4
_NAME_OF_COUNTS = re.compile(
    r"(?i)(^|[\W_])(count|cnt|qty|quantity)s?($|[\W_])|^(n|nb|num|no[\W_]of|number[\W_]?of)[\W_]"
)
_NAME_OF_RATINGS = re.compile(r"(?i)rating|stars|grade|quality|rank|level|stage|severity")
_NAME_OF_CLASSES = re.compile(
    r"(?i)(^|[\W_])(label|class|category|id|code|type|digit|letter|species)$"
)


class TargetOptions(NamedTuple):
    """The user's settings that affect the target. None leaves a setting to be inferred."""

    task: Task | None = None
    loss: str | None = None
    output: OutputName | None = None
    label_separator: str | None = None
    sorts_classes: bool = False  # In Python's own order, as scikit-learn's scorers expect.


def fit_target(
    raw: RawDataset,
    settings: TargetOptions,
    dialect: Dialect,
    inputs: np.ndarray | None,
    notes: Notes,
    further_labels: np.ndarray | None = None,
) -> AnyTarget:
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


def task_among_labels(labels: np.ndarray) -> Task:
    """Choose between classification and multilabel, when regression is ruled out."""
    if labels.ndim != 2 or labels.shape[1] == 1:
        return "multilabel" if label_columns(labels)[0].holds_lists else "classification"
    if labels.dtype.kind not in "biuf":
        labels = np.column_stack([c.numerals.values[c.codes] for c in label_columns(labels)])
    return "classification" if is_one_hot(labels) else "multilabel"


def _infer_task(raw: RawDataset, inputs: np.ndarray | None, notes: Notes) -> Task:
    labels = raw.train.labels
    columns = label_columns(labels)
    if len(columns) > 1:
        return (
            task_among_labels(labels) if all(are_binary(c).all() for c in columns) else "regression"
        )
    (cells,), name = columns, "".join(raw.targets)
    if raw.has_nominal_labels:
        return "classification"
    if cells.holds_lists:
        return "multilabel"
    if len(cells.values) > _FEW_DATES and all(map(looks_like_date, cells.texts)):
        raise DensefitError(
            "the target holds dates, which cannot be predicted as they are; make a column of the "
            "days from a start date and predict that, or say --task classification"
        )
    is_named = bool(_NAME_OF_CLASSES.search(name))
    if not is_named and _are_counts(cells, name):
        notes.warn("Took the target's whole numbers as counts; else say --task classification")
        return "regression"
    if _is_quantity(cells, inputs, is_named, notes):
        return "regression"
    if len(cells.values) > 2 and not np.isnan(cells.numerals.values).any():
        notes.tell(
            "The target's numbers are taken as classes; for a quantity, say --task regression"
        )
    return "classification"


def _are_counts(cells: Cells, name: str) -> bool:
    """Whether a few whole numbers count something, and are not ratings or class codes.

    Counts have no upper limit, so they thin out to a few rows. A rating's scale has an end, and the
    codes of classes are common or rare in no particular order.
    """
    numbers = cells.numerals.values[cells.codes]
    values, rows = np.unique(numbers, return_counts=True)
    is_whole = np.isfinite(values).all() and (values % 1 == 0).all()
    if len(values) < 3 or not is_whole or values[0] < 0 or _NAME_OF_RATINGS.search(name):
        return False
    if _NAME_OF_COUNTS.search(name):
        return True
    # Counts rise to one peak and then fall, give or take three standard errors.
    away_from_peak = np.where(np.arange(len(rows) - 1) < rows.argmax(), -1, 1)
    has_one_peak = (away_from_peak * np.diff(rows) <= 3 * np.sqrt(rows[1:] + rows[:-1])).all()
    thins_out = rows[-1] <= min(max(3, len(numbers) / 100), rows.max() / 15)
    # Counts fall gradually. Several common values and then one rare value are probably classes.
    thins_out &= rows[-2] <= rows.max() / 2
    is_open_ended = len(values) > 3 and (values[0] == 0 or values[-1] > 10)
    return bool(has_one_peak and thins_out and is_open_ended and np.median(np.diff(values)) == 1)


def _is_quantity(cells: Cells, inputs: np.ndarray | None, is_named: bool, notes: Notes) -> bool:
    """Whether one column of labels is a quantity to regress on, rather than classes.

    `is_named` says that the column's name suggests classes, as "label" does. The manual lists
    the rules. When the choice is a guess, a notice says so.
    """
    numbers = cells.numerals.values[cells.codes]
    is_finite = np.isfinite(numbers)
    values, ranks, counts = np.unique(numbers[is_finite], return_inverse=True, return_counts=True)
    # A few words among many numbers are typing errors, which regression will then report.
    if len(values) <= 4 or is_finite.mean() < (0.5 if len(values) > _MANY else 1):
        return False
    if (values % 1).any() or (len(values) > _MANY and cells.numerals.units):
        return len(values) > _MANY or bool(np.median(counts) <= 3)
    is_scattered = np.ptp(values) > 2 * len(values)
    if len(values) <= _MANY:
        return bool(is_scattered and counts.mean() < 1.5)
    if counts.mean() < 1.5 or (is_scattered and np.median(counts) <= 3):
        return True
    # What remains is many whole numbers that each recur: either class codes or a quantity. Codes
    # usually count up from 0 or 1, and are about equally common throughout.
    fifths = [part.mean() for part in np.array_split(counts, 5)]
    is_enumeration = values[0] in (0, 1) and np.ptp(values) < 1.05 * len(values)
    if is_named or (is_enumeration and max(fifths) < 2 * min(fifths)):
        is_quantity = False
    elif inputs is None:
        is_quantity = not is_enumeration
    else:
        is_on_a_grid = np.gcd.reduce(np.diff(values).astype(np.int64)) > 1 and max(
            fifths
        ) > 2 * min(fifths)
        is_quantity = bool(is_on_a_grid or _inputs_follow_order(inputs[is_finite], ranks, counts))
    taken, other = ("a quantity", "classification") if is_quantity else ("classes", "regression")
    if is_quantity or not (is_named or is_enumeration):
        notes.warn(
            f"Took the target's {len(values):,} whole numbers as {taken}; else say --task {other}"
        )
    return is_quantity


def _inputs_follow_order(inputs: np.ndarray, ranks: np.ndarray, counts: np.ndarray) -> bool:
    """Whether rows with close target values have similar values in some input column.

    That is expected of a quantity, but not of class codes, whose order is arbitrary. `ranks` gives
    each row's position among the distinct target values, and `counts` the rows for each of those.
    """
    from scipy.special import fdtrc

    columns, quarters = (
        inputs.T[:: max(1, inputs.shape[1] // 100)],
        4 * np.arange(len(counts)) // len(counts),
    )
    for column in columns:
        means = np.bincount(ranks, np.searchsorted(np.sort(column), column)) / counts
        # A one-way analysis of variance tests whether the column's mean rank differs more between
        # the quarters of the target's range than between the values within a quarter.
        fitted = (np.bincount(quarters, means) / np.bincount(quarters))[quarters]
        ratio = (fitted.var() / 3) / (((means - fitted).var() + 1e-9) / (len(means) - 4))
        if fdtrc(3, len(means) - 4, ratio) * len(columns) < 1e-3:
            return True
    return False
