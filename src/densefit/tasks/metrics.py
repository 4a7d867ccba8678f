"""Every metric: a function that measures it, and a row in `METRICS` at the end of this file.

It then appears in an evaluation's attributes, in its frame, in metrics.json, in the terminal's
summary and in the report. `densefit compare` uses it if it has an estimate, as this one does:

    def brier_score(scored: ScoredClasses) -> Measurement:
        truth = scored.labels[:, None] == np.arange(scored.class_count)
        squares = (np.exp(scored.log_probabilities) - truth) ** 2
        return mean_over_rows(scored, squares.sum(axis=1))

    Metric("brier", "Brier score", brier_score, "Lower is better.", is_error=True)

A metric that is no mean over rows may return only its value, as `label_f1` does. One for numbers
must allow for sample weights and missing labels, and give each target its own value. If it is a
mean, follow `mae`. Otherwise compute each target's value, for a median with `quantile` from
weighting.py, and return `from_targets` of those. Set `has_unit` if it is in the target's unit.

Then declare the new name in `Evaluation` for editors, describe it in docs/reference/metrics.md, and
run `make recordings`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from densefit.net.losses import Poisson, Tweedie
from densefit.support.formatting import decimals, format_loss, format_number, percent
from densefit.tasks.ranking import Ranking
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers, ScoredRows
from densefit.tasks.uncertainty import Estimate
from densefit.tasks.weighting import known_mean


class Measurement(NamedTuple):
    """What a metric's function returns. Only the value is needed."""

    value: float
    # Each row's influence on the value. A confidence interval or a comparison needs this.
    estimate: Estimate | None = None
    guessing: float = np.nan  # What a constant answer gets. It is shown beside an interval.
    by_target: np.ndarray | None = None  # For numbers, each target's own value, for their table.


class Metric(NamedTuple):
    """A row of `METRICS`."""

    name: str  # Its key in metrics.json, and the attribute of an evaluation.
    title: str
    measure: Callable[..., Measurement]  # It takes the scored rows under which it is listed.
    # A sentence for a reader who has not met it, in which `{positive}` stands for the positive
    # class. None leaves the metric out of the terminal and the report.
    meaning: str | None
    format: Callable[[float], str] = decimals
    # Gives the 95% confidence interval. Set it only if the function returns an estimate.
    interval: Callable[[ScoredRows, Estimate], tuple[float, float]] | None = None
    is_error: bool = False  # Whether lower is better.
    is_compared: bool = True  # Whether two models are compared by it, if it has an estimate.
    # Whether it is in the target's unit. Its function must then give `by_target`, since the
    # terminal and the report show each target's own value in place of their average.
    has_unit: bool = False
    only_if: Callable[..., bool] | None = None  # Which rows have it, if not all of the task's do.

    def shortfall(self, value: float) -> float:
        """How far a value is from a perfect one."""
        return value if self.is_error else 1 - value


# What several metrics share


def mean_over_rows(scored: ScoredRows, values: np.ndarray) -> Measurement:
    """The weighted mean of a value for each row."""
    estimate = Estimate.of_mean(values, scored.row_weights)
    return Measurement(estimate.value, estimate)


def mean_over_targets(scored: ScoredNumbers, terms: np.ndarray, power: float = 1.0) -> Measurement:
    """Average each target's terms over the rows, raise that to a power, and average the targets."""
    means = scored.target_means(terms)
    by_target = means**power
    value = float(known_mean(by_target, None))
    has_labels = ~np.isnan(means)
    if not has_labels.any():
        return Measurement(value, by_target=by_target)

    terms = terms[:, has_labels]
    means = means[has_labels]
    shares = scored.row_weights / scored.row_weights.sum()
    known_shares = shares @ ~np.isnan(terms)
    slopes = power * means.clip(1e-300) ** (power - 1) / known_shares
    influences = shares * (np.nan_to_num(terms - means) * slopes).mean(axis=1)
    return Measurement(value, Estimate(value, influences, shares), by_target=by_target)


def from_targets(by_target: np.ndarray) -> Measurement:
    """The mean over the targets that have a value, with no estimate."""
    return Measurement(float(known_mean(by_target, None)), by_target=by_target)


def share_interval(scored: ScoredRows, estimate: Estimate) -> tuple[float, float]:
    """The confidence interval of a metric from 0 to 1."""
    return scored.sample_design.share_interval(estimate)


def error_interval(scored: ScoredRows, estimate: Estimate) -> tuple[float, float]:
    """The confidence interval of an error, which is positive and has no upper bound."""
    return scored.sample_design.ratio_interval(estimate)


def explained_interval(scored: ScoredRows, estimate: Estimate) -> tuple[float, float]:
    """The confidence interval of R² or D². One minus either is a ratio of two means."""
    if scored.unscorable_reason:
        return estimate.value, estimate.value
    ratio = Estimate(1 - estimate.value, -estimate.influences, estimate.leverages)
    low, high = scored.sample_design.ratio_interval(ratio)
    return 1 - high, 1 - low


def if_asked(name: str) -> Callable[[ScoredRows], bool]:
    """The `only_if` of a metric that is measured only if the user asked for it."""
    return lambda scored: name in (scored.metric, scored.loss_name)


def mean_f1(hits: np.ndarray, totals: np.ndarray) -> float:
    """The mean F1 of the classes or labels that occur or are predicted, as in scikit-learn.

    Each one's total is the weight of its rows plus that of its predictions.
    """
    occurs = totals > 0
    return float(np.mean(2 * hits[occurs] / totals[occurs])) if occurs.any() else np.nan


# Classes


def accuracy(scored: ScoredClasses) -> Measurement:
    guessing = majority_baseline(scored).value
    return mean_over_rows(scored, scored.is_right)._replace(guessing=guessing)


def majority_baseline(scored: ScoredClasses) -> Measurement:
    """The accuracy of always predicting the training rows' majority class."""
    return Measurement(scored.mean(scored.guesses == scored.labels))


def log_loss(scored: ScoredClasses) -> Measurement:
    """The cross-entropy, over the rows of known classes."""
    weights = scored.row_weights * ~np.isnan(scored.row_losses)
    if not weights.any():
        return Measurement(np.nan)
    estimate = Estimate.of_mean(np.nan_to_num(scored.row_losses), weights)
    return Measurement(estimate.value, estimate, scored.mean(scored.guessing_losses))


def f1_macro(scored: ScoredClasses) -> Measurement:
    if not scored.support.any():
        return Measurement(np.nan)
    hits, totals = scored.f1_counts(scored.predictions)
    value = mean_f1(hits, totals)
    guessing = mean_f1(*scored.f1_counts(scored.guesses))

    # A row adds to the total of its class and to that of its prediction, and may add a hit.
    inverses = 1 / np.where(totals > 0, totals, np.inf) / np.count_nonzero(totals)
    classes = scored.labels.clip(0)
    f1_scores = 2 * hits / np.where(totals > 0, totals, 1)
    slopes = (scored.is_right - f1_scores[scored.predictions]) * inverses[scored.predictions]
    slopes += (scored.is_right - f1_scores[classes]) * inverses[classes] * scored.is_known
    # The leverages rest on the labels alone, so that two models' estimates can be paired.
    leverages = _equal_class_leverages(scored)
    return Measurement(value, Estimate(value, scored.row_weights * slopes, leverages), guessing)


def balanced_accuracy(scored: ScoredClasses) -> Measurement:
    if not scored.support.any():
        return Measurement(np.nan)
    recall = scored.recall
    value = float(np.nanmean(recall))
    leverages = _equal_class_leverages(scored)
    deviations = scored.is_right - np.nan_to_num(recall)[scored.labels.clip(0)]
    estimate = Estimate(value, leverages * deviations, leverages)
    return Measurement(value, estimate, guessing=1 / int(np.count_nonzero(scored.support)))


def _equal_class_leverages(scored: ScoredClasses) -> np.ndarray:
    """Each row's share of a score in which every class counts the same."""
    is_counted = scored.is_known & (scored.row_weights > 0)
    class_totals = np.where(is_counted, scored.support[scored.labels.clip(0)], np.inf)
    return scored.row_weights / class_totals / np.count_nonzero(scored.support)


def roc_auc(scored: ScoredClasses | ScoredLabels) -> Measurement:
    ranking = scored.mean_ranking
    if ranking is None:
        return Measurement(np.nan)
    return Measurement(ranking.roc_auc.value, ranking.roc_auc, guessing=0.5)


def average_precision(scored: ScoredClasses | ScoredLabels) -> Measurement:
    ranking = scored.mean_ranking
    if ranking is None:
        return Measurement(np.nan)
    estimate = ranking.average_precision
    return Measurement(estimate.value, estimate, guessing=ranking.positive_share)


# Labels


def label_roc_auc(scored: ScoredLabels) -> Measurement:
    """Guessing gets more than 0.5 here, since it ranks the common labels above the rare ones."""
    rates = np.average(scored.guesses, axis=0, weights=scored.row_weights)
    present = scored.label_totals(scored.labels)
    absent = scored.label_totals(~scored.labels & scored.is_known)
    is_present = np.repeat([True, False], len(rates))
    by_rate = Ranking.of(np.tile(rates, 2), is_present, np.append(present, absent))
    guessing = by_rate.roc_auc if by_rate.has_both_classes else 0.5
    return roc_auc(scored)._replace(guessing=guessing)


def label_average_precision(scored: ScoredLabels) -> Measurement:
    """If every row has every label, this is 1, though there is nothing to rank."""
    return average_precision(scored)._replace(value=scored.ranking.average_precision)


def label_f1(scored: ScoredLabels) -> Measurement:
    return Measurement(scored.rates()["f1"])


def label_accuracy(scored: ScoredLabels) -> Measurement:
    is_guessed = (scored.guesses > 0.5) & scored.is_known
    guessing = scored.mean(np.all(is_guessed == scored.labels, axis=1))
    return mean_over_rows(scored, scored.is_right)._replace(guessing=guessing)


def label_f1_macro(scored: ScoredLabels) -> Measurement:
    """The best guess gives every label to every row."""
    is_hit = scored.predictions & scored.labels
    counts = scored.predictions.astype(np.int8) + scored.labels
    hits = scored.label_totals(is_hit)
    totals = scored.label_totals(counts)
    if not totals.any():
        return Measurement(np.nan)
    value = mean_f1(hits, totals)
    present = scored.label_totals(scored.labels)
    guessing = mean_f1(present, present + scored.label_totals(scored.is_known))

    inverses = 1 / np.where(totals > 0, totals, np.inf)
    slopes = (2 * is_hit - 2 * hits * inverses * counts) @ inverses / np.count_nonzero(totals)
    shares = scored.row_weights / scored.row_weights.sum()
    return Measurement(value, Estimate(value, scored.row_weights * slopes, shares), guessing)


def label_log_loss(scored: ScoredLabels) -> Measurement:
    guessing = scored.mean(scored.guessing_losses)
    return mean_over_rows(scored, scored.row_losses)._replace(guessing=guessing)


# Numbers


def rmse(scored: ScoredNumbers) -> Measurement:
    guessing = baseline_rmse(scored).value
    return mean_over_targets(scored, scored.errors**2, power=0.5)._replace(guessing=guessing)


def mae(scored: ScoredNumbers) -> Measurement:
    guessing = from_targets(scored.target_means(np.abs(scored.guessed_medians - scored.labels)))
    return mean_over_targets(scored, np.abs(scored.errors))._replace(guessing=guessing.value)


def rmsle(scored: ScoredNumbers) -> Measurement:
    """A prediction below 0 counts as 0."""

    def of(predictions: np.ndarray) -> Measurement:
        errors = np.log1p(predictions.clip(0)) - np.log1p(scored.labels)
        return mean_over_targets(scored, errors**2, power=0.5)

    return of(scored.predictions)._replace(guessing=of(scored.guessed_means).value)


def baseline_rmse(scored: ScoredNumbers) -> Measurement:
    """The RMSE of always answering with the training rows' mean."""
    return from_targets(_guessing_squares(scored) ** 0.5)


def r2_scores(mean_squares: np.ndarray, variances: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean R² of the targets that vary, and each target's own, which for the others is 0."""
    varies = variances > 0
    by_target = np.zeros(len(variances))
    by_target[varies] = 1 - mean_squares[varies] / variances[varies]
    return float(by_target.sum() / max(varies.sum(), 1)), by_target


def r2(scored: ScoredNumbers) -> Measurement:
    value, by_target = r2_scores(scored.target_means(scored.errors**2), scored.variances)
    shares = scored.row_weights / scored.row_weights.sum()
    varies = scored.variances > 0
    if not varies.any():
        return Measurement(0.0, Estimate(0.0, np.zeros(len(scored)), shares), 0.0, by_target)

    squares = (scored.labels - scored.target_means(scored.labels)) ** 2
    totals = scored.target_means(squares) * (shares @ ~np.isnan(squares))
    excess = np.nan_to_num(scored.errors**2 - (1 - by_target) * squares)
    influences = -shares * (excess[:, varies] / totals[varies]).mean(axis=1)
    # R² is 0 for these rows' own mean, so the training rows' mean gets 0 at best.
    guessing = 1 - float(np.mean(_guessing_squares(scored)[varies] / scored.variances[varies]))
    return Measurement(value, Estimate(value, influences, shares), guessing, by_target)


def coverage(scored: ScoredNumbers) -> Measurement:
    is_inside = (scored.lower <= scored.labels) & (scored.labels <= scored.upper)
    is_missing = np.isnan(scored.lower + scored.errors)
    return from_targets(scored.target_means(np.where(is_missing, np.nan, is_inside)))


def width(scored: ScoredNumbers) -> Measurement:
    return from_targets(scored.target_means(scored.upper - scored.lower))


def standardised_loss(scored: ScoredNumbers) -> Measurement:
    """It depends on how the model scales its target, so it cannot compare two models."""
    return Measurement(scored.mean(scored.row_losses))


def has_deviance(scored: ScoredNumbers) -> bool:
    return scored.power is not None


def deviance(scored: ScoredNumbers) -> Measurement:
    assert scored.power is not None
    loss = Poisson() if scored.power == 1 else Tweedie(scored.power)
    halves, _ = loss.terms(np.log(scored.predictions.clip(1e-30)), scored.labels)
    return mean_over_targets(scored, 2 * halves)._replace(by_target=None)


def d2(scored: ScoredNumbers) -> Measurement:
    """The share of the deviance that is explained, against one mean, or one rate, for all rows."""
    assert scored.null_losses is not None
    null_loss = scored.mean(scored.null_losses)
    value = 1 - scored.mean(scored.row_losses) / null_loss if null_loss else 1.0
    shares = scored.row_weights / scored.row_weights.sum()
    if scored.unscorable_reason or not null_loss:
        return Measurement(value, Estimate(value, np.zeros(len(scored)), shares), guessing=0.0)

    influences = -shares * (scored.row_losses - (1 - value) * scored.null_losses) / null_loss
    guessing = 1 - scored.mean(scored.guessing_losses) / null_loss
    return Measurement(value, Estimate(value, influences, shares), guessing)


def _guessing_squares(scored: ScoredNumbers) -> np.ndarray:
    """Each target's mean squared error under guessing."""
    return scored.target_means((scored.guessed_means - scored.labels) ** 2)


# Classes and labels share these two rows, each with its own function.
_ASKED_LOG_LOSS = Metric(
    "log_loss",
    "log loss",
    log_loss,
    "How far the probabilities are from what happened. Lower is better.",
    format=format_loss,
    is_error=True,
    is_compared=False,  # It is the same as the loss.
    only_if=if_asked("log_loss"),
)
_ASKED_F1_MACRO = Metric(
    "f1_macro",
    "macro F1",
    f1_macro,
    "Precision and recall in one score, in which rare answers count as much as common ones.",
    only_if=if_asked("f1_macro"),
)

# Each task's metrics, in the order in which they are shown.
METRICS: dict[type[ScoredRows], list[Metric]] = {
    ScoredClasses: [
        Metric(
            "accuracy",
            "accuracy",
            accuracy,
            "The share of answers that are right.",
            format=percent,
            interval=share_interval,
        ),
        Metric("loss", "log loss", log_loss, meaning=None, is_error=True),
        Metric("majority_baseline", "accuracy of guessing", majority_baseline, meaning=None),
        Metric(
            "balanced_accuracy",
            "balanced accuracy",
            balanced_accuracy,
            "The accuracy if every class were equally common.",
            format=percent,
            interval=share_interval,
            is_compared=False,
        ),
        Metric(
            "roc_auc",
            "ROC AUC",
            roc_auc,
            "How often a case of {positive} is ranked above a case that is not. 1 is perfect.",
            interval=share_interval,
        ),
        Metric(
            "average_precision",
            "average precision",
            average_precision,
            "The precision for {positive}, averaged over all possible thresholds. 1 is perfect.",
            interval=share_interval,
            is_compared=False,
        ),
        _ASKED_LOG_LOSS,
        _ASKED_F1_MACRO,
    ],
    ScoredLabels: [
        Metric(
            "roc_auc",
            "ROC AUC",
            label_roc_auc,
            "The chance that a true label is ranked above a false one. 1 is perfect.",
            interval=share_interval,
        ),
        Metric(
            "average_precision",
            "average precision",
            label_average_precision,
            "How often a given label is right, averaged over thresholds. 1 is perfect.",
            interval=share_interval,
            is_compared=False,
        ),
        Metric("f1", "F1", label_f1, "Precision and recall in one score. 1 is perfect."),
        Metric("accuracy", "accuracy", label_accuracy, meaning=None, is_compared=False),
        Metric("loss", "log loss", label_log_loss, meaning=None, is_error=True),
        _ASKED_LOG_LOSS._replace(measure=label_log_loss),
        _ASKED_F1_MACRO._replace(measure=label_f1_macro),
        # When it is asked for, this takes the place of the row of the same name.
        Metric(
            "accuracy",
            "accuracy",
            label_accuracy,
            "The share of rows whose labels are all right.",
            format=percent,
            only_if=if_asked("accuracy"),
        ),
    ],
    ScoredNumbers: [
        Metric(
            "rmse",
            "RMSE",
            rmse,
            "The root of the mean squared error, in the target's units. Large errors count extra.",
            format=format_number,
            is_error=True,
            has_unit=True,
        ),
        Metric(
            "mae",
            "MAE",
            mae,
            "The mean error, in the target's units.",
            format=format_number,
            is_error=True,
            has_unit=True,
        ),
        Metric(
            "r2",
            "R²",
            r2,
            "The share of the target's variance that the model explains. 1 is perfect.",
            interval=explained_interval,
            is_compared=False,
        ),
        Metric(
            "coverage",
            "coverage",
            coverage,
            "How often the 90% prediction interval holds the true value.",
            format=percent,
        ),
        Metric("width", "width of the prediction intervals", width, meaning=None),
        Metric("baseline_rmse", "RMSE of guessing", baseline_rmse, meaning=None),
        Metric("loss", "loss", standardised_loss, meaning=None, is_error=True),
        Metric(
            "deviance",
            "deviance",
            deviance,
            "The error measure that suits counts and claims. Lower is better.",
            format=format_number,
            is_error=True,
            only_if=has_deviance,
        ),
        Metric(
            "d2",
            "deviance explained",
            d2,
            "The share of the deviance that the model removes. 1 is perfect.",
            interval=explained_interval,
            is_compared=False,
            only_if=has_deviance,
        ),
        Metric(
            "rmsle",
            "RMSLE",
            rmsle,
            "The typical error in log(1 + value). 0.1 is an error of about 10%.",
            format=format_number,
            is_error=True,
            only_if=if_asked("rmsle"),
        ),
    ],
}


def title_of(name: str) -> str:
    """What readers call the metric of this name."""
    titles = {metric.name: metric.title for metrics in METRICS.values() for metric in metrics}
    return titles[name]
