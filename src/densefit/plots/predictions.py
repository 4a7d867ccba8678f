"""Plots of how good a classifier's answers are, and of which columns a model depends on."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from densefit.plots.style import (
    BLUE,
    GREY,
    axes_for,
    class_colours,
    equal_groups,
    literal,
    literal_legend,
)
from densefit.targets.class_evaluation import ClassEvaluation
from densefit.targets.weighting import as_weights, effective_rows, whole_counts

_MOST_CLASSES, _MOST_NAMED, _MOST_COUNTED = 200, 30, 12


def confusion_matrix(
    evaluation: ClassEvaluation, classes: Sequence[object], *, ax: Axes | None = None
) -> Axes:
    """True against predicted classes, with each cell shaded by its share of the true class.

    If there are very many classes, only the commonest are shown.
    """
    ax = axes_for(ax, "predicted class", "true class")
    order, weights = evaluation.display_order, evaluation.row_weights
    shown = order[np.sort(np.argsort(-evaluation.support[order], kind="stable")[:_MOST_CLASSES])]
    totals = np.array(
        [
            np.bincount(evaluation.predictions[rows], weights[rows], len(classes))[shown]
            for rows in (evaluation.labels == number for number in shown)
        ]
    )
    support, counts = evaluation.support[shown, None], whole_counts(totals, weights)
    shares = totals / np.where(support > 0, support, 1)
    ax.imshow(shares**0.5, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    ax.grid(False)
    if len(shown) <= _MOST_NAMED:
        names = [literal(classes[number], 16) for number in shown]
        angle, side = (45, "right") if max(map(len, names)) > 2 else (0, "center")
        ax.set_xticks(
            range(len(shown)),
            names,
            parse_math=False,
            fontsize=8,
            rotation=angle,
            ha=side,
            rotation_mode="anchor",
        )
        ax.set_yticks(range(len(shown)), names, parse_math=False, fontsize=8)
    if len(shown) <= _MOST_COUNTED:
        for row, column in np.argwhere(counts):
            colour, size = (
                "white" if shares[row, column] > 0.35 else "black",
                7 if len(shown) > 5 else 10,
            )
            ax.text(
                column,
                row,
                str(counts[row, column]),
                ha="center",
                va="center",
                color=colour,
                size=size,
            )
    return ax


def calibration(evaluation: ClassEvaluation, *, ax: Axes | None = None) -> Axes:
    """Accuracy against confidence, in groups of equal size. The diagonal is perfect."""
    confidence = np.exp(evaluation.log_probabilities.max(axis=1))
    is_right = evaluation.predictions == evaluation.labels
    ax = reliability(confidence, is_right, evaluation.row_weights, ax=ax)
    ax.set(xlabel="confidence", ylabel="accuracy")
    return ax


def reliability(
    probabilities: np.ndarray,
    happened: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A reliability diagram: how often an event happened against its predicted probability."""
    ax, weights = axes_for(ax, "probability", "true rate"), as_weights(weights, len(happened))
    # A rare event's likely rows would all share the last of ten equal groups.
    usual = np.average(probabilities, weights=weights)
    is_high = (probabilities > 3 * usual) & (usual < 0.1)
    is_apart = effective_rows(weights[is_high]) > 30 and np.average(is_high, weights=weights) < 0.1
    parts = (~is_high, is_high) if is_apart else (slice(None),)
    groups = [equal_groups(probabilities[rows], happened[rows], weights[rows]) for rows in parts]
    claimed, achieved = np.concatenate(groups, axis=1)
    ends = max(0, min(*claimed, *achieved) - 0.05), min(1, max(*claimed, *achieved) + 0.05)
    ax.plot(ends, ends, "--", color=GREY)
    ax.plot(claimed, achieved, "o-", color=BLUE)
    return ax


def precision_recall(
    recalls: np.ndarray, precisions: np.ndarray, *, ax: Axes | None = None
) -> Axes:
    """The precision-recall curve. The dashed line is the precision of flagging every row."""
    ax = axes_for(ax, "recall", "precision")
    shown = _thinned(len(recalls))
    ax.axhline(precisions[-1], linestyle="--", color=GREY)
    ax.plot(recalls[shown], precisions[shown], color=BLUE)
    ax.set(xlim=(0, 1.01), ylim=(0, 1.02))
    return ax


def roc(false_alarm_rates: np.ndarray, recalls: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """The ROC curve: the true positive rate against the false positive rate."""
    ax, shown = axes_for(ax, "false alarm rate", "recall"), _thinned(len(recalls))
    ax.plot((0, 1), (0, 1), "--", color=GREY)
    ax.plot([0, *false_alarm_rates[shown]], [0, *recalls[shown]], color=BLUE)
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.02))
    return ax


def lift(flagged: np.ndarray, recalls: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """How many times more positives the highest-ranked rows hold than random rows would.

    `flagged` is the share of all rows that it takes to reach each recall.
    """
    ax, shares = axes_for(ax, "rows, from the highest ranked", "lift"), np.linspace(0.01, 1, 100)
    ax.axhline(1, linestyle="--", color=GREY)
    ax.plot(shares, np.interp(shares, [0, *flagged], [0, *recalls]) / shares, color=BLUE)
    ax.set(xlim=(0, 1), ylim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def dependence(
    names: Sequence[str],
    answers: Mapping[str, np.ndarray],
    places: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A partial dependence plot: mean answers against the values of one column.

    `names` spells the values, and `answers` has a series for each output. With `places`, the
    values' positions on a numeric axis, the series are lines. Otherwise they are dots.
    """
    ax, colours = axes_for(ax), [BLUE] if len(answers) == 1 else class_colours(len(answers))
    ticks, lines = np.arange(len(names)), []
    for values, colour in zip(answers.values(), colours):
        points = (values, ticks, "o") if places is None else (places, values, ".-")
        lines += ax.plot(*points, color=colour, markersize=8)
    if places is None:
        ax.set_yticks(ticks, map(literal, names), parse_math=False)
        ax.set_ylim(len(names) - 0.5, -0.5)
    else:
        spaced = np.unique(
            np.abs(places - np.linspace(places[0], places[-1], 4)[:, None]).argmin(axis=1)
        )
        ax.set_xticks(places[spaced], [literal(names[n], 12) for n in spaced], parse_math=False)
    if len(answers) > 1:
        literal_legend(ax, lines, list(answers))
    else:
        (ax.set_xlabel if places is None else ax.set_ylabel)(
            literal(next(iter(answers))), parse_math=False
        )
    return ax


def _thinned(count: int) -> np.ndarray:
    """The indices of at most 1,000 evenly spaced points of a curve."""
    return np.unique(np.linspace(0, count - 1, 1000).astype(int))


def feature_importance(
    importances: np.ndarray, names: Sequence[object], *, most: int = 15, ax: Axes | None = None
) -> Axes:
    """Bars for the `most` columns with the largest permutation importance."""
    ax = axes_for(ax, "rise in loss when shuffled")
    top = np.argsort(importances)[-most:]
    ax.barh(range(len(top)), np.asarray(importances)[top], color=BLUE)
    ax.set_yticks(range(len(top)), [literal(names[index]) for index in top], parse_math=False)
    ax.grid(False, axis="y")
    return ax
