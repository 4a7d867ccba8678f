"""Which rows a decision threshold flags, and what its mistakes cost, in figures and in words."""

from typing import NamedTuple, Self

import numpy as np

from densefit.support.errors import counted
from densefit.tasks.decisions import Decision, ThresholdCriterion
from densefit.tasks.evaluation import Metric, percent
from densefit.tasks.uncertainty import Estimate


class FlagCounts(NamedTuple):
    """Weighted counts of rows, rounded to whole numbers."""

    hits: int
    false_alarms: int
    positives: int  # All rows of the positive class, whether they are flagged or not.
    others: int


class DecisionRule(NamedTuple):
    """Which rows a model flags, for the report and the commands to describe in the same words."""

    name: str  # Of the positive class.
    threshold: float
    criterion: str  # The `decide` setting that gives this threshold.

    @classmethod
    def of(cls, name: str, decision: Decision | None, classes: int) -> Self | None:
        """With no decision, the likelier of two classes is the one with a probability over 0.5."""
        if decision:
            return cls(name, decision.threshold, decision.criterion)
        return cls(name, 0.5, "threshold=0.5") if classes == 2 else None

    @property
    def is_chosen(self) -> bool:
        """Whether held-out rows chose the threshold, rather than the user giving its value."""
        return ThresholdCriterion.parse(self.criterion).kind != "threshold"

    @property
    def costs(self) -> tuple[float, float] | None:
        return ThresholdCriterion.parse(self.criterion).costs

    def cost(self, false_alarms: int, misses: int) -> str:
        """The total cost of these mistakes, as text. The criterion must have costs."""
        assert self.costs
        return f"{self.costs[0] * false_alarms + self.costs[1] * misses:,.12g}"

    def metrics(
        self, is_flagged: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
    ) -> dict[str, Metric]:
        """How well some model's flags meet this rule's criterion, by the name of each metric."""
        is_hit = is_flagged & is_positive
        if self.costs:
            false_alarm, miss = self.costs
            costs = false_alarm * (is_flagged & ~is_hit) + miss * (is_positive & ~is_hit)
            title = f"cost per row ({false_alarm:g}:{miss:g})"
            return {"cost": Metric(title, Estimate.of_mean(costs, weights))}
        # Each of the others is the share of hits in some total, to which each row adds this much.
        totals = {"precision": is_flagged, "recall": is_positive}
        if ThresholdCriterion.parse(self.criterion).kind == "f1":
            totals = {"F1": (is_flagged.astype(float) + is_positive) / 2}
        return {
            title.lower(): Metric(title, Estimate.of_mean(is_hit, weights * parts), is_error=False)
            for title, parts in totals.items()
            if parts.any()
        }

    def describe(self) -> str:
        chosen = f", chosen for {self.criterion}" if self.is_chosen else ""
        return (
            f"The model flags {self.name!r} when its probability reaches the threshold of "
            f"{self.threshold:.4g}{chosen}."
        )

    def describe_flagged(self, flagged: int, total: int, noun: str) -> str:
        share = f" ({flagged / total:.1%})" if total else ""
        return f"It flags {flagged:,} of {counted(total, noun)}{share}."

    def findings(self, counts: FlagCounts, noun: str) -> list[str]:
        """What the rule does to some labelled rows, in sentences of one idea each."""
        hits, false_alarms, positives, others = counts
        flagged, name = hits + false_alarms, repr(self.name)
        sentences = [self.describe(), self.describe_flagged(flagged, positives + others, noun)]
        if flagged:
            precision = percent(hits / flagged)
            sentences.append(f"Of the flagged {noun}s, {precision} really are {name} (precision).")
        if positives:
            recall = percent(hits / positives)
            sentences.append(f"It finds {recall} of all the {name} {noun}s (recall).")
        if self.costs:
            sentences += [
                f"A false alarm costs {self.cost(1, 0)} and a miss {self.cost(0, 1)}, so its "
                f"mistakes cost {self.cost(false_alarms, positives - hits)} in all.",
                f"Flagging no {noun} would cost {self.cost(0, positives)}, and flagging all of "
                f"them {self.cost(others, 0)}.",
            ]
        return sentences


class Slider(NamedTuple):
    """The data of the report's threshold slider: weighted counts at thresholds from 0 to 1."""

    rule: DecisionRule
    now: tuple[int, int]  # The hits and false alarms under the model's own rule.
    hits: list[int]
    false_alarms: list[int]
