"""The floor and the ceiling of a numeric target, where the training values show one."""

import numpy as np

from densefit.targets.weighting import effective_rows

_LEAST_PILED_SHARE, _FEWEST_PILED_ROWS = 0.01, 10
_PILE_RATIO = 3  # How many times as common as its neighbours an extreme value must be.
_NEARLY_FULL = 0.9


def find_bounds(values: np.ndarray, weights: np.ndarray, unit: str) -> tuple[float, float]:
    """Return the floor and the ceiling, which are infinite for an unbounded target."""
    floor, ceiling = -_ceiling(-values, weights), _ceiling(values, weights)
    whole = 100.0 if unit == "%" else 1.0
    # A share that stays well below the whole needs no ceiling, and may be no share at all.
    if values.min() >= 0 and _NEARLY_FULL * whole <= values.max() <= whole:
        ceiling = min(ceiling, whole)
    return floor + 0.0, ceiling  # Adding 0 turns -0.0 into 0.0, which is written without a sign.


def _ceiling(values: np.ndarray, weights: np.ndarray) -> float:
    """The largest value if rows pile up on it, as they do at a cap, or 0 if none is positive."""
    distinct, places = np.unique(values, return_inverse=True)
    shares = np.bincount(places, weights) / weights.sum()
    least = max(_LEAST_PILED_SHARE, _FEWEST_PILED_ROWS / effective_rows(weights))
    if shares[-1] >= max(least, _PILE_RATIO * shares[-4:-1].max()):
        return float(distinct[-1])
    return 0.0 if distinct[-1] <= 0 else np.inf
