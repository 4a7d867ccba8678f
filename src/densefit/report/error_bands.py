"""Where a regression errs, and to which side: its errors in bands of the predicted value.

The bands are of the prediction and not of the true value. Among the highest true values, even a
perfectly calibrated model is too low (regression to the mean).
"""

from typing import NamedTuple

import numpy as np

from densefit.support.errors import counted
from densefit.support.formatting import format_number, percent
from densefit.tasks.evaluation import MOST_SHOWN_TARGETS, Evaluation
from densefit.tasks.scored_rows import ScoredNumbers
from densefit.tasks.uncertainty import mean_interval
from densefit.tasks.weighting import effective_rows, quantile_bins

_MOST_BANDS = 5
_ROWS_PER_BAND = 20
_FEW_ROWS = 0.025  # Normal errors need 12% of the rows to make half of the squared error.


class ErrorBand(NamedTuple):
    """The errors of the rows whose predictions lie in one range."""

    span: str
    mae: float
    bias: float  # The mean of the prediction minus the true value.
    is_biased: bool  # Whether the 95% confidence interval of the bias leaves out zero.

    @property
    def side(self) -> str:
        return describe_error(self.bias) if self.is_biased else "no clear side"


def bands_by_target(scored: ScoredNumbers) -> dict[str, list[ErrorBand]]:
    """The bands of the first few targets, apart from any that no row has a value for."""
    found = {}
    for index, name in enumerate(scored.names[:MOST_SHOWN_TARGETS]):
        predictions = scored.predictions[:, index]
        bands = error_bands(predictions, scored.labels[:, index], scored.row_weights, scored.groups)
        if bands:
            found[name] = bands
    return found


def error_bands(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> list[ErrorBand]:
    """Bands of about equal weight, from the lowest predictions to the highest."""
    used = np.flatnonzero(~np.isnan(labels) & (weights > 0))
    if not len(used):
        return []
    count = np.clip(round(effective_rows(weights[used])) // _ROWS_PER_BAND, 1, _MOST_BANDS)
    bins = quantile_bins(predictions[used], weights[used], count)
    bands = []
    for number in np.unique(bins):
        rows = used[bins == number]
        predicted = predictions[rows]
        errors = predicted - labels[rows]
        band_groups = None if groups is None else groups[rows]
        bias, low, high = mean_interval(errors, weights[rows], band_groups)
        span = f"{format_number(predicted.min())} to {format_number(predicted.max())}"
        mae = float(np.average(np.abs(errors), weights=weights[rows]))
        bands.append(ErrorBand(span, mae, bias, low > 0 or high < 0))
    return bands


def describe_error(error: float) -> str:
    """Say to which side a prediction misses, given the prediction minus the true value."""
    return f"too {'high' if error > 0 else 'low'} by {format_number(abs(error))}"


def describe_bands(bands: list[ErrorBand]) -> str:
    sentences = []
    if len(bands) > 1:
        worst = max(bands, key=lambda band: band.mae)
        sentences.append(
            f"Errors are largest for predictions from {worst.span}, where they average "
            f"{format_number(worst.mae)}."
        )
    biased = [band for band in bands if band.is_biased]
    for band in biased:
        sentences.append(f"Predictions from {band.span} are {band.side} on average.")
    if not biased:
        sentences.append("In no range are the predictions clearly too high or too low.")
    return " ".join(sentences)


def describe_largest_errors(evaluation: Evaluation) -> list[str]:
    """A remark for each target of a regression in which a few rows make most of the RMSE."""
    scored = evaluation.scored
    if not isinstance(scored, ScoredNumbers):
        return []
    remarks = []
    for index, name in enumerate(scored.names[:MOST_SHOWN_TARGETS]):
        errors = np.abs(scored.predictions[:, index] - scored.labels[:, index])
        remark = _describe_concentration(errors, scored.row_weights)
        if remark:
            preface = f"For {name!r}: " if len(scored.names) > 1 else ""
            remarks.append(preface + remark)
    return remarks


def _describe_concentration(errors: np.ndarray, weights: np.ndarray) -> str | None:
    used = np.flatnonzero(np.isfinite(errors) & (weights > 0))
    worst_first = used[np.argsort(-errors[used])]
    weights = weights[worst_first]
    squares = weights * errors[worst_first] ** 2
    if not 0 < squares.sum() < np.inf:
        return None
    shares = squares.cumsum() / squares.sum()
    count = int(np.searchsorted(shares, 0.5, side="right")) + 1
    # One row is few however small the table is, if it makes nearly all of the error.
    is_one_wild_row = len(used) > 10 and shares[0] > 0.8
    if weights[:count].sum() > _FEW_ROWS * weights.sum() and not is_one_wild_row:
        return None
    without = np.sqrt(squares[count:].sum() / weights[count:].sum())
    return (
        f"Of the squared error, {percent(shares[count - 1])} comes from just "
        f"{counted(count, 'row')}. The RMSE of the other rows is {format_number(without)}."
    )
