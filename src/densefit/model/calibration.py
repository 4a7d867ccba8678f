"""Temperature scaling: one number that makes probabilities mean what they say."""

import numpy as np

from densefit.net.losses import OutputName, log_probabilities


def fit_temperature(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, output: OutputName
) -> float:
    """Find the divisor of the scores that gives the least loss on held-out rows."""
    # As if one more row were wrong: a few rows, all right, are no proof of certainty.
    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        logs = log_probabilities(scores * np.float32(np.exp(-log_temperature)), output)
        own = logs[np.arange(len(labels)), labels]
        return -float(np.average((1 - doubt) * own + doubt * logs.mean(axis=1), weights=weights))

    # The loss has one minimum, so a third of the range can go at each turn.
    low, high = -3.0, 3.0
    while high - low > 0.01:
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if loss(left) < loss(right) else (left, high)
    return float(np.exp((low + high) / 2))
