"""Temperature scaling: one number that makes probabilities mean what they say."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np

from densefit.targets.weighting import effective_rows

_SHARPNESSES = np.geomspace(1 / 20, 20, 255)


def fit_temperature(slope_at: Callable[[float], float]) -> float:
    """Find where a loss is least, given its slope by 1 / temperature, in which it is convex.

    It bisects, since importing SciPy's solvers would take much of a short time budget.
    """

    @cache
    def slope(place: int) -> float:
        return slope_at(_SHARPNESSES[place].item())

    rising = bisect_left(range(len(_SHARPNESSES)), 0.0, key=slope)
    around = np.clip([rising - 1, rising], 0, len(_SHARPNESSES) - 1).tolist()
    return 1 / np.interp(0, list(map(slope, around)), _SHARPNESSES[around]).item()


def doubt(weights: np.ndarray, labels: int = 1) -> float:
    """As if one more label were wrong: a few rows, all right, are no proof of certainty."""
    return 1 / (effective_rows(weights) * labels + 2)
