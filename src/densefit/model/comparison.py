"""Comparing two models on the same rows, with paired confidence intervals.

Both models find the same rows hard, so the difference between their scores is known much more
exactly than either score is. Two separate intervals may overlap even though one model is better.
"""

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.frames import frame_of_rows, have_other_orders
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import RawRows
from densefit.data.sources import NO_OPTIONS, fetched_once, load_dataset
from densefit.data.split import merged_groups
from densefit.model.loading import load
from densefit.model.model import Model
from densefit.model.paired_predictions import paired_predictions
from densefit.model.prediction_columns import evaluate_predictions
from densefit.model.predictor import Predictor
from densefit.support.display import html_table
from densefit.support.errors import DensefitError, counted
from densefit.support.formatting import finite, format_number
from densefit.support.notices import Notes
from densefit.tasks.decisions import ThresholdCriterion
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredLabels, ScoredNumbers
from densefit.tasks.uncertainty import Comparable, Estimate, SampleDesign

Side = Literal["a", "b"]
# A model's file starts with the length of its header in eight bytes, and then that header in JSON.
_END_OF_MODEL_LENGTH = b"\0\0\0\0{"
_ROWS_TO_CHECK = 1000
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
    """

    a: Evaluation
    b: Evaluation
    differences: dict[str, Difference]
    changes: Counter[tuple[str, str]] | None
    metric: str | None = None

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
        if len(winners) != 1 or not self._deciding.winner or self._lacking:
            return None
        return self._deciding.winner

    @property
    def thresholds(self) -> list[float | None]:
        """The probability from which a flags a row, and then b. It is None if a model has none."""
        return [_threshold(self.a), _threshold(self.b)]

    @property
    def _lacking(self) -> str | None:
        """What rows of a single class lack. They would favour a model that knows no other."""
        return self.a.unscorable_reason if isinstance(self.a.scored, ScoredClasses) else None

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
        return f"<densefit.Comparison. {self.verdict()}>"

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


def compare(
    a: object,
    b: object,
    data: object,
    labels: object = None,
    *,
    options: ReadOptions = NO_OPTIONS,
) -> Comparison:
    """Score two models on the same rows, and say whether one is better by more than chance.

    ```python
    found = densefit.compare("runs/old", "runs/new", "march.csv")
    print(found.winner, found.to_frame())
    print(densefit.compare(model, booster.predict_proba(X), X, y).winner)
    ```

    Args:
        a: A model, or its file or run folder.
        b: Another model of the same target, or another tool's predictions for `data`. Those are a
            file, a frame or an array of classes, probabilities or numbers. They are joined to the
            data on an id column that both have, or else by position. `a` and `b` may swap roles.
        data: Labelled rows that neither model was trained on, as `Model.evaluate` takes them.
        labels: The labels, if `data` does not hold them.
        options: How to read a file, such as `densefit.Config(delimiter=";")`.

    Returns:
        The comparison, whose `winner` is "a", "b" or None.
    """
    if not (is_model(a) and is_model(b)):
        return _with_predictions(a, b, data, labels, options)
    predictors = [_predictor_of(a), _predictor_of(b)]
    notes = Notes()
    data = fetched_once(data, options)

    @cache  # Models of the same columns share one reading, which a pipe needs.
    def read(template: Template) -> RawRows:
        raw = load_dataset(data, labels, options, template)
        notes.merge(raw.notes)
        return raw.held_out

    raw_rows = [read(predictor.schema.template) for predictor in predictors]
    comparison = Comparison.of(*_paired_evaluations(predictors, raw_rows, notes))
    notes.notify()
    return comparison


def is_model(given: object) -> bool:
    """Whether this is a model or its path. A path to nothing is left for `load` to refuse."""
    if not isinstance(given, str | os.PathLike):
        return isinstance(given, Model)
    path = Path(given)
    if not path.exists() or path.is_dir() or path.suffix == ".safetensors":
        return True
    if not path.is_file():
        return False  # A pipe can be read only once.
    with path.open("rb") as file:
        return file.read(9).endswith(_END_OF_MODEL_LENGTH)


def _predictor_of(model: object) -> Predictor:
    if isinstance(model, Model):
        return model.predictor
    assert isinstance(model, str | os.PathLike)
    return load(model).predictor


def _with_predictions(
    a: object, b: object, data: object, labels: object, options: ReadOptions
) -> Comparison:
    """Compare a model with another tool's predictions, whichever of the two comes first."""
    if not (is_model(a) or is_model(b)):
        raise DensefitError("one of the two must be a densefit model, its file or its run folder")
    model, predictions = (a, b) if is_model(a) else (b, a)
    predictor = _predictor_of(model)
    raw = load_dataset(data, labels, options, predictor.schema.template)
    notes = raw.notes
    id_name = predictor.schema.id_column or "id"
    table = paired_predictions(predictions, raw, id_name, notes)
    if have_other_orders(predictions, data):
        notes.warn(
            "The predictions and the data have the same index in different orders. Unless they "
            "share an id column, they are paired by position"
        )
    rows = predictor.labelled(raw.held_out, notes)
    own = predictor.evaluate(rows)
    other = evaluate_predictions(table[rows.index], predictor.task, own, notes)
    notes.notify()
    return Comparison.of(own, other) if model is a else Comparison.of(other, own)


def _paired_evaluations(
    predictors: list[Predictor], raw_rows: list[RawRows], notes: Notes
) -> tuple[Evaluation, Evaluation]:
    """Sample weights and groups that either model reads from the data apply to both."""
    a, b = predictors
    if a.task.kind != b.task.kind:
        raise DensefitError(f"one model is for {a.task.kind}, the other for {b.task.kind}")
    if len(raw_rows[0].labels) != len(raw_rows[1].labels):
        raise DensefitError("the two models read different rows from this data")
    weights = _common_weights(raw_rows)
    notes_a = Notes()
    notes_b = Notes()
    rows_a = a.labelled(replace(raw_rows[0], weights=weights), notes_a)
    rows_b = b.labelled(replace(raw_rows[1], weights=weights), notes_b)
    notes.warn(*_attributed(notes_a, "first", notes_b), *_attributed(notes_b, "second", notes_a))

    _, in_a, in_b = np.intersect1d(rows_a.index, rows_b.index, return_indices=True)
    rows_a = rows_a[in_a]
    rows_b = rows_b[in_b]
    is_known = a.task.is_known(rows_a.labels) & b.task.is_known(rows_b.labels)
    some = np.flatnonzero(is_known)[:_ROWS_TO_CHECK]
    captions_a = a.task.captions(rows_a.labels[some])
    captions_b = b.task.captions(rows_b.labels[some])
    if not len(some) or captions_a != captions_b:
        raise DensefitError("the two models predict different things, so they cannot be compared")

    groups = np.arange(len(rows_a))
    for given in raw_rows:
        if given.groups is not None:
            groups = merged_groups(groups, given.groups[rows_a.index])
    return a.evaluate(replace(rows_a, groups=groups)), b.evaluate(replace(rows_b, groups=groups))


def _common_weights(raw_rows: list[RawRows]) -> np.ndarray | None:
    weights = [given.weights for given in raw_rows if given.weights is not None]
    if not weights:
        return None
    if not np.array_equal(weights[0], weights[-1]):
        raise DensefitError("the two models take their sample weights from different columns")
    return weights[0]


def _attributed(own: Notes, which: str, others: Notes) -> list[str]:
    """One model's notes as text. Those that the other model lacks say which model they are for."""
    return [note.text if note in others else f"For the {which} model: {note.text}" for note in own]
