"""Univariate statistics of a column against the labels: its relevance and its special values."""

import numpy as np

from densefit.features.tables.privacy import count_sources, least_sources

_MOST_CLASSES = 30
_LEAST_RECURRENCES = 8
_LEAST_NEIGHBOURS = 30
_LEAST_Z_SCORE = 4.0


def commonest_classes(labels: np.ndarray) -> np.ndarray:
    """Renumber the classes by size and merge the rarest, to keep contingency tables small."""
    by_size = np.argsort(-np.bincount(labels), kind="stable")
    ranks = np.argsort(by_size)
    return np.minimum(ranks[labels], _MOST_CLASSES)


def chi_squared_relevance(bins: np.ndarray, labels: np.ndarray) -> float:
    """The association between bins of rows and their classes: a bias-corrected phi."""
    _, positions = np.unique(bins, return_inverse=True)
    counts = _class_counts(positions, labels)
    counts = counts[:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(labels)
    chi_squared = ((counts - expected) ** 2 / expected).sum()
    by_chance = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return float(np.sqrt(max(chi_squared - by_chance, 0) / len(labels)))


def special_values(
    values: np.ndarray, labels: np.ndarray, groups: np.ndarray, most: int
) -> np.ndarray:
    """Numbers that act as codes, such as 999 for "unknown".

    Many sources share such a value, and its rows' classes differ from those of the nearest values.
    """
    distinct, positions = np.unique(values, return_inverse=True)
    # With few distinct values, the piecewise-linear encoding already tells all of them apart.
    if len(distinct) <= most // 2:
        return distinct[:0]
    counts = _class_counts(positions, labels)
    around = _counts_with_neighbours(counts)
    own_rows = counts.sum(axis=1, keepdims=True)
    rows_around = around.sum(axis=1, keepdims=True)
    shares = around / rows_around
    variances = own_rows * shares * (1 - shares) * (1 - own_rows / rows_around) + 0.25
    z_scores = (np.abs(counts - own_rows * shares) / np.sqrt(variances)).max(axis=1)
    z_scores[own_rows[:, 0] < _LEAST_RECURRENCES] = 0
    z_scores[count_sources(positions, groups) < least_sources(groups)] = 0
    ranked = np.argsort(-z_scores, kind="stable")[:most]
    is_special = z_scores[ranked] > _LEAST_Z_SCORE
    return distinct[ranked[is_special]]


def _counts_with_neighbours(counts: np.ndarray) -> np.ndarray:
    """Add to each value's class counts those of enough of the nearest values on either side."""
    below = np.concatenate([np.zeros_like(counts[:1]), counts.cumsum(axis=0)])
    rows_below = below.sum(axis=1)
    first = np.searchsorted(rows_below, rows_below[:-1] - _LEAST_NEIGHBOURS, "right") - 1
    last = np.searchsorted(rows_below, rows_below[1:] + _LEAST_NEIGHBOURS)
    return below[last.clip(max=len(counts))] - below[first.clip(min=0)]


def _class_counts(positions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A contingency table, with a row for each position and a column for each class."""
    rows = positions.max() + 1
    classes = labels.max() + 1
    counts = np.bincount(positions * classes + labels, minlength=rows * classes)
    return counts.reshape(rows, classes)
