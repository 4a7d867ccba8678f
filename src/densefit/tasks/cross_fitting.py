"""Cross-fitting: each held-out row is answered by a target that was calibrated on other rows.

A temperature, an offset, a prediction interval or a threshold always looks right on the rows that
it was fitted to. Only other rows can show how it will do on new data.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from densefit.tasks.choice import AnyTask
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import AnswerOptions, Answers

_MOST_FOLDS = 5  # Each fold needs a calibration of its own, which takes time.


def cross_fitting_folds(splits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A fold for each held-out row, given the validation split that it comes from.

    Several splits serve as the folds themselves. A single split is divided at random.
    """
    return splits % _MOST_FOLDS if np.ptp(splits) else random_group_folds(groups, _MOST_FOLDS)


def random_group_folds(groups: np.ndarray, count: int) -> np.ndarray:
    """A random but repeatable fold for each row. Groups stay whole, unless there is only one."""
    units = np.unique(groups, return_inverse=True)[1] if np.ptp(groups) else np.arange(len(groups))
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % count


class CrossFit(NamedTuple):
    """Scores held-out rows with cross-fitted targets.

    Each method takes `model`, the saved model's target, and applies its positive class and
    threshold criterion to every fold.
    """

    # For each fold, a mask of its rows and the target that was calibrated on the other rows.
    folds: Sequence[tuple[np.ndarray, AnyTask]]

    def evaluate(
        self,
        model: AnyTask,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
    ) -> Evaluation:
        whole: Evaluation = model.evaluate(scores, labels, weights, groups)
        return whole.with_fold_answers(
            (rows, target.evaluate(scores[rows], labels[rows]))
            for rows, target in self._fold_targets(model)
        )

    def answers(self, model: AnyTask, scores: np.ndarray) -> Answers:
        """The out-of-fold predictions.

        Each fold's probabilities have their own temperature. It is included as a column, so that
        users can put the rows back on one scale.
        """
        pooled: dict[str, np.ndarray] = {}
        for rows, target in self._fold_targets(model):
            answers = target.answers(scores[rows], AnswerOptions())
            scale = {} if isinstance(target, Numbers) else {"temperature": target.temperature}
            for name, values in (answers.columns | scale).items():
                if name not in pooled:
                    pooled[name] = np.empty(len(scores), np.asarray(values).dtype)
                pooled[name][rows] = values
        return Answers(pooled, answers.groups)

    def _fold_targets(self, model: AnyTask) -> Iterator[tuple[np.ndarray, AnyTask]]:
        for rows, target in self.folds:
            yield rows, target.with_criterion_of(model)  # type: ignore[arg-type]
