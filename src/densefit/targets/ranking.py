"""How well scores put the positive rows first."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from densefit.targets.evaluation import Score
from densefit.targets.uncertainty import Estimate, Sample
from densefit.targets.weighting import as_weights


@dataclass(frozen=True)
class Ranking:
    """For each distinct score, from the highest down, the weight of the rows at or above it."""

    thresholds: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    # These have a row for each row, and a column for each of its labels.
    places: np.ndarray  # Among the thresholds.
    is_positive: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        """If each row has several scores, they are all ranked together."""
        scores, is_positive = (each.reshape(len(scores), -1) for each in (scores, is_positive))
        weights = as_weights(weights, len(scores))[:, None]
        # A row of no weight must add no threshold, so it borrows the score of a row that has some.
        scores = np.where(weights > 0, scores, scores[weights.argmax()])
        rising, places = np.unique(-scores, return_inverse=True)
        hits, false_alarms = (
            np.bincount(places.ravel(), (weights * kind).ravel()).cumsum()
            for kind in (is_positive, ~is_positive)
        )
        return cls(-rising, hits, false_alarms, places, is_positive, weights)

    @property
    def has_both(self) -> bool:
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
        area = _steps(self.false_alarm_rates) @ _middles(self.recalls)
        return min(float(area), 1.0) if self.has_both else np.nan

    @property
    def average_precision(self) -> float:
        return min(float(_steps(self.recalls) @ self.precisions), 1.0) if self.hits[-1] else np.nan

    @property
    def roc_auc_interval(self) -> tuple[float, float]:
        """The 95% interval, if the rows are independent."""
        if not self.has_both:
            return 0.0, 1.0
        return Sample(self.weights[:, 0]).share_interval(self.roc_auc_estimate())

    def roc_auc_estimate(self) -> Estimate:
        """As DeLong has it, a row's influence comes from its share of pairs in the right order."""
        area, positives, negatives = self.roc_auc, self.hits[-1], self.false_alarms[-1]
        influences = self._by_row(
            (1 - _middles(self.false_alarm_rates) - area) / positives,
            (_middles(self.recalls) - area) / negatives,
        )
        shares = np.where(self.is_positive, 0.5 / positives, 0.5 / negatives)
        return Estimate(area, influences, (self.weights * shares).sum(axis=1))

    def average_precision_estimate(self) -> Estimate:
        """A row moves the precision at every threshold from its own down.

        A positive row also adds its own precision to the average.
        """
        average, precisions, positives = self.average_precision, self.precisions, self.hits[-1]
        pulls = _steps(self.recalls) / self.flagged
        raised, lowered = (
            (pulls * room)[::-1].cumsum()[::-1] for room in (1 - precisions, precisions)
        )
        influences = self._by_row((precisions - average) / positives + raised, -lowered)
        leverages = (self.weights * self.is_positive).sum(axis=1) / positives
        return Estimate(average, influences, leverages)

    def _by_row(self, if_positive: np.ndarray, if_negative: np.ndarray) -> np.ndarray:
        """Influences, from the derivatives by a row's weight at each threshold."""
        derivatives = np.where(self.is_positive, if_positive[self.places], if_negative[self.places])
        return (self.weights * derivatives).sum(axis=1)


def ranking_scores(rankings: Iterable[Ranking], sample: Sample) -> tuple[Score, Score]:
    """ROC AUC and average precision. Of several rankings of the same rows, their means."""
    # Only running means are kept, since a hundred rankings of many rows would fill the memory.
    area = precision = Estimate(0.0, np.zeros(1), np.zeros(1))
    rates = []
    for ranking in filter(lambda each: each.has_both, rankings):
        rates.append(ranking.precisions[-1])
        area = area.blended(ranking.roc_auc_estimate(), 1 / len(rates))
        precision = precision.blended(ranking.average_precision_estimate(), 1 / len(rates))

    def score(name: str, title: str, estimate: Estimate, guessing: float) -> Score:
        if not rates:
            return Score(name, title, np.nan, np.nan, np.nan, np.nan)
        return Score(name, title, estimate.value, *sample.share_interval(estimate), guessing)

    return (
        score("roc_auc", "ROC AUC", area, 0.5),
        score("average_precision", "average precision", precision, float(np.mean(rates or 0))),
    )


def _steps(rising: np.ndarray) -> np.ndarray:
    return np.diff(rising, prepend=0)


def _middles(rising: np.ndarray) -> np.ndarray:
    return rising - _steps(rising) / 2
