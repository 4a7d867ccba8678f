"""Conformal ranges. The network says how they vary, and held-out rows say how wide they are."""

import itertools
import math
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.support.errors import DensefitError
from densefit.support.graph import Value

_MOST_KEPT, _MOST_JUDGED = 2000, 8000
# Powers, shares of the other side, and margins. The first gives ranges of nearly one width.
_SHAPES = [(1, 0.5, 30), *itertools.product((1, 2), (0, 0.5), (0.05, 0.2, 0.6, 2))]
_CAUTIOUS_SHAPE = (1, 0.5, 0.6)
_FAR_LEVEL = 2.0
_ROWS_TO_CHOOSE = 100  # With fewer, luck would pick the shape.
_JUDGED_COVERAGE = 0.9
_NARROWER = 0.95  # Than ranges of one width, if any shape manages that.


class Reach(NamedTuple):
    """How far below and above each prediction the truth is expected to stray."""

    down: np.ndarray
    up: np.ndarray


class Ranges(msgspec.Struct, frozen=True):
    """Each array has a column for each target."""

    units: np.ndarray  # The usual reach.
    # The network's reach may be too flat, too lopsided or too sure of itself. These rows mend that.
    shapes: np.ndarray
    stretches: np.ndarray  # What the mended reach was multiplied by to hold each truth; sorted.

    @classmethod
    def fit(cls, errors: np.ndarray, reach: Reach, levels: np.ndarray) -> Self:
        """On held-out rows: the truth minus the prediction, and that prediction standardised."""
        units = np.mean(reach, axis=(0, 1)) + 1e-300
        shapes = [np.outer([*shape, 0], np.ones_like(units)) for shape in _SHAPES]
        some = slice(None, None, len(errors) // _MOST_JUDGED + 1)
        judged = errors[some], Reach(reach.down[some], reach.up[some]), levels[some]
        shapes += [cls(units, shape, units)._tilted(*judged) for shape in shapes]
        widths, misses = np.zeros((2, len(shapes), len(units)))
        for place, shape in enumerate(shapes):
            down, up = (
                cls(units, shape, units)._stretched(*judged).spread(*judged[1:], _JUDGED_COVERAGE)
            )
            widths[place] = (down + up).mean(axis=0)
            misses[place] = np.maximum(-judged[0] - down, judged[0] - up).clip(0).mean(axis=0)
        # Winkler's score adds what each miss costs, so that easy rows cannot cover for hard ones.
        scores = widths + 2 / (1 - _JUDGED_COVERAGE) * misses
        is_narrow = widths <= np.maximum(_NARROWER * widths[0], widths.min(axis=0))
        best = np.where(is_narrow, scores, np.inf).argmin(axis=0)
        best[:] = best if len(errors) >= _ROWS_TO_CHOOSE else _SHAPES.index(_CAUTIOUS_SHAPE)
        chosen = np.array(shapes)[best, :, np.arange(len(units))].T
        return cls(units, chosen, units)._stretched(errors, reach, levels)

    def spread(self, reach: Reach, levels: np.ndarray, coverage: float) -> Reach:
        return Reach(*(side * self._stretch(coverage) for side in self._mended(reach, levels)))

    def onnx_spread(
        self, down: Value, up: Value, levels: Value, coverage: float
    ) -> tuple[Value, Value]:
        powers, shares, margins, tilts = self.shapes
        levels = levels.op("Max", np.array(-_FAR_LEVEL)).op("Min", np.array(_FAR_LEVEL))
        lower, upper = (
            ((own * (1 - shares) + other * shares) / self.units).op("Pow", powers) + margins
            for own, other in ((down, up), (up, down))
        )
        factors = (levels * tilts).op("Exp") * self._stretch(coverage)
        return lower * factors, upper * factors

    def _mended(self, reach: Reach, levels: np.ndarray) -> Reach:
        powers, shares, margins, tilts = self.shapes
        factors = np.exp(tilts * levels.clip(-_FAR_LEVEL, _FAR_LEVEL))
        mixed = (own * (1 - shares) + other * shares for own, other in (reach, reach[::-1]))
        return Reach(*(((side / self.units) ** powers + margins) * factors for side in mixed))

    def _needed(self, errors: np.ndarray, reach: Reach, levels: np.ndarray) -> np.ndarray:
        down, up = self._mended(reach, levels)
        return np.maximum(-errors / down, errors / up)

    def _stretched(self, errors: np.ndarray, reach: Reach, levels: np.ndarray) -> Self:
        ranks = np.linspace(0, len(errors) - 1, min(len(errors), _MOST_KEPT)).round().astype(int)
        stretches = np.sort(self._needed(errors, reach, levels), axis=0)[ranks]
        return msgspec.structs.replace(self, stretches=stretches)

    def _tilted(self, errors: np.ndarray, reach: Reach, levels: np.ndarray) -> np.ndarray:
        """The shapes, with a tilt for errors that grow or shrink with the prediction."""
        needed, levels = self._needed(errors, reach, levels), levels.clip(-_FAR_LEVEL, _FAR_LEVEL)
        shares = needed / (needed.mean(axis=0) + 1e-300) - 1
        return np.vstack(
            [self.shapes[:-1], (shares * levels).mean(axis=0) / (levels.var(axis=0) + 0.05)]
        )

    def _stretch(self, coverage: float) -> np.ndarray:
        if not 0 < coverage < 1:
            raise DensefitError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage:g}")
        count = len(self.stretches)
        return self.stretches[min(math.ceil((count + 1) * coverage), count) - 1]
