"""Confidence intervals that respect sample weights and groups of dependent rows.

To first order, the error of any score is a sum of one term for each row, its influence. Groups are
independent of each other, so the variance is the sum of the squares of the groups' influences
(the cluster-robust estimate). Student's t allows for that estimate resting on few groups.

The intervals are too narrow when a rare class lies in only a handful of groups. They are too wide
for a ranking score near 1 when a group's rows are in fact independent.
"""

from typing import NamedTuple, Self

import numpy as np

from densefit.tasks.weighting import as_weights, effective_rows, weighted_mean

Z_95 = 1.959964
_NEARLY_ALL = 1 - 1e-9


class Estimate(NamedTuple):
    """A metric's value, with the influence and the leverage of each row on it."""

    value: float
    influences: np.ndarray  # The row's weight times the score's derivative by that weight.
    leverages: np.ndarray  # The share of the score that rests on the row. They add up to 1.

    @classmethod
    def of_mean(cls, values: np.ndarray, weights: np.ndarray) -> Self:
        shares = weights / weights.sum()
        mean = float(weighted_mean(values, weights))
        return cls(mean, shares * (values - mean), shares)

    def mixed_with(self, other: Self, share: float) -> Self:
        """The weighted mean of two metrics of the same rows, in which `other` has this share."""
        return type(self)(
            (1 - share) * self.value + share * other.value,
            (1 - share) * self.influences + share * other.influences,
            (1 - share) * self.leverages + share * other.leverages,
        )


class Comparable(NamedTuple):
    """A metric in the form in which it can be paired with another model's, on the same rows."""

    title: str
    estimate: Estimate
    is_error: bool  # Whether lower is better.


class SampleDesign:
    """The weights and groups of some rows, which turn an `Estimate` into a 95% interval."""

    def __init__(self, weights: np.ndarray, groups: np.ndarray | None = None) -> None:
        self._rows = effective_rows(weights)
        self._group_indices = None if groups is None else np.unique(groups, return_inverse=True)[1]

    def margin(self, estimate: Estimate) -> float:
        """Half the width of a symmetric interval. It is infinite if there is only one group."""
        influences = self._by_group(estimate.influences)
        leverages = self._by_group(estimate.leverages)
        if leverages.max() > _NEARLY_ALL:
            return np.inf
        # A group pulls the estimate towards itself, which hides part of its variance. Dividing by 1
        # - leverage restores that part, as in the HC2 estimator.
        variance = np.sum(influences**2 / (1 - leverages))
        # The variance depends mostly on groups of high leverage, such as those of a rare class, so
        # they set the degrees of freedom.
        return _t_critical_value(1 / _typical_leverage(leverages)) * float(variance) ** 0.5

    def share_interval(self, estimate: Estimate) -> tuple[float, float]:
        """The interval of a metric from 0 to 1, such as accuracy or ROC AUC.

        It is Wilson's interval for a binomial proportion, with the number of trials that would give
        the metric's variance (Korn and Graubard, 1998). For the accuracy of independent rows of
        equal weight, that is the number of rows.
        """
        share = min(max(estimate.value, 0.0), 1.0)
        margin = self.margin(estimate)
        if np.isinf(margin) or self._rows * _NEARLY_ALL < 1:
            return 0.0, 1.0
        # Wilson's interval already allows for a small sample, so that allowance is removed from the
        # margin here.
        variance = (margin / _t_critical_value(self._rows)) ** 2 * (1 - 1 / self._rows)
        # A score near 0 or 1 has too few mistakes to estimate their variance from. So one more
        # mistake is assumed, of the worst kind, which affects a whole group. At exactly 0 or 1, the
        # number of trials is then the number of groups.
        mistake = _typical_leverage(estimate.leverages)
        groups = effective_rows(self._by_group(estimate.leverages))
        trials = (share * (1 - share) + mistake) / (variance + mistake / groups)
        return _wilson_interval(share, float(trials))

    def ratio_interval(self, estimate: Estimate) -> tuple[float, float]:
        """The interval of a positive metric with no upper bound, symmetric on the log scale."""
        if not estimate.value:
            return 0.0, 0.0
        with np.errstate(over="ignore"):
            factor = float(np.exp(self.margin(estimate) / estimate.value))
        return estimate.value / factor, estimate.value * factor

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return values if self._group_indices is None else np.bincount(self._group_indices, values)


def mean_interval(
    values: np.ndarray, weights: np.ndarray | None = None, groups: np.ndarray | None = None
) -> tuple[float, float, float]:
    """A weighted mean and the ends of its 95% interval, which are infinite for a single group.

    For independent rows of equal weight, this is Student's t interval.
    """
    weights = as_weights(weights, len(values))
    estimate = Estimate.of_mean(values, weights)
    margin = SampleDesign(weights, groups).margin(estimate)
    return estimate.value, estimate.value - margin, estimate.value + margin


def _typical_leverage(leverages: np.ndarray) -> float:
    """The mean leverage, weighted by each term's part in the variance: 1 / n if all are equal."""
    return float(weighted_mean(leverages, leverages**2))


def _t_critical_value(count: float) -> float:
    """The two-sided 95% value of Student's t, for a mean of this many independent terms."""
    from scipy.special import stdtrit  # Prediction imports this module, and needs no SciPy.

    return float(stdtrit(max(count - 1, 1), 0.975))


def _wilson_interval(share: float, trials: float) -> tuple[float, float]:
    middle = share + Z_95**2 / (2 * trials)
    margin = Z_95 * (share * (1 - share) / trials + Z_95**2 / (4 * trials**2)) ** 0.5
    shrinkage = 1 + Z_95**2 / trials
    low = (middle - margin) / shrinkage
    high = (middle + margin) / shrinkage
    return min(max(low, 0.0), share), max(min(high, 1.0), share)
