"""Plots of how good predicted numbers and their ranges are."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from densefit.plots.style import BLUE, GREY, ORANGE, axes_for, equal_groups

_MOST_POINTS = 1500


def predicted_against_true(
    predictions: np.ndarray, truth: np.ndarray, *, ax: Axes | None = None
) -> Axes:
    ax = axes_for(ax, "predicted", "true")
    _scatter(ax, predictions, truth)
    ends = np.min(predictions), np.max(predictions)
    ax.plot(ends, ends, "--", color=ORANGE)
    return ax


def residuals(predictions: np.ndarray, truth: np.ndarray, *, ax: Axes | None = None) -> Axes:
    ax = axes_for(ax, "predicted", "true − predicted")
    predictions, errors = np.asarray(predictions), np.asarray(truth) - predictions
    _scatter(ax, predictions, errors)
    ax.axhline(0, linestyle="--", color=GREY)
    ax.plot(*equal_groups(predictions, errors), "o-", color=ORANGE, markersize=4)
    return ax


def coverage(
    lower: np.ndarray,
    upper: np.ndarray,
    truth: np.ndarray,
    wanted: float = 0.9,
    *,
    ax: Axes | None = None,
) -> Axes:
    """How often the ranges hold the truth, from the narrowest to the widest."""
    ax = axes_for(ax, "width of the range", "share of rows within it")
    widths, shares = equal_groups(upper - lower, (lower <= truth) & (truth <= upper), least_rows=80)
    ax.axhline(wanted, linestyle="--", color=GREY)
    ax.plot(widths, shares, "o-", color=BLUE)
    ax.set_ylim(min(0.6, min(shares) - 0.05), 1.01)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def _scatter(ax: Axes, across: np.ndarray, up: np.ndarray) -> None:
    step = len(across) // _MOST_POINTS + 1
    ax.scatter(across[::step], up[::step], 9, BLUE, alpha=0.35, linewidths=0, rasterized=True)
    ax.locator_params(nbins=5)
