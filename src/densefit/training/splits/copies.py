"""Rows that are exactly equal: copies, repeats by chance, and the rows of a frequency table."""

import numpy as np

from densefit.data.split import numbered
from densefit.training.splits.reading import Reading

_MOST_CLASSES_APART = 10
# If so few rows repeat, keeping them together cannot sway a score, whatever made them repeat.
_HARMLESS_SHARE = 0.01


def group_copies(reading: Reading) -> np.ndarray:
    """Group equal rows, except those that new data would repeat by chance too."""
    hashes = reading.hashes
    groups = numbered(hashes)
    is_repeated = np.bincount(groups)[groups] > 1
    if is_repeated.mean() < _HARMLESS_SHARE or _lists_each_outcome_once(reading, groups):
        return groups
    is_chance = is_repeated & reading.rows.repeats_by_chance(hashes)
    # Oversampling repeats one class only, which all the rows together would not show.
    commonest_first = np.argsort(-np.bincount(reading.strata))
    for stratum in commonest_first[:_MOST_CLASSES_APART]:
        places = np.flatnonzero(reading.strata == stratum)
        if is_chance[places].any():
            is_chance[places] &= reading.rows[places].repeats_by_chance(hashes[places])
    groups[is_chance] = len(groups) + np.flatnonzero(is_chance)
    return numbered(groups)


def is_frequency_table(reading: Reading) -> bool:
    """Whether the weights count cases, and most cases share their inputs with another label."""
    weights = reading.rows.weights
    if (weights == 1).all() or (weights % 1).any():
        return False
    _, groups, sizes = np.unique(reading.hashes, return_inverse=True, return_counts=True)
    share_with_twin = np.average(sizes[groups] > 1, weights=weights)
    return bool(share_with_twin > 0.5) and _lists_each_outcome_once(reading, groups)


def _lists_each_outcome_once(reading: Reading, groups: np.ndarray) -> bool:
    """Whether the rows have weights, and equal rows always differ in their labels.

    A model that trained on only one such row would be sure of the wrong label for the other.
    """
    if (reading.rows.weights == 1).all():
        return False
    pairs = np.column_stack([groups, reading.rows.labels])
    return len(np.unique(pairs, axis=0)) == len(pairs)
