"""Choosing the probability above which a class is the answer."""

import re
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.support.errors import DensefitError
from densefit.targets.ranking import Ranking
from densefit.targets.weighting import as_weights

_NUMBER = r"(\d+\.?\d*|\.\d+)(?:e-?\d+)?"
_SHARE = re.compile(rf"(precision|recall|threshold)=({_NUMBER})(%?)")
_COSTS = re.compile(rf"costs?=({_NUMBER}):({_NUMBER})")
_MOST_THRESHOLDS = 4000
_LEAST_FLAGGED = 10  # Fewer rows could be all right by luck.
_LEAST_IN_BIN = 5  # Between two stored thresholds, so that no row's label can be looked up.
_DIGITS = 6  # Shares are compared to this many, so that rounding in weights decides nothing.
_NEVER = 1.001  # Above any probability, also after rounding.


class Demand(NamedTuple):
    kind: str
    value: float = 0.0  # For costs, the share of their sum that a false alarm has.

    @classmethod
    def parse(cls, text: str) -> Self:
        tidy = "".join(text.lower().split())
        if tidy == "f1":
            return cls("f1")
        if (costs := _COSTS.fullmatch(tidy)) and float(costs[1]) * float(costs[3]) > 0:
            return cls("cost", float(costs[1]) / (float(costs[1]) + float(costs[3])))
        if share := _SHARE.fullmatch(tidy):
            value = float(share[2]) / (100 if share[4] else 1)
            if 0 < value <= 1 or (value == 0 and share[1] == "threshold"):
                return cls(share[1], value)
        raise DensefitError(
            f"decide cannot be {text!r}: write precision=0.8, recall=0.9, cost=1:5 (a false alarm "
            "to a miss), threshold=0.3 or f1, with shares from 0 to 1"
        )


class Tradeoff(msgspec.Struct, frozen=True):
    """For falling thresholds, the weight of held-out rows that each would flag: none to all."""

    positive: int
    thresholds: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    rows: np.ndarray | None = None  # How many rows that is. Format 2 has no weights, and no rows.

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
        scores = ranking.thresholds
        # Halfway between two rows, no rounding moves either across.
        thresholds = np.concatenate([[_NEVER], (scores[:-1] + scores[1:]) / 2, [1 - _NEVER]])
        rows = np.bincount(ranking.places[:, 0], _presence(weights, is_positive)).cumsum()
        hits, false_alarms, rows, recalls, false_alarm_rates = (
            np.append(0, each)
            for each in (
                ranking.hits,
                ranking.false_alarms,
                rows.round(),
                ranking.recalls,
                ranking.false_alarm_rates,
            )
        )
        kept = _bin_edges(recalls, false_alarm_rates, rows)
        return cls(positive, thresholds[kept], hits[kept], false_alarms[kept], rows[kept])

    def for_the_other_of_two(self) -> Self:
        hits, false_alarms = _spared(self.false_alarms), _spared(self.hits)
        rows = None if self.rows is None else _spared(self.rows)
        return type(self)(1 - self.positive, 1 - self.thresholds[::-1], hits, false_alarms, rows)

    @property
    def has_both(self) -> bool:
        return bool(self.hits[-1] and self.false_alarms[-1])

    def threshold_for(self, demand: Demand, name: str) -> float:
        """The threshold that meets the demand. It is an error if none does."""
        if not self.has_both:
            raise DensefitError(f"the held-out rows need some of {name!r} and some of the rest")
        if demand.kind == "precision" and (highest := self._precisions.max()) < demand.value:
            recall = self.hits[self._place_for(demand)] / self.hits[-1]
            raise DensefitError(
                f"no threshold gives {name!r} a precision of {demand.value:g} on the held-out "
                f"rows; the highest reachable is {np.floor(1000 * highest) / 1000:g}, "
                f"with a recall of {recall:.3f}"
            )
        return self.nearest_threshold(demand)

    def nearest_threshold(self, demand: Demand) -> float:
        """The threshold that meets the demand, or else comes nearest to it."""
        return max(float(self.thresholds[self._place_for(demand)]), 0.0)

    def _place_for(self, demand: Demand) -> int:
        recalls, false_alarms = self.hits / self.hits[-1], self.false_alarms / self.hits[-1]
        if demand.kind == "precision":
            return self._place_for_precision(demand.value)
        if demand.kind == "recall":
            return int(np.argmax(recalls.round(_DIGITS) >= demand.value))
        if demand.kind == "f1":
            merits = recalls / (recalls + false_alarms + 1)
        else:
            merits = (1 - demand.value) * recalls - demand.value * false_alarms
        return int(merits.round(_DIGITS).argmax())

    def _place_for_precision(self, wanted: float) -> int:
        """By luck, the precision crosses the wanted level several times as the threshold falls.

        The last crossing has the most recall, but it follows a lucky run of rows, so new rows fall
        short. Sorting the curve into falling order leaves one crossing, in the midst of them
        (monotone rearrangement). The nearest threshold to it that meets the demand is taken.
        """
        precisions, flagged = self._precisions, self.hits + self.false_alarms
        is_met = precisions >= min(wanted, precisions.max())
        if self.rows is None:  # A model of format 2 answers as it always has.
            return int(np.argmax(self.hits * is_met))
        crossing = np.diff(flagged) @ (is_met | (precisions < 0))[1:]
        # A few heavy rows make the counted precision jump about, so the smooth one must agree.
        crossing = min(crossing, np.diff(flagged) @ (self._smooth_precisions() >= wanted))
        distances = (np.abs(flagged - crossing) / flagged[-1]).round(_DIGITS)
        recalls = (self.hits / self.hits[-1]).round(_DIGITS)
        nearest = np.where(is_met, distances, np.inf).argmin()
        # A higher threshold with the same recall only spares false alarms.
        return int(np.argmax(is_met & (recalls == recalls[nearest])))

    def _smooth_precisions(self) -> np.ndarray:
        """At each threshold but the first, from a logistic curve through all rows (Platt 1999)."""
        from scipy.optimize import minimize
        from scipy.special import expit, log_expit, logit

        hits, misses = (np.diff(each) / self.hits[-1] for each in (self.hits, self.false_alarms))
        edges = logit(self.thresholds.clip(1e-9, 1 - 1e-9))
        # The outer edges lie beyond all probabilities, so the end bins take their inner edges.
        edges[0], edges[-1] = edges[1], edges[-2]
        middles = (edges[:-1] + edges[1:]) / 2

        def loss(line: np.ndarray) -> float:
            odds = line[0] * middles + line[1]
            return float(-hits @ log_expit(odds) - misses @ log_expit(-odds))

        slope, intercept = minimize(loss, np.array([1.0, 0.0])).x
        expected = expit(slope * middles + intercept) * (hits + misses)
        return expected.cumsum() / np.maximum((hits + misses).cumsum(), 1e-300)

    @property
    def _precisions(self) -> np.ndarray:
        """At each threshold; or -1, where it flags too few rows to tell."""
        flagged = self.hits + self.false_alarms
        rows = flagged if self.rows is None else self.rows
        is_enough = (rows >= _LEAST_FLAGGED) | (flagged >= self.hits[-1] / 2)
        precisions = np.divide(self.hits, flagged, out=np.full(len(rows), -1.0), where=is_enough)
        return precisions.round(_DIGITS)


class Decision(msgspec.Struct, frozen=True):
    """The answer is the positive class from this probability up, else the likeliest other."""

    demand: str
    threshold: float

    def apply(self, log_probabilities: np.ndarray, positive: int) -> np.ndarray:
        others = np.where(
            np.arange(log_probabilities.shape[1]) == positive, -np.inf, log_probabilities
        )
        is_flagged = np.exp(log_probabilities[:, positive]) >= self.threshold
        return np.where(is_flagged, positive, others.argmax(axis=1))


def _presence(weights: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """How much of a row each row is: 1, or less if it is lighter than the mean of its class."""
    usual = np.bincount(is_positive, weights, 2) / np.bincount(is_positive, minlength=2).clip(1)
    return np.minimum(weights / np.where(usual > 0, usual, 1)[is_positive.astype(int)], 1)


def _bin_edges(recalls: np.ndarray, false_alarm_rates: np.ndarray, rows: np.ndarray) -> list[int]:
    """The places of the thresholds to store: not too many, and with several rows between them."""
    # Evenly along the ROC curve, which keeps the detail of a rare class.
    way = recalls + false_alarm_rates
    marks = np.unique(np.searchsorted(way, np.linspace(0, way[-1], _MOST_THRESHOLDS - 2)))
    # Bins are laid outwards from where the classes part best, so that none straddles a clean gap.
    middle = int((recalls - false_alarm_rates).round(_DIGITS).argmax())
    edges = {0, middle, len(rows) - 1}
    for side, end in ((marks[marks < middle][::-1], 0), (marks[marks > middle], -1)):
        last = rows[middle]
        for place, reached in zip(side.tolist(), rows[side].tolist()):
            if min(abs(reached - last), abs(rows[end] - reached)) >= _LEAST_IN_BIN:
                edges.add(place)
                last = reached
    return sorted(edges)


def _spared(flagged: np.ndarray) -> np.ndarray:
    """What each threshold leaves unflagged, for rising thresholds."""
    return flagged[-1] - flagged[::-1]
