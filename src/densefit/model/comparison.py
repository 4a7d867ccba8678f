"""Comparing two models on the same rows, with paired confidence intervals.

Both models find the same rows hard, so the difference between their scores is known much more
exactly than either score is. Two separate intervals may overlap even though one model is better.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple, Self

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_of_rows
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import Examples
from densefit.data.sources import NO_OPTIONS, fetched_once, load_dataset
from densefit.data.split import merged_groups
from densefit.model.loading import load
from densefit.model.model import Model
from densefit.model.predictor import Predictor
from densefit.support.display import html_table
from densefit.support.errors import DensefitError, counted
from densefit.support.files import PathLike
from densefit.support.notices import Notes
from densefit.tasks.class_evaluation import ClassEvaluation
from densefit.tasks.evaluation import Evaluation, Metric, finite, format_number
from densefit.tasks.flagging import DecisionRule
from densefit.tasks.label_set_evaluation import LabelSetEvaluation
from densefit.tasks.number_evaluation import NumberEvaluation
from densefit.tasks.uncertainty import Estimate, SampleDesign

Side = Literal["a", "b"]
_ROWS_TO_CHECK = 1000
_MOST_CHANGES_SHOWN = 3


class Difference(NamedTuple):
    """One metric of both models, and the 95% confidence interval of b's value less a's."""

    title: str
    a: float
    b: float
    low: float
    high: float
    is_error: bool  # Whether lower is better.

    @classmethod
    def between(cls, a: Metric, b: Metric, design: SampleDesign) -> Self:
        one, other = a.estimate, b.estimate
        change = other.value - one.value
        margin = design.margin(Estimate(change, other.influences - one.influences, one.leverages))
        return cls(a.title, one.value, other.value, change - margin, change + margin, a.is_error)

    @property
    def winner(self) -> Side | None:
        if not (self.low > 0 or self.high < 0):
            return None
        return "b" if (self.high < 0) == self.is_error else "a"

    @property
    def cells(self) -> tuple[str, ...]:
        """A row of a table: the title, both values, and the difference with its interval."""
        change, low, high = (
            "+" * (each > 0) + format_number(float(f"{each:.3g}"))
            for each in (self.b - self.a, self.low, self.high)
        )
        return self.title, format_number(self.a), format_number(self.b), change, f"{low} to {high}"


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
    """

    a: Evaluation
    b: Evaluation
    differences: dict[str, Difference]
    changes: Counter[tuple[str, str]] | None

    @classmethod
    def of(cls, a: Evaluation, b: Evaluation) -> Self:
        """Both evaluations must be of the same rows, with the same weights and groups."""
        ours, theirs = a.metrics(), b.metrics()
        # A metric cannot be paired if it skips other rows for each model, as log loss does when
        # only one of them knows a class.
        names = [
            name
            for name in ours.keys() & theirs.keys()
            if np.allclose(ours[name].estimate.leverages, theirs[name].estimate.leverages, atol=0)
        ]
        # Each model lists its own loss first. Neither's order prevails, so a and b may be swapped.
        names.sort(key=lambda n: (list(ours).index(n) + list(theirs).index(n), n != "rmse", n))
        differences = {n: Difference.between(ours[n], theirs[n], a.design) for n in names}
        return cls(a, b, differences | criterion_differences(a, b), changed_decisions(a, b))

    @property
    def winner(self) -> Side | None:
        """The model that is better by a deciding metric, unless another metric says the opposite.

        The deciding metrics are the loss, and any cost or F1 that a threshold was chosen for.
        """
        winners = {difference.winner for difference in self._judged} - {None}
        if len(winners) != 1 or not self._deciding.winner or self._lacking:
            return None
        return self._deciding.winner

    @property
    def thresholds(self) -> list[float | None]:
        """The probability from which a flags a row, and then b. It is None if a model has none."""
        return [rule.threshold if rule else None for rule in (_rule(self.a), _rule(self.b))]

    @property
    def _lacking(self) -> str | None:
        """What rows of a single class lack. They would favour a model that knows no other."""
        return self.a.unscorable_reason if isinstance(self.a, ClassEvaluation) else None

    @property
    def _judged(self) -> list[Difference]:
        """Precision and recall are left out, since a threshold buys either with the other."""
        return [
            difference
            for name, difference in self.differences.items()
            if not name.startswith(("precision", "recall"))
        ]

    @property
    def _deciding(self) -> Difference:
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
        if self._lacking:
            return f"No clear winner: the data has {self._lacking}"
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
            if rule := _rule(evaluation):
                chosen = f", chosen for {rule.criterion}" if rule.is_chosen else ""
                sentences.append(
                    f"In {name}, the threshold for {rule.name!r} is {rule.threshold:.4g}{chosen}."
                )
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
        return f"<densefit.Comparison. {self.verdict()}>"

    def _repr_html_(self) -> str:
        rows = [each.cells for each in self.differences.values()]
        caption = " ".join([*self.findings(), self.verdict()])
        return html_table(caption, ("Metric", "a", "b", "b − a", "95% interval"), rows)

    def to_frame(self) -> IntoDataFrame:
        """A row for each metric, with `metric`, `a`, `b`, `difference`, `low`, `high` and `winner`.

        The difference is b's value less a's. `low` and `high` are its 95% confidence interval.
        """
        rows = [
            (name, each.a, each.b, each.b - each.a, each.low, each.high, each.winner)
            for name, each in self.differences.items()
        ]
        return frame_of_rows(("metric", "a", "b", "difference", "low", "high", "winner"), rows)


def criterion_differences(a: Evaluation, b: Evaluation) -> dict[str, Difference]:
    """Judge both models by whatever either one's threshold was chosen for.

    If they have two criteria of one kind, the name of b's ends in `_b`.
    """
    differences: dict[str, Difference] = {}
    for evaluation in (a, b):
        if not (isinstance(evaluation, ClassEvaluation) and evaluation.decision):
            continue
        assert evaluation.rule
        is_positive = evaluation.labels == evaluation.positive
        ours, theirs = (
            evaluation.rule.metrics(
                _decisions(side) == evaluation.rule.name, is_positive, a.row_weights
            )
            for side in (a, b)
        )
        for name in sorted(ours.keys() & theirs.keys()):
            difference = Difference.between(ours[name], theirs[name], a.design)
            if differences.setdefault(name, difference) != difference:
                differences[f"{name}_b"] = difference
    return differences


def changed_decisions(a: Evaluation, b: Evaluation) -> Counter[tuple[str, str]] | None:
    """Count the rows for each pair of a's decision and a different one of b's."""
    if isinstance(a, NumberEvaluation):
        return None
    before = _decisions(a)
    after = _decisions(b)
    is_changed = before != after
    return Counter(zip(before[is_changed], after[is_changed]))


def _decisions(evaluation: Evaluation) -> np.ndarray:
    """Each row's predicted class or labels by name, since two models may order them differently."""
    assert isinstance(evaluation, ClassEvaluation | LabelSetEvaluation)
    names = np.array(evaluation.names, object)
    if isinstance(evaluation, ClassEvaluation):
        return names[evaluation.predictions]
    return np.array([";".join(sorted(names[row])) for row in evaluation.predictions], object)


def _rule(evaluation: Evaluation) -> DecisionRule | None:
    return evaluation.rule if isinstance(evaluation, ClassEvaluation) else None


def compare(
    a: Model | PathLike,
    b: Model | PathLike,
    data: object,
    labels: object = None,
    *,
    options: ReadOptions = NO_OPTIONS,
) -> Comparison:
    """Score two models on the same rows, and say whether one is better by more than chance.

    ```python
    found = densefit.compare("runs/old", "runs/new", "march.csv")
    print(found.winner, found.to_frame())
    ```

    Args:
        a: A model, or its file or run folder.
        b: Another model of the same target.
        data: Labelled rows that neither model was trained on, as `Model.evaluate` takes them.
        labels: The labels, if `data` does not hold them.
        options: How to read a file, such as `densefit.Config(delimiter=";")`.

    Returns:
        The comparison, whose `winner` is "a", "b" or None.
    """
    pair = [(each if isinstance(each, Model) else load(each)).predictor for each in (a, b)]
    notes = Notes()
    data = fetched_once(data, options)

    @cache  # Models of the same columns share one reading, which a pipe needs.
    def read(template: Template) -> Examples:
        raw = load_dataset(data, labels, options, template)
        notes.merge(raw.notes)
        return raw.held_out

    examples = [read(each.record.schema.template) for each in pair]
    comparison = Comparison.of(*_paired_evaluations(pair, examples, notes))
    notes.notify()
    return comparison


def _paired_evaluations(
    pair: list[Predictor], examples: list[Examples], notes: Notes
) -> list[Evaluation]:
    """Sample weights and groups that either model reads from the data apply to both."""
    targets = [each.record.target for each in pair]
    if targets[0].task != targets[1].task:
        raise DensefitError(f"one model is for {targets[0].task}, the other for {targets[1].task}")
    if len(examples[0].labels) != len(examples[1].labels):
        raise DensefitError("the two models read different rows from this data")
    weights = [each.weights for each in examples if each.weights is not None]
    if weights and not np.array_equal(weights[0], weights[-1]):
        raise DensefitError("the two models take their sample weights from different columns")
    found = Notes(), Notes()
    ours, theirs = (
        predictor.labelled(replace(given, weights=next(iter(weights), None)), own)
        for predictor, given, own in zip(pair, examples, found)
    )
    for which, own, other in zip(("first", "second"), found, found[::-1]):
        notes.warn(*(f"For the {which} model: " * (n not in other) + n.text for n in own))
    used, *places = np.intersect1d(ours.chosen, theirs.chosen, return_indices=True)
    labels = [each.labels[own] for each, own in zip((ours, theirs), places)]
    is_known = targets[0].is_known(labels[0]) & targets[1].is_known(labels[1])
    some = np.flatnonzero(is_known)[:_ROWS_TO_CHECK]
    captions = [target.captions(own[some]) for target, own in zip(targets, labels)]
    if not len(some) or captions[0] != captions[1]:
        raise DensefitError("the two models predict different things, so they cannot be compared")

    groups = np.arange(len(used))
    for given in examples:
        groups = groups if given.groups is None else merged_groups(groups, given.groups[used])
    return [
        predictor.evaluate(each.rows, used, own, ours.weights[places[0]], groups)
        for predictor, each, own in zip(pair, (ours, theirs), labels)
    ]
