"""Prediction intervals, by conformalised quantile regression.

The network predicts a low and a high quantile for each row, which say how the width should vary.
They can be miscalibrated in width or skew, so validation rows are used in two steps:

- They give a factor on the widths that depends on the prediction.
- They give conformity scores: the factor by which each row's corrected interval must be scaled to
  just contain its label. The 90% quantile of those scores is the factor for 90% coverage.

In this module, `predictions` are standardised, and `errors` are labels minus predictions.
"""

import math
from numbers import Real
from statistics import NormalDist
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.support.errors import DensefitError
from densefit.tasks.task import DEFAULT_COVERAGE
from densefit.tasks.weighting import effective_rows, quantiles, weighted_mean

# A new row exceeds the largest of n errors once in n + 1 times, so 90% coverage takes nine rows.
FEWEST_ROWS = 9
SLOPE_REACH = 2.0  # A slope acts on predictions up to this many deviations from the mean.

_ROWS_WITHOUT_MARGIN = 20
_MOST_STORED_SCORES = 999
# Corrections to the widths, as (power, share, margin); see `PredictionIntervals._corrected`. A
# network that learnt from few rows has noisy quantiles, so their correction evens them out more.
_SHAPE = (1, 0, 0.2)
_CAUTIOUS_SHAPE = (1, 0.5, 0.6)
_ROWS_FOR_PROFILE = 100  # With fewer validation rows, a width profile would fit noise.
_KNOT_QUANTILES = np.linspace(0.02, 0.98, 4)
_PROFILE_ROUNDS = 4
_PRIOR_ROWS = 3  # Each knot's factor is drawn towards 1, as if this many rows supported that.


class Spread(NamedTuple):
    """What the network says of each row and target, from which its interval is made."""

    down: np.ndarray  # How far the low quantile lies below the prediction.
    up: np.ndarray
    predictions: np.ndarray


class WidthProfile(msgspec.Struct, frozen=True):
    """A piecewise-linear factor on the width, as a function of the standardised prediction."""

    knots: np.ndarray  # A row for each knot, and a column for each target.
    factors: np.ndarray

    @classmethod
    def fit(cls, conformity: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> Self:
        """Fit factors that even out the conformity scores across the range of predictions.

        The weights have a column for each target, and a weight of 1 must be one row.
        """
        knots = np.empty((len(_KNOT_QUANTILES), predictions.shape[1]))
        factors = np.empty_like(knots)
        for target, columns in enumerate(zip(conformity.T, predictions.T, weights.T)):
            knots[:, target], factors[:, target] = _fit_profile(*columns)
        return cls(knots, factors)

    def __call__(self, predictions: np.ndarray) -> np.ndarray:
        """The first factor, plus a ramp between each two knots. `np.interp` is much slower."""
        slopes = np.diff(self.factors, axis=0) / np.diff(self.knots, axis=0)
        factors = self.factors[0]
        for start, end, slope in zip(self.knots, self.knots[1:], slopes):
            factors = factors + (predictions.clip(start, end) - start) * slope
        return factors


class PredictionIntervals(msgspec.Struct, frozen=True):
    """Turns predicted quantiles into calibrated intervals. Arrays have a column per target."""

    units: np.ndarray  # The mean distance from a prediction to its predicted quantiles.
    # The correction. Its rows are the power, share and margin, and a slope of the log width against
    # the prediction. `fit` leaves the power at 1 and the slope at 0, but a stored model may not.
    shapes: np.ndarray
    # Evenly spaced quantiles of the validation rows' scores, after the correction and the profile.
    conformity_scores: np.ndarray
    # The same, but negative for labels below the prediction.
    signed_scores: np.ndarray
    profile: WidthProfile | None = None  # It takes the place of the slope.

    @classmethod
    def fit(
        cls,
        errors: np.ndarray,
        spread: Spread,
        weights: np.ndarray,
        from_folds: bool,
    ) -> Self | None:
        """Calibrate on validation rows.

        An error is NaN where a row lacks that target's label. A target with too few labels gets
        unbounded intervals, and if every target has too few, the result is None.
        """
        units = weighted_mean((spread.down + spread.up) / 2, weights) + 1e-300
        weights = weights[:, None] * ~np.isnan(errors)
        counts = np.array([round(effective_rows(column)) for column in weights.T])
        has_enough = counts >= FEWEST_ROWS
        if not has_enough.any():
            return None
        errors = np.nan_to_num(errors)
        if counts[has_enough].min() < _ROWS_FOR_PROFILE:
            intervals = cls._of_shape(units, _CAUTIOUS_SHAPE)
        else:
            intervals = cls._of_shape(units, _SHAPE)
            conformity = _conformity_scores(errors, intervals._corrected(spread))
            weights[:, ~has_enough] = 1  # Any profile will do for an unbounded interval.
            as_rows = weights * (counts.clip(1) / weights.sum(axis=0))
            profile = WidthProfile.fit(conformity, spread.predictions, as_rows)
            intervals = msgspec.structs.replace(intervals, profile=profile)

        conformity = _conformity_scores(errors, intervals._corrected(spread))
        signed = np.sign(errors) * conformity
        levels = _stored_levels(counts.max())
        stored = np.full((len(levels), len(counts)), np.inf, np.float32)
        stored_signed = np.full_like(stored, np.nan)
        for target in np.flatnonzero(has_enough):
            own = (weights[:, target], counts[target], levels, from_folds)
            stored[:, target] = _conformal_quantiles(conformity[:, target], *own)
            stored_signed[:, target] = _conformal_quantiles(signed[:, target], *own)
        return msgspec.structs.replace(
            intervals, conformity_scores=stored, signed_scores=stored_signed
        )

    @property
    def is_bounded(self) -> np.ndarray:
        """For each target, whether it had enough labels to calibrate on."""
        return np.isfinite(self.conformity_scores[0])

    def thinned(self) -> Self:
        """A smaller copy, which keeps only the scores of whole percentages."""
        count = len(self.conformity_scores)
        if count < 100:
            return self
        places = np.arange(1, 100) * (count + 1) // 100 - 1
        return msgspec.structs.replace(
            self,
            conformity_scores=self.conformity_scores[places],
            signed_scores=self.signed_scores[places],
        )

    def widths(self, spread: Spread, coverage: float, widening: np.ndarray | float) -> np.ndarray:
        """How far the intervals of this coverage reach down, and then how far they reach up.

        `widening` is added to each side for rows outside the training data. It is given for the
        default coverage, and is rescaled for others as a normal distribution would be.
        """
        factor = self.conformal_factor(coverage)
        quantile = NormalDist().inv_cdf
        gain = widening * quantile(0.5 - coverage / 2) / quantile(0.5 - DEFAULT_COVERAGE / 2)
        return self._corrected(spread) * factor + gain

    def offsets(self, spread: Spread, level: float, widening: np.ndarray | float) -> np.ndarray:
        """How far the quantile at this level lies above the prediction.

        Both terms rise with the level, for every row, so two quantiles can never cross.
        """
        factors = np.quantile(self.signed_scores, level, axis=0, method="weibull")
        down, up = self._corrected(spread)
        quantile = NormalDist().inv_cdf
        gain = widening * quantile(level) / quantile(0.5 + DEFAULT_COVERAGE / 2)
        return factors * np.where(factors < 0, down, up) + gain

    def conformal_factor(self, coverage: float) -> np.ndarray:
        """The first stored score that gives this coverage. The k-th of n gives k / (n + 1)."""
        if not isinstance(coverage, Real):
            raise DensefitError(f"coverage must be a single number, such as 0.9, not {coverage!r}")
        if not 0 < coverage < 1:
            raise DensefitError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage:g}")
        count = len(self.conformity_scores)
        place = min(math.ceil((count + 1) * coverage), count) - 1
        return self.conformity_scores[place].astype(np.float64)

    @classmethod
    def _of_shape(cls, units: np.ndarray, shape: tuple[float, float, float]) -> Self:
        """Intervals with this correction for every target, and no scores yet."""
        shapes = np.outer([*shape, 0], np.ones_like(units))
        return cls(units, shapes, conformity_scores=np.empty(0), signed_scores=np.empty(0))

    def _corrected(self, spread: Spread) -> np.ndarray:
        """Apply the shape and the profile to the network's widths, down and then up.

        Each side is mixed with a share of the other, which reduces skew. It is then raised to a
        power, which exaggerates the differences between rows, and a margin is added, which evens
        them out.
        """
        powers, shares, margins, log_slopes = self.shapes
        if self.profile:
            factors = self.profile(spread.predictions)
        else:
            factors = np.exp(log_slopes * spread.predictions.clip(-SLOPE_REACH, SLOPE_REACH))
        sides = np.array([spread.down, spread.up])
        mixed = sides * (1 - shares) + sides[::-1] * shares
        return ((mixed / self.units) ** powers + margins) * factors


def _fit_profile(
    conformity: np.ndarray, predictions: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The knots and the factors of one target."""
    knots = quantiles(predictions, _KNOT_QUANTILES, weights)
    knots += 1e-6 * np.arange(len(knots))  # Equal predictions would give equal knots.
    # For each knot, its share in the factor at each prediction.
    ramps = ((predictions - knots[:-1, None]) / np.diff(knots)[:, None]).clip(0, 1)
    shares = -np.diff(ramps, axis=0, prepend=1, append=0)
    masses = shares * weights
    totals = masses.sum(axis=1) + _PRIOR_ROWS
    factors = np.ones_like(knots)
    for _ in range(_PROFILE_ROUNDS):
        # Square roots keep a few huge errors from setting a knot's factor.
        roots = np.sqrt(conformity / (factors @ shares))
        roots /= weighted_mean(roots, weights) + 1e-300
        factors *= ((masses @ roots + _PRIOR_ROWS) / totals) ** 2
    return knots, factors


def _conformity_scores(errors: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The factor by which each row's interval must be scaled to just contain its label."""
    down, up = sides
    return np.maximum(-errors / down, errors / up)


def _stored_levels(rows: int) -> np.ndarray:
    """About one level for each row. They include every multiple of 5%."""
    count = min(20 * (rows // 20) + 19, _MOST_STORED_SCORES)
    return np.arange(1, count + 1) / (count + 1)


def _conformal_quantiles(
    scores: np.ndarray, weights: np.ndarray, count: int, levels: np.ndarray, from_folds: bool
) -> np.ndarray:
    """The values that a new row's score stays below with these chances.

    The weighted rows count as `count` unweighted ones. A new score is below the k-th of n with a
    chance of k / (n + 1), and Weibull's method interpolates that.
    """
    places = (levels * (count + 1) - 1).clip(0, count - 1)
    if from_folds and count >= _ROWS_WITHOUT_MARGIN:
        # The saved model averages the folds, and so errs less than each of them. That is margin
        # enough: with Weibull's as well, 90% intervals from 20 or 30 rows held 92 to 96%.
        places = levels * (count - 1)
    neighbours = np.array([np.floor(places), np.ceil(places)])
    below, above = quantiles(scores, (neighbours + 0.5) / count, weights)
    return below + (above - below) * (places % 1)
