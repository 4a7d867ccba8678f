"""Earlier names, until their callers have moved."""

from densefit.training.out_of_fold import OutOfFold
from densefit.training.splits.folds import Folds


class HeldOutScores(OutOfFold):
    def __init__(self, splits, *rest, scores=None, **more):
        if scores is not None:
            more["outputs"] = scores
        if not isinstance(splits, Folds):
            splits = Folds(tuple(splits), "random", "")
        super().__init__(splits, *rest, **more)


# ruff: noqa: ANN001, ANN002, ANN003, ANN204
