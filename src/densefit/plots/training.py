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
    ink,
    literal,
    log_ticks,
    percent_ticks,
)
from densefit.tasks.metrics import title_of


class _Point(Protocol):
    """A point of a learning curve. The tuning package has the class, and may not be imported."""

    def figures(self) -> dict[str, float]: ...


class _Trial(Protocol):
    """A trial of a hyperparameter search."""

    @property
    def settings(self) -> dict[str, object]: ...

    @property
    def loss(self) -> float | None: ...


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
    by_layer = list(zip(*(entry.layer_gradient_norms for entry in history))) if per_layer else []
    for number, (norms, colour) in enumerate(zip(by_layer, class_colours(len(by_layer))), start=1):
        _line(ax, history, norms, colour, f"layer {number}")
    if any(entry.gradient_norm for entry in history):
        ax.set_yscale("log")
        log_ticks(ax.yaxis)
    ax.legend(fontsize=LABEL_SIZE, ncols=2)
    return ax


def learning_curve(
    points: Sequence[_Point], measure: str = "loss", *, ax: Axes | None = None
) -> Axes:
    """Training and validation results against the number of training rows.

    `measure` is "loss", or the task's score: "accuracy", "r2" or "roc_auc".
    """
    ax = axes_for(ax, "training rows", title_of(measure))
    for part, colour in (("training", BLUE), ("validation", ORANGE)):
        values = [point.figures()[f"{part}_{measure}"] for point in points]
        ax.semilogx(
            [point.figures()["rows"] for point in points], values, "o-", color=colour, label=part
        )
    log_ticks(ax.xaxis)
    if measure == "accuracy":
        percent_ticks(ax.yaxis)
    ax.legend(frameon=False)
    return ax


def search_results(
    trials: Sequence[_Trial], setting: str, *, log: bool = False, ax: Axes | None = None
) -> Axes:
    """Validation loss against one setting. Trials that did not finish are crosses at the top."""
    ax = axes_for(ax, setting, "validation loss")
    values = [trial.settings[setting] for trial in trials]
    if not all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        names = sorted({spell(value) for value in values}, key=lambda name: (len(name), name))
        values, log = [names.index(spell(value)) for value in values], False
        angle, side = (40, "right") if len(names) > 3 else (0, "center")
        ax.set_xticks(
            range(len(names)), map(literal, names), parse_math=False, rotation=angle, ha=side
        )
        ax.set_xlim(-0.5, len(names) - 0.5)
    places, losses = np.array(values, float), np.array([trial.loss for trial in trials], float)
    stopped = np.isnan(losses)
    ax.plot(places[~stopped], losses[~stopped], "o", color=BLUE, alpha=0.7)
    if not stopped.all():
        best = np.nanargmin(losses)
        ax.plot(places[best], losses[best], "*", color=ORANGE, markersize=14)
        if np.nanmax(losses) > 10 * losses[best] > 0:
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
