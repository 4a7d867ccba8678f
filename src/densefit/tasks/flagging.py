"""Which rows a decision threshold flags, and what its mistakes cost."""

from typing import NamedTuple, Self

import numpy as np

from densefit.support.errors import counted
from densefit.tasks.decisions import Decision, ThresholdCriterion
from densefit.tasks.uncertainty import Comparable, Estimate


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
        if classes == 2:
            return cls(name, 0.5, "threshold=0.5")
        return None

    @property
    def is_chosen(self) -> bool:
        """Whether held-out rows chose the threshold, rather than the user giving its value."""
        return ThresholdCriterion.parse(self.criterion).kind != "threshold"

    @property
    def costs(self) -> tuple[float, float] | None:
        """The costs of a false alarm and of a miss, if the criterion has them."""
        return ThresholdCriterion.parse(self.criterion).costs

    def cost(self, false_alarms: int, misses: int) -> str:
        """The total cost of these mistakes, as text. The criterion must have costs."""
        assert self.costs
        false_alarm, miss = self.costs
        return f"{false_alarm * false_alarms + miss * misses:,.12g}"

    def metrics(
        self, is_flagged: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
    ) -> dict[str, Comparable]:
        """How well some model's flags meet this rule's criterion, by the name of each metric."""
        is_hit = is_flagged & is_positive
        if self.costs:
            false_alarm, miss = self.costs
            costs = false_alarm * (is_flagged & ~is_hit) + miss * (is_positive & ~is_hit)
            title = f"cost per row ({false_alarm:g}:{miss:g})"
            return {"cost": Comparable(title, Estimate.of_mean(costs, weights), is_error=True)}

        # Each of the others is the share of hits in some total, to which each row adds this much.
        if ThresholdCriterion.parse(self.criterion).kind == "f1":
            totals = {"F1": (is_flagged.astype(float) + is_positive) / 2}
        else:
            totals = {"precision": is_flagged, "recall": is_positive}
        metrics = {}
        for title, parts in totals.items():
            if parts.any():
                estimate = Estimate.of_mean(is_hit, weights * parts)
                metrics[title.lower()] = Comparable(title, estimate, is_error=False)
        return metrics

    def describe(self) -> str:
        chosen = f", chosen for {self.criterion}" if self.is_chosen else ""
        return (
            f"The model flags {self.name!r} when its probability reaches the threshold of "
            f"{self.threshold:.4g}{chosen}."
        )

    def describe_flagged(self, flagged: int, total: int, noun: str) -> str:
        share = f" ({flagged / total:.1%})" if total else ""
        return f"It flags {flagged:,} of {counted(total, noun)}{share}."
