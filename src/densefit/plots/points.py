"""Plots of points in two dimensions."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from densefit.plots.style import axes_for, class_colours, literal_legend

_MOST_IN_LEGEND = 10
_GRID_SIDE = 240


def labelled_points(points: ArrayLike, labels: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """A scatter plot with a colour for each label."""
    return _scatter(axes_for(ax), np.asarray(points), np.asarray(labels), np.unique(labels))


def clusters(points: ArrayLike, count: int, *, seed: int = 0, ax: Axes | None = None) -> Axes:
    """Colour points by k-means: regions with straight borders, like those of a linear model."""
    from sklearn.cluster import KMeans

    means = KMeans(count, random_state=seed, n_init=3).fit(points)
    ax = labelled_points(points, means.labels_, ax=ax)
    legend = ax.get_legend()
    if legend:
        legend.remove()  # The clusters' numbers mean nothing.
    ax.plot(*means.cluster_centers_.T, "x", color="black")
    return ax


def decision_boundary(
    predict: Callable[[np.ndarray], ArrayLike],
    points: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Shade the plane by the label that `predict`, such as `model.predict`, gives each place."""
    ax = axes_for(ax)
    points = np.asarray(points, float)
    spans = np.ptp(points, axis=0)
    margin = 0.08 * np.where(spans > 0, spans, 1)
    left, bottom = points.min(axis=0) - margin
    right, top = points.max(axis=0) + margin
    grid = np.meshgrid(np.linspace(left, right, _GRID_SIDE), np.linspace(bottom, top, _GRID_SIDE))
    answers = predict(np.stack(grid, axis=2).reshape(-1, 2))
    classes = np.union1d(labels, answers)
    answer_indices = np.searchsorted(classes, answers).reshape(_GRID_SIDE, _GRID_SIDE)
    shades = class_colours(len(classes))[answer_indices]
    ax.imshow(shades, extent=(left, right, bottom, top), origin="lower", aspect="auto", alpha=0.2)
    ax.grid(False)
    return _scatter(ax, points, np.asarray(labels), classes)


def _scatter(ax: Axes, points: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> Axes:
    handles = []
    for label, colour in zip(classes, class_colours(len(classes))):
        chosen = points[labels == label]
        handles.append(ax.scatter(chosen[:, 0], chosen[:, 1], s=9, color=colour, linewidths=0))
    if len(classes) <= _MOST_IN_LEGEND:
        literal_legend(ax, handles, list(classes))
    return ax
