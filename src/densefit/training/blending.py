"""Blending each fold's main network with its companion, in the shares that the held-out rows
favour.
"""

import msgspec
import numpy as np

from densefit.targets.target import Target
from densefit.training.members import Trained

_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_ROWS_TO_JUDGE = 20_000


def blend(
    mains: list[Trained], companions: list[Trained], target: Target
) -> tuple[list[Trained], list[Trained]]:
    """Return the networks to keep, with their weights; and the folds, with their blended scores."""
    parts = [each.validation for each in mains if each.validation]
    part = sum(parts[1:], parts[0])
    own, other = (
        np.concatenate([each.held_out_scores for each in kind], dtype=np.float64)
        for kind in (mains, companions)
    )
    some = slice(None, None, len(part) // _ROWS_TO_JUDGE + 1)

    def loss(share: float) -> float:
        judged = (1 - share) * own[some] + share * other[some], part.truth[some], part.weights[some]
        return target.tempered(*judged).evaluate(*judged).loss

    share = min(_SHARES, key=loss)
    kept = [
        each._replace(member=msgspec.structs.replace(each.member, weight=weight))
        for kind, weight in ((mains, 1 - share), (companions, share))
        for each in kind
        if weight
    ]
    folds = [
        main._replace(scores=(1 - share) * main.held_out_scores + share * companion.held_out_scores)
        for main, companion in zip(mains, companions)
    ]
    return kept, folds
