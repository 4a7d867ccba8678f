"""The measurements behind a verdict: the network's held-out loss against those of other models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from densefit.support.formatting import finite
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.uncertainty import mean_interval

LINEAR = "a linear model"
BOOSTING = "gradient boosting"
SHORT_NAMES = {LINEAR: "linear", BOOSTING: "boosting"}

# A score must clear that of guessing by this share of the way to a perfect one.
_LEAST_SKILL = 0.05
# A baseline's advantage matters only if it exceeds these fractions of its own loss and of a
# constant prediction's. Without the second, two nearly perfect models could differ by a large
# factor while giving almost the same predictions.
_SHARE_OF_BASELINE = 0.02
_SHARE_OF_CONSTANT = 0.0025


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
        cls,
        losses: np.ndarray,
        references: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray | None,
    ) -> Self:
        """Compare two losses for each row. Rows whose first loss is NaN are left out."""
        known = ~np.isnan(losses)
        weights = weights[known]
        groups = None if groups is None else groups[known]
        _, low, high = mean_interval(references[known] - losses[known], weights, groups)
        loss = float(np.average(losses[known], weights=weights))
        reference = float(np.average(references[known], weights=weights))
        return cls(loss, reference, low, high)

    @classmethod
    def with_guessing(cls, evaluation: Evaluation) -> Self:
        return cls.of(
            evaluation.row_losses,
            evaluation.guessing_losses,
            evaluation.row_weights,
            evaluation.scored.groups,
        )

    @property
    def gain(self) -> float:
        """The fraction of the reference's loss that the first model removes."""
        return (self.reference - self.loss) / (self.reference + 1e-300)

    def describe(self) -> str:
        """How the first loss stands to the reference, as in "12% lower"."""
        size = abs(self.gain)
        if self.gain < -1:
            return f"{self.loss / (self.reference + 1e-300):.3g} times as high"
        digits = 0 if 0.1 <= size < 0.99 else 1
        return f"{size:.{digits}%} {'lower' if self.gain > 0 else 'higher'}"


def beats_guessing(evaluation: Evaluation) -> bool:
    """Whether a model is better than a constant, by more than chance explains."""
    if LossComparison.with_guessing(evaluation).low > 0:
        return True
    # Class weights or overconfidence can spoil the loss of a model that ranks rows well.
    score = evaluation.scores.get("roc_auc", evaluation.headline)
    return score.low > score.guessing + _LEAST_SKILL * (1 - score.guessing)


@dataclass(frozen=True)
class Baseline:
    """The evaluations of a baseline model and of the network, on the same held-out rows."""

    name: str
    evaluation: Evaluation
    network_evaluation: Evaluation
    weights: np.ndarray  # They include the class weights that both models were trained with.
    folds: int | None  # How many splits those rows come from, or None if they are the test rows.

    @cached_property
    def _against_guessing(self) -> LossComparison:
        return self._compare(self.evaluation.row_losses, self.network_evaluation.guessing_losses)

    @property
    def is_constant(self) -> bool:
        """Whether the baseline is no better than a constant, which then replaces it."""
        return not self._against_guessing.gain > 0

    @cached_property
    def paired_losses(self) -> LossComparison:
        """The network's loss compared with the baseline's."""
        network = self.network_evaluation
        references = network.guessing_losses if self.is_constant else self.evaluation.row_losses
        return self._compare(network.row_losses, references)

    @property
    def better(self) -> Literal["network", "baseline"] | None:
        """Which model has the lower loss, or None if chance could explain the difference."""
        if self.paired_losses.low > 0:
            return "network"
        if self.paired_losses.high < 0:
            return "baseline"
        return None

    @property
    def wins(self) -> bool:
        """Whether the baseline is better, and by enough to matter."""
        least_lead = -self.paired_losses.high
        return (
            least_lead > _SHARE_OF_CONSTANT * self._against_guessing.reference
            and -self.paired_losses.gain > _SHARE_OF_BASELINE
            and beats_guessing(self.evaluation)
        )

    def describe(self) -> str:
        name = self.name
        preface = ""
        if self.is_constant:
            preface = f"{name.capitalize()} does no better than a constant. "
            name = "a constant"
        if not self.better:
            return f"{preface}The network does not clearly differ from {name}."
        side = "better" if self.better == "network" else "worse"
        difference = self.paired_losses.describe()
        return f"{preface}The network is {side} than {name}: its loss is {difference}."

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

    def _compare(self, losses: np.ndarray, references: np.ndarray) -> LossComparison:
        groups = self.network_evaluation.scored.groups
        return LossComparison.of(losses, references, self.weights, groups)


class BaselineComparison(NamedTuple):
    """The baselines that were compared with the network, and those that were not."""

    baselines: list[Baseline]
    absent: dict[str, str]  # For each baseline that was not compared, the reason.

    @classmethod
    def none(cls, reason: str) -> Self:
        return cls([], dict.fromkeys((LINEAR, BOOSTING), reason))

    @property
    def winner(self) -> Baseline | None:
        """The baseline that beats the network by most, if any does."""
        winners = [baseline for baseline in self.baselines if baseline.wins]
        return min(winners, key=lambda baseline: baseline.paired_losses.gain, default=None)

    def describe_briefly(self) -> str:
        """One sentence on the baselines that were compared, with no figures."""
        relations = {
            "network": "better than",
            "baseline": "worse than",
            None: "not clearly different from",
        }
        clauses = []
        for better, relation in relations.items():
            names = [baseline.name for baseline in self.baselines if baseline.better == better]
            if names:
                clauses.append(f"{relation} {' and '.join(names)}")
        return f"It is {', and '.join(clauses)}." if clauses else ""

    def describe(self) -> str:
        sentences = [baseline.describe() for baseline in self.baselines]
        for reason in dict.fromkeys(self.absent.values()):
            names = [name for name, why in self.absent.items() if why == reason]
            verb = "were" if len(names) > 1 else "was"
            subject = " and ".join(names).capitalize()
            sentences.append(f"{subject} {verb} not compared, because {reason}.")
        return " ".join(sentences)
