"""Plots of how good predictions are, and why."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from densefit.model.evaluation import Evaluation
from densefit.plots.style import BLUE, GREY, axes_for, literal

_MOST_CLASSES, _MOST_NAMED, _MOST_COUNTED = 200, 30, 12


def confusion_matrix(
    evaluation: Evaluation, classes: Sequence[object], *, ax: Axes | None = None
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
        slant: dict[str, Any] = (
            {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            if max(map(len, names)) > 2
            else {}
        )
        ax.set_xticks(range(len(shown)), names, parse_math=False, fontsize=8, **slant)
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


def calibration(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Accuracy against confidence, in groups of equal size. The diagonal is perfect."""
    ax = axes_for(ax, "confidence", "accuracy")
    confidence = np.exp(evaluation.log_probabilities.max(axis=1))
    right = evaluation.predictions == evaluation.labels
    groups = np.array_split(np.argsort(confidence), int(np.clip(len(right) // 30, 1, 10)))
    claimed, achieved = (
        [values[group].mean() for group in groups] for values in (confidence, right)
    )
    low = max(0, min(*claimed, *achieved) - 0.05)
    ax.plot([low, 1], [low, 1], "--", color=GREY)
    ax.plot(claimed, achieved, "o-", color=BLUE)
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
