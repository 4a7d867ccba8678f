"""The measurements behind a verdict: comparisons of held-out losses, and the training curve."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np

from densefit.model.history import HistoryEntry
from densefit.preparation.dataset import Part
from densefit.targets.evaluation import Evaluation, Score, finite
from densefit.targets.label_set_evaluation import LabelSetEvaluation
from densefit.targets.uncertainty import mean_interval

LINEAR, BOOSTING = "a linear model", "gradient boosting"

# A baseline's advantage matters only if it exceeds these fractions of its own loss and of a
# constant prediction's. Without the second, two nearly perfect models could differ by a large
# factor while giving almost the same predictions.
_SHARE_OF_BASELINE, _SHARE_OF_CONSTANT = 0.02, 0.0025


class LossComparison(NamedTuple):
    """Two models' mean losses on the same rows.

    `low` and `high` are the paired 95% confidence interval of `reference` minus `loss`, so positive
    values mean that the first model is better.
    """

    loss: float
    reference: float
    low: float
    high: float

    @classmethod
    def of(
        cls, loss: np.ndarray, reference: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> Self:
        """Compare two losses for each row. Rows whose first loss is NaN are left out."""
        known = ~np.isnan(loss)
        loss, reference, weights, groups = (
            each[known] for each in (loss, reference, weights, groups)
        )
        _, low, high = mean_interval(reference - loss, weights, groups)
        mean, reference_mean = (
            float(np.average(each, weights=weights)) for each in (loss, reference)
        )
        return cls(mean, reference_mean, low, high)

    @property
    def share(self) -> float:
        """The fraction of the reference's loss that the first model removes."""
        return (self.reference - self.loss) / (self.reference + 1e-300)


class SkillScore(NamedTuple):
    """A metric rescaled so that a constant prediction gets 0 and a perfect one gets 1.

    `low` is the lower end of its 95% confidence interval.
    """

    value: float
    low: float

    @classmethod
    def of(cls, score: Score) -> Self:
        headroom = max(1 - score.guessing, 1e-12)
        return cls(
            (score.value - score.guessing) / headroom, (score.low - score.guessing) / headroom
        )


def weak_targets(evaluation: Evaluation, least_skill: float) -> list[str]:
    """The names of the targets or labels with less skill than this, which a mean could hide."""
    if isinstance(evaluation, LabelSetEvaluation):
        skills = {name: 2 * each["roc_auc"] - 1 for name, each in evaluation.by_label.items()}
    else:
        targets = cast(dict[str, dict[str, float]], evaluation.summary().get("targets", {}))
        # A constant target has no R², but is predicted without error.
        skills = {name: each["r2"] or 0.0 for name, each in targets.items() if each["rmse"]}
    return [name for name, skill in skills.items() if skill < least_skill]


class HeldOutRows(NamedTuple):
    """The rows that a verdict is based on. Their weights include any class weights."""

    name: str  # "validation" or "test".
    part: Part
    evaluation: Evaluation

    @property
    def skill(self) -> LossComparison:
        """The network's loss compared with that of the best constant prediction."""
        losses = self.evaluation.row_losses, self.evaluation.guessing_losses
        return LossComparison.of(*losses, self.part.weights, self.part.groups)


@dataclass(frozen=True)
class Baseline:
    """The evaluations of a baseline model and of the network, on the same held-out rows."""

    name: str
    evaluation: Evaluation
    network_evaluation: Evaluation
    weights: np.ndarray
    groups: np.ndarray
    folds: int | None  # How many splits those rows come from, or None if they are the test rows.

    @cached_property
    def skill(self) -> LossComparison:
        """The baseline's loss compared with that of the best constant prediction."""
        return LossComparison.of(
            self.evaluation.row_losses,
            self.network_evaluation.guessing_losses,
            self.weights,
            self.groups,
        )

    @property
    def is_constant(self) -> bool:
        """Whether the baseline is no better than a constant, which then replaces it."""
        return not self.skill.share > 0

    @cached_property
    def paired_losses(self) -> LossComparison:
        """The network's loss compared with the baseline's."""
        losses = (
            self.network_evaluation.guessing_losses
            if self.is_constant
            else self.evaluation.row_losses
        )
        return LossComparison.of(
            self.network_evaluation.row_losses, losses, self.weights, self.groups
        )

    @property
    def better(self) -> str | None:
        """Which model has the lower loss, or None if chance could explain the difference."""
        return (
            "network"
            if self.paired_losses.low > 0
            else "baseline"
            if self.paired_losses.high < 0
            else None
        )

    @property
    def wins(self) -> bool:
        """Whether the baseline is better, and by enough to matter."""
        is_sure = -self.paired_losses.high > _SHARE_OF_CONSTANT * self.skill.reference
        return is_sure and -self.paired_losses.share > _SHARE_OF_BASELINE and not self.is_constant

    def figures(self) -> dict[str, object]:
        """This baseline's entry in metrics.json."""
        return {
            "loss": self.paired_losses.reference,
            "network_loss": self.paired_losses.loss,
            "interval": [finite(self.paired_losses.low), finite(self.paired_losses.high)],
            "better": self.better,
            "part": "validation" if self.folds else "test",
            "rows": len(self.network_evaluation),
            "folds": self.folds,
        }


class Comparison(NamedTuple):
    """The baselines that were compared with the network, and those that were not."""

    baselines: list[Baseline]
    absent: dict[str, str]  # For each baseline that was not compared, the reason.

    @classmethod
    def none(cls, reason: str) -> Self:
        return cls([], dict.fromkeys((LINEAR, BOOSTING), reason))


class LossTrend(NamedTuple):
    """How the validation loss moved during training, in fractions of its lowest value."""

    rise: float  # From the lowest loss to that of the weights that were kept.
    late_fall: float  # The improvement during the second half of the run.
    is_past_best: bool  # Whether training went on well after the lowest loss.

    @classmethod
    def of(cls, history: list[HistoryEntry], kept: HistoryEntry | None) -> Self:
        losses = np.array([c.validation_loss for c in history if c.validation_loss is not None])
        if len(losses) < 2 or not kept or kept.validation_loss is None:
            return cls(0.0, np.inf, False)
        best, middle = float(losses.min()) + 1e-12, float(losses[: (len(losses) + 1) // 2].min())
        is_past_best = losses.argmin() < 0.7 * len(losses) and losses[-1] > 1.005 * best
        return cls(kept.validation_loss / best - 1, middle / best - 1, bool(is_past_best))
