"""What metrics are computed from: a model's predictions for some rows, beside their labels.

`Task.evaluate` fills in the class of its task. That holds the arrays, and what several metrics or
plots derive from them. The metrics themselves are in `metrics.py`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from densefit.support.errors import listing
from densefit.tasks.decisions import Decision, predicted_classes, shown_decision
from densefit.tasks.ranking import MeanRanking, Ranking, mean_ranking
from densefit.tasks.uncertainty import SampleDesign
from densefit.tasks.weighting import known_mean, known_variance

_MOST_RANKED_CLASSES = 100


@dataclass(frozen=True, repr=False, kw_only=True)
class ScoredRows:
    """What the rows of every task have. A row of weight k counts as k rows.

    *Guessing* is the constant answer that was best for the training rows.
    """

    score_name: ClassVar[str]  # The task's standard metric, which histories and searches record.
    # The fields that depend on the task's calibration. Each is an array with a row for each row.
    answer_fields: ClassVar[tuple[str, ...]] = ("predictions", "row_losses", "guessing_losses")

    names: Sequence[str]  # Of the classes, labels or targets.
    labels: np.ndarray
    row_weights: np.ndarray
    groups: np.ndarray | None  # Rows with the same number are not independent.
    predictions: np.ndarray
    row_losses: np.ndarray  # NaN for a row that has none, such as one of an unknown class.
    guessing_losses: np.ndarray
    headline_name: str  # The metric that suits this data best.
    # The metric that the model was trained to lower, in a form that other models have too.
    loss_name: str = "loss"
    metric: str | None = None  # The one that the user asked for, which then leads.

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sample_design(self) -> SampleDesign:
        return SampleDesign(self.row_weights, self.groups)

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of a value for each row, over the rows in which it is not NaN."""
        return float(known_mean(values, self.row_weights))

    @property
    def unscorable_reason(self) -> str | None:
        """What the rows lack, such as a second class, if they cannot test a model; else None."""
        return None

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        """Replace the answers by cross-fitted ones, given each fold's mask and rows.

        Ranking metrics keep the original order. They compare rows across folds, and a different
        temperature in each fold would reorder those rows. If ROC AUC is the user's metric, the
        folds share a temperature, and so the ranking is that of the answers themselves.
        """
        names = self.answer_fields
        if self.metric == "roc_auc":
            names = (*names, "ranked_by")
        answers = {name: np.array(getattr(self, name)) for name in names}
        for is_in_fold, fold in folds:
            places = np.flatnonzero(is_in_fold)
            for name, values in answers.items():
                values[places] = getattr(fold, name)
        return replace(self, **answers)  # type: ignore[arg-type]


@dataclass(frozen=True, repr=False, kw_only=True)
class ScoredClasses(ScoredRows):
    """Labels and predictions are class indices. A class that the model never saw is negative."""

    score_name = "accuracy"
    answer_fields = (*ScoredRows.answer_fields, "log_probabilities", "guesses")

    log_probabilities: np.ndarray
    ranked_by: np.ndarray  # The log probabilities under one temperature for all rows.
    guesses: np.ndarray  # For each row, the class that guessing predicts.
    positive: int
    decision: Decision | None
    # The class indices in the order of the network's outputs, in which 9 comes before 10.
    display_order: np.ndarray
    # Whether another tool gave the predictions, by a rule that is not known. If it gave nothing
    # else, the log probabilities are NaN.
    has_given_predictions: bool = False

    @property
    def class_count(self) -> int:
        return len(self.names)

    @property
    def is_right(self) -> np.ndarray:
        return self.predictions == self.labels

    @property
    def is_known(self) -> np.ndarray:
        """A mask of the rows whose class the model knows."""
        return self.labels >= 0

    @property
    def is_positive(self) -> np.ndarray:
        return self.labels == self.positive

    @property
    def probabilities(self) -> np.ndarray:
        """Each row's probability of the positive class."""
        return np.exp(self.log_probabilities[:, self.positive])

    @property
    def shown_decision(self) -> Decision | None:
        if self.has_given_predictions:
            return None
        return shown_decision(self.decision, self.class_count)

    @property
    def unscorable_reason(self) -> str | None:
        if np.count_nonzero(self.support) >= 2:
            return None
        absent = [name for name, total in zip(self.names, self.support) if not total]
        return f"no row of class {listing(absent)}"

    def with_decision(self, decision: Decision | None) -> Self:
        """The same probabilities, with the predictions that another threshold gives."""
        predictions = predicted_classes(self.log_probabilities, self.positive, decision)
        return replace(self, decision=decision, predictions=predictions)

    def class_totals(self, classes: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """The total weight of these rows in each class, given a class for every row."""
        return np.bincount(classes[rows], self.row_weights[rows], self.class_count)

    @cached_property
    def support(self) -> np.ndarray:
        return self.class_totals(self.labels, self.is_known)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.class_totals(self.labels, self.is_right), self.support)

    @property
    def precision(self) -> np.ndarray:
        predicted = self.class_totals(self.predictions, slice(None))
        return _ratio(self.class_totals(self.labels, self.is_right), predicted)

    def f1_counts(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each class, the weight of its hits, and that of its rows plus its predictions."""
        hits = self.class_totals(self.labels, predictions == self.labels)
        return hits, self.support + self.class_totals(predictions, slice(None))

    def by_name(self, values: np.ndarray) -> dict[str, float]:
        """A value for each class, without those that are NaN."""
        named = {}
        for index in self.display_order:
            if not np.isnan(values[index]):
                named[self.names[index]] = float(values[index])
        return named

    @cached_property
    def ranking(self) -> Ranking:
        """For two classes, the rows in the order of their probability of the positive one."""
        # Log odds still order rows whose probabilities round to 1.
        log_odds = self.ranked_by[:, self.positive] - self.ranked_by[:, 1 - self.positive]
        return Ranking.of(log_odds, self.is_positive, self.row_weights)

    @cached_property
    def mean_ranking(self) -> MeanRanking | None:
        """With more than two classes, each is ranked against the rest."""
        if np.isnan(self.ranked_by[0, 0]):
            return None
        if self.class_count == 2:
            return mean_ranking([self.ranking])
        commonest = np.argsort(-self.support, kind="stable")[:_MOST_RANKED_CLASSES]
        return mean_ranking(
            Ranking.of(self.ranked_by[:, index], self.labels == index, self.row_weights)
            for index in commonest
            if self.support[index]
        )


@dataclass(frozen=True, repr=False, kw_only=True)
class ScoredLabels(ScoredRows):
    """Labels and predictions are booleans, with a column for each label.

    Overall figures are micro-averages: each pair of a row and a label counts once.
    """

    score_name = "roc_auc"
    answer_fields = (*ScoredRows.answer_fields, "log_odds", "guesses")

    is_known: np.ndarray  # False where a label's cell was blank. That pair counts in no figure.
    log_odds: np.ndarray
    ranked_by: np.ndarray  # The log odds under one temperature for all rows.
    guesses: np.ndarray  # For each row, the probabilities that guessing gives.
    has_own_thresholds: bool = False  # Otherwise a label is given from a probability of 0.5.

    @property
    def is_right(self) -> np.ndarray:
        """A mask of the rows whose labels are all right."""
        return np.all(self.predictions == self.labels, axis=1)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.ranked_by, self.labels, self.row_weights, self.is_known)

    @cached_property
    def mean_ranking(self) -> MeanRanking | None:
        return mean_ranking([self.ranking])

    def label_totals(self, flags: np.ndarray) -> np.ndarray:
        """For each label, the total weight of the rows whose flag is set."""
        return np.einsum("r,rl->l", self.row_weights, flags)

    def rates(self, chosen: slice = slice(None)) -> dict[str, float]:
        """The precision, recall and F1 of these labels together."""
        is_given = self.predictions[:, chosen]
        is_present = self.labels[:, chosen]
        hits = self.label_totals(is_given & is_present).sum()
        given = self.label_totals(is_given).sum()
        present = self.label_totals(is_present).sum()
        return {
            "precision": float(_ratio(hits, given)),
            "recall": float(_ratio(hits, present)),
            "f1": float(_ratio(2 * hits, given + present)),
        }

    @cached_property
    def by_label(self) -> dict[str, dict[str, float]]:
        """Each label's own metrics."""
        figures = {}
        for index, name in enumerate(self.names):
            has_label = self.labels[:, index]
            weights = self.row_weights * self.is_known[:, index]
            ranking = Ranking.of(self.ranked_by[:, index], has_label, weights)
            figures[name] = {
                "rows": int(has_label.sum()),
                "roc_auc": ranking.roc_auc,
                "average_precision": ranking.average_precision,
                **self.rates(slice(index, index + 1)),
            }
        return figures


@dataclass(frozen=True, repr=False, kw_only=True)
class ScoredNumbers(ScoredRows):
    """Arrays have a column for each target, and overall metrics are means over the targets.

    A label is NaN where a row lacks it, and then counts in no figure. Losses are those of training,
    on the standardised targets.
    """

    score_name = "r2"
    answer_fields = (
        *ScoredRows.answer_fields,
        "lower",
        "upper",
        "guessed_means",
        "guessed_medians",
    )

    lower: np.ndarray  # These are the ends of the 90% prediction intervals, or NaN.
    upper: np.ndarray
    guessed_means: np.ndarray
    guessed_medians: np.ndarray
    # Only the Poisson and Tweedie losses have these two. The power of Poisson's distribution is 1.
    power: float | None = None
    null_losses: np.ndarray | None = None  # Each row's loss under these rows' own mean or rate.

    @property
    def errors(self) -> np.ndarray:
        return self.predictions - self.labels

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The ends of the prediction intervals, if the model has any."""
        return None if np.isnan(self.lower).all() else (self.lower, self.upper)

    @property
    def unscorable_reason(self) -> str | None:
        return None if self.variances.any() else "only one value of the target"

    def target_means(self, values: np.ndarray) -> np.ndarray:
        """Each target's weighted mean value, over the rows in which that is not NaN."""
        return known_mean(values, self.row_weights)

    @cached_property
    def variances(self) -> np.ndarray:
        return known_variance(self.labels, self.row_weights)

    @property
    def deviations(self) -> np.ndarray:
        """Each target's standard deviation, or 1 if it does not vary."""
        return np.where(self.variances > 0, self.variances**0.5, 1)

    @cached_property
    def standardised(self) -> Self:
        """The same predictions and labels, in standard deviations of their targets."""
        predictions = self.predictions / self.deviations
        return replace(self, predictions=predictions, labels=self.labels / self.deviations)


def _ratio(hits: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """It is NaN where a total is 0."""
    return hits / np.where(totals > 0, totals, np.nan)
