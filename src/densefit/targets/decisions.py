"""Choosing the probability above which a class is the answer."""

import re
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.support.errors import DensefitError
from densefit.targets.ranking import Ranking

_NUMBER = r"(\d+\.?\d*|\.\d+)(?:e-?\d+)?"
_SHARE = re.compile(rf"(precision|recall|threshold)=({_NUMBER})(%?)")
_COSTS = re.compile(rf"costs?=({_NUMBER}):({_NUMBER})")
_MOST_THRESHOLDS = 4000
_LEAST_FLAGGED = 10  # Fewer rows could be all right by luck.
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
    """For falling thresholds, the held-out rows that each would flag: from none to all."""

    positive: int
    thresholds: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(cls, positive: int, probabilities: np.ndarray, is_positive: np.ndarray) -> Self:
        scores, hits, false_alarms = Ranking.of(probabilities, is_positive)
        # Halfway between two rows, no rounding moves either across.
        thresholds = np.concatenate([[_NEVER], (scores[:-1] + scores[1:]) / 2, [1 - _NEVER]])
        hits, false_alarms = np.append(0, hits), np.append(0, false_alarms)
        # Evenly along the ROC curve, which keeps the detail of a rare class.
        way = hits / max(hits[-1], 1) + false_alarms / max(false_alarms[-1], 1)
        marks = np.searchsorted(way, np.linspace(0, way[-1], _MOST_THRESHOLDS))
        kept = np.unique(marks) if len(way) > _MOST_THRESHOLDS else slice(None)
        return cls(positive, thresholds[kept], hits[kept], false_alarms[kept])

    def for_the_other_of_two(self) -> Self:
        spared = (each[-1] - each[::-1] for each in (self.false_alarms, self.hits))
        return type(self)(1 - self.positive, 1 - self.thresholds[::-1], *spared)

    def threshold_for(self, demand: Demand, name: str) -> float:
        hits, flagged, positives = self.hits, self.hits + self.false_alarms, self.hits[-1]
        if not (positives and self.false_alarms[-1]):
            raise DensefitError(f"the held-out rows need some of {name!r} and some of the rest")
        if demand.kind == "recall":
            place = np.argmax(hits / positives >= demand.value)
        elif demand.kind == "f1":
            place = np.argmax(hits / (flagged + positives))
        elif demand.kind == "cost":
            place = np.argmin(demand.value * self.false_alarms - (1 - demand.value) * hits)
        else:
            is_enough = flagged >= min(_LEAST_FLAGGED, (positives + 1) // 2)
            precisions = np.where(is_enough, hits / np.maximum(flagged, 1), 0)
            place = np.argmax(hits * (precisions >= min(demand.value, precisions.max())))
            if precisions.max() < demand.value:
                raise DensefitError(
                    f"no threshold gives {name!r} a precision of {demand.value:g} on the held-out "
                    f"rows; the highest reachable is {np.floor(1000 * precisions.max()) / 1000:g}, "
                    f"with a recall of {hits[place] / positives:.3f}"
                )
        return max(float(self.thresholds[place]), 0.0)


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
