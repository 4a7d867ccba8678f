"""How much less a number of rows tells when they depend on each other, in groups or in time.

The *design effect* is the variance of a mean over the rows, as a multiple of what independent rows
would give. Dividing the number of rows by it gives their effective number. The first two functions
take a column of values for each of several means, and return the largest effect.
"""

import numpy as np
from scipy import sparse

from densefit.data.split import numbered

_MOST_PERIODS = 1000  # A longer series is summed into periods, which keeps its mean's variance.


def effect_of_groups(values: np.ndarray, groups: np.ndarray) -> float:
    """Rows with the same number in `groups` may resemble each other."""
    residuals = values - values.mean(axis=0)
    variances = (_sums_by(groups, residuals) ** 2).sum(axis=0)
    return largest_ratio(variances, (residuals**2).sum(axis=0))


def effect_of_time(values: np.ndarray, times: np.ndarray) -> float:
    """Rows that are close in time may resemble each other."""
    residuals = values - values.mean(axis=0)
    variances = variances_of_series(_sums_by(periods_of(times), residuals))
    return largest_ratio(variances, (residuals**2).sum(axis=0))


def periods_of(times: np.ndarray) -> np.ndarray:
    """For each row, the number of its period, from 0 on."""
    moments = numbered(times)
    moments_per_period = moments.max() // _MOST_PERIODS + 1
    return moments // moments_per_period


def variances_of_series(series: np.ndarray) -> np.ndarray:
    """The variance of each column's total, given a row of summed residuals for each period.

    It is the sum of the autocovariances. Those at long lags are mostly noise, so the sum stops at
    the first that is not positive. That gives too small a variance if the series is only about ten
    times as long as its memory, and the test for drift then raises about twice the false alarms.
    """
    # Padding to a power of two keeps the transform quick for any length.
    length = 2 ** (2 * len(series) - 1).bit_length()
    spectrum = np.abs(np.fft.rfft(series, length, axis=0)) ** 2
    covariances = np.fft.irfft(spectrum, axis=0)[: len(series)]
    is_summed = np.logical_and.accumulate(covariances > 0)
    return 2 * covariances.sum(axis=0, where=is_summed) - covariances[0]


def _sums_by(keys: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """A row of sums for each distinct key, in the order of the keys."""
    membership = sparse.csr_array((np.ones(len(keys)), (numbered(keys), np.arange(len(keys)))))
    return membership @ residuals


def largest_ratio(variances: np.ndarray, independent: np.ndarray) -> float:
    """The design effect, given each variance and what it would be for independent rows."""
    varies = independent > 0
    return float(np.max(variances[varies] / independent[varies], initial=1.0))
