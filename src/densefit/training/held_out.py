"""Scores for rows that the scoring networks never trained on, and what is learnt from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from densefit.features.tables.columns import UNSEEN
from densefit.tasks.choice import AnyTask
from densefit.tasks.cross_fitting import CrossFit, cross_fitting_folds
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.task import Answers, ClassWeight
from densefit.training.splits.dataset import Rows, Split, joined


@dataclass(frozen=True)
class HeldOutScores:
    splits: tuple[Split, ...]  # Each split's validation rows were scored by its own networks.
    scores: np.ndarray  # Of those rows, one split after another.
    uncalibrated: AnyTask
    class_weight: ClassWeight
    calibrates: bool  # Whether calibration may change the answers.
    inherited: CrossFit | None = None  # Set if these rows are only some of those that were scored.

    @cached_property
    def part(self) -> Rows:
        """The scored rows, with their sample weights and their groups."""
        return joined([split.validation for split in self.splits if split.validation])

    @property
    def folds(self) -> np.ndarray:
        """For each scored row, the place of its split."""
        sizes = [len(split.validation or ()) for split in self.splits]
        return np.repeat(range(len(sizes)), sizes)

    @property
    def cross_fitting_folds(self) -> np.ndarray:
        """The same, except that a single split is divided further."""
        return cross_fitting_folds(self.folds, self.part.groups)

    @cached_property
    def training_weights(self) -> np.ndarray:
        """The sample weights times the class weights, averaging 1."""
        split = Split(self.splits[0].train, self.part).weighted(
            self.uncalibrated, self.class_weight
        )
        assert split.validation
        return split.validation.weights

    def calibrated(self) -> AnyTask:
        """The target that the saved model gets. It learns from all of the scored rows."""
        return self._calibrated_on(slice(None))

    def calibrated_apart(
        self, kept_scores: np.ndarray, column: int, for_new_values: AnyTask
    ) -> AnyTask:
        """The saved model's target, if rows with a new value in `column` get another calibration.

        `kept_scores` are from the very weights that are saved, which a temperature must suit.
        """
        is_new = np.concatenate([_has_new_value(split, column) for split in self.splits])
        known = replace(self, scores=kept_scores)._calibrated_on(~is_new)
        target = known.with_new_values(column, for_new_values)  # type: ignore[arg-type]
        # A threshold serves both kinds of row, so it is chosen on all of them.
        scores = target.for_new_values(self.scores, is_new)
        return replace(self, scores=scores, uncalibrated=target, calibrates=False).calibrated()

    def evaluate(self, target: AnyTask, with_class_weights: bool = False) -> Evaluation:
        """The validation figures, cross-fitted. `target` is the model's, with any threshold."""
        part = self.part
        weights = self.training_weights if with_class_weights else part.weights
        return self._cross_fit.evaluate(target, self.scores, part.labels, weights, part.groups)

    def answers(self, target: AnyTask) -> Answers:
        """For each scored row, the answer that the validation figures rest on."""
        return self._cross_fit.answers(target, self.scores)

    def restricted_to(self, is_kept: np.ndarray) -> Self:
        """Some of the scored rows, each with the same answer as it has among all of them."""
        splits = []
        for place, (train, validation) in enumerate(self.splits):
            assert validation
            is_kept_here = is_kept[self.folds == place]
            if is_kept_here.all():
                splits.append(self.splits[place])
            elif is_kept_here.any():
                splits.append(Split(train, validation[is_kept_here]))
        pieces = [(rows[is_kept], target) for rows, target in self._cross_fit.folds]
        cross_fit = CrossFit([(rows, target) for rows, target in pieces if rows.any()])
        return replace(self, splits=tuple(splits), scores=self.scores[is_kept], inherited=cross_fit)

    @cached_property
    def _cross_fit(self) -> CrossFit:
        if self.inherited:
            return self.inherited
        folds = self.cross_fitting_folds
        pieces = []
        for fold in np.unique(folds):
            target = self._calibrated_on(folds != fold)
            # Guessing may know only what the networks that scored a row were trained on.
            for place in np.unique(self.folds[folds == fold]):
                rows = (folds == fold) & (self.folds == place)
                pieces.append((rows, self.splits[place].train.fit_constant(target)))
        return CrossFit(pieces)

    def _calibrated_on(self, rows: np.ndarray | slice) -> AnyTask:
        part, scores, weights = self.part[rows], self.scores[rows], self.training_weights[rows]
        if not weights.any():
            return self.uncalibrated
        from_folds = len(self.splits) > 1
        target = self.uncalibrated.calibrated(
            scores, part.labels, weights, self.calibrates, from_folds
        )
        if self.class_weight == "equal":
            return target
        # Class weights tilt the probabilities, but must not sway a threshold's precision.
        return target.calibrated(scores, part.labels, part.weights, False)


def _has_new_value(split: Split, column: int) -> np.ndarray:
    """Which held-out rows have a category that was not learnt, which takes two training rows."""
    train, held_out = split
    assert held_out
    codes, counts = np.unique(train.rows.column(column, train.index), return_counts=True)
    learnt = codes[(codes != UNSEEN) & (counts > 1)]
    return ~np.isin(held_out.rows.column(column, held_out.index), learnt)
