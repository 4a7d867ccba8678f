"""Drawings for teaching: activation functions and networks."""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
from matplotlib.axes import Axes

from densefit.net.activations import ACTIVATIONS, ActivationName
from densefit.plots.style import BLUE, GREY, ORANGE, axes_for, class_colours, literal

_MOST_UNITS = 10


def activations(
    names: Sequence[ActivationName] = tuple(ACTIVATIONS), *, ax: Axes | None = None
) -> Axes:
    """Each activation with its derivative. Where that is near zero, a unit stops learning."""
    ax = axes_for(ax, "weighted sum")
    x = np.linspace(-5, 5, 501)
    for name, colour in zip(names, class_colours(len(names))):
        ax.plot(x, ACTIVATIONS[name].value(x), color=colour, label=name)
        ax.plot(x, ACTIVATIONS[name].slope(x), "--", color=colour, label=f"{name}′", linewidth=1)
    ax.set_ylim(-1.2, 2)
    ax.legend(fontsize="small", ncols=2, loc="upper left")
    return ax


def network(
    sizes: Sequence[int],
    *,
    backward: bool = False,
    labels: Sequence[str] = (),
    ax: Axes | None = None,
) -> Axes:
    """Draw layers of these sizes from left to right, with arrows reversed if `backward`.

    A wide layer shows only its first and last units, with dots between them.
    """
    ax = axes_for(ax, framed=False)
    heights = [_unit_heights(size) for size in sizes]
    for layer, (left, right) in enumerate(pairwise(heights)):
        # Arrows stop short of the circles, and fan out so that their heads do not pile up.
        ends = np.array([[(layer, y0), (layer + 1, y1)] for y0, y1 in product(left, right)])
        starts = ends[:, 1 if backward else 0]
        stops = ends[:, 0 if backward else 1]
        ax.quiver(
            *starts.T,
            *(0.87 * (stops - starts)).T,
            angles="xy",
            scale_units="xy",
            scale=1,
            width=0.0015,
            headwidth=6,
            headlength=8,
            headaxislength=7,
            color=ORANGE if backward else GREY,
            alpha=0.7,
        )
    if not labels:
        hidden = [f"hidden {number}" for number in range(1, len(sizes) - 1)]
        labels = ["input", *hidden, "output"]
    top = max(map(max, heights))
    for layer, (size, places, name) in enumerate(zip(sizes, heights, labels)):
        ax.scatter([layer] * len(places), places, s=130, color="white", edgecolors=BLUE, zorder=3)
        if size > _MOST_UNITS:
            ax.scatter([layer] * 3, [-0.35, 0, 0.35], s=5, color=BLUE, zorder=3)
        ax.text(layer, top + 0.8, literal(name), ha="center", size=9, parse_math=False)
        ax.text(layer, -top - 0.8, f"{size:,}", ha="center", va="top", size=9)
    ax.set(xlim=(-0.3, len(sizes) - 0.7), ylim=(-top - 1.6, top + 1.6))
    return ax


def _unit_heights(size: int) -> list[float]:
    if size <= _MOST_UNITS:
        return [place - (size - 1) / 2 for place in range(size)]
    above = [1.5 + place for place in range(_MOST_UNITS // 2 - 1)]
    below = [-height for height in above]
    return below + above
