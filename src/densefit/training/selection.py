"""Weighing the members of an ensemble by their out-of-fold scores."""

from collections.abc import Sequence

import numpy as np

from densefit.preparation.dataset import Part
from densefit.targets.target import Target

_ROUNDS = 5
_MOST_ROWS = 20_000


def select(scores: Sequence[np.ndarray], held_out: Part, target: Target) -> np.ndarray:
    """A weight for each spec, given its networks' scores for the held-out rows.

    This is greedy ensemble selection (Caruana et al. 2004). Each round adds the spec that lowers
    the loss of the average most, and a spec can be added again. One that is never added gets 0.
    """
    some = slice(None, None, len(held_out) // _MOST_ROWS + 1)
    candidates, rows = np.array([each[some] for each in scores], np.float64), held_out[some]

    def loss(counts: np.ndarray) -> float:
        judged = np.tensordot(counts / counts.sum(), candidates, 1), rows.labels, rows.weights
        return target.temperature_scaled(*judged).evaluate(*judged).loss

    counts = np.zeros(len(scores))
    for _ in range(_ROUNDS):
        counts = min(counts + np.eye(len(scores)), key=loss)
    return counts / _ROUNDS
