"""Scores for rows that the scoring networks never trained on, and what is learnt from them."""

from dataclasses import dataclass

import numpy as np

from densefit.problem.problem import Part, Split
from densefit.targets.choice import AnyTarget
from densefit.targets.evaluation import Evaluation
from densefit.targets.target import ClassWeight


@dataclass(frozen=True)
class HeldOutScores:
    splits: tuple[Split, ...]  # Each split's validation rows were scored by its own networks.
    scores: np.ndarray  # Of those rows, one split after another.
    uncalibrated: AnyTarget
    class_weight: ClassWeight
    calibrates: bool  # Whether calibration may change the answers.

    @property
    def part(self) -> Part:
        """The scored rows, with their sample weights and their groups."""
        first, *others = (split.validation for split in self.splits if split.validation)
        return sum(others, first)

    @property
    def folds(self) -> np.ndarray:
        """For each scored row, the place of its split."""
        sizes = [len(split.validation or ()) for split in self.splits]
        return np.repeat(range(len(sizes)), sizes)

    @property
    def training_weights(self) -> np.ndarray:
        """The sample weights times the class weights, averaging 1."""
        split = Split(self.splits[0].train, self.part).weighted(
            self.uncalibrated, self.class_weight
        )
        assert split.validation
        return split.validation.weights

    def calibrated(self) -> AnyTarget:
        """The target that the saved model gets."""
        return self.uncalibrated.calibrated(
            self.scores, self.part.truth, self.training_weights, self.calibrates
        )

    def evaluate(self, target: AnyTarget, with_class_weights: bool = False) -> Evaluation:
        """The validation figures. `target` is the model's, with any threshold."""
        part = self.part
        weights = self.training_weights if with_class_weights else part.weights
        return target.evaluate(self.scores, part.truth, weights, part.groups)
