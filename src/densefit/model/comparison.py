"""Comparing two models on the same rows, with paired confidence intervals.

Both models find the same rows hard, so the difference between their scores is known much more
exactly than either score is. Two separate intervals may overlap even though one model is better.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_of_rows
from densefit.support.display import html_table
from densefit.support.errors import counted
from densefit.support.formatting import finite, format_number
from densefit.tasks.decisions import ThresholdCriterion
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers
from densefit.tasks.uncertainty import Comparable, Estimate, SampleDesign

Side = Literal["a", "b"]
_MOST_CHANGES_SHOWN = 3
_ROUNDING = 1e-5  # A metric can differ by this share between two copies of the same networks.


class Difference(NamedTuple):
    """One metric of both models, and the 95% confidence interval of b's value less a's."""

    title: str
    a: float
    b: float
    low: float
    high: float
    is_error: bool  # Whether lower is better.

    @classmethod
    def between(cls, a: Comparable, b: Comparable, design: SampleDesign) -> Self:
        change = b.estimate.value - a.estimate.value
        influences = b.estimate.influences - a.estimate.influences
        margin = design.margin(Estimate(change, influences, a.estimate.leverages))
        low = change - margin
        high = change + margin
        return cls(a.title, a.estimate.value, b.estimate.value, low, high, a.is_error)

    @property
    def winner(self) -> Side | None:
        if math.isclose(self.a, self.b, rel_tol=_ROUNDING):
            return None
        if self.high < 0:
            return "b" if self.is_error else "a"
        if self.low > 0:
            return "a" if self.is_error else "b"
        return None

    @property
    def cells(self) -> tuple[str, ...]:
        """A row of a table: the title, both values, and the difference with its interval."""
        change = _signed(self.b - self.a)
        interval = f"{_signed(self.low)} to {_signed(self.high)}"
        return self.title, format_number(self.a), format_number(self.b), change, interval


def _signed(number: float) -> str:
    text = format_number(float(f"{number:.3g}"))
    return f"+{text}" if number > 0 else text


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two models' scores on the same rows, from `densefit.compare`.

    Attributes:
        a: The first model's evaluation.
        b: The second model's evaluation.
        differences: For each metric by name, both values and the 95% confidence interval of b's
            less a's. A model with a threshold adds `cost`, `f1`, or `precision` and `recall`.
        changes: For each pair of a's decision and another of b's, the number of such rows. It is
            None for regression.
        metric: The difference that alone decides, if either model was trained for a `metric`. It is
            None if they were trained for two different ones.
        is_in_sample: Whether a model answered for its own training rows. No winner is then named.
    """

    a: Evaluation
    b: Evaluation
    differences: dict[str, Difference]
    changes: Counter[tuple[str, str]] | None
    metric: str | None = None
    is_in_sample: bool = False

    @classmethod
    def of(cls, a: Evaluation, b: Evaluation) -> Self:
        """Both evaluations must be of the same rows, with the same weights and groups."""
        asked = {a.scored.metric, b.scored.metric} - {None}
        metric = asked.pop() if len(asked) == 1 else None
        differences = _paired_differences(a, b, metric)
        differences |= criterion_differences(a, b)
        deciding = _compared_as(metric)
        if deciding not in differences:
            deciding = None
        return cls(a, b, differences, changed_decisions(a, b), deciding)

    @property
    def winner(self) -> Side | None:
        """The model that is better by a deciding metric, unless another metric says the opposite.

        The deciding metrics are the loss, and any cost or F1 that a threshold was chosen for. If
        there is a `metric`, only that counts.
        """
        winners = {difference.winner for difference in self._judged} - {None}
        if len(winners) != 1 or not self._deciding.winner or self._unfairness:
            return None
        return self._deciding.winner

    @property
    def thresholds(self) -> list[float | None]:
        """The probability from which a flags a row, and then b. It is None if a model has none."""
        return [_threshold(self.a), _threshold(self.b)]

    @property
    def _unfairness(self) -> str | None:
        """Why these rows cannot show which model is better, if they cannot."""
        if self.is_in_sample:
            return "a model was trained on these rows"
        # Rows of a single class would favour a model that knows no other.
        if isinstance(self.a.scored, ScoredClasses) and self.a.unscorable_reason:
            return f"the data has {self.a.unscorable_reason}"
        return None

    @property
    def _judged(self) -> list[Difference]:
        """Precision and recall are left out, since a threshold buys either with the other."""
        if self.metric:
            return [self._deciding]
        return [
            difference
            for name, difference in self.differences.items()
            if not name.startswith(("precision", "recall"))
        ]

    @property
    def _deciding(self) -> Difference:
        if self.metric:
            return self.differences[self.metric]
        for name, difference in self.differences.items():
            if name.startswith(("cost", "f1")) and difference.winner:
                return difference
        return next(iter(self.differences.values()))

    def verdict(self, a: str = "a", b: str = "b") -> str:
        """Which model is better, in a sentence that calls them by these names."""
        names = {"a": a, "b": b}
        rows = counted(len(self.a), "row")
        if self.winner:
            return f"Better: {names[self.winner]}, by {self._deciding.title} on {rows}"
        if self._unfairness:
            return f"No clear winner: {self._unfairness}"
        leads = [
            f"{names[difference.winner]} has the better {difference.title}"
            for difference in self._judged
            if difference.winner
        ]
        if not self._deciding.winner:
            leads.insert(0, f"on {rows}, the difference in {self._deciding.title} could be chance")
        return f"No clear winner: {', but '.join(leads)}"

    def findings(self, a: str = "a", b: str = "b") -> list[str]:
        """Sentences on the models' thresholds, and on the decisions in which they differ."""
        sentences = []
        for name, evaluation in ((a, self.a), (b, self.b)):
            scored = evaluation.scored
            if isinstance(scored, ScoredClasses) and (decision := scored.shown_decision):
                positive = scored.names[scored.positive]
                chosen = f", chosen for {decision.criterion}" if decision.is_chosen else ""
                threshold = f"{decision.threshold:.4g}{chosen}"
                sentences.append(f"In {name}, the threshold for {positive!r} is {threshold}.")
        if self.changes is not None:
            sentence = f"The decision changes for {self.changes.total():,} of {len(self.a):,} rows"
            kinds = [
                f"{count:,} from {before!r} to {after!r}"
                for (before, after), count in self.changes.most_common(_MOST_CHANGES_SHOWN)
            ]
            if len(self.changes) > len(kinds):
                kinds.append("and others")
            sentences.append(f"{sentence}: {', '.join(kinds)}." if kinds else f"{sentence}.")
        return sentences

    def summary(self) -> dict[str, object]:
        """What `densefit compare --json` prints."""
        differences = {
            name: {
                "a": difference.a,
                "b": difference.b,
                "difference": difference.b - difference.a,
                "interval": [finite(difference.low), finite(difference.high)],
                "winner": difference.winner,
            }
            for name, difference in self.differences.items()
        }
        return {
            "winner": self.winner,
            "verdict": self.verdict(),
            "rows": len(self.a),
            "metrics": differences,
            "thresholds": dict(zip("ab", self.thresholds)),
            "changed_decisions": None if self.changes is None else self.changes.total(),
            "a": self.a.summary(),
            "b": self.b.summary(),
        }

    def __repr__(self) -> str:
        lines = [f"<densefit.Comparison. {self.verdict()}"]
        for difference in self.differences.values():
            title, a, b, change, interval = difference.cells
            lines.append(f"  {title}: {a} for a, and {b} for b ({change}; 95%: {interval})")
        return "\n".join(lines) + ">"

    def _repr_html_(self) -> str:
        rows = [difference.cells for difference in self.differences.values()]
        caption = " ".join([*self.findings(), self.verdict()])
        return html_table(caption, ("Metric", "a", "b", "b − a", "95% interval"), rows)

    def to_frame(self) -> IntoDataFrame:
        """A row for each metric, with `metric`, `a`, `b`, `difference`, `low`, `high` and `winner`.

        The difference is b's value less a's. `low` and `high` are its 95% confidence interval.
        """
        rows = [
            (name, metric.a, metric.b, metric.b - metric.a, metric.low, metric.high, metric.winner)
            for name, metric in self.differences.items()
        ]
        return frame_of_rows(("metric", "a", "b", "difference", "low", "high", "winner"), rows)


def _paired_differences(a: Evaluation, b: Evaluation, metric: str | None) -> dict[str, Difference]:
    """The difference in each metric that both sides have, with the user's `metric` first."""
    ours = a.judged_by(metric).comparables()
    theirs = b.judged_by(metric).comparables()
    # A metric cannot be paired if it skips other rows for each model, as log loss does when only
    # one of them knows a class.
    names = [
        name
        for name in ours.keys() & theirs.keys()
        if np.allclose(ours[name].estimate.leverages, theirs[name].estimate.leverages, atol=0)
    ]
    if not names:  # One side has only its answers, and the other has a threshold.
        ours = a.judged_by("accuracy").comparables()
        theirs = b.judged_by("accuracy").comparables()
        names = ["accuracy"]

    def rank(name: str) -> tuple[bool, int, bool, str]:
        """Each model lists its own loss first. Neither's order prevails, so they may swap."""
        place = list(ours).index(name) + list(theirs).index(name)
        return name != _compared_as(metric), place, name != "rmse", name

    return {
        name: Difference.between(ours[name], theirs[name], a.sample_design)
        for name in sorted(names, key=rank)
    }


def _compared_as(metric: str | None) -> str | None:
    return "loss" if metric == "log_loss" else metric


def criterion_differences(a: Evaluation, b: Evaluation) -> dict[str, Difference]:
    """Judge both models by whatever either one's threshold was chosen for.

    If they have two criteria of one kind, the name of b's ends in `_b`.
    """
    differences: dict[str, Difference] = {}
    for evaluation in (a, b):
        scored = evaluation.scored
        if not (isinstance(scored, ScoredClasses) and scored.decision):
            continue
        criterion = ThresholdCriterion.parse(scored.decision.criterion)
        positive = scored.names[scored.positive]
        if criterion.kind == "f1_macro":
            ours = _f1_macro(a)
            theirs = _f1_macro(b)
        else:
            ours = _criterion_metrics(criterion, _decisions(a) == positive, scored)
            theirs = _criterion_metrics(criterion, _decisions(b) == positive, scored)
        for name in sorted(ours.keys() & theirs.keys()):
            difference = Difference.between(ours[name], theirs[name], a.sample_design)
            if name not in differences:
                differences[name] = difference
            elif differences[name] != difference:
                differences[f"{name}_b"] = difference
    return differences


def _f1_macro(evaluation: Evaluation) -> dict[str, Comparable]:
    return {"f1_macro": evaluation.judged_by("f1_macro").comparables()["f1_macro"]}


def _criterion_metrics(
    criterion: ThresholdCriterion, is_flagged: np.ndarray, scored: ScoredClasses
) -> dict[str, Comparable]:
    """How well some model's flags for these rows meet a criterion, by the name of each metric."""
    is_positive = scored.is_positive
    weights = scored.row_weights
    is_hit = is_flagged & is_positive
    if criterion.costs:
        false_alarm, miss = criterion.costs
        costs = false_alarm * (is_flagged & ~is_hit) + miss * (is_positive & ~is_hit)
        title = f"cost per row ({false_alarm:g}:{miss:g})"
        return {"cost": Comparable(title, Estimate.of_mean(costs, weights), is_error=True)}

    # Each of the others is the share of hits in some total, to which each row adds this much.
    if criterion.kind == "f1":
        totals = {"F1": (is_flagged.astype(float) + is_positive) / 2}
    else:
        totals = {"precision": is_flagged, "recall": is_positive}
    metrics = {}
    for title, parts in totals.items():
        if parts.any():
            estimate = Estimate.of_mean(is_hit, weights * parts)
            metrics[title.lower()] = Comparable(title, estimate, is_error=False)
    return metrics


def changed_decisions(a: Evaluation, b: Evaluation) -> Counter[tuple[str, str]] | None:
    """Count the rows for each pair of a's decision and a different one of b's."""
    if isinstance(a.scored, ScoredNumbers):
        return None
    before = _decisions(a)
    after = _decisions(b)
    is_changed = before != after
    return Counter(zip(before[is_changed], after[is_changed]))


def _decisions(evaluation: Evaluation) -> np.ndarray:
    """Each row's predicted class or labels by name, since two models may order them differently."""
    scored = evaluation.scored
    assert isinstance(scored, ScoredClasses | ScoredLabels)
    names = np.array(scored.names, object)
    if isinstance(scored, ScoredClasses):
        return names[scored.predictions]
    return np.array([";".join(sorted(names[row])) for row in scored.predictions], object)


def _threshold(evaluation: Evaluation) -> float | None:
    scored = evaluation.scored
    if isinstance(scored, ScoredClasses) and scored.shown_decision:
        return scored.shown_decision.threshold
    return None
