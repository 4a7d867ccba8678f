"""Plots of which columns a model depends on, and of how its answers change with them."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from matplotlib.typing import ColorType

from densefit.plots.style import (
    BLUE,
    LABEL_SIZE,
    ORANGE,
    axes_for,
    class_colours,
    distinct_labels,
    literal_legend,
    percent_ticks,
)

NAME_WIDTH = 20  # A longer name beside a bar takes two lines.


def feature_importance(
    importances: np.ndarray, names: Sequence[object], *, most: int = 15, ax: Axes | None = None
) -> Axes:
    """Bars for the `most` columns with the largest permutation importance."""
    ax = axes_for(ax, "rise in loss")
    top = np.argsort(importances)[-most:]
    ax.barh(range(len(top)), np.asarray(importances)[top], color=BLUE)
    labels = distinct_labels(names, NAME_WIDTH, lines=2)
    _label_rows(ax, [labels[index] for index in top])
    ax.grid(False, axis="y")
    _round_ticks(ax.xaxis, 3)
    return ax


def dependence(
    names: Sequence[str],
    answers: Mapping[str, np.ndarray],
    places: np.ndarray | None = None,
    *,
    observed: Mapping[str, np.ndarray] | None = None,
    column: str = "",
    quantity: str = "",
    is_share: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A partial dependence plot: mean answers against the values of one column.

    `answers` has a series for each output. With `places`, which are numbers or dates, the series
    are lines. Otherwise they are dots, for the categories that `names` spells. `observed` adds what
    really happened in the rows with each value. `column` and `quantity` label the axes.
    """
    ax = axes_for(ax)
    column_axis: Axis
    quantity_axis: Axis
    if places is None:
        handles = _draw_dots(ax, names, answers, observed)
        column_axis, quantity_axis = ax.yaxis, ax.xaxis
        most_ticks = 4
    else:
        handles = _draw_lines(ax, places, answers, observed)
        column_axis, quantity_axis = ax.xaxis, ax.yaxis
        most_ticks = 6
    if is_share:
        percent_ticks(quantity_axis, most=most_ticks)
    else:
        _round_ticks(quantity_axis, most_ticks - 1)

    is_single = len(answers) == 1
    if is_single and not quantity:
        (quantity,) = answers
    column_label, quantity_label = distinct_labels([column, quantity], 26, lines=2)
    column_axis.set_label_text(column_label, parse_math=False)
    quantity_axis.set_label_text(quantity_label, parse_math=False)
    if len(handles) > 1:
        literal_legend(ax, handles, ["model", "observed"] if is_single else list(answers))
    return ax


def _draw_dots(
    ax: Axes,
    names: Sequence[str],
    answers: Mapping[str, np.ndarray],
    observed: Mapping[str, np.ndarray] | None,
) -> list[Artist]:
    """Dots for the answers and bars for the observations. Returns what the legend shows."""
    is_single = len(answers) == 1
    height = 0.8 / len(answers)
    dot_size = 8 if is_single else 5
    handles: list[Artist] = []
    for number, (name, (colour, bar_colour)) in enumerate(zip(answers, _colours(len(answers)))):
        rows = np.arange(len(names)) - 0.4 + (number + 0.5) * height
        handles += ax.plot(answers[name], rows, "o", color=colour, markersize=dot_size)
        if observed:
            bars = ax.barh(rows, observed[name], 0.8 * height, color=bar_colour, alpha=0.5)
            if is_single:
                handles.append(bars[0])
    _label_rows(ax, distinct_labels(names, NAME_WIDTH, lines=2 if len(names) <= 8 else 1))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(False, axis="y")
    return handles


def _draw_lines(
    ax: Axes,
    places: np.ndarray,
    answers: Mapping[str, np.ndarray],
    observed: Mapping[str, np.ndarray] | None,
) -> list[Artist]:
    """Lines for the answers and rings for the observations. Returns what the legend shows."""
    handles: list[Artist] = []
    for name, (colour, ring_colour) in zip(answers, _colours(len(answers))):
        handles += ax.plot(places, answers[name], color=colour, linewidth=2)
        if observed:
            rings = ax.plot(places, observed[name], "o", color=ring_colour, fillstyle="none")
            if len(answers) == 1:
                handles += rings
    if places.dtype.kind == "M":
        locator = AutoDateLocator(minticks=2, maxticks=5)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        _round_ticks(ax.xaxis, 5, is_whole=np.array_equal(places, places.round()))
    return handles


def _colours(count: int) -> list[tuple[ColorType, ColorType]]:
    """For each of this many outputs, the colours of its answers and of its observations."""
    if count == 1:
        return [(BLUE, ORANGE)]
    return [(colour, colour) for colour in class_colours(count)]


def _label_rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), labels, parse_math=False, size=LABEL_SIZE, linespacing=0.9)


def _round_ticks(axis: Axis, most: int, is_whole: bool = False) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=is_whole))
    # With an offset, years such as 2024 would be written as small differences from one of them.
    formatter = ScalarFormatter(useOffset=False)
    formatter.set_powerlimits((-5, 7))
    axis.set_major_formatter(formatter)
