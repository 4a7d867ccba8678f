"""Choosing how to blend each fold's main network with its companion, on the held-out rows."""

import numpy as np

from densefit.targets.target import Target
from densefit.training.members import Trained

_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_ROWS_TO_JUDGE = 20_000


def blend_shares(folds: list[list[Trained]], target: Target) -> tuple[float, float]:
    """Each fold has a main network and a companion. Return the two kinds' shares."""
    parts = [main.validation for main, _ in folds if main.validation]
    part = sum(parts[1:], parts[0])
    own, other = (
        np.concatenate([each.held_out_scores[0] for each in kind], dtype=np.float64)
        for kind in zip(*folds)
    )
    some = slice(None, None, len(part) // _ROWS_TO_JUDGE + 1)

    def loss(share: float) -> float:
        judged = (
            (1 - share) * own[some] + share * other[some],
            part.labels[some],
            part.weights[some],
        )
        return target.tempered(*judged).evaluate(*judged).loss

    share = min(_SHARES, key=loss)
    return 1 - share, share
