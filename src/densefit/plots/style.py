"""What all plots share: colours, quiet axes, and safe display of users' text."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from densefit.support.progress import printable
from densefit.tasks.weighting import binned_means, effective_rows

# These show on both a light and a dark background.
BLUE = "#3b82f6"
ORANGE = "#ea580c"
GREY = "#8593a8"
GRID = "#e2e8f0"
LABEL_SIZE = 9.5  # In points. Text in the report is legible on a phone from this size up.


def axes_for(ax: Axes | None, x_label: str = "", y_label: str = "", framed: bool = True) -> Axes:
    """Style and label the given axes, or new ones. Axes that are not `framed` are invisible."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    if framed:
        ax.grid(color=GRID, linewidth=0.6)
    else:
        ax.set_axis_off()
    return ax


def ink() -> str:
    """The colour of text in the current style, for lines that must contrast with the background."""
    return str(rcParams["text.color"])


def percent_ticks(*axes: Axis, most: int = 6) -> None:
    """Label shares as round percentages."""
    for axis in axes:
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 9):g}%")


def log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, since exponents are too small to read."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 100 * low else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=steps, numticks=7) if high > 5 * low else MaxNLocator(4))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_locator(NullLocator())


def literal(text: object, most: int = 24) -> str:
    """Shorten a user's text. Draw it with parse_math=False, or $x$ would become a formula."""
    text = printable(text)
    if len(text) <= most:
        return text
    end = most // 3  # The end is kept, because long names often differ only there.
    return f"{text[: most - end - 1]}…{text[len(text) - end :]}"


def distinct_labels(names: Iterable[object], width: int, lines: Literal[1, 2] = 1) -> list[str]:
    """Shorten users' names to lines of about this width, but never until two look the same."""
    texts = [printable(name) for name in names]
    while True:
        labels = _shortened_apart(texts, width * lines)
        if len(set(labels)) == len(set(texts)):
            return [_in_two_lines(label) if len(label) > width else label for label in labels]
        width += 1


def _shortened_apart(texts: list[str], most: int) -> list[str]:
    """Where `literal` makes some texts alike, keep the part in which they start to differ."""
    alike = defaultdict(set)
    for text in texts:
        alike[literal(text, most)].add(text)
    labels = {}
    for label, group in alike.items():
        shared = os.path.commonprefix(list(group))  # noqa: RUF071 (these are not paths)
        head = shared[: most // 3]
        # The word in which they differ is shown from its start, if that is near.
        start = len(re.sub(r"[^\W_]{0,4}$", "", shared))
        for text in group:
            if len(group) == 1:
                labels[text] = label
            else:
                labels[text] = f"{head}…{_cut(text[start:], most - len(head) - 1)}"
    return [labels[text] for text in texts]


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _in_two_lines(label: str) -> str:
    """Break a label at its middle, or between two words if that is near."""
    middle = len(label) // 2
    ends = [match.end() for match in re.finditer(r"[ _/…-](?=.)", label)]
    near = [end for end in ends if abs(end - middle) <= 5]
    end = min(near, key=lambda end: abs(end - middle), default=middle)
    return f"{label[:end].rstrip()}\n{label[end:]}"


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
    """Add a legend above the axes, which shows users' names exactly as they are written."""
    texts = distinct_labels(names, 24)
    columns = max(1, 34 // (max(map(len, texts)) + 5))
    # The texts are set afterwards, since a legend hides labels that start with an underscore.
    legend = ax.legend(
        handles,
        ["x"] * len(names),
        fontsize=LABEL_SIZE,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        borderaxespad=0,
        handlelength=1.2,
        handletextpad=0.5,
        columnspacing=1,
    )
    for label, text in zip(legend.get_texts(), texts):
        label.set(text=text, parse_math=False)
