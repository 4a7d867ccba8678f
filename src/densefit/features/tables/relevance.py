"""Univariate statistics of a column against the labels: its relevance and its special values."""

import numpy as np

from densefit.features.tables.privacy import count_sources, least_sources

_MOST_CLASSES = 30
_LEAST_RECURRENCES = 8
_LEAST_NEIGHBOURS = 30
_LEAST_Z_SCORE = 4.0


def commonest_classes(labels: np.ndarray) -> np.ndarray:
    """Renumber the classes by size and merge the rarest, to keep contingency tables small."""
    ranks = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    return np.minimum(ranks[labels], _MOST_CLASSES)


def chi_squared_relevance(groups: np.ndarray, labels: np.ndarray) -> float:
    """The association between bins of rows and their classes: a bias-corrected phi."""
    counts = _class_counts(np.unique(groups, return_inverse=True)[1], labels)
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
    counts = _class_counts(positions, labels)
    below = np.concatenate([np.zeros_like(counts[:1]), counts.cumsum(axis=0)])
    rows_below = below.sum(axis=1)
    first = (np.searchsorted(rows_below, rows_below[:-1] - _LEAST_NEIGHBOURS, "right") - 1).clip(0)
    last = np.searchsorted(rows_below, rows_below[1:] + _LEAST_NEIGHBOURS).clip(0, len(distinct))
    around = below[last] - below[first]  # With the value's own rows.
    own, total = counts.sum(axis=1, keepdims=True), around.sum(axis=1, keepdims=True)
    shares = around / total
    variances = own * shares * (1 - shares) * (1 - own / total) + 0.25
    z_scores = (np.abs(counts - own * shares) / np.sqrt(variances)).max(axis=1)
    # With few distinct values, the piecewise-linear encoding already tells all of them apart.
    z_scores[(own[:, 0] < _LEAST_RECURRENCES) | (len(distinct) <= most // 2)] = 0
    z_scores[count_sources(positions, groups) < least_sources(groups)] = 0
    ranked = np.argsort(-z_scores, kind="stable")[:most]
    return distinct[ranked[z_scores[ranked] > _LEAST_Z_SCORE]]


def _class_counts(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    classes = labels.max() + 1
    return np.bincount(groups * classes + labels, minlength=(groups.max() + 1) * classes).reshape(
        -1, classes
    )
