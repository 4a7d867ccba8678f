"""Plots for regression: the accuracy of predictions, and the coverage of their intervals."""

import numpy as np
from matplotlib.axes import Axes

from densefit.plots.style import BLUE, GREY, ORANGE, axes_for, equal_groups, percent_ticks
from densefit.tasks.weighting import as_weights

_MOST_POINTS = 1500


def predicted_against_true(
    predictions: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """True values against predictions. Perfect predictions lie on the diagonal."""
    ax = axes_for(ax, "predicted", "true")
    weights = as_weights(weights, len(truth))
    shown = _scatter(ax, np.asarray(predictions), np.asarray(truth), weights)
    ends = shown.min(), shown.max()
    ax.plot(ends, ends, "--", color=ORANGE)
    return ax


def residuals(
    predictions: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Residuals against predictions, with a line through their means that shows any bias."""
    ax = axes_for(ax, "predicted", "true − predicted")
    weights = as_weights(weights, len(truth))
    predictions = np.asarray(predictions)
    differences = np.asarray(truth) - predictions
    _scatter(ax, predictions, differences, weights)
    ax.axhline(0, linestyle="--", color=GREY)
    ax.plot(*equal_groups(predictions, differences, weights), "o-", color=ORANGE, markersize=4)
    return ax


def coverage(
    lower: np.ndarray,
    upper: np.ndarray,
    truth: np.ndarray,
    wanted: float = 0.9,
    weights: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """How often prediction intervals contain the true value, from the narrowest to the widest."""
    ax = axes_for(ax, "width of the prediction interval", "share of rows within it")
    is_held = (lower <= truth) & (truth <= upper)
    weights = as_weights(weights, len(truth))
    widths, shares = equal_groups(upper - lower, is_held, weights, least_rows=80)
    ax.axhline(wanted, linestyle="--", color=GREY)
    ax.plot(widths, shares, "o-", color=BLUE)
    ax.set_ylim(min(0.6, min(shares) - 0.05), 1.01)
    percent_ticks(ax.yaxis)
    ax.locator_params(axis="x", nbins=4)
    return ax


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Draw a sample of the points, chosen in proportion to weight, and return their x values."""
    steps = (np.arange(_MOST_POINTS) + 0.5) / _MOST_POINTS
    shown = np.unique(np.searchsorted(weights.cumsum() / weights.sum(), steps))
    ax.scatter(x[shown], y[shown], 9, BLUE, alpha=0.5, linewidths=0, rasterized=True)
    ax.locator_params(nbins=4, steps=[1, 2, 5, 10])
    return x[shown]
