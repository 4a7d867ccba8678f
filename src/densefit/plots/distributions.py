"""A plot of how a distribution has changed since training."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from densefit.plots.style import BLUE, GREY, axes_for, literal


def distribution_shift(
    bins: Sequence[str], before: Sequence[float], after: Sequence[float], *, ax: Axes | None = None
) -> Axes:
    """Two bars for each bin: its share of the training rows, and its share of the new rows."""
    ax, places = axes_for(ax, "share of rows"), np.arange(len(bins))
    ax.barh(places - 0.2, before, 0.4, color=GREY, label="training")
    ax.barh(places + 0.2, after, 0.4, color=BLUE, label="now")
    ax.set_yticks(places, [literal(name, 28) for name in bins], parse_math=False)
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax
