"""Conformal prediction intervals.

The network's quantiles say how the width varies from row to row. They can be miscalibrated in width
or skew, so held-out rows choose a correction, and then set the width that gives each coverage.
"""

import itertools
import math
from statistics import NormalDist
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.support.errors import DensefitError
from densefit.support.graph import Value
from densefit.targets.target import DEFAULT_COVERAGE
from densefit.targets.weighting import effective_rows

_MOST_KEPT, _MOST_JUDGED = 2000, 8000
# Powers, shares of the other side, and margins. The first gives ranges of nearly one width.
_SHAPES = [(1, 0.5, 30), *itertools.product((1, 2), (0, 0.5), (0.05, 0.2, 0.6, 2))]
_CAUTIOUS_SHAPE = (1, 0.5, 0.6)
_FAR_LEVEL = 2.0
_ROWS_TO_CHOOSE = 100  # With fewer, luck would pick the shape.
_JUDGED_COVERAGES = np.array([0.5, 0.9])
_NARROWER = 0.95  # Than ranges of one width, if any shape manages that.
_KNOT_QUANTILES = np.linspace(0.02, 0.98, 4)
_PROFILE_ROUNDS = 4
_PRIOR_ROWS = 3  # Each knot's factor is drawn towards 1, as if this many rows supported that.


class Reach(NamedTuple):
    """How far below and above each prediction the truth is expected to stray."""

    down: np.ndarray
    up: np.ndarray


class WidthProfile(msgspec.Struct, frozen=True):
    """A piecewise-linear factor on the width, as a function of the standardised prediction."""

    knots: np.ndarray  # A row for each knot, and a column for each target.
    factors: np.ndarray

    @classmethod
    def fit(cls, needed: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> Self:
        """`needed` is the factor that would just hold each row. A weight of 1 is one row."""
        knots = _quantiles(levels, _KNOT_QUANTILES, weights)
        knots += 1e-6 * np.arange(len(knots))[:, None]  # Equal predictions would give equal knots.
        shares = np.array(
            [cls(knots, each[:, None] + 0 * knots)(levels) for each in np.eye(len(knots))]
        )
        masses, factors = shares * weights[:, None], np.ones_like(knots)
        for _ in range(_PROFILE_ROUNDS):
            # Square roots keep a few huge errors from setting a knot's factor.
            roots = np.sqrt(needed / (shares * factors[:, None]).sum(axis=0))
            roots /= np.average(roots, axis=0, weights=weights) + 1e-300
            totals = (masses * roots).sum(axis=1) + _PRIOR_ROWS
            factors = factors * (totals / (masses.sum(axis=1) + _PRIOR_ROWS)) ** 2
        return cls(knots, factors)

    def __call__(self, levels: np.ndarray) -> np.ndarray:
        return np.column_stack(list(map(np.interp, levels.T, self.knots.T, self.factors.T)))

    def onnx(self, levels: Value) -> Value:
        slopes = np.diff(self.factors, axis=0) / np.diff(self.knots, axis=0)
        total = levels * np.array(0.0) + self.factors[0]
        for start, end, slope in zip(self.knots, self.knots[1:], slopes):
            total += (levels.op("Max", start).op("Min", end) - start) * slope
        return total


class PredictionIntervals(msgspec.Struct, frozen=True):
    """Each array has a column for each target."""

    units: np.ndarray  # The usual reach.
    # The rows are the power, share and margin that correct the network's reach, and a tilt. Only
    # files of format 2 have a tilt other than 0; the profile has taken its place.
    shapes: np.ndarray
    stretches: np.ndarray  # What the mended reach was multiplied by to hold each truth; sorted.
    profile: WidthProfile | None = None

    @classmethod
    def fit(cls, errors: np.ndarray, reach: Reach, levels: np.ndarray, weights: np.ndarray) -> Self:
        """On held-out rows: the truth minus the prediction, and that prediction standardised."""
        units = np.average(np.mean(reach, axis=0), axis=0, weights=weights) + 1e-300
        count = round(effective_rows(weights))
        if count < _ROWS_TO_CHOOSE:
            ranges = cls._of_shape(units, _CAUTIOUS_SHAPE)
        else:
            some = np.flatnonzero(weights)[:: len(errors) // _MOST_JUDGED + 1]
            judged = errors[some], Reach(reach.down[some], reach.up[some]), levels[some]
            ranges = cls._best(units, *judged, weights[some])
        # The weighted quantiles stand in for the effective number of rows, all of equal weight.
        kept = min(count, _MOST_KEPT)
        needed = _needed(errors, ranges._mended(reach, levels))
        stretches = _quantiles(needed, (np.arange(kept) + 0.5) / kept, weights)
        return msgspec.structs.replace(ranges, stretches=stretches)

    def spread(
        self, reach: Reach, levels: np.ndarray, coverage: float, widening: np.ndarray | float
    ) -> Reach:
        """`widening` is what each side gains at the default coverage, outside the training data."""
        stretch, quantile = self._stretch(coverage), NormalDist().inv_cdf
        gain = widening * quantile(0.5 - coverage / 2) / quantile(0.5 - DEFAULT_COVERAGE / 2)
        return Reach(*(side * stretch + gain for side in self._mended(reach, levels)))

    def onnx_spread(
        self, down: Value, up: Value, levels: Value, widening: Value
    ) -> tuple[Value, Value]:
        """As `spread`, at the default coverage."""
        powers, shares, margins, tilts = self.shapes
        lower, upper = (
            ((own * (1 - shares) + other * shares) / self.units).op("Pow", powers) + margins
            for own, other in ((down, up), (up, down))
        )
        near = levels.op("Max", np.array(-_FAR_LEVEL)).op("Min", np.array(_FAR_LEVEL))
        factors = self.profile.onnx(levels) if self.profile else (near * tilts).op("Exp")
        factors *= self._stretch(DEFAULT_COVERAGE)
        return lower * factors + widening, upper * factors + widening

    @classmethod
    def _of_shape(cls, units: np.ndarray, shape: tuple[float, float, float]) -> Self:
        return cls(units, np.outer([*shape, 0], np.ones_like(units)), np.empty(0))

    @classmethod
    def _best(
        cls,
        units: np.ndarray,
        errors: np.ndarray,
        reach: Reach,
        levels: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        """For each target, the best of the shapes, each tried with and without a width profile."""
        count = effective_rows(weights)
        weights = weights * (count / weights.sum())
        shapes, profiles, figures = [], [], []
        for shape in _SHAPES:
            plain = cls._of_shape(units, shape)
            sides = plain._mended(reach, levels)
            fitted = WidthProfile.fit(_needed(errors, sides), levels, weights)
            flat = WidthProfile(fitted.knots, np.ones_like(fitted.factors))
            # A profile is judged on the rows that it was fitted to, so it pays Akaike's penalty.
            for profile, penalty in ((flat, 0.0), (fitted, len(fitted.knots) / count)):
                factors = profile(levels)
                score, width = _judge(errors, Reach(*(each * factors for each in sides)), weights)
                shapes.append(plain.shapes)
                profiles.append(profile.factors)
                figures.append((score + penalty, width))
        scores, widths = np.swapaxes(figures, 0, 1)
        is_narrow = widths <= np.maximum(_NARROWER * widths[0], widths.min(axis=0))
        best = np.where(is_narrow, scores, np.inf).argmin(axis=0)
        chosen, factors = (
            np.array(each)[best, :, np.arange(len(units))].T for each in (shapes, profiles)
        )
        return cls(units, chosen, np.empty(0), WidthProfile(fitted.knots, factors))

    def _mended(self, reach: Reach, levels: np.ndarray) -> Reach:
        powers, shares, margins, tilts = self.shapes
        factors = (
            self.profile(levels)
            if self.profile
            else np.exp(tilts * levels.clip(-_FAR_LEVEL, _FAR_LEVEL))
        )
        mixed = (own * (1 - shares) + other * shares for own, other in (reach, reach[::-1]))
        return Reach(*(((side / self.units) ** powers + margins) * factors for side in mixed))

    def _stretch(self, coverage: float) -> np.ndarray:
        if not 0 < coverage < 1:
            raise DensefitError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage:g}")
        count = len(self.stretches)
        return self.stretches[min(math.ceil((count + 1) * coverage), count) - 1]


def _needed(errors: np.ndarray, sides: Reach) -> np.ndarray:
    """The conformity scores: the factor on each row's interval that would just hold its truth."""
    return np.maximum(-errors / sides.down, errors / sides.up)


def _judge(errors: np.ndarray, sides: Reach, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A score that is lower for better intervals, and their mean width at the highest coverage.

    Winkler's interval score is the width plus a price for each miss. Here it is taken relative to
    each row's own width, so that rows with small errors must be covered as well as the others.
    """
    shares, needed, scores = weights / weights.sum(), _needed(errors, sides), []
    for coverage, stretch in zip(_JUDGED_COVERAGES, _quantiles(needed, _JUDGED_COVERAGES, weights)):
        down, up = (side * (stretch + 1e-100) for side in sides)
        widths, misses = down + up, np.maximum(-errors - down, errors - up).clip(0)
        relative = 1 + 2 / (1 - coverage) * (shares @ (misses / widths))
        scores.append(np.log(relative) + shares @ np.log(widths))
    return np.mean(scores, axis=0), shares @ widths


def _quantiles(values: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, levels, axis=0, weights=weights, method="inverted_cdf")
