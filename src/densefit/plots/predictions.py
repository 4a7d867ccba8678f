"""Plots of how good a classifier's answers are."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba

from densefit.plots.style import (
    BLUE,
    GREY,
    LABEL_SIZE,
    axes_for,
    distinct_labels,
    equal_groups,
    percent_ticks,
)
from densefit.support.errors import DensefitError
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses
from densefit.tasks.weighting import as_weights, effective_rows, whole_counts

_MOST_CLASSES = 200
# The shades are translucent, so that text of one colour can be read on all, in any theme.
_SHADES = LinearSegmentedColormap.from_list("shades", [to_rgba(BLUE, 0), to_rgba(BLUE, 0.65)])
_LETTER_WIDTH = 0.58 * LABEL_SIZE
_LINE_HEIGHT = 0.8 * LABEL_SIZE


def confusion_matrix(
    evaluation: Evaluation, classes: Sequence[object], *, ax: Axes | None = None
) -> Axes:
    """True against predicted classes, with each cell shaded by its share of the true class.

    If there are very many classes, only the commonest are shown. Names and counts are left out
    where they would not fit at a legible size.
    """
    scored = scored_classes(evaluation)
    weights = scored.row_weights
    order = scored.display_order
    commonest = np.argsort(-scored.support[order], kind="stable")[:_MOST_CLASSES]
    shown = order[np.sort(commonest)]
    totals = np.empty((len(shown), len(shown)))
    for row, true_class in enumerate(shown):
        totals[row] = scored.class_totals(scored.predictions, scored.labels == true_class)[shown]
    support = scored.support[shown, None]
    shares = totals / np.where(support > 0, support, 1)

    ax = axes_for(ax, "predicted class", "true class")
    ax.imshow(shares**0.5, cmap=_SHADES, vmin=0, vmax=1, interpolation="none", aspect="auto")
    ax.grid(False)
    names = [classes[number] for number in shown]
    labels = distinct_labels(names, 12, lines=2 if len(shown) <= 6 else 1)
    _label_matrix(ax, labels, whole_counts(totals, weights))
    return ax


def _label_matrix(ax: Axes, names: list[str], counts: np.ndarray) -> None:
    """Write the names and the counts that fit. Widths are in points."""
    longest = max(len(line) for name in names for line in name.split("\n"))
    name_width = longest * _LETTER_WIDTH
    axes_width = ax.get_window_extent().width * 72 / ax.figure.dpi
    cell_width = (axes_width - name_width) / len(names)
    if cell_width >= _LINE_HEIGHT:
        angle = 0 if longest == 1 or name_width <= cell_width else 90
        ax.set_xticks(range(len(names)), names, parse_math=False, size=LABEL_SIZE, rotation=angle)
        ax.set_yticks(range(len(names)), names, parse_math=False, size=LABEL_SIZE)
    if cell_width < 2 * _LETTER_WIDTH:
        return
    for row, column in np.argwhere(counts):
        count = str(counts[row, column])
        if len(count) * _LETTER_WIDTH <= cell_width:
            ax.text(column, row, count, ha="center", va="center", size=LABEL_SIZE)


def calibration(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Accuracy against confidence, in groups of equal size. The diagonal is perfect."""
    scored = scored_classes(evaluation)
    confidence = np.exp(scored.log_probabilities.max(axis=1))
    ax = reliability(confidence, scored.is_right, scored.row_weights, ax=ax)
    ax.set(xlabel="probability of the answer", ylabel="share that is right")
    return ax


def reliability(
    probabilities: np.ndarray,
    happened: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A reliability diagram: how often an event happened against its predicted probability."""
    ax = axes_for(ax, "predicted probability", "observed rate")
    weights = as_weights(weights, len(happened))
    # A rare event's likely rows would all share the last of ten equal groups.
    usual = np.average(probabilities, weights=weights)
    is_high = (probabilities > 3 * usual) & (usual < 0.1)
    is_apart = effective_rows(weights[is_high]) > 30 and np.average(is_high, weights=weights) < 0.1
    parts = (~is_high, is_high) if is_apart else (slice(None),)
    groups = [equal_groups(probabilities[rows], happened[rows], weights[rows]) for rows in parts]
    claimed, achieved = np.concatenate(groups, axis=1)
    low = max(0, min(*claimed, *achieved) - 0.05)
    high = min(1, max(*claimed, *achieved) + 0.05)
    ax.plot((low, high), (low, high), "--", color=GREY)
    ax.plot(claimed, achieved, "o-", color=BLUE)
    percent_ticks(ax.xaxis, ax.yaxis)
    return ax


def precision_recall(
    recalls: np.ndarray, precisions: np.ndarray, *, ax: Axes | None = None
) -> Axes:
    """The precision-recall curve. The dashed line is the precision of flagging every row."""
    ax = axes_for(ax, "recall (share found)", "precision (share right)")
    shown = _thinned(len(recalls))
    ax.axhline(precisions[-1], linestyle="--", color=GREY)
    ax.plot(recalls[shown], precisions[shown], color=BLUE)
    ax.set(xlim=(0, 1.01), ylim=(0, 1.02))
    percent_ticks(ax.xaxis, ax.yaxis)
    return ax


def roc(false_alarm_rates: np.ndarray, recalls: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """The ROC curve: the true positive rate against the false positive rate."""
    ax = axes_for(ax, "false alarm rate", "recall (share found)")
    shown = _thinned(len(recalls))
    ax.plot((0, 1), (0, 1), "--", color=GREY)
    ax.plot([0, *false_alarm_rates[shown]], [0, *recalls[shown]], color=BLUE)
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.02))
    percent_ticks(ax.xaxis, ax.yaxis)
    return ax


def lift(flagged: np.ndarray, recalls: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """How many times more positives the highest-ranked rows hold than random rows would.

    `flagged` is the share of all rows that it takes to reach each recall.
    """
    ax = axes_for(ax, "rows, from the highest ranked", "lift")
    shares = np.linspace(0.01, 1, 100)
    ax.axhline(1, linestyle="--", color=GREY)
    ax.plot(shares, np.interp(shares, [0, *flagged], [0, *recalls]) / shares, color=BLUE)
    ax.set(xlim=(0, 1), ylim=(0, None))
    percent_ticks(ax.xaxis)
    return ax


def scored_classes(evaluation: Evaluation) -> ScoredClasses:
    if not isinstance(evaluation.scored, ScoredClasses):
        raise DensefitError("this plot is only for the evaluation of a model of classes")
    return evaluation.scored


def _thinned(count: int) -> np.ndarray:
    """The indices of at most 1,000 evenly spaced points of a curve."""
    return np.unique(np.linspace(0, count - 1, 1000).astype(int))
