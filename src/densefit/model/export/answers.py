"""The end of an exported graph, which turns the networks' outputs into each task's answers.

It mirrors the `answers` of the classes in `densefit.tasks`, at the default coverage.
"""

import json

import numpy as np

from densefit.data.options import Names
from densefit.net.losses import LARGEST_LOG
from densefit.support.graph import Graph, Value
from densefit.tasks.classes import Classes
from densefit.tasks.classifier import Classifier
from densefit.tasks.label_sets import LabelSets
from densefit.tasks.numbers import LARGEST_LOG1P, LEAST_EXPOSURE, Numbers
from densefit.tasks.prediction_intervals import SLOPE_REACH, PredictionIntervals, WidthProfile
from densefit.tasks.task import DEFAULT_COVERAGE, Task
from densefit.tasks.thresholds import decision_facts


def answer_names(task: Task) -> Names:
    """The names that the graph's outputs may have."""
    if isinstance(task, Classes):
        return ("label", "probabilities")
    if isinstance(task, LabelSets):
        return ("labels", "probabilities")
    return ("prediction", "lower", "upper")


def apply_exposure(task: Task, outputs: Value, rows: Value) -> Value:
    """The same as `with_exposures`."""
    if not (isinstance(task, Numbers) and task.exposure):
        return outputs
    place, mean = task.exposure
    exposures = (rows.take([place], 1) / np.array(mean)).op("Max", np.array(LEAST_EXPOSURE))
    is_point = np.arange(task.width) < task.target_count
    outputs = outputs.astype(np.float64)
    return rows.graph.node("Where", is_point, outputs + exposures.op("Log"), outputs * exposures)


def add_answers(
    task: Task, graph: Graph, outputs: Value, is_new: Value | None, widening: Value | None
) -> dict[str, str]:
    """Add the steps from outputs to answers, and return the graph's metadata.

    `is_new` and `widening` are those of a `Novelty`, if the model has them.
    """
    if isinstance(task, Classifier) and is_new is not None:
        outputs = is_new.op("Where", outputs * task.new_value_confidence, outputs)
    if isinstance(task, Classes):
        return _add_classes(task, graph, outputs)
    if isinstance(task, LabelSets):
        return _add_label_sets(task, graph, outputs)
    assert isinstance(task, Numbers)
    return _add_numbers(task, graph, outputs, is_new, widening)


def _add_classes(task: Classes, graph: Graph, outputs: Value) -> dict[str, str]:
    logits = outputs if task.output == "softmax" else (outputs * -1).op("Softplus") * -1
    probabilities = (logits / task.temperature).op("Softmax", axis=1)
    metadata = {}
    if task.decision:
        # To apply the threshold, the positive class's output becomes plus or minus infinity, so
        # that ArgMax either must or cannot pick it.
        positive = probabilities.take([task.positive_index], 1)
        forced = positive.op("Less", task.decision.threshold).op("Where", -np.inf, np.inf)
        is_positive = np.arange(task.width) == task.positive_index
        outputs = graph.node("Where", is_positive, forced, outputs)
        metadata = {name: json.dumps(fact) for name, fact in decision_facts(task).items()}
    elif task.decision_offsets is not None:
        outputs = logits / task.temperature + task.decision_offsets.astype(np.float32)
    values = task.value_array
    if values.dtype.kind == "U":
        values = values.astype(object)
    label = graph.node("Gather", values, outputs.op("ArgMax", axis=1, keepdims=0))
    graph.output("label", label, values.dtype)
    order = task.public_order
    graph.output("probabilities", probabilities.take(order, 1), np.float32, task.width)
    return metadata | {"classes": json.dumps([task.values[index] for index in order])}


def _add_label_sets(task: LabelSets, graph: Graph, outputs: Value) -> dict[str, str]:
    margins = outputs
    if task.decision_offsets is not None:
        margins = outputs / task.temperature + task.decision_offsets.astype(np.float32)
    graph.output("labels", margins.op("Greater", 0).astype(np.int64), np.int64, task.width)
    probabilities = (outputs / task.temperature).op("Sigmoid")
    graph.output("probabilities", probabilities, np.float32, task.width)
    return {"classes": json.dumps(task.names)}


def _add_numbers(
    task: Numbers, graph: Graph, outputs: Value, is_new: Value | None, widening: Value | None
) -> dict[str, str]:
    count = task.target_count
    outputs = outputs.astype(np.float64)
    point = outputs.take(np.arange(count), 1)
    low = outputs.take(np.arange(count, 2 * count), 1)
    high = outputs.take(np.arange(2 * count, 3 * count), 1)
    if task.has_log_link:
        point = point.op("Min", np.array(LARGEST_LOG)).op("Exp")
    prediction = _from_scale(task, point * task.scales + (task.centres + task.offsets))
    answers = {"prediction": prediction}
    if task.intervals:
        low = low * task.scales + task.centres
        high = high * task.scales + task.centres
        middle = prediction
        if task.has_log_scale:
            middle = (prediction + np.array(1.0)).op("Log")
        down, up = _interval_widths(task, middle, low, high, is_new)
        if widening is not None:
            if task.has_log_scale:
                widening = (prediction + widening + np.array(1.0)).op("Log") - middle
            down += widening
            up += widening
        answers["lower"] = _from_scale(task, middle - down)
        answers["upper"] = _from_scale(task, middle + up)
    shape = () if task.is_flat else (count,)
    for name, value in answers.items():
        graph.output(name, value.reshape(-1, *shape), np.float64, *shape)
    return {"targets": json.dumps(task.names), "coverage": str(DEFAULT_COVERAGE)}


def _from_scale(task: Numbers, values: Value) -> Value:
    """The same as `Numbers._from_scale`."""
    if task.has_log_scale:
        values = values.op("Min", np.array(LARGEST_LOG1P)).op("Exp") - np.array(1.0)
    floors, ceilings = task.bounds
    return values.op("Max", floors).op("Min", ceilings)


def _interval_widths(
    task: Numbers, prediction: Value, low: Value, high: Value, is_new: Value | None
) -> tuple[Value, Value]:
    """How far the interval extends below and above the prediction, given the quantiles."""
    assert task.intervals
    below = (prediction - low).op("Max", np.array(0.0))
    above = (high - prediction).op("Max", np.array(0.0))
    standardised = (prediction - task.centres) / task.scales
    down, up = _calibrated(task.intervals, below, above, standardised)
    if is_new is None or not task.new_value_intervals:
        return down, up
    new_down, new_up = _calibrated(task.new_value_intervals, below, above, standardised)
    return is_new.op("Where", new_down, down), is_new.op("Where", new_up, up)


def _calibrated(
    intervals: PredictionIntervals, below: Value, above: Value, standardised: Value
) -> tuple[Value, Value]:
    """The same as `PredictionIntervals.widths`, before any widening."""
    powers, shares, margins, log_slopes = intervals.shapes

    def corrected(side: Value, other: Value) -> Value:
        mixed = side * (1 - shares) + other * shares
        return (mixed / intervals.units).op("Pow", powers) + margins

    down = corrected(below, above)
    up = corrected(above, below)
    if intervals.profile:
        factors = _profile_factors(intervals.profile, standardised)
    else:
        near = standardised.op("Max", np.array(-SLOPE_REACH)).op("Min", np.array(SLOPE_REACH))
        factors = (near * log_slopes).op("Exp")
    factors *= intervals.conformal_factor(DEFAULT_COVERAGE)
    return down * factors, up * factors


def _profile_factors(profile: WidthProfile, standardised: Value) -> Value:
    """The piecewise-linear function, as its first value plus a ramp between each two knots."""
    slopes = np.diff(profile.factors, axis=0) / np.diff(profile.knots, axis=0)
    total = standardised * np.array(0.0) + profile.factors[0]
    for start, end, slope in zip(profile.knots, profile.knots[1:], slopes):
        total += (standardised.op("Max", start).op("Min", end) - start) * slope
    return total
