"""Confidence intervals that respect sample weights and groups of dependent rows."""

import numpy as np


def mean_interval(
    values: np.ndarray, weights: np.ndarray | None = None, groups: np.ndarray | None = None
) -> tuple[float, float, float]:
    """A weighted mean and the ends of its 95% interval, which are infinite for a single group.

    For independent rows of equal weight, this is Student's t interval.
    """
    from scipy.special import stdtrit

    weights = np.ones(len(values)) if weights is None else np.asarray(weights, np.float64)
    shares = weights / weights.sum()
    mean = float(shares @ values)
    influences = shares * (values - mean)
    if groups is not None:
        places = np.unique(groups, return_inverse=True)[1]
        shares, influences = np.bincount(places, shares), np.bincount(places, influences)
    if shares.max() > 1 - 1e-9:
        return mean, -np.inf, np.inf
    variance = np.sum(influences**2 / (1 - shares))
    margin = float(stdtrit(1 / (shares @ shares) - 1, 0.975) * variance**0.5)
    return mean, mean - margin, mean + margin
