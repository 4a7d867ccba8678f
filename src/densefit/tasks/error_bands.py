"""Where a regression errs, and to which side: its errors in bands of the predicted value.

The bands are of the prediction and not of the true value. Among the highest true values, even a
perfectly calibrated model is too low (regression to the mean).
"""

from typing import NamedTuple

import numpy as np

from densefit.tasks.evaluation import Breakdown, format_number
from densefit.tasks.uncertainty import mean_interval
from densefit.tasks.weighting import effective_rows, quantile_bins

_MOST_BANDS, _ROWS_PER_BAND = 5, 20


class ErrorBand(NamedTuple):
    """The errors of the rows whose predictions lie in one range."""

    span: str
    mae: float
    bias: float  # The mean of the prediction minus the true value.
    is_biased: bool  # Whether the 95% confidence interval of the bias leaves out zero.

    @property
    def side(self) -> str:
        return describe_error(self.bias) if self.is_biased else "no clear side"


def error_bands(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray | None
) -> list[ErrorBand]:
    """Bands of about equal weight, from the lowest predictions to the highest."""
    if not len(used := np.flatnonzero(~np.isnan(labels) & (weights > 0))):
        return []
    count = np.clip(round(effective_rows(weights[used])) // _ROWS_PER_BAND, 1, _MOST_BANDS)
    bins, bands = quantile_bins(predictions[used], weights[used], count), []
    for rows in (used[bins == each] for each in np.unique(bins)):
        errors, predicted = predictions[rows] - labels[rows], predictions[rows]
        bias, low, high = mean_interval(
            errors, weights[rows], None if groups is None else groups[rows]
        )
        span = f"{format_number(predicted.min())} to {format_number(predicted.max())}"
        mae = float(np.average(np.abs(errors), weights=weights[rows]))
        bands.append(ErrorBand(span, mae, bias, low > 0 or high < 0))
    return bands


def describe_error(error: float) -> str:
    """Say to which side a prediction misses, given the prediction minus the true value."""
    return f"too {'high' if error > 0 else 'low'} by {format_number(abs(error))}"


def describe_bands(bands: list[ErrorBand]) -> str:
    worst = max(bands, key=lambda band: band.mae)
    largest = (
        f"Errors are largest for predictions from {worst.span}, where they average "
        f"{format_number(worst.mae)}."
    )
    sides = [
        f"Predictions from {band.span} are {band.side} on average."
        for band in bands
        if band.is_biased
    ]
    even = "In no range are the predictions clearly too high or too low."
    return " ".join([largest] * (len(bands) > 1) + (sides or [even]))


def bands_table(title: str, bands: list[ErrorBand]) -> Breakdown:
    rows = [(band.span, format_number(band.mae), band.side) for band in bands]
    return Breakdown(
        title, describe_bands(bands), ("Predictions", "Mean error (MAE)", "Side, on average"), rows
    )
