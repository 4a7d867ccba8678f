"""What all plots share: colours, quiet axes, and safe display of users' text."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from densefit.support.progress import printable
from densefit.targets.weighting import binned_means, effective_rows

BLUE, ORANGE, GREY, RED = "#2563eb", "#ea580c", "#94a3b8", "#dc2626"


def axes_for(ax: Axes | None, x_label: str = "", y_label: str = "", framed: bool = True) -> Axes:
    """Style and label the given axes, or new ones. Axes that are not `framed` are invisible."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    if framed:
        ax.grid(color="#e2e8f0", linewidth=0.6)
    else:
        ax.set_axis_off()
    return ax


def literal(text: object, most: int = 24) -> str:
    """Shorten a user's text. Draw it with parse_math=False, or $x$ would become a formula."""
    text = printable(text)
    end = most // 3  # The end is kept, because long names often differ only there.
    return text if len(text) <= most else f"{text[: most - end - 1]}…{text[len(text) - end :]}"


def equal_groups(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, least_rows: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """Bin points by x into up to ten groups of equal weight, and return each one's mean x and y."""
    count = np.clip(round(effective_rows(weights)) // least_rows, 1, 10)
    edges = np.linspace(0, 1, count + 1)
    return binned_means(x, x, weights, edges), binned_means(x, y, weights, edges)


def class_colours(count: int) -> np.ndarray:
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return palette([index % palette.N for index in range(count)])


def literal_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[object]) -> None:
    """Add a legend that shows users' names exactly as they are written."""
    # The texts are set afterwards, since a legend hides labels that start with an underscore.
    legend = ax.legend(handles, ["x"] * len(names), fontsize="small")
    for label, name in zip(legend.get_texts(), names):
        label.set(text=literal(name), parse_math=False)
