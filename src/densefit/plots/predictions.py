"""Plots of how good predictions are, and why."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from densefit.plots.style import BLUE, GREY, axes_for, equal_groups, literal
from densefit.targets.class_evaluation import ClassEvaluation

_MOST_CLASSES, _MOST_NAMED, _MOST_COUNTED = 200, 30, 12


def confusion_matrix(
    evaluation: ClassEvaluation, classes: Sequence[object], *, ax: Axes | None = None
) -> Axes:
    """Shaded by each true class's share. Of very many classes, the commonest are shown."""
    ax = axes_for(ax, "predicted class", "true class")
    shown = np.sort(np.argsort(-evaluation.support, kind="stable")[:_MOST_CLASSES])
    counts = np.array(
        [
            np.bincount(
                evaluation.predictions[evaluation.labels == number], minlength=len(classes)
            )[shown]
            for number in shown
        ]
    )
    shares = counts / np.maximum(evaluation.support[shown, None], 1)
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
    ax = reliability(confidence, evaluation.predictions == evaluation.labels, ax=ax)
    ax.set(xlabel="confidence", ylabel="accuracy")
    return ax


def reliability(probabilities: np.ndarray, happened: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """How often something happened against its probability, in groups of equal size."""
    ax = axes_for(ax, "probability", "true rate")
    claimed, achieved = equal_groups(probabilities, happened)
    ends = max(0, min(*claimed, *achieved) - 0.05), min(1, max(*claimed, *achieved) + 0.05)
    ax.plot(ends, ends, "--", color=GREY)
    ax.plot(claimed, achieved, "o-", color=BLUE)
    return ax


def precision_recall(
    recalls: np.ndarray, precisions: np.ndarray, *, ax: Axes | None = None
) -> Axes:
    ax = axes_for(ax, "recall", "precision")
    shown = np.unique(np.linspace(0, len(recalls) - 1, 1000).astype(int))
    ax.axhline(precisions[-1], linestyle="--", color=GREY)
    ax.plot(recalls[shown], precisions[shown], color=BLUE)
    ax.set(xlim=(0, 1.01), ylim=(0, 1.02))
    return ax


def feature_importance(
    importances: np.ndarray, names: Sequence[object], *, most: int = 15, ax: Axes | None = None
) -> Axes:
    ax = axes_for(ax, "rise in loss when shuffled")
    top = np.argsort(importances)[-most:]
    ax.barh(range(len(top)), np.asarray(importances)[top], color=BLUE)
    ax.set_yticks(range(len(top)), [literal(names[index]) for index in top], parse_math=False)
    ax.grid(False, axis="y")
    return ax
