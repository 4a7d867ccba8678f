"""Cross-fitting: each held-out row is answered by a target that was calibrated on other rows.

A temperature, an offset, a prediction interval or a threshold always looks right on the rows that
it was fitted to. Only other rows can show how it will do on new data.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from densefit.targets.choice import AnyTarget
from densefit.targets.classes import Classes
from densefit.targets.evaluation import Evaluation
from densefit.targets.numbers import Numbers
from densefit.targets.target import Answers, Asked

_MOST_FOLDS = 5  # Each costs a calibration.


def cross_fitting_folds(splits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A fold for each row. Splits stay whole; a single one is divided by group, or else by row."""
    if np.ptp(splits):
        return splits % _MOST_FOLDS
    units = np.unique(groups, return_inverse=True)[1] if np.ptp(groups) else np.arange(len(groups))
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % _MOST_FOLDS


class CrossFit(NamedTuple):
    """`model` is the saved model's target, which says what is demanded of a threshold."""

    folds: Sequence[tuple[np.ndarray, AnyTarget]]  # A mask of rows, and what the rest taught.

    def evaluate(
        self,
        model: AnyTarget,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
    ) -> Evaluation:
        whole: Evaluation = model.evaluate(scores, labels, weights, groups)
        return whole.with_answers(
            (rows, target.evaluate(scores[rows], labels[rows]))
            for rows, target in self._decided_like(model)
        )

    def answers(self, model: AnyTarget, scores: np.ndarray) -> Answers:
        """Probabilities come with their temperature, so that they can be put on one scale again."""
        pooled: dict[str, np.ndarray] = {}
        for rows, target in self._decided_like(model):
            answers = target.answers(scores[rows], Asked())
            scale = {} if isinstance(target, Numbers) else {"temperature": target.temperature}
            for name, values in (answers.columns | scale).items():
                if name not in pooled:
                    pooled[name] = np.empty(len(scores), np.asarray(values).dtype)
                pooled[name][rows] = values
        return Answers(pooled, answers.groups)

    def _decided_like(self, model: AnyTarget) -> Iterator[tuple[np.ndarray, AnyTarget]]:
        for rows, target in self.folds:
            if isinstance(target, Classes) and isinstance(model, Classes):
                yield rows, target.decided_like(model)
            else:
                yield rows, target
