"""What metrics are computed from: a model's predictions for some rows, beside their labels.

There is a class for each task. It holds the arrays, and what several metrics or plots derive from
them. It also has the loss and the standard score, which training asks for at every check. The
other metrics are in `metrics.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from densefit.net.losses import softplus
from densefit.support.errors import listing
from densefit.tasks.decisions import Decision
from densefit.tasks.flagging import DecisionRule
from densefit.tasks.ranking import MeanRanking, Ranking, mean_ranking
from densefit.tasks.uncertainty import SampleDesign
from densefit.tasks.weighting import as_weights, known_mean, known_variance, quantile

_MOST_RANKED_CLASSES = 100


class ScoredRows:
    """What the rows of every task have. A row of weight k counts as k rows."""

    score_name: ClassVar[str]  # The name of the metric that `score` gives.
    labels: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None  # Rows with the same number are not independent.
    names: Sequence[str]  # Of the classes, labels or targets.

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def row_weights(self) -> np.ndarray:
        return as_weights(self.weights, len(self))

    @cached_property
    def design(self) -> SampleDesign:
        return SampleDesign(self.row_weights, self.groups)

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of a value for each row."""
        return float(np.average(values, weights=self.row_weights))

    @property
    def row_losses(self) -> np.ndarray:
        """Each row's loss, or NaN for a row that has none, such as one of an unknown class."""
        raise NotImplementedError

    @property
    def guessing_losses(self) -> np.ndarray:
        """Each row's loss under the constant answer that was best for the training rows."""
        raise NotImplementedError

    @property
    def loss(self) -> float:
        return self.mean(self.row_losses)

    @property
    def score(self) -> float:
        """The task's standard metric, which training histories and searches record."""
        raise NotImplementedError

    @property
    def headline_name(self) -> str:
        """The metric that suits this data best."""
        return self.score_name

    @property
    def loss_name(self) -> str:
        """The metric that the model was trained to lower, in a form that other models have too."""
        return "loss"

    @property
    def unscorable_reason(self) -> str | None:
        """What the rows lack, such as a second class, if they cannot test a model; else None."""
        return None

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        """Replace the predictions by cross-fitted ones, given each fold's mask and rows.

        Ranking metrics keep the original predictions. They compare rows across folds, and a
        different temperature in each fold would reorder those rows.
        """
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class ScoredClasses(ScoredRows):
    score_name = "accuracy"
    log_probabilities: np.ndarray
    labels: np.ndarray  # Class indices. A class that the model never saw is negative.
    weights: np.ndarray | None = None
    names: Sequence[str] = ()
    positive: int = 1
    decision: Decision | None = None
    training_headline: str | None = None  # If None, these rows' class shares choose the headline.
    groups: np.ndarray | None = None
    # The class indices in the order of the network's outputs, in which 9 comes before 10.
    output_order: Sequence[int] = ()
    # Each class's share of the training rows, for all rows or for each. If None, these rows' own.
    training_shares: np.ndarray | None = None
    # `with_fold_answers` sets these: the cross-fitted predictions, and the original log
    # probabilities, which have one temperature for all rows.
    fold_predictions: np.ndarray | None = None
    ranked_by: np.ndarray | None = None

    @property
    def class_count(self) -> int:
        return self.log_probabilities.shape[1]

    @property
    def display_order(self) -> np.ndarray:
        if self.output_order:
            return np.array(self.output_order)
        return np.arange(self.class_count)

    @cached_property
    def predictions(self) -> np.ndarray:
        if self.fold_predictions is not None:
            return self.fold_predictions
        if self.decision:
            return self.decision.apply(self.log_probabilities, self.positive)
        return self.log_probabilities.argmax(axis=1)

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
    def guesses(self) -> np.ndarray:
        """For each row, the probabilities that guessing gives."""
        shares = self.training_shares
        if shares is None:
            shares = self.support / self.support.sum()
        return np.broadcast_to(shares, self.log_probabilities.shape)

    @property
    def rule(self) -> DecisionRule | None:
        return DecisionRule.of(self.names[self.positive], self.decision, len(self.names))

    @property
    def row_losses(self) -> np.ndarray:
        logs = self.log_probabilities[np.arange(len(self)), self.labels.clip(0)]
        return np.where(self.is_known, -logs, np.nan)

    @property
    def guessing_losses(self) -> np.ndarray:
        probabilities = self.guesses[np.arange(len(self)), self.labels.clip(0)]
        return np.where(self.is_known, -np.log(probabilities + 1e-300), np.nan)

    @property
    def loss(self) -> float:
        is_known = self.is_known
        return float(np.average(self.row_losses[is_known], weights=self.row_weights[is_known]))

    @property
    def score(self) -> float:
        return self.mean(self.is_right)

    @property
    def headline_name(self) -> str:
        if self.training_headline:
            return self.training_headline
        return headline_for(self.support, self.positive)

    @property
    def unscorable_reason(self) -> str | None:
        if np.count_nonzero(self.support) >= 2:
            return None
        absent = [name for name, total in zip(self.names, self.support) if not total]
        return f"no row of class {listing(absent)}"

    def class_totals(self, classes: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """The total weight of these rows in each class, given a class for every row."""
        return np.bincount(classes[rows], self.row_weights[rows], self.class_count)

    @cached_property
    def support(self) -> np.ndarray:
        return self.class_totals(self.labels, self.is_known)

    @property
    def recall(self) -> np.ndarray:
        return self._hits_out_of(self.support)

    @property
    def precision(self) -> np.ndarray:
        return self._hits_out_of(self.class_totals(self.predictions, slice(None)))

    def by_name(self, values: np.ndarray) -> dict[str, float]:
        """A value for each class, without those that are NaN."""
        named = {}
        for index in self.display_order[: len(self.names)]:
            if not np.isnan(values[index]):
                named[self.names[index]] = float(values[index])
        return named

    @cached_property
    def ranking(self) -> Ranking:
        """For two classes, the rows in the order of their probability of the positive one."""
        logs = self._ranked_logs
        # Log odds still order rows whose probabilities round to 1.
        log_odds = logs[:, self.positive] - logs[:, 1 - self.positive]
        return Ranking.of(log_odds, self.is_positive, self.row_weights)

    @cached_property
    def mean_ranking(self) -> MeanRanking | None:
        if self.class_count == 2:
            return mean_ranking([self.ranking])
        return mean_ranking(self._one_against_the_rest())

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        logs = np.empty_like(self.log_probabilities)
        training_shares = np.empty(self.log_probabilities.shape)
        fold_predictions = np.empty(len(self), np.int64)
        for rows, fold in folds:
            logs[rows] = fold.log_probabilities
            training_shares[rows] = fold.guesses
            fold_predictions[rows] = fold.predictions
        return replace(
            self,
            log_probabilities=logs,
            training_shares=training_shares,
            fold_predictions=fold_predictions,
            ranked_by=self._ranked_logs,
        )

    @property
    def _ranked_logs(self) -> np.ndarray:
        return self.log_probabilities if self.ranked_by is None else self.ranked_by

    def _one_against_the_rest(self) -> Iterator[Ranking]:
        commonest = np.argsort(-self.support, kind="stable")[:_MOST_RANKED_CLASSES]
        for index in commonest:
            yield Ranking.of(self._ranked_logs[:, index], self.labels == index, self.row_weights)

    def _hits_out_of(self, totals: np.ndarray) -> np.ndarray:
        hits = self.class_totals(self.labels, self.is_right)
        return hits / np.where(totals > 0, totals, np.nan)


def headline_for(counts: np.ndarray, positive: int | None) -> str:
    """Choose a classifier's main metric. Accuracy is misleading under class imbalance."""
    shares = counts / counts.sum()
    if len(counts) > 2:
        has_rare_class = shares[counts > 0].min() * len(counts) < 1 / 3
        return "balanced_accuracy" if has_rare_class else "accuracy"
    if shares.min() >= 1 / 3:
        return "accuracy"
    if positive is None:
        positive = 1
    return "average_precision" if shares[positive] < 0.1 else "roc_auc"


class LabelCounts(NamedTuple):
    """The total weights from which the precision, recall and F1 of labels come."""

    hits: float  # The label is both given and present.
    given: float
    present: float

    @property
    def precision(self) -> float:
        return self._hits_out_of(self.given)

    @property
    def recall(self) -> float:
        return self._hits_out_of(self.present)

    @property
    def f1(self) -> float:
        return self._hits_out_of((self.given + self.present) / 2)

    def _hits_out_of(self, total: float) -> float:
        return float(self.hits / total) if total else np.nan


@dataclass(frozen=True, repr=False)
class ScoredLabels(ScoredRows):
    """Overall figures are micro-averages: each pair of a row and a label counts once."""

    score_name = "roc_auc"
    log_odds: np.ndarray
    labels: np.ndarray  # Booleans, with a column for each label.
    is_known: np.ndarray  # False where a label's cell was blank. That pair counts in no figure.
    weights: np.ndarray | None
    names: Sequence[str]
    groups: np.ndarray | None = None
    # Each label's rate in the training rows, for all rows or for each. If None, these rows' own.
    training_rates: np.ndarray | None = None
    # `with_fold_answers` keeps the original log odds here, which have one temperature for all rows.
    ranked_by: np.ndarray | None = None

    @property
    def predictions(self) -> np.ndarray:
        return (self.log_odds > 0) & self.is_known

    @property
    def is_right(self) -> np.ndarray:
        """A mask of the rows whose labels are all right."""
        return np.all(self.predictions == self.labels, axis=1)

    @cached_property
    def guesses(self) -> np.ndarray:
        """For each row, the probabilities that guessing gives."""
        rates = self.training_rates
        if rates is None:
            rates = self.label_totals(self.labels) / self.label_totals(self.is_known).clip(1e-300)
        return np.broadcast_to(rates, self.labels.shape)

    @property
    def row_losses(self) -> np.ndarray:
        cross_entropies = softplus(self.log_odds) - self.labels * self.log_odds
        return cross_entropies.mean(axis=1, where=self.is_known)

    @property
    def guessing_losses(self) -> np.ndarray:
        probabilities = np.where(self.labels, self.guesses, 1 - self.guesses)
        return -np.log(probabilities + 1e-300).mean(axis=1, where=self.is_known)

    @property
    def score(self) -> float:
        return self.ranking.roc_auc if self.ranking.has_both_classes else 0.5

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self._ranked_log_odds, self.labels, self.row_weights, self.is_known)

    @cached_property
    def mean_ranking(self) -> MeanRanking | None:
        return mean_ranking([self.ranking])

    def label_totals(self, flags: np.ndarray) -> np.ndarray:
        """For each label, the total weight of the rows whose flag is set."""
        return np.einsum("r,rl->l", self.row_weights, flags)

    @property
    def counts(self) -> LabelCounts:
        """The counts of all labels together."""
        return LabelCounts(*self._counts_by_label.sum(axis=1))

    @cached_property
    def by_label(self) -> dict[str, dict[str, float]]:
        """Each label's own metrics."""
        figures = {}
        for index, name in enumerate(self.names):
            has_label = self.labels[:, index]
            weights = self.row_weights * self.is_known[:, index]
            ranking = Ranking.of(self._ranked_log_odds[:, index], has_label, weights)
            counts = LabelCounts(*self._counts_by_label[:, index])
            figures[name] = {
                "rows": int(has_label.sum()),
                "roc_auc": ranking.roc_auc,
                "average_precision": ranking.average_precision,
                "precision": counts.precision,
                "recall": counts.recall,
                "f1": counts.f1,
            }
        return figures

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        log_odds = np.empty_like(self.log_odds)
        rates = np.empty(self.log_odds.shape)
        for rows, fold in folds:
            log_odds[rows] = fold.log_odds
            rates[rows] = fold.guesses
        return replace(
            self, log_odds=log_odds, training_rates=rates, ranked_by=self._ranked_log_odds
        )

    @property
    def _ranked_log_odds(self) -> np.ndarray:
        return self.log_odds if self.ranked_by is None else self.ranked_by

    @cached_property
    def _counts_by_label(self) -> np.ndarray:
        """A row for each field of `LabelCounts`, and a column for each label."""
        is_given = self.predictions
        hits = self.label_totals(is_given & self.labels)
        return np.array([hits, self.label_totals(is_given), self.label_totals(self.labels)])


@dataclass(frozen=True, repr=False)
class ScoredNumbers(ScoredRows):
    """Arrays have a column for each target, and overall metrics are means over the targets.

    A label is NaN where a row lacks it, and then counts in no figure.
    """

    score_name = "r2"
    predictions: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None
    names: Sequence[str]
    # Each row's training loss on the standardised target: the model's, and that of a constant.
    losses: tuple[np.ndarray, np.ndarray]
    bounds: tuple[np.ndarray, np.ndarray] | None  # The ends of the 90% prediction intervals.
    groups: np.ndarray | None = None
    is_median: bool = False  # Whether the model was trained by the absolute error.
    # The training rows' means and medians, for all rows or for each. If None, these rows' own.
    training_means: np.ndarray | None = None
    training_medians: np.ndarray | None = None
    # Only the Poisson and Tweedie losses have these two. The power of Poisson's distribution is 1.
    power: float | None = None
    null_losses: np.ndarray | None = None  # Each row's loss under these rows' own mean or rate.

    @property
    def errors(self) -> np.ndarray:
        return self.predictions - self.labels

    @property
    def row_losses(self) -> np.ndarray:
        return self.losses[0]

    @property
    def guessing_losses(self) -> np.ndarray:
        return self.losses[1]

    @property
    def score(self) -> float:
        """The mean R² of the targets that vary."""
        if not self.varies.any():
            return 0.0
        return float(known_mean(self.r2_by_target[self.varies], None))

    @property
    def headline_name(self) -> str:
        # Counts and claims are mostly 0, so R² says little about them.
        return "r2" if self.power is None else "d2"

    @property
    def loss_name(self) -> str:
        if self.power is not None:
            return "deviance"
        return "mae" if self.is_median else "rmse"

    @property
    def unscorable_reason(self) -> str | None:
        return None if self.varies.any() else "only one value of the target"

    def target_means(self, values: np.ndarray) -> np.ndarray:
        """Each target's weighted mean value, over the rows in which that is not NaN."""
        return known_mean(values, self.row_weights)

    @cached_property
    def variances(self) -> np.ndarray:
        return known_variance(self.labels, self.row_weights)

    @property
    def varies(self) -> np.ndarray:
        return self.variances > 0

    @cached_property
    def r2_by_target(self) -> np.ndarray:
        """It is 0 for a target that does not vary."""
        unexplained = self.target_means(self.errors**2) / np.where(self.varies, self.variances, 1)
        return np.where(self.varies, 1 - unexplained, 0)

    @property
    def deviations(self) -> np.ndarray:
        """Each target's standard deviation, or 1 if it does not vary."""
        return np.where(self.varies, self.variances**0.5, 1)

    @cached_property
    def standardised(self) -> Self:
        """The same predictions and labels, in standard deviations of their targets."""
        predictions = self.predictions / self.deviations
        return replace(self, predictions=predictions, labels=self.labels / self.deviations)

    @property
    def guessed_means(self) -> np.ndarray:
        if self.training_means is None:
            return self.target_means(self.labels)
        return self.training_means

    @property
    def guessed_medians(self) -> np.ndarray:
        if self.training_medians is None:
            return np.array([quantile(column, 0.5, self.row_weights) for column in self.labels.T])
        return self.training_medians

    def with_fold_answers(self, folds: Iterable[tuple[np.ndarray, Self]]) -> Self:
        predictions, means, medians, lower, upper = np.full((5, *self.predictions.shape), np.nan)
        losses, guessing_losses = np.empty((2, len(self)))
        for rows, fold in folds:
            predictions[rows] = fold.predictions
            means[rows] = fold.guessed_means
            medians[rows] = fold.guessed_medians
            losses[rows] = fold.row_losses
            guessing_losses[rows] = fold.guessing_losses
            if fold.bounds:
                lower[rows], upper[rows] = fold.bounds
        return replace(
            self,
            predictions=predictions,
            losses=(losses, guessing_losses),
            bounds=None if np.isnan(lower).all() else (lower, upper),
            training_means=means,
            training_medians=medians,
        )
