"""Statistics in which a row of weight k counts as k rows."""

import numpy as np


def as_weights(weights: np.ndarray | None, rows: int) -> np.ndarray:
    """Weights in float64, since running sums in float32 lose the small ones."""
    return np.ones(rows) if weights is None else np.asarray(weights, np.float64)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size: how many rows of equal weight would give as precise a mean."""
    if not (total := weights.sum(dtype=np.float64)):
        return 0.0
    shares = weights / total
    return float(1 / (shares @ shares))


def whole_counts(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sums of some of the weights, as whole numbers of rows to show.

    Small weights, such as shares that add up to 1, would all round to nothing. They are scaled up
    until they add up to the effective number of rows. Whole weights never need that.
    """
    scale = max(1.0, effective_rows(weights) / weights.sum())
    return np.rint(scale * np.asarray(totals)).astype(np.int64)


def quantile(values: np.ndarray, level: float, weights: np.ndarray) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def binned_means(
    keys: np.ndarray, values: np.ndarray, weights: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Sort the rows by key, and average the values between these shares of the total weight.

    A row that straddles an edge counts partly on each side, and so do rows with equal keys.
    """
    places = np.unique(keys, return_inverse=True)[1]
    shares = weights / weights.sum()
    reached, sums = (
        np.append(0, np.bincount(places, each).cumsum()) for each in (shares, shares * values)
    )
    return np.diff(np.interp(edges, reached, sums)) / np.diff(edges)
