"""Plots of how training went."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from densefit.model.history import HistoryEntry
from densefit.model.settings.config import spell
from densefit.plots.style import (
    BLUE,
    GREY,
    LABEL_SIZE,
    ORANGE,
    axes_for,
    class_colours,
    distinct_labels,
    ink,
    log_ticks,
    percent_ticks,
)
from densefit.tasks.metrics import title_of


class _CurvePoint(Protocol):
    """A point of a learning curve. The tuning package has the class, and may not be imported."""

    def figures(self) -> dict[str, float]: ...


class _SearchTrial(Protocol):
    """A trial of a hyperparameter search."""

    @property
    def settings(self) -> dict[str, object]: ...

    @property
    def loss(self) -> float | None: ...

    @property
    def score(self) -> float | None: ...

    @property
    def rank(self) -> tuple[float, float]: ...


def convergence(
    history: Sequence[HistoryEntry], *, kept: HistoryEntry | None = None, ax: Axes | None = None
) -> Axes:
    """Training and validation loss by epoch. `kept` marks the entry whose weights were kept."""
    ax = axes_for(ax, "epoch", "loss")
    _line(ax, history, [entry.training_loss for entry in history], BLUE, "training batches")
    if history and history[0].validation_loss is not None:
        _line(ax, history, [entry.validation_loss for entry in history], ORANGE, "validation")
    if kept:
        ax.axvline(kept.epoch, linestyle=":", color=ink(), label="kept weights")
    ax.legend()
    return ax


def gradient_norm(
    history: Sequence[HistoryEntry], *, per_layer: bool = True, ax: Axes | None = None
) -> Axes:
    """The gradient's norm by epoch, which shows vanishing or exploding gradients."""
    ax = axes_for(ax, "epoch", "gradient norm")
    _line(ax, history, [entry.gradient_norm for entry in history], ink(), "all weights")
    if per_layer:
        by_layer = list(zip(*(entry.layer_gradient_norms for entry in history)))
        for index, colour in enumerate(class_colours(len(by_layer))):
            _line(ax, history, by_layer[index], colour, f"layer {index + 1}")
    if any(entry.gradient_norm for entry in history):
        ax.set_yscale("log")
        log_ticks(ax.yaxis)
    ax.legend(fontsize=LABEL_SIZE, ncols=2)
    return ax


def learning_curve(
    points: Sequence[_CurvePoint], measure: str = "loss", *, ax: Axes | None = None
) -> Axes:
    """Training and validation results against the number of training rows.

    `measure` is "loss", or the points' `score_name`, such as "accuracy".
    """
    ax = axes_for(ax, "training rows", "loss" if measure == "loss" else title_of(measure))
    rows = [point.figures()["rows"] for point in points]
    for part, colour in (("training", BLUE), ("validation", ORANGE)):
        values = [point.figures()[f"{part}_{measure}"] for point in points]
        ax.semilogx(rows, values, "o-", color=colour, label=part)
    log_ticks(ax.xaxis)
    if measure == "accuracy":
        percent_ticks(ax.yaxis)
    ax.legend(frameon=False)
    return ax


def search_results(
    trials: Sequence[_SearchTrial],
    setting: str,
    *,
    log: bool = False,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Validation loss against one setting. Trials that did not finish are crosses at the top.

    If the search had a `metric`, give its name, to plot that in place of the loss.
    """
    ax = axes_for(ax, setting, f"validation {title_of(metric) if metric else 'loss'}")
    values = [trial.settings[setting] for trial in trials]
    if all(_is_number(value) for value in values):
        places = np.array(values, float)
    else:
        places = _place_by_name(ax, [spell(value) for value in values])
        log = False
    heights = np.array([trial.score if metric else trial.loss for trial in trials], float)
    stopped = np.isnan(heights)
    ax.plot(places[~stopped], heights[~stopped], "o", color=BLUE, alpha=0.7)
    if not stopped.all():
        best = min(range(len(trials)), key=lambda place: trials[place].rank)
        ax.plot(places[best], heights[best], "*", color=ORANGE, markersize=14)
        if np.nanmax(heights) > 10 * heights[best] > 0:
            ax.set_yscale("log")
            log_ticks(ax.yaxis)
    if stopped.any():
        ax.plot(
            places[stopped],
            np.full(stopped.sum(), 0.98),
            "x",
            color=GREY,
            transform=ax.get_xaxis_transform(),
        )
    if log:
        ax.set_xscale("log")
        log_ticks(ax.xaxis)
    return ax


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _place_by_name(ax: Axes, values: list[str]) -> np.ndarray:
    """Give each distinct value a tick on the x axis, and return the place of each value."""
    names = sorted(set(values), key=lambda name: (len(name), name))
    is_crowded = len(names) > 3
    ax.set_xticks(
        range(len(names)),
        distinct_labels(names, 24),
        parse_math=False,
        rotation=40 if is_crowded else 0,
        ha="right" if is_crowded else "center",
    )
    ax.set_xlim(-0.5, len(names) - 0.5)
    return np.array([names.index(value) for value in values], float)


def _line(
    ax: Axes,
    history: Sequence[HistoryEntry],
    values: Sequence[float | None],
    colour: ColorType,
    label: str,
) -> None:
    marker = "." if len(history) < 30 else ""
    ax.plot(
        [entry.epoch for entry in history],
        np.array(values, float),
        color=colour,
        marker=marker,
        label=label,
    )
