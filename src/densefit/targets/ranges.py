"""Conformal ranges. The network says how they vary, and held-out rows say how wide they are."""

import math
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.support.errors import DensefitError

_MOST_KEPT = 2000
# In units of the usual error. The last gives ranges of nearly one width.
_MARGINS = (0.03, 0.1, 0.3, 1.0, 3.0, 30.0)
_ROWS_TO_CHOOSE = 100  # With fewer, luck would pick the margin.
_JUDGED_COVERAGE = 0.9
_NARROWER = 0.98  # Than ranges of one width, if any margin manages that.


class Reach(NamedTuple):
    """How far below and above each prediction the network expects the truth to stray."""

    down: np.ndarray
    up: np.ndarray


class Ranges(msgspec.Struct, frozen=True):
    margins: np.ndarray  # For each target, added to the reach, which may be too sure of itself.
    stretches: np.ndarray  # What the reach had to be multiplied by to hold each truth; sorted.

    @classmethod
    def fit(cls, errors: np.ndarray, reach: Reach) -> Self:
        """`errors` are the truth minus the prediction, on held-out rows."""
        usual = np.abs(errors).mean(axis=0) + 1e-12
        choices = _MARGINS if len(errors) >= _ROWS_TO_CHOOSE else (1.0,)
        tried = [cls._with_margins(errors, reach, share * usual) for share in choices]
        down, up = np.stack([each.spread(reach, _JUDGED_COVERAGE) for each in tried], axis=1)
        widths = (down + up).mean(axis=1)
        # Winkler's score adds what each miss costs, so easy rows cannot cover for hard ones.
        misses = np.maximum(-errors - down, errors - up).clip(0).mean(axis=1)
        scores = widths + 2 / (1 - _JUDGED_COVERAGE) * misses
        is_narrow = widths <= np.maximum(_NARROWER * widths[-1], widths.min(axis=0))
        best = np.where(is_narrow, scores, np.inf).argmin(axis=0)
        return cls._with_margins(errors, reach, np.array(choices)[best] * usual)

    @classmethod
    def _with_margins(cls, errors: np.ndarray, reach: Reach, margins: np.ndarray) -> Self:
        stretches = np.maximum(-errors / (reach.down + margins), errors / (reach.up + margins))
        ranks = np.linspace(0, len(errors) - 1, min(len(errors), _MOST_KEPT)).round().astype(int)
        return cls(margins, np.sort(stretches, axis=0)[ranks])

    def stretch(self, coverage: float) -> np.ndarray:
        if not 0 < coverage < 1:
            raise DensefitError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage:g}")
        count = len(self.stretches)
        return self.stretches[min(math.ceil((count + 1) * coverage), count) - 1]

    def spread(self, reach: Reach, coverage: float) -> Reach:
        return Reach(*(self.stretch(coverage) * (side + self.margins) for side in reach))
