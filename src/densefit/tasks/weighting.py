"""Weighted statistics, in which a row of weight k counts as k rows."""

import numpy as np


def as_weights(weights: np.ndarray | None, rows: int) -> np.ndarray:
    """The weights, or ones if there are none. They are float64, so long sums stay accurate."""
    return np.ones(rows) if weights is None else np.asarray(weights, np.float64)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size: how many rows of equal weight would give as precise a mean."""
    total = weights.sum(dtype=np.float64)
    if not total:
        return 0.0
    return float(1 / np.square(weights / total).sum())


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean along the first axis, as `np.average` gives it, in a fraction of the time."""
    return np.einsum("r,r...->...", weights, values) / weights.sum()


def known_mean(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each column's weighted mean over the rows in which it is not NaN. NaN if there are none."""
    is_known = ~np.isnan(values)
    weights = as_weights(weights, len(values))
    if is_known.all():
        return weighted_mean(values, weights)
    with np.errstate(invalid="ignore"):
        return weights @ np.where(is_known, values, 0) / (weights @ is_known)


def mean_over_known(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Each row's mean over the columns that it knows. `values` may be a stack of such matrices."""
    if is_known.shape[1] == 1:
        return values[..., 0]
    shares = is_known / is_known.sum(axis=1, keepdims=True, dtype=values.dtype)
    return np.einsum("...rc,rc->...r", values, shares)


def known_variance(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's weighted variance over the rows in which it is not NaN, or else 0."""
    # Measured from one of the values, so that a constant column has a variance of exactly 0.
    heaviest = (weights[:, None] * ~np.isnan(values)).argmax(axis=0)
    shifted = values - values[heaviest, np.arange(len(heaviest))]
    return np.nan_to_num(known_mean((shifted - known_mean(shifted, weights)) ** 2, weights))


def whole_counts(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Round sums of `weights` to whole numbers, to show them as counts of rows.

    Small weights, such as ones that add up to 1, would all round to zero, so they are first scaled
    up until they add up to the effective sample size. Integer weights are never scaled.
    """
    scale = max(1.0, effective_rows(weights) / weights.sum())
    return np.rint(scale * np.asarray(totals)).astype(np.int64)


def quantile(values: np.ndarray, level: float, weights: np.ndarray) -> float:
    """A weighted quantile, which is always one of the values. It passes over NaN."""
    is_used = (weights > 0) & ~np.isnan(values)
    if not is_used.any():
        return np.nan
    return float(quantiles(values[is_used], np.array(level), weights[is_used]))


def quantiles(values: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each level above 0, the first value at which that share of the weight is reached."""
    if weights.min() == weights.max():  # Sorting only the values is several times quicker.
        counts = np.ceil(np.round(levels * len(values), 9)).astype(int)
        return np.sort(values)[counts - 1]
    order = np.argsort(values)
    totals = np.cumsum(weights[order], dtype=np.float64)
    return values[order[np.searchsorted(totals / totals[-1], levels)]]


def quantile_bins(values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Number each value by one of `count` bins of about equal weight. Equal values share a bin."""
    ranks = np.unique(values, return_inverse=True)[1]
    shares = np.bincount(ranks, weights) / weights.sum()
    middles = shares.cumsum() - shares / 2
    return (middles * count).astype(int).clip(0, count - 1)[ranks]


def binned_means(
    keys: np.ndarray, values: np.ndarray, weights: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Sort the rows by key, cut them into bins, and return each bin's weighted mean value.

    `edges` are fractions of the total weight, so [0, 0.1] gives the mean of the tenth with the
    lowest keys. A row that straddles an edge counts partly on each side, as do rows with equal
    keys.
    """
    ranks = np.unique(keys, return_inverse=True)[1]
    shares = weights / weights.sum()
    cumulative = np.append(0, np.bincount(ranks, shares).cumsum())
    sums = np.append(0, np.bincount(ranks, shares * values).cumsum())
    return np.diff(np.interp(edges, cumulative, sums)) / np.diff(edges)
