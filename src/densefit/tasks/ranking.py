"""ROC AUC and average precision for weighted rows, with what their confidence intervals need."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from densefit.tasks.uncertainty import Estimate
from densefit.tasks.weighting import as_weights


@dataclass(frozen=True)
class Ranking:
    """The ROC curve: weighted true and false positives at each distinct key, highest first."""

    thresholds: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    # These three have a row for each row of data. They may have a column for each label.
    threshold_indices: np.ndarray  # Where each key lies in `thresholds`.
    is_positive: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        keys: np.ndarray,
        is_positive: np.ndarray,
        weights: np.ndarray | None = None,
        is_known: np.ndarray | None = None,
    ) -> Self:
        """Rank the rows by keys such as log odds. Several keys in a row give a micro-average."""
        keys = keys.reshape(len(keys), -1)
        is_positive = is_positive.reshape(len(keys), -1)
        weights = as_weights(weights, len(keys))[:, None]
        if is_known is not None and not is_known.all():
            weights = weights * is_known
        if not weights.all():
            # A row of zero weight must not add a threshold, so it is tied with the heaviest row.
            of_heaviest = np.take_along_axis(keys, weights.argmax(axis=0)[None], 0)
            keys = np.where(weights > 0, keys, of_heaviest)
        rising, threshold_indices = np.unique(-keys, return_inverse=True)
        indices = threshold_indices.ravel()
        hits = np.bincount(indices, (weights * is_positive).ravel()).cumsum()
        false_alarms = np.bincount(indices, (weights * ~is_positive).ravel()).cumsum()
        return cls(-rising, hits, false_alarms, threshold_indices, is_positive, weights)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.hits[-1] and self.false_alarms[-1])

    @cached_property
    def flagged(self) -> np.ndarray:
        return self.hits + self.false_alarms

    @cached_property
    def recalls(self) -> np.ndarray:
        return _as_shares(self.hits)

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.hits / self.flagged

    @cached_property
    def false_alarm_rates(self) -> np.ndarray:
        return _as_shares(self.false_alarms)

    @property
    def roc_auc(self) -> float:
        area = _increments(self.false_alarm_rates) @ _midpoints(self.recalls)
        return min(float(area), 1.0) if self.has_both_classes else np.nan

    @property
    def average_precision(self) -> float:
        if not self.hits[-1]:
            return np.nan
        return min(float(_increments(self.recalls) @ self.precisions), 1.0)

    def roc_auc_estimate(self) -> Estimate:
        """ROC AUC, with DeLong's influences: each row's share of correctly ordered pairs."""
        area = self.roc_auc
        positives = self.hits[-1]
        negatives = self.false_alarms[-1]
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
        average = self.average_precision
        precisions = self.precisions
        positives = self.hits[-1]
        pulls = _increments(self.recalls) / self.flagged
        raised = sums_from_the_end(pulls * (1 - precisions))
        lowered = sums_from_the_end(pulls * precisions)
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


class MeanRanking(NamedTuple):
    """The macro-average of some rankings, such as one for each class."""

    roc_auc: Estimate
    average_precision: Estimate
    positive_share: float  # The average precision of guessing.


def mean_ranking(rankings: Iterable[Ranking]) -> MeanRanking | None:
    """Average the rankings that have both positive and negative rows, if there are any."""
    # Only running means are kept, since a hundred rankings of many rows would fill the memory.
    area = precision = Estimate(0.0, np.zeros(1), np.zeros(1))
    positive_shares = []
    for ranking in rankings:
        if not ranking.has_both_classes:
            continue
        positive_shares.append(ranking.precisions[-1])
        share = 1 / len(positive_shares)
        area = area.mixed_with(ranking.roc_auc_estimate(), share)
        precision = precision.mixed_with(ranking.average_precision_estimate(), share)
    if not positive_shares:
        return None
    return MeanRanking(area, precision, float(np.mean(positive_shares)))


def sums_from_the_end(values: np.ndarray) -> np.ndarray:
    """For each value, the sum of it and all later ones."""
    return values[::-1].cumsum()[::-1]


def _as_shares(rising: np.ndarray) -> np.ndarray:
    """Cumulative totals as shares of the last one, unless that is 0."""
    return rising / rising[-1] if rising[-1] else rising


def _increments(rising: np.ndarray) -> np.ndarray:
    increments = rising.copy()
    increments[1:] -= rising[:-1]
    return increments


def _midpoints(rising: np.ndarray) -> np.ndarray:
    return rising - _increments(rising) / 2
