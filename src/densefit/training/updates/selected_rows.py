"""Recognising new rows that were chosen by their outcome, such as only the customers who left.

A model that learnt from them would take the other outcomes to be gone. Validation rows cannot show
that harm, since they were chosen in the same way.

A mild selection cannot be told from a real change, and so is learnt. So are rows that were chosen
because the model got them wrong.
"""

import math
from typing import NamedTuple

import numpy as np

from densefit.features.rows import Rows
from densefit.model.drift import MARKED_SIZE, log_likelihood_ratios
from densefit.model.predictor import Predictor
from densefit.support.formatting import format_number
from densefit.tasks.choice import AnyTask
from densefit.tasks.numbers import Numbers, has_prediction_intervals
from densefit.tasks.quantities import main_quantities
from densefit.tasks.weighting import effective_rows
from densefit.training.profile.histograms import outcome_shares

# A selection looks just like a real change in the classes' shares, so the line is drawn where an
# outcome's odds have fallen by this factor. If the inputs rule a selection out, it is the second.
_MOST_FALL_IN_ODDS, _MOST_REAL_FALL_IN_ODDS = 6, 20
# A rare outcome may rise by more, until it fills a fifth of the rows, as in a case-control sample.
_LEAST_SHARE_OF_THE_REST = 0.8
_FALSE_ALARM_RATE = 0.01
_MOST_DESCRIBED = 3

_LEVELS = np.linspace(0.005, 0.995, 100).tolist()
_MOST_ROWS, _MOST_BINS, _LEAST_IN_BIN = 2000, 20, 10
_SCARCE = 1 / 3  # A range of labels is scarce if it has less than this of the expected rows.
# The share of the gain that scarce ranges may explain. A selection also moves the predictions, so
# less is allowed if they have moved.
_MOST_EXPLAINED, _MOST_EXPLAINED_IF_MOVED = 2 / 3, 1 / 2


class ShareChange(NamedTuple):
    description: str
    is_extreme: bool  # Whether the rows nearly lack an outcome, and must not be learnt from.


def change_in_shares(
    earlier: Predictor, validation: Rows, outputs: np.ndarray
) -> ShareChange | None:
    """Any change in the outcomes' shares that is too large for chance.

    `outputs` are the earlier model's for these rows.
    """
    before, rows_before = _usual_shares(earlier, validation, outputs)
    if not len(before):
        return None
    now = outcome_shares(earlier.task, validation)[: len(before)]
    evidence = log_likelihood_ratios(before, rows_before, now, effective_rows(validation.weights))
    is_clear = evidence > math.log(2 * len(before) / _FALSE_ALARM_RATE)
    is_clear &= (before > 0) & (before < 1)
    if not is_clear.any():
        return None

    factors = np.full(len(before), _MOST_FALL_IN_ODDS)
    unselected = _with_unmoved_inputs(earlier, validation, outputs, now - before)
    factors[unselected] = _MOST_REAL_FALL_IN_ODDS
    has_fallen = _has_collapsed(before, now, factors)
    has_risen = _has_collapsed(1 - before, 1 - now, factors)
    is_extreme = is_clear & (has_fallen | has_risen)
    places = np.flatnonzero(is_extreme if is_extreme.any() else is_clear)
    clearest_first = places[np.argsort(-evidence[places])]
    changes = [
        f"{_outcome(earlier.task, place)} went from {before[place]:.1%} to {now[place]:.1%}"
        for place in clearest_first[:_MOST_DESCRIBED]
    ]
    description = f"Between training and the new rows, the share of {', and of '.join(changes)}"
    return ShareChange(description, bool(is_extreme.any()))


def lacking_range(
    earlier: Predictor, validation: Rows, outputs: np.ndarray, tuned: np.ndarray
) -> str | None:
    """Say so if numeric labels lack a range of values, as a list of only the dearest sales does.

    That shows when the earlier model, told only which ranges are scarce, gains most of what
    fine-tuning did. `outputs` are the earlier model's, and `tuned` the validation predictions.
    """
    task = earlier.task
    if not (isinstance(task, Numbers) and has_prediction_intervals(task)):
        return None
    step = len(validation) // _MOST_ROWS + 1
    for place, labels in enumerate(validation.labels.T):
        rows = np.flatnonzero(~np.isnan(labels))[::step]
        if len(rows) < _LEAST_IN_BIN:
            continue
        predictions = task.quantities(outputs[rows])
        novelty = earlier.novelty(validation.encoded, validation.index[rows])
        quantiles = task.quantiles(outputs[rows], _LEVELS, novelty).reshape(*predictions.shape, -1)
        if not np.isfinite(quantiles[:, place]).all():
            continue
        own = predictions[:, place]
        shifts = _shifts_from_scarce_ranges(quantiles[:, place], labels[rows])
        errors = np.array([own, own + shifts, tuned[rows, place]]) - labels[rows]
        squares = np.average(errors**2, axis=1, weights=validation.weights[rows])
        before, informed, after = np.log(squares.clip(1e-300))
        allowed = _MOST_EXPLAINED_IF_MOVED if _has_moved(earlier, place, own) else _MOST_EXPLAINED
        if after < before and before - informed > allowed * (before - after):
            return (
                f"The new labels, from {format_number(np.nanmin(labels))} to "
                f"{format_number(np.nanmax(labels))}, nearly lack a range of values that the model "
                "expects for these rows"
            )
    return None


def _has_moved(earlier: Predictor, place: int, predictions: np.ndarray) -> bool:
    """Whether these predictions of one target are markedly unlike those for the training rows."""
    if not earlier.reference or place >= len(earlier.reference.predictions):
        return False
    histogram = earlier.reference.predictions[place]
    before = histogram.events @ histogram.counts / sum(histogram.counts)
    now = histogram.events @ histogram.count(predictions) / len(predictions)
    return bool(np.abs(now - before).max() >= MARKED_SIZE)


def _shifts_from_scarce_ranges(quantiles: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How each row's mean moves if its quantiles count less wherever the labels are scarce."""
    bins = min(_MOST_BINS, len(labels) // _LEAST_IN_BIN)
    edges = np.unique(np.quantile(labels, np.linspace(0, 1, bins + 1)))
    edges[-1] = np.nextafter(edges[-1], np.inf)  # The highest label belongs to the bin below.
    places = np.digitize(quantiles, edges)
    expected = np.bincount(places.ravel(), minlength=len(edges) + 1) / places.size
    found = np.bincount(np.digitize(labels, edges), minlength=len(edges) + 1) / len(labels)
    ratios = found / expected.clip(1e-9)
    weights = np.where(ratios < _SCARCE, ratios.clip(1e-9), 1)[places]
    return np.average(quantiles, axis=1, weights=weights) - quantiles.mean(axis=1)


def _usual_shares(
    earlier: Predictor, validation: Rows, outputs: np.ndarray
) -> tuple[np.ndarray, int]:
    """The outcomes' shares in training, and the number of rows that they rest on.

    If the model has none stored, its mean probabilities stand in for them, if need be those for
    the new rows.
    """
    task, reference = earlier.task, earlier.reference
    if reference and reference.outcome_shares:
        return np.array(reference.outcome_shares), reference.rows
    if task.kind == "regression" or earlier.objective.class_weight != "equal":
        return np.empty(0), len(validation)
    if reference:
        return np.array(reference.means), reference.rows
    probabilities = task.quantities(outputs)[:, main_quantities(task)]
    return np.average(probabilities, axis=0, weights=validation.weights), len(validation)


def _with_unmoved_inputs(
    earlier: Predictor, validation: Rows, outputs: np.ndarray, changes: np.ndarray
) -> np.ndarray:
    """The places of the classes whose shares have changed by these amounts, but not by selection.

    Choosing rows of a class also chooses inputs that are typical of it. Its mean probability would
    then have followed its share, by the part of the variance that the model explains.
    """
    reference = earlier.reference
    if not (reference and len(changes)) or earlier.task.kind == "regression":
        return np.empty(0, int)
    probabilities = earlier.task.quantities(outputs)[:, reference.outputs]
    changes = changes[: len(reference.outputs)]
    means = np.average(probabilities, axis=0, weights=validation.weights)
    explained = probabilities.var(axis=0) / (means * (1 - means)).clip(1e-12)
    errors = probabilities.std(axis=0) / effective_rows(validation.weights) ** 0.5
    followed = (means - reference.means) * np.sign(changes)
    return np.flatnonzero(followed + 2 * errors < explained * np.abs(changes) / 2)


def _has_collapsed(before: np.ndarray, now: np.ndarray, factors: np.ndarray) -> np.ndarray:
    has_fallen = factors * now * (1 - before) < before * (1 - now)
    return has_fallen & (now <= _LEAST_SHARE_OF_THE_REST)


def _outcome(task: AnyTask, place: int) -> str:
    if task.kind == "regression":
        return "labels other than 0"
    return repr(task.output_names[main_quantities(task)[place]])
