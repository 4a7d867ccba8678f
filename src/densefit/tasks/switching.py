"""Temporary: the methods that are leaving `Task`, until their callers have switched."""

from functools import partial
from importlib import import_module
from statistics import NormalDist
from typing import Protocol

import numpy as np

from densefit.net.losses import Loss
from densefit.support.errors import listing
from densefit.tasks.classes import Classes
from densefit.tasks.classifier import Classifier, as_classifier
from densefit.tasks.numbers import Numbers, as_numbers
from densefit.tasks.prediction_intervals import FEWEST_ROWS
from densefit.tasks.task import Answers, Task

# The old name, then the module and the name of the function that replaces it.
METHODS = {
    "encode_held_out": ("task", "encode_held_out"),
    "row_factors": ("classes", "class_weight_factors"),
    "exposures": ("row_adjustments", "relative_exposures"),
    "exposed": ("row_adjustments", "with_exposures"),
    "per_exposure": ("row_adjustments", "per_exposure"),
    "with_new_values": ("row_adjustments", "with_new_value_calibration"),
    "for_new_values": ("row_adjustments", "mark_new_values"),
    "temperature_scaled": ("classifier", "temperature_scaled"),
    "admitting": ("numbers", "relax_bounds"),
    "decided": ("thresholds", "with_decision"),
    "with_criterion_of": ("thresholds", "with_criterion_of"),
    "facts": ("thresholds", "decision_facts"),
    "output_directions": ("quantities", "monotone_directions"),
    "leading_outputs": ("quantities", "leading_quantities"),
    "observed": ("quantities", "observed_quantity"),
    "onnx_exposed": ("switching_graph", "apply_exposure"),
    "onnx_for_new_values": ("switching_graph", "apply_new_values"),
    "onnx_tail": ("switching_graph", "add_answers"),
    "linear_outputs": ("switching", "_with_quantile_outputs"),
    "custom_losses": ("switching", "_custom_losses"),
    "calibration_notices": ("switching", "_interval_notices"),
    "count_flagged": ("switching", "_count_flagged"),
    "baseline_scores": ("switching", "_baseline_outputs"),
    "quantity_title": ("switching", "_quantity_title"),
    "chosen_outputs": ("switching", "_predicted_or_none"),
    "true_columns": ("switching", "_true_columns"),
}
PROPERTIES = {
    "score_scale": ("classifier", "temperature_of"),
    "has_intervals": ("numbers", "has_prediction_intervals"),
    "decision_rule": ("thresholds", "decision_rule_of"),
    "main_outputs": ("quantities", "main_quantities"),
    "onnx_outputs": ("switching_graph", "answer_names"),
    "identity": ("switching", "_task_identity"),
    "has_squared_loss": ("switching", "_has_squared_loss"),
    "has_baselines": ("switching", "_has_baselines"),
    "baseline_outputs": ("switching", "_function_count"),
}


def old_attribute(task: Task, name: str) -> object:
    if name == "task":
        return task.kind
    if name == "preferences":
        return {"label_smoothing": 0.0} if isinstance(task, Numbers) else {}
    if name == "classes":
        return lambda: as_classifier(task, "classes")
    if name == "log_probabilities":
        return lambda *_: as_classifier(task)
    if name == "interval":
        return lambda *_: as_numbers(task, "prediction intervals")
    if name == "quantiles":
        return lambda *_: as_numbers(task, "quantiles")
    if name not in METHODS | PROPERTIES:
        raise AttributeError(name)
    module, new_name = (METHODS | PROPERTIES)[name]
    function = getattr(import_module(f"densefit.tasks.{module}"), new_name)
    return partial(function, task) if name in METHODS else function(task)


def _task_identity(task: Task) -> str:
    """Text that identifies the task in a dataset's fingerprint. It must never change."""
    if isinstance(task, Classes):
        return f"Classes(values={task.values!r}, one_hot={task.one_hot!r})"
    if isinstance(task, Numbers):
        return f"numbers {task.names!r}"
    return f"label sets {task.output_names!r}"


def _has_squared_loss(task: Task) -> bool:
    return isinstance(task, Numbers) and task.loss_name == "squared" and not task.has_custom_loss


def _has_baselines(task: Task) -> bool:
    """Whether the linear model and gradient boosting can be given the same loss."""
    if not isinstance(task, Numbers):
        return True
    return not (task.has_custom_loss or task.exposure or task.loss_name == "tweedie")


def _function_count(task: Task) -> int:
    """How many functions a baseline must fit, which its cost is estimated from."""
    if isinstance(task, Classes) and task.width > 2:
        return task.width
    return task.target_count


class BaselineModel(Protocol):
    """A model to compare the network with, such as gradient boosting.

    Each method fits it to one column of labels, and returns its predictions for held-out rows.
    """

    def probabilities(self, classes: np.ndarray, count: int) -> np.ndarray: ...

    def numbers(self, values: np.ndarray, loss: str) -> np.ndarray: ...


def _baseline_outputs(task: Task, baseline: BaselineModel, labels: np.ndarray) -> np.ndarray:
    """Fit a baseline, and convert its predictions to the outputs that a network would give.

    The baseline can then be calibrated and evaluated by the same code as the network.
    """
    if isinstance(task, Classes):
        probabilities = baseline.probabilities(labels, task.width)
        if task.output == "softmax":
            return np.log(probabilities)
        return np.log(probabilities / (1 - probabilities))
    if isinstance(task, Numbers):
        columns = task.for_training(labels).T
        predictions = [baseline.numbers(column, task.loss_name) for column in columns]
        # The predictions also stand in for the low and the high quantiles.
        return np.tile(task.as_outputs(np.column_stack(predictions)), 3)
    logs = np.log([baseline.probabilities(flags, 2) for flags in labels.T])
    return (logs[..., 1] - logs[..., 0]).T


def _quantity_title(task: Task, index: int, column: str) -> str:
    """What a plot calls one of the quantities. `column` is the target's name, if it has one."""
    if isinstance(task, Numbers):
        is_named = bool(column) or task.target_count > 1
        return f"mean {task.names[index]}" if is_named else "mean of the target"
    if isinstance(task, Classes) and column:
        return f"rate of {column} = {task.names[index]}"
    return f"rate of {task.output_names[index]!r}"


def _with_quantile_outputs(
    task: Task, weights: np.ndarray, biases: np.ndarray, spreads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A network's weights and biases, from a least-squares fit and its errors' deviations."""
    reach = NormalDist().inv_cdf(0.95) * spreads
    return np.tile(weights, (3, 1)), np.concatenate([biases, biases - reach, biases + reach])


def _custom_losses(
    task: Task, loss: Loss, outputs: np.ndarray, labels: np.ndarray
) -> np.ndarray | None:
    """Each row's custom loss, if the task is regression, whose early stopping must use it.

    Judging by the squared error would favour early weights, whose predictions are still near the
    mean, when the custom loss aims at something else, such as a quantile.
    """
    return task.row_losses(loss, outputs, labels) if isinstance(task, Numbers) else None


def _interval_notices(task: Task) -> list[str]:
    """Which prediction intervals the held-out rows were too few to calibrate."""
    if not isinstance(task, Numbers):
        return []
    if not task.intervals:
        return [
            "Too few rows were held out for prediction intervals, so the model has none. A "
            f"90% interval takes {FEWEST_ROWS}, or more if their weights are uneven"
        ]
    names = np.array(task.names)[~task.intervals.is_bounded].tolist()
    if not names:
        return []
    return [
        f"Too few held-out rows have a value for {listing(names)}, so those prediction "
        "intervals are unbounded"
    ]


def _count_flagged(task: Task, answers: Answers) -> int:
    """How many of these answers are the positive class."""
    assert isinstance(task, Classes)
    return answers.columns["label"].tolist().count(task.values[task.positive_index])


def _predicted_or_none(task: Task, outputs: np.ndarray) -> np.ndarray | None:
    """For each row and each class or label, whether it is predicted. Numbers give None."""
    return task.is_predicted(outputs) if isinstance(task, Classifier) else None


def _true_columns(task: Task, labels: np.ndarray) -> dict[str, np.ndarray]:
    """The true labels as named columns, to be written beside the predictions."""
    if not isinstance(task, Numbers):
        return {"true": np.array(task.captions(labels), object)}
    if task.target_count == 1:
        return {"true": labels[:, 0]}
    return {f"true_{name}": column for name, column in zip(task.names, labels.T)}
