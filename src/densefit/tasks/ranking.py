"""ROC AUC and average precision for weighted rows, with what their confidence intervals need."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.tasks.evaluation import Metric, Score
from densefit.tasks.uncertainty import Estimate, SampleDesign
from densefit.tasks.weighting import as_weights


@dataclass(frozen=True)
class Ranking:
    """The ROC curve: weighted true and false positives at each distinct score, highest first."""

    thresholds: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    # These three have a row for each row of data. They may have a column for each label.
    threshold_indices: np.ndarray  # Where each score lies in `thresholds`.
    is_positive: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        is_positive: np.ndarray,
        weights: np.ndarray | None = None,
        is_known: np.ndarray | None = None,
    ) -> Self:
        """Rank the rows. If each has several scores, all are ranked together (a micro-average)."""
        scores, is_positive = (each.reshape(len(scores), -1) for each in (scores, is_positive))
        weights = as_weights(weights, len(scores))[:, None]
        weights = weights if is_known is None or is_known.all() else weights * is_known
        # A row of zero weight must not add a threshold, so it takes the score of the heaviest row.
        scores = np.where(
            weights > 0, scores, np.take_along_axis(scores, weights.argmax(axis=0)[None], 0)
        )
        rising, threshold_indices = np.unique(-scores, return_inverse=True)
        hits, false_alarms = (
            np.bincount(threshold_indices.ravel(), (weights * kind).ravel()).cumsum()
            for kind in (is_positive, ~is_positive)
        )
        return cls(-rising, hits, false_alarms, threshold_indices, is_positive, weights)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.hits[-1] and self.false_alarms[-1])

    @property
    def flagged(self) -> np.ndarray:
        return self.hits + self.false_alarms

    @property
    def recalls(self) -> np.ndarray:
        return self.hits / (self.hits[-1] or 1)

    @property
    def precisions(self) -> np.ndarray:
        return self.hits / self.flagged

    @property
    def false_alarm_rates(self) -> np.ndarray:
        return self.false_alarms / (self.false_alarms[-1] or 1)

    @property
    def roc_auc(self) -> float:
        area = _increments(self.false_alarm_rates) @ _midpoints(self.recalls)
        return min(float(area), 1.0) if self.has_both_classes else np.nan

    @property
    def average_precision(self) -> float:
        return (
            min(float(_increments(self.recalls) @ self.precisions), 1.0)
            if self.hits[-1]
            else np.nan
        )

    @property
    def roc_auc_interval(self) -> tuple[float, float]:
        """The 95% interval, if the rows are independent."""
        if not self.has_both_classes:
            return 0.0, 1.0
        return SampleDesign(self.weights.max(axis=1)).share_interval(self.roc_auc_estimate())

    def roc_auc_estimate(self) -> Estimate:
        """ROC AUC, with DeLong's influences: each row's share of correctly ordered pairs."""
        area, positives, negatives = self.roc_auc, self.hits[-1], self.false_alarms[-1]
        influences = self._by_row(
            (1 - _midpoints(self.false_alarm_rates) - area) / positives,
            (_midpoints(self.recalls) - area) / negatives,
        )
        shares = np.where(self.is_positive, 0.5 / positives, 0.5 / negatives)
        return Estimate(area, influences, (self.weights * shares).sum(axis=1))

    def average_precision_estimate(self) -> Estimate:
        """Average precision, with each row's influence on it.

        A row changes the precision at its own threshold and at every lower one. A positive row also
        adds its own precision to the average.
        """
        average, precisions, positives = self.average_precision, self.precisions, self.hits[-1]
        pulls = _increments(self.recalls) / self.flagged
        raised, lowered = (
            (pulls * room)[::-1].cumsum()[::-1] for room in (1 - precisions, precisions)
        )
        influences = self._by_row((precisions - average) / positives + raised, -lowered)
        leverages = (self.weights * self.is_positive).sum(axis=1) / positives
        return Estimate(average, influences, leverages)

    def _by_row(self, if_positive: np.ndarray, if_negative: np.ndarray) -> np.ndarray:
        """Each row's influence, from the metric's derivative by a weight at each threshold."""
        derivatives = np.where(
            self.is_positive,
            if_positive[self.threshold_indices],
            if_negative[self.threshold_indices],
        )
        return (self.weights * derivatives).sum(axis=1)


def mean_roc_auc(rankings: Iterable[Ranking]) -> dict[str, Metric]:
    """The macro-average of ROC AUC, as an entry for `Evaluation.metrics` if there is one."""
    area, _, rates = _averaged(rankings)
    return {"roc_auc": Metric("ROC AUC", area, is_error=False)} if rates else {}


def ranking_scores(rankings: Iterable[Ranking], design: SampleDesign) -> tuple[Score, Score]:
    """ROC AUC and average precision, averaged over the rankings (a macro-average)."""
    area, precision, rates = _averaged(rankings)

    def score(name: str, title: str, estimate: Estimate, guessing: float) -> Score:
        if not rates:
            return Score(name, title, np.nan, np.nan, np.nan, np.nan)
        return Score(name, title, estimate.value, *design.share_interval(estimate), guessing)

    return (
        score("roc_auc", "ROC AUC", area, 0.5),
        score("average_precision", "average precision", precision, float(np.mean(rates or 0))),
    )


def _averaged(rankings: Iterable[Ranking]) -> tuple[Estimate, Estimate, list[float]]:
    """The mean ROC AUC, the mean average precision, and each ranking's share of positives."""
    # Only running means are kept, since a hundred rankings of many rows would fill the memory.
    area = precision = Estimate(0.0, np.zeros(1), np.zeros(1))
    rates = []
    for ranking in filter(lambda each: each.has_both_classes, rankings):
        rates.append(ranking.precisions[-1])
        area = area.mixed_with(ranking.roc_auc_estimate(), 1 / len(rates))
        precision = precision.mixed_with(ranking.average_precision_estimate(), 1 / len(rates))
    return area, precision, rates


def _increments(rising: np.ndarray) -> np.ndarray:
    return np.diff(rising, prepend=0)


def _midpoints(rising: np.ndarray) -> np.ndarray:
    return rising - _increments(rising) / 2
