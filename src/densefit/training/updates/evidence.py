"""Whether new rows give enough evidence to change a model that far more rows have made.

Evidence is a log likelihood ratio, in nats. If the earlier model is right, a rival reaches a ratio
of t with a probability below exp(-t), however few the rows are. A t-test gives no such bound: a few
easy rows would agree that any model should be more confident.
"""

import numpy as np
from scipy.special import rel_entr

from densefit.net import Loss
from densefit.tasks.decisions import ThresholdCriterion
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.numbers import Numbers
from densefit.tasks.scored_rows import ScoredClasses, ScoredNumbers
from densefit.tasks.task import DEFAULT_COVERAGE
from densefit.tasks.weighting import effective_rows, known_mean
from densefit.training.design_effect import effect_of_groups, effect_of_time
from densefit.training.out_of_fold import OutOfFold
from densefit.training.splits.dataset import Dataset

_LEAST_EVIDENCE = 6.0
_TOLERANCE = 0.05  # A coverage, a precision or a recall may miss its aim by this much.


def loss_terms(validation: OutOfFold, evaluation: Evaluation, custom: Loss | None) -> np.ndarray:
    """Each row's part of the model's loss, so that their sum is that loss.

    `evaluation` is of the validation rows, with their class weights.
    """
    task = validation.uncalibrated
    if custom and isinstance(task, Numbers):
        losses = task.row_losses(validation.outputs, validation.rows.labels, custom)
        return losses * evaluation.row_weights / evaluation.row_weights.sum()
    own_loss = next(iter(evaluation.comparables().values())).estimate
    return own_loss.influences + own_loss.leverages * own_loss.value


def shows_gain(
    dataset: Dataset, earlier: Evaluation, before: np.ndarray, after: np.ndarray
) -> bool:
    """Whether the second of these `loss_terms` are clearly lower than the earlier model's."""
    rows = dataset.folds.scored
    gains = before - after
    if gains.sum() <= gains.std() * len(gains) ** 0.5:  # A few rows alone have made the gain.
        return False
    independent_rows = effective_rows(rows.weights) / _design_effect(dataset, gains)
    if not isinstance(earlier.scored, ScoredNumbers):
        labels_per_row = rows.labels[0].size
        return bool(independent_rows * labels_per_row * gains.sum() > _LEAST_EVIDENCE)

    share_gained = gains.sum() / max(abs(before.sum()), abs(after.sum()))
    # A short series is worth few rows, but training has shown how large its errors can be.
    if share_gained > 1 / 2 and shows_broken_promise(dataset, earlier):
        return True
    # For normal errors, a row's evidence is about the share by which the RMSE has fallen. Real
    # errors have heavier tails, so it is halved. Where most labels are the same, such as claims
    # of 0, it is the others that count.
    repeats = np.unique(rows.labels, axis=0, return_counts=True)[1]
    independent_rows *= 1 - repeats.max() / len(rows)
    return bool(independent_rows * share_gained / 2 > _LEAST_EVIDENCE)


def shows_broken_promise(dataset: Dataset, evaluation: Evaluation) -> bool:
    """Whether a model clearly misses the coverage, precision or recall that it aims for."""
    hits, aim = _promise(evaluation)
    weights = dataset.folds.scored.weights * ~np.isnan(hits)
    if not weights.any():
        return False
    share = known_mean(hits, weights)
    # In a calm stretch every row may be a hit, and only the losses show their dependence.
    effect = _design_effect(dataset, np.nan_to_num(hits - share), evaluation.row_losses)
    independent_rows = effective_rows(weights) / effect
    nearest = np.clip(share, aim - _TOLERANCE, aim + _TOLERANCE)
    divergence = rel_entr(share, nearest) + rel_entr(1 - share, 1 - nearest)
    return bool(independent_rows * divergence > _LEAST_EVIDENCE)


def _design_effect(dataset: Dataset, *columns: np.ndarray) -> float:
    rows = dataset.folds.scored
    values = np.column_stack(columns)
    effects = [effect_of_groups(values, rows.groups)]
    for clock in dataset.dependence.clocks:
        effects.append(effect_of_time(values, clock.values[rows.index]))
    return max(effects)


def _promise(evaluation: Evaluation) -> tuple[np.ndarray, float]:
    """Whether each row keeps the promise, or NaN if it has no say, and the share promised."""
    scored = evaluation.scored
    if isinstance(scored, ScoredNumbers) and scored.bounds:
        lower, upper = scored.bounds
        is_inside = (lower <= scored.labels) & (scored.labels <= upper)
        return is_inside.mean(axis=1, where=~np.isnan(scored.labels)), DEFAULT_COVERAGE
    if isinstance(scored, ScoredClasses) and scored.decision:
        criterion = ThresholdCriterion.parse(scored.decision.criterion)
        is_flagged = scored.predictions == scored.positive
        is_positive = scored.labels == scored.positive
        if criterion.kind == "precision":
            return np.where(is_flagged, is_positive, np.nan), criterion.value
        if criterion.kind == "recall":
            return np.where(is_positive, is_flagged, np.nan), criterion.value
    return np.full(len(evaluation), np.nan), 0.0
