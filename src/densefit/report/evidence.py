"""The measurements behind a verdict: the network's held-out loss against those of other models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from densefit.support.formatting import finite
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.uncertainty import Estimate, mean_interval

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

    @classmethod
    def by_metric(cls, evaluation: Evaluation, reference: Estimate) -> Self:
        """The headline score against another's, with each loss as its distance from perfect."""
        headline = evaluation.headline
        own = evaluation.measure(headline.name).estimate
        assert own
        difference = Estimate(0.0, reference.influences - own.influences, own.leverages)
        margin = evaluation.sample_design.margin(difference)
        loss = headline.metric.shortfall(own.value)
        reference_loss = headline.metric.shortfall(reference.value)
        lead = reference_loss - loss
        return cls(loss, reference_loss, lead - margin, lead + margin)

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
    scores = evaluation.scores
    score = scores.get("roc_auc") or scores[evaluation.scored.headline_name]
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
    def _is_by_metric(self) -> bool:
        """Whether the user asked for a metric, and these rows can measure it."""
        network = self.network_evaluation
        return network.headline.name == network.scored.metric

    @property
    def _score(self) -> Estimate:
        """The baseline's headline score."""
        headline = self.network_evaluation.headline
        estimate = self.evaluation.measure(headline.name).estimate
        assert estimate
        if self.is_constant:
            return Estimate(headline.guessing, 0 * estimate.influences, estimate.leverages)
        return estimate

    @cached_property
    def deciding(self) -> LossComparison:
        """The comparison by the user's metric, or else by the loss."""
        if self._is_by_metric:
            return LossComparison.by_metric(self.network_evaluation, self._score)
        return self.paired_losses

    @property
    def better(self) -> Literal["network", "baseline"] | None:
        """Which model is better, or None if chance could explain the difference."""
        if self.deciding.low > 0:
            return "network"
        if self.deciding.high < 0:
            return "baseline"
        return None

    @property
    def wins(self) -> bool:
        """Whether the baseline is better, and by enough to matter."""
        loss_of_guessing = self._against_guessing.reference
        if self._is_by_metric:
            headline = self.network_evaluation.headline
            loss_of_guessing = headline.metric.shortfall(headline.guessing)
        least_lead = -self.deciding.high
        return (
            least_lead > _SHARE_OF_CONSTANT * loss_of_guessing
            and -self.deciding.gain > _SHARE_OF_BASELINE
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
        reason = f"its loss is {self.paired_losses.describe()}"
        if self._is_by_metric:
            own = self.network_evaluation.headline
            theirs = own.format(self._score.value)
            reason = f"its {own.title} is {own.format(own.value)}, against {theirs}"
        return f"{preface}The network is {side} than {name}: {reason}."

    def figures(self) -> dict[str, object]:
        """This baseline's entry in metrics.json."""
        figures: dict[str, object] = {
            "loss": self.paired_losses.reference,
            "network_loss": self.paired_losses.loss,
            "interval": [finite(self.paired_losses.low), finite(self.paired_losses.high)],
            "better": self.better,
            "part": "validation" if self.folds else "test",
            "rows": len(self.network_evaluation),
            "folds": self.folds,
        }
        if self._is_by_metric:
            own = self.network_evaluation.headline
            figures[own.name] = self._score.value
            figures[f"network_{own.name}"] = own.value
        return figures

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
        return min(winners, key=lambda baseline: baseline.deciding.gain, default=None)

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
                conjunction = " and " if better else " or "
                clauses.append(f"{relation} {conjunction.join(names)}")
        return f"It is {', and '.join(clauses)}." if clauses else ""

    def describe(self) -> str:
        sentences = [baseline.describe() for baseline in self.baselines]
        for reason in dict.fromkeys(self.absent.values()):
            names = [name for name, why in self.absent.items() if why == reason]
            verb = "were" if len(names) > 1 else "was"
            subject = " and ".join(names).capitalize()
            sentences.append(f"{subject} {verb} not compared, because {reason}.")
        return " ".join(sentences)
