"""What held-out losses and the training curve show, before any of it is put into words."""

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

# A difference matters if it exceeds these shares of the baseline's loss and of a constant's.
# Without the second, two nearly perfect models could differ by a large factor but answer alike.
_SHARE_OF_BASELINE, _SHARE_OF_CONSTANT = 0.02, 0.0025


def deal_groups(part: Part, count: int) -> np.ndarray:
    """A random fold for each row, the same each time. Groups stay whole unless there is one."""
    groups = np.unique(part.groups, return_inverse=True)[1]
    groups = groups if groups.any() else np.arange(len(part))
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups] % count


class Gain(NamedTuple):
    """Two losses on the same rows, and the paired 95% interval of how much lower `own` is."""

    own: float
    other: float
    low: float
    high: float

    @classmethod
    def of(
        cls, own: np.ndarray, other: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> Self:
        """Rows whose loss is NaN are left out."""
        known = ~np.isnan(own)
        own, other, weights, groups = (each[known] for each in (own, other, weights, groups))
        _, low, high = mean_interval(other - own, weights, groups)
        own_loss, other_loss = (float(np.average(each, weights=weights)) for each in (own, other))
        return cls(own_loss, other_loss, low, high)

    @property
    def share(self) -> float:
        """How much of the other loss is removed."""
        return (self.other - self.own) / (self.other + 1e-300)


class Skill(NamedTuple):
    """How far a score has come from guessing (0) to perfect (1), and the low end of that."""

    value: float
    low: float

    @classmethod
    def of(cls, score: Score) -> Self:
        room = max(1 - score.guessing, 1e-12)
        return cls((score.value - score.guessing) / room, (score.low - score.guessing) / room)


def weak_outputs(evaluation: Evaluation, least_skill: float) -> list[str]:
    """Those of several targets or labels that a good mean score would hide."""
    if isinstance(evaluation, LabelSetEvaluation):
        skills = {name: 2 * each["roc_auc"] - 1 for name, each in evaluation.by_label.items()}
    else:
        targets = cast(dict[str, dict[str, float]], evaluation.summary().get("targets", {}))
        skills = {name: each["r2"] or 0.0 for name, each in targets.items()}
    return [name for name, skill in skills.items() if skill < least_skill]


class Judged(NamedTuple):
    """The rows that a verdict rests on. Their weights include any class weights."""

    name: str  # "validation" or "test".
    part: Part
    evaluation: Evaluation

    @property
    def skill(self) -> Gain:
        """The network against the best constant."""
        losses = self.evaluation.row_losses, self.evaluation.guessing_losses
        return Gain.of(*losses, self.part.weights, self.part.groups)


@dataclass(frozen=True)
class Baseline:
    """A baseline and the network, on the same held-out rows."""

    name: str
    theirs: Evaluation
    ours: Evaluation
    weights: np.ndarray
    groups: np.ndarray
    folds: int | None  # How many splits those rows come from, or None if they are the test rows.

    @cached_property
    def skill(self) -> Gain:
        """The baseline against the best constant."""
        return Gain.of(self.theirs.row_losses, self.ours.guessing_losses, self.weights, self.groups)

    @property
    def is_constant(self) -> bool:
        """Whether a constant takes the baseline's place, since beating it would prove less."""
        return not self.skill.share > 0

    @cached_property
    def gain(self) -> Gain:
        """The network against the baseline."""
        losses = self.ours.guessing_losses if self.is_constant else self.theirs.row_losses
        return Gain.of(self.ours.row_losses, losses, self.weights, self.groups)

    @property
    def better(self) -> str | None:
        """Which has the lower loss, unless chance could explain the difference."""
        return "network" if self.gain.low > 0 else "baseline" if self.gain.high < 0 else None

    @property
    def wins(self) -> bool:
        """Whether the baseline is better, and by enough to matter."""
        is_sure = -self.gain.high > _SHARE_OF_CONSTANT * self.skill.other
        return is_sure and -self.gain.share > _SHARE_OF_BASELINE and not self.is_constant

    def figures(self) -> dict[str, object]:
        return {
            "loss": self.gain.other,
            "network_loss": self.gain.own,
            "interval": [finite(self.gain.low), finite(self.gain.high)],
            "better": self.better,
            "part": "validation" if self.folds else "test",
            "rows": len(self.ours),
            "folds": self.folds,
        }


class Comparison(NamedTuple):
    baselines: list[Baseline]
    absent: dict[str, str]  # For each baseline that was not compared, the reason.

    @classmethod
    def none(cls, reason: str) -> Self:
        return cls([], dict.fromkeys((LINEAR, BOOSTING), reason))


class Curve(NamedTuple):
    """Changes in the validation loss, as shares of it."""

    climb: float  # From the best check to the one that was kept.
    late_fall: float  # Over the second half of the run.
    has_turned: bool  # Whether training went on well past its best.

    @classmethod
    def of(cls, history: list[HistoryEntry], kept: HistoryEntry | None) -> Self:
        losses = np.array([c.validation_loss for c in history if c.validation_loss is not None])
        if len(losses) < 2 or not kept or kept.validation_loss is None:
            return cls(0.0, np.inf, False)
        best, middle = float(losses.min()) + 1e-12, float(losses[: (len(losses) + 1) // 2].min())
        has_turned = losses.argmin() < 0.7 * len(losses) and losses[-1] > 1.005 * best
        return cls(kept.validation_loss / best - 1, middle / best - 1, bool(has_turned))
