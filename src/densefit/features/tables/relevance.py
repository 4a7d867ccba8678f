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


def chi_squared_relevance(bins: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The association between the rows' classes and their bins: a bias-corrected phi.

    `bins` has the shape (columns, rows), and each column gets one result.
    """
    columns, rows = bins.shape
    bin_count = int(bins.max()) + 1
    places = bins + bin_count * np.arange(columns)[:, None]
    counts = _class_counts(places, labels, columns * bin_count).reshape(columns, bin_count, -1)
    bin_rows = counts.sum(axis=2)
    class_rows = np.bincount(labels)
    by_bin = np.square(counts) @ (1 / np.maximum(class_rows, 1)) / np.maximum(bin_rows, 1)
    chi_squared = rows * (by_bin.sum(axis=1) - 1)
    by_chance = (np.count_nonzero(bin_rows, axis=1) - 1) * (np.count_nonzero(class_rows) - 1)
    return np.sqrt(np.maximum(chi_squared - by_chance, 0) / rows)


def special_values(
    values: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    distinct: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Numbers that act as codes, such as 999 for "unknown", the clearest first.

    Many sources share such a value, and its rows' classes differ from those of the nearest values.
    `distinct` has the sorted values, and `rows` says how many rows have each.
    """
    recurring = np.flatnonzero(rows >= _LEAST_RECURRENCES)
    if not len(recurring):
        return distinct[:0]
    positions = np.empty(len(values), np.int64)
    positions[np.argsort(values)] = np.repeat(np.arange(len(distinct)), rows)
    counts = _class_counts(positions, labels, len(distinct))
    around = _counts_with_neighbours(counts, rows, recurring)
    own_rows = rows[recurring, None]
    rows_around = around.sum(axis=1, keepdims=True)
    shares = around / rows_around
    variances = own_rows * shares * (1 - shares) * (1 - own_rows / rows_around) + 0.25
    z_scores = (np.abs(counts[recurring] - own_rows * shares) / np.sqrt(variances)).max(axis=1)

    ranked = np.argsort(-z_scores, kind="stable")
    special = recurring[ranked[z_scores[ranked] > _LEAST_Z_SCORE]]
    if len(special):
        special = special[count_sources(positions, groups)[special] >= least_sources(groups)]
    return distinct[special]


def _counts_with_neighbours(counts: np.ndarray, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Add to the chosen values' class counts those of enough of the nearest values on each side."""
    below = np.concatenate([np.zeros_like(counts[:1]), counts.cumsum(axis=0)])
    rows_below = np.append(0, rows.cumsum())
    first = np.searchsorted(rows_below, rows_below[chosen] - _LEAST_NEIGHBOURS, "right") - 1
    last = np.searchsorted(rows_below, rows_below[chosen + 1] + _LEAST_NEIGHBOURS)
    return below[last.clip(max=len(counts))] - below[first.clip(min=0)]


def _class_counts(positions: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """A contingency table, with a row for each of `count` positions and a column for each class."""
    classes = labels.max() + 1
    cells = positions * classes + labels
    return np.bincount(cells.ravel(), minlength=count * classes).reshape(count, classes)
