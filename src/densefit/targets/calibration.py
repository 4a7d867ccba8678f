"""Temperature scaling: one number that makes probabilities mean what they say."""

from collections.abc import Callable

import numpy as np

_MOST_SHARPNESS = 20.0


def fit_temperature(slope_at: Callable[[float], float]) -> float:
    """Find where a loss is least, given its slope by 1 / temperature, in which it is convex."""
    from scipy.optimize import brentq

    def slope(log_sharpness: float) -> float:
        return slope_at(np.exp(log_sharpness).item())

    end = np.log(_MOST_SHARPNESS).item() * (1 if slope(0.0) < 0 else -1)
    is_past_the_end = not slope(end) * end > 0
    return np.exp(-(end if is_past_the_end else brentq(slope, 0.0, end, xtol=1e-3))).item()


def doubt(rows: int) -> float:
    """As if one more row were wrong: a few rows, all right, are no proof of certainty."""
    return 1 / (rows + 2)
