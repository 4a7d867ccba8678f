"""Sample weights as numbers of rows, so that a weight of k is k rows in every fitted feature."""

from typing import Literal

import numpy as np

# Rows below this share of the mean weight hold less than this share of the total between them.
_NEGLIGIBLE = 0.01
# Larger whole numbers are usually amounts, such as populations, and not counts of repeated rows.
_MOST_MEAN_REPEATS = 20


def row_equivalents(weights: np.ndarray) -> np.ndarray:
    """How many rows each row counts as. The scale of the weights makes no difference.

    Weights that are whole multiples of the smallest are taken as counts of repeated rows. Any
    others say only how the rows compare, so they average 1. Negligible weights become 0.
    """
    weights = np.where(weights >= _NEGLIGIBLE * weights.mean(), weights, 0).astype(np.float64)
    multiples = weights / weights[weights > 0].min()
    are_small = multiples[weights > 0].mean() <= _MOST_MEAN_REPEATS
    if are_small and np.allclose(multiples, multiples.round(), rtol=1e-6):
        return multiples.round()
    return weights / weights[weights > 0].mean()


def weighted_places(weights: np.ndarray, most: int) -> np.ndarray:
    """The indices of at most `most` rows, by systematic resampling, in a fixed random order.

    A row that counts as k rows appears exactly k times, if there is room.
    """
    order = np.random.default_rng(0).permutation(len(weights))
    counts = row_equivalents(weights)[order]
    if counts.max() == 1:
        counted = order[counts > 0]
        return counted[:most]
    return order[systematic_sample(counts, min(most, round(counts.sum())))]


def systematic_sample(
    weights: np.ndarray, count: int, side: Literal["left", "right"] = "left"
) -> np.ndarray:
    """The indices of the rows at the middles of `count` equal shares of the weight.

    Each row gets as nearly its share of the draws as whole numbers allow. `side` says which row is
    drawn where a middle falls between two.
    """
    totals = np.cumsum(weights, dtype=np.float64)
    middles = (np.arange(count) + 0.5) * totals[-1] / count
    return np.searchsorted(totals, middles, side)
