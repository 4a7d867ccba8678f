"""Decision thresholds: choosing the probability from which the positive class is predicted.

A row is *flagged* if its probability reaches the threshold. A flagged row is a *hit* (a true
positive) if it has the positive class, and otherwise a *false alarm* (a false positive).
"""

import re
from typing import NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from densefit.support.errors import DensefitError
from densefit.tasks.ranking import Ranking
from densefit.tasks.weighting import as_weights

_NUMBER = r"(\d+\.?\d*|\.\d+)(?:e-?\d+)?"
_SHARE = re.compile(rf"(precision|recall|threshold)=({_NUMBER})(%?)")
_COSTS = re.compile(rf"costs?=({_NUMBER}):({_NUMBER})")
_MOST_THRESHOLDS = 4000
_FEW_THRESHOLDS = 100  # For a model with a size limit, since each takes 32 bytes.
_LEAST_FLAGGED = 10  # The precision of fewer flagged rows could be perfect by luck.
_LEAST_IN_BIN = 5  # Rows between two stored thresholds, so that no row's label is revealed.
_DIGITS = 6  # Rates are rounded before they are compared, so that float error breaks no tie.
_NEVER = 1.001  # A threshold that flags nothing, even if a probability rounds up to 1.


class ThresholdCriterion(NamedTuple):
    """What a threshold should achieve: a precision, a recall, the best F1 or the lowest cost.

    The kind "threshold" gives the threshold itself, and "f1_macro" averages the F1 of both classes.
    """

    kind: str
    value: float = 0.0  # For costs, a false alarm's cost as a fraction of both costs.
    costs: tuple[float, float] | None = None  # Of a false alarm and of a miss, as they were given.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the `decide` setting, such as "precision=0.8" or "cost=1:5"."""
        compact = "".join(text.lower().split())
        if compact in ("f1", "f1_macro"):
            return cls(compact)
        costs = _COSTS.fullmatch(compact)
        if costs and float(costs[1]) * float(costs[3]) > 0:
            false_alarm = float(costs[1])
            miss = float(costs[3])
            return cls("cost", false_alarm / (false_alarm + miss), (false_alarm, miss))
        if share := _SHARE.fullmatch(compact):
            value = float(share[2]) / (100 if share[4] else 1)
            if 0 < value <= 1 or (value == 0 and share[1] == "threshold"):
                return cls(share[1], value)
        raise DensefitError(
            f"decide cannot be {text!r}: write precision=0.8, recall=0.9, cost=1:5 (a false alarm "
            "to a miss), threshold=0.3 or f1, with shares from 0 to 1"
        )


class Tradeoff(msgspec.Struct, frozen=True):
    """The validation rows' weighted hits and false alarms at each threshold.

    The thresholds fall, from one that flags no row to one that flags all. The model stores this
    table, so that a new criterion can be applied later without the data.
    """

    positive: int
    thresholds: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    rows: np.ndarray  # The number of rows flagged.
    # Whether a precision is met with the most recall, rather than as `_index_for_precision` says.
    # `of` never sets it, but a stored model may.
    takes_most_recall: bool = False

    @classmethod
    def of(
        cls,
        positive: int,
        probabilities: np.ndarray,
        is_positive: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> Self:
        weights = as_weights(weights, len(probabilities))
        ranking = Ranking.of(probabilities, is_positive, weights)
        # Thresholds lie halfway between two probabilities, so rounding cannot move a row over one.
        middles = (ranking.thresholds[:-1] + ranking.thresholds[1:]) / 2
        thresholds = np.concatenate([[_NEVER], middles, [1 - _NEVER]])
        counts = np.bincount(ranking.threshold_indices[:, 0], _row_counts(weights, is_positive))
        # The first threshold flags nothing, so every column starts from 0.
        rows = np.append(0, counts.cumsum().round())
        hits = np.append(0, ranking.hits)
        false_alarms = np.append(0, ranking.false_alarms)
        recalls = np.append(0, ranking.recalls)
        false_alarm_rates = np.append(0, ranking.false_alarm_rates)
        kept = _bin_edges(recalls, false_alarm_rates, rows)
        return cls(positive, thresholds[kept], hits[kept], false_alarms[kept], rows[kept])

    def thinned(self) -> Self:
        """The same table with few thresholds, the first and the last among them."""
        kept = np.unique(np.linspace(0, len(self.thresholds) - 1, _FEW_THRESHOLDS).astype(int))
        return replace(
            self,
            thresholds=self.thresholds[kept],
            hits=self.hits[kept],
            false_alarms=self.false_alarms[kept],
            rows=self.rows[kept],
        )

    def for_other_class(self) -> Self:
        """The same table for the other of two classes as the positive one."""
        return replace(
            self,
            positive=1 - self.positive,
            thresholds=1 - self.thresholds[::-1],
            hits=_unflagged(self.false_alarms),
            false_alarms=_unflagged(self.hits),
            rows=_unflagged(self.rows),
        )

    @property
    def has_both_classes(self) -> bool:
        return bool(self.hits[-1] and self.false_alarms[-1])

    def threshold_for(self, criterion: ThresholdCriterion, name: str) -> float:
        """The threshold that meets the criterion for the class `name`, or an error if none does."""
        if not self.has_both_classes:
            raise DensefitError(f"the held-out rows need some of {name!r} and some of the rest")
        highest = self._precisions.max()
        if criterion.kind == "precision" and highest < criterion.value:
            recall = self.hits[self._index_for(criterion)] / self.hits[-1]
            raise DensefitError(
                f"no threshold gives {name!r} a precision of {criterion.value:g} on the held-out "
                f"rows; the highest reachable is {np.floor(1000 * highest) / 1000:g}, "
                f"with a recall of {recall:.3f}"
            )
        return self.nearest_threshold(criterion)

    def nearest_threshold(self, criterion: ThresholdCriterion) -> float:
        """The threshold that meets the criterion, or else comes nearest to it."""
        return max(float(self.thresholds[self._index_for(criterion)]), 0.0)

    def _index_for(self, criterion: ThresholdCriterion) -> int:
        recalls = self.hits / self.hits[-1]
        false_alarms = self.false_alarms / self.hits[-1]  # For each positive row.
        if criterion.kind == "precision":
            return self._index_for_precision(criterion.value)
        if criterion.kind == "recall":
            return int(np.argmax(recalls.round(_DIGITS) >= criterion.value))
        if criterion.kind == "f1_macro":
            objective = self._smoothed_f1_macro()
        elif criterion.kind == "f1":
            objective = recalls / (recalls + false_alarms + 1)
        else:
            objective = (1 - criterion.value) * recalls - criterion.value * false_alarms
        return int(objective.round(_DIGITS).argmax())

    def _index_for_precision(self, wanted: float) -> int:
        """Choose a threshold whose precision should also hold on new rows.

        Observed precision is noisy, so it crosses the wanted level several times as the threshold
        falls. The last crossing has the most recall, but it follows a lucky run of rows, and new
        rows would fall short. Sorting the curve into falling order (monotone rearrangement) leaves
        one crossing among those. The nearest threshold to it that reaches the precision is taken.

        A demand near the highest precision that the model can reach is still missed more often
        than others.
        """
        precisions = self._precisions
        flagged = self.hits + self.false_alarms
        is_met = precisions >= min(wanted, precisions.max())
        if self.takes_most_recall:
            return int(np.where(is_met, self.hits, 0).argmax())
        crossing = np.diff(flagged) @ (is_met | (precisions < 0))[1:]
        # A few heavily weighted rows make the observed precision jump about, so the threshold must
        # also meet the precision on a smooth fitted curve.
        crossing = min(crossing, np.diff(flagged) @ (self._platt_precisions() >= wanted))
        distances = (np.abs(flagged - crossing) / flagged[-1]).round(_DIGITS)
        recalls = (self.hits / self.hits[-1]).round(_DIGITS)
        nearest = np.where(is_met, distances, np.inf).argmin()
        # Of thresholds with the same recall, the highest has the fewest false alarms.
        return int(np.argmax(is_met & (recalls == recalls[nearest])))

    def _smoothed_f1_macro(self) -> np.ndarray:
        """The mean F1 of both classes at each threshold, from the hits that a smooth curve expects.

        The observed F1 is flat near its peak, so that luck would decide where the peak lies.
        """
        flagged = self.hits + self.false_alarms
        hits = flagged * np.append(0, self._platt_precisions())
        mistakes = (flagged - hits) + (hits[-1] - hits)
        rejections = flagged[-1] - hits - mistakes
        return hits / (2 * hits + mistakes) + rejections / (2 * rejections + mistakes)

    def _platt_precisions(self) -> np.ndarray:
        """The precision at each threshold but the first, from a logistic fit (Platt scaling)."""
        from scipy.optimize import minimize
        from scipy.special import expit, log_expit, logit

        hits = np.diff(self.hits) / self.hits[-1]
        negatives = np.diff(self.false_alarms) / self.hits[-1]
        edges = logit(self.thresholds.clip(1e-9, 1 - 1e-9))
        # The outer edges lie beyond all probabilities, so the end bins take their inner edges.
        edges[[0, -1]] = edges[[1, -2]]
        middles = (edges[:-1] + edges[1:]) / 2

        def loss(line: np.ndarray) -> float:
            odds = line[0] * middles + line[1]
            return float(-hits @ log_expit(odds) - negatives @ log_expit(-odds))

        slope, intercept = minimize(loss, np.array([1.0, 0.0])).x
        expected = expit(slope * middles + intercept) * (hits + negatives)
        return expected.cumsum() / np.maximum((hits + negatives).cumsum(), 1e-300)

    @property
    def _precisions(self) -> np.ndarray:
        """The observed precision at each threshold, or -1 where too few rows are flagged."""
        flagged = self.hits + self.false_alarms
        is_enough = (self.rows >= _LEAST_FLAGGED) | (flagged >= self.hits[-1] / 2)
        precisions = np.full(len(flagged), -1.0)
        np.divide(self.hits, flagged, out=precisions, where=is_enough)
        return precisions.round(_DIGITS)


class Decision(msgspec.Struct, frozen=True):
    """Predicts the positive class from `threshold` up, and otherwise the likeliest other class."""

    criterion: str  # As the user wrote it, such as "recall=0.9".
    threshold: float

    @property
    def is_chosen(self) -> bool:
        """Whether validation rows chose the threshold, rather than the user giving its value."""
        return ThresholdCriterion.parse(self.criterion).kind != "threshold"

    @property
    def costs(self) -> tuple[float, float] | None:
        """The costs of a false alarm and of a miss, if the criterion has them."""
        return ThresholdCriterion.parse(self.criterion).costs


def shown_decision(decision: Decision | None, class_count: int) -> Decision | None:
    """The threshold to tell the user of. Without one, the likelier of two classes has 0.5."""
    if decision is None and class_count == 2:
        return Decision("threshold=0.5", 0.5)
    return decision


def predicted_classes(
    log_probabilities: np.ndarray, positive: int, decision: Decision | None
) -> np.ndarray:
    if decision is None:
        return log_probabilities.argmax(axis=1)
    is_positive = np.arange(log_probabilities.shape[1]) == positive
    others = np.where(is_positive, -np.inf, log_probabilities)
    is_flagged = np.exp(log_probabilities[:, positive]) >= decision.threshold
    return np.where(is_flagged, positive, others.argmax(axis=1))


def _row_counts(weights: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """How much each row counts towards a minimum number of rows.

    That is 1, or less for a row that is lighter than the mean of its class.
    """
    means = np.bincount(is_positive, weights, 2) / np.bincount(is_positive, minlength=2).clip(1)
    means = np.where(means > 0, means, 1)
    return np.minimum(weights / means[is_positive.astype(int)], 1)


def _bin_edges(recalls: np.ndarray, false_alarm_rates: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The indices of the thresholds to store: a limited number, with several rows between each.

    Only the first or the last bin can have fewer, if the classes separate best there.
    """
    # Candidates are spaced evenly along the ROC curve, which keeps the detail of a rare class.
    distance = recalls + false_alarm_rates
    candidates = np.unique(
        np.searchsorted(distance, np.linspace(0, distance[-1], _MOST_THRESHOLDS - 2))
    )
    # Bins grow outwards from the threshold that best separates the classes (Youden's index), so
    # that no bin straddles a clean gap between them.
    middle = int((recalls - false_alarm_rates).round(_DIGITS).argmax())
    edges = [0, middle, len(rows) - 1]
    before = candidates[candidates < middle]
    after = candidates[candidates > middle]
    for side, end in ((before[::-1], 0), (after, -1)):
        side = side[np.abs(rows[end] - rows[side]) >= _LEAST_IN_BIN]
        last = float(rows[middle])
        for index, reached in zip(side.tolist(), rows[side].tolist()):
            if abs(reached - last) >= _LEAST_IN_BIN:
                edges.append(index)
                last = reached
    return np.unique(edges)


def _unflagged(flagged: np.ndarray) -> np.ndarray:
    """Convert the totals flagged by falling thresholds to those left unflagged by rising ones."""
    return flagged[-1] - flagged[::-1]
