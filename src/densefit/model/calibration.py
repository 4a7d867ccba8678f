"""Temperature scaling: one number that makes probabilities mean what they say."""

import numpy as np

from densefit.net.losses import log_softmax

_MOST_SHARPNESS = 20.0


def fit_temperature(logs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Find the divisor of these log probabilities that gives the least loss on held-out rows."""
    # As if one more row were wrong: a few rows, all right, are no proof of certainty.
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * logs[np.arange(len(labels)), labels] + doubt * logs.mean(axis=1)

    # Newton's method on 1 / temperature, in which the loss is convex.
    sharpness, low, high = 1.0, 1 / _MOST_SHARPNESS, _MOST_SHARPNESS
    for _ in range(30):
        probabilities = np.exp(log_softmax(sharpness * logs))
        means = (probabilities * logs).sum(axis=1)
        slope = float(weights @ (means - wanted))
        curvature = float(weights @ (probabilities * (logs - means[:, None]) ** 2).sum(axis=1))
        low, high = (low, sharpness) if slope > 0 else (sharpness, high)
        guess = sharpness - slope / max(curvature, 1e-12)
        earlier, sharpness = sharpness, guess if low <= guess <= high else (low * high) ** 0.5
        if abs(sharpness - earlier) < 1e-3 * earlier:
            break
    return 1 / sharpness


def at_temperature(logs: np.ndarray, temperature: float) -> np.ndarray:
    return log_softmax(logs / temperature)
