"""A plot of how a distribution has changed since training."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from densefit.plots.style import (
    BLUE,
    GREY,
    axes_for,
    distinct_labels,
    literal_legend,
    percent_ticks,
)


def distribution_shift(
    bins: Sequence[str], before: Sequence[float], after: Sequence[float], *, ax: Axes | None = None
) -> Axes:
    """Two bars for each bin: its share of the training rows, and its share of the new rows."""
    ax = axes_for(ax, "share of rows")
    places = np.arange(len(bins))
    earlier = ax.barh(places - 0.2, before, 0.4, color=GREY)
    later = ax.barh(places + 0.2, after, 0.4, color=BLUE)
    ax.set_yticks(places, distinct_labels(bins, 24), parse_math=False)
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    percent_ticks(ax.xaxis, most=3)
    literal_legend(ax, [earlier[0], later[0]], ["training", "now"])
    return ax
