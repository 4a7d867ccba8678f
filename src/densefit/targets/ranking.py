"""How well scores put the positive rows first."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from densefit.targets.evaluation import Z_95, Score, wilson_interval


class Ranking(NamedTuple):
    """For each distinct score, from the highest down, the rows at or above it."""

    thresholds: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_positive: np.ndarray) -> Self:
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
        hits = np.cumsum(is_positive[order])[ends]
        return cls(scores[order][ends], hits, ends + 1 - hits)

    @property
    def has_both(self) -> bool:
        return bool(self.hits[-1] and self.false_alarms[-1])

    @property
    def recalls(self) -> np.ndarray:
        return self.hits / max(self.hits[-1], 1)

    @property
    def precisions(self) -> np.ndarray:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def false_alarm_rates(self) -> np.ndarray:
        return self.false_alarms / max(self.false_alarms[-1], 1)

    @property
    def roc_auc(self) -> float:
        area = np.trapezoid(np.append(0, self.recalls), np.append(0, self.false_alarm_rates))
        return float(area) if self.has_both else np.nan

    @property
    def average_precision(self) -> float:
        return (
            float(np.diff(self.recalls, prepend=0) @ self.precisions) if self.hits[-1] else np.nan
        )

    @property
    def roc_auc_interval(self) -> tuple[float, float]:
        """DeLong's 95% interval."""
        if not self.has_both:
            return 0.0, 1.0
        area, variance = self.roc_auc, 0.0
        outranked = 1 - _middles(self.false_alarm_rates), _middles(self.recalls)
        for shares, totals in zip(outranked, (self.hits, self.false_alarms)):
            squares = np.diff(totals, prepend=0) @ (shares - area) ** 2
            variance += squares / max(totals[-1] - 1, 1) / totals[-1]
        low = area - Z_95 * variance**0.5
        if area == 1:  # A few rows in perfect order show no variance, and prove little.
            low = 1 - 1.5 / (min(self.hits[-1], self.false_alarms[-1]) + 2)
        return max(low, 0.0), min(area + Z_95 * variance**0.5, 1.0)


def ranking_scores(rankings: Sequence[Ranking]) -> tuple[Score, Score]:
    """ROC AUC and average precision. Of several rankings, the means of the figures and their ends.

    Average precision gets a binomial interval over the positive rows (Boyd, Eng and Page 2013).
    """
    areas, precisions = [], []
    for each in filter(lambda ranking: ranking.has_both, rankings):
        average = min(each.average_precision, 1.0)
        areas.append((each.roc_auc, *each.roc_auc_interval, 0.5))
        precisions.append((average, *wilson_interval(average, each.hits[-1]), each.precisions[-1]))
    area, precision = (np.mean(f or [[np.nan] * 4], axis=0).tolist() for f in (areas, precisions))
    return Score("roc_auc", "ROC AUC", *area), Score(
        "average_precision", "average precision", *precision
    )


def _middles(rising: np.ndarray) -> np.ndarray:
    return rising - np.diff(rising, prepend=0) / 2
