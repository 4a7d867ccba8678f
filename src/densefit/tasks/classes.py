"""Classification: one class for each row."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec.structs import replace

from densefit.data.cells import Cells
from densefit.data.options import Dialect, Names
from densefit.data.spelling import as_text, is_missing
from densefit.net.losses import CrossEntropy, Loss, OutputName, log_probabilities, log_softmax
from densefit.support.arrays import scans
from densefit.support.errors import DensefitError, listing
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes
from densefit.tasks.class_evaluation import ClassEvaluation, headline_for
from densefit.tasks.decisions import Decision, ThresholdCriterion, Tradeoff
from densefit.tasks.flagging import DecisionRule
from densefit.tasks.labels import (
    Label,
    check_classes,
    default_positive,
    distinct_classes,
    normalise_label,
    one_hot_indices,
)
from densefit.tasks.task import (
    MAX_TEMPERATURE,
    MOST_PROFILED,
    AnswerOptions,
    Answers,
    BaselineModel,
    ClassWeight,
    EncodedLabels,
    Task,
    calibration_smoothing,
    fit_temperature,
)
from densefit.tasks.two_class_evaluation import TwoClassEvaluation

# The codes for a row with no label, and for a class that the model was not trained on.
_UNLABELLED, _UNKNOWN = -1, -2


class Classes(Task, frozen=True, tag="classes"):
    """The target of classification. Its encoded labels are indices into `values`."""

    task = "classification"
    score_name = ClassEvaluation.score_name
    onnx_outputs = ("label", "probabilities")
    values: tuple[Label, ...]  # The classes as the user gave them, in the order of the outputs.
    one_hot: bool = False
    output: OutputName = "softmax"
    temperature: float = 1.0
    positive: int | None = None  # The index of the positive class.
    headline: str | None = None  # The name of the metric that reports lead with.
    tradeoff: Tradeoff | None = None
    decision: Decision | None = None

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        names: Names,
        output: OutputName,
        is_sorted: bool,
        notes: Notes,
        weights: np.ndarray | None = None,
    ) -> Self:
        if labels[:1].size > 1:
            counts = np.bincount(one_hot_indices(labels), minlength=labels.shape[1])
            classes = cls(names or tuple(range(labels.shape[1])), True, output)
        else:
            values, counts = distinct_classes(Cells.from_numpy(labels.reshape(-1)))
            order = sorted(range(len(values)), key=values.__getitem__ if is_sorted else None)
            classes, counts = cls(tuple(values[n] for n in order), False, output), counts[order]
        check_classes(classes.values, counts)
        notes.warn(*classes._label_warnings(counts))
        encoded = classes.encode(labels, Dialect(), "the data", notes).values
        totals = np.bincount(encoded, weights, classes.width)
        positive = default_positive(classes.names, totals)
        return replace(classes, positive=positive, headline=headline_for(totals, positive))

    @property
    def names(self) -> list[str]:
        return [as_text(value) for value in self.values]

    @property
    def width(self) -> int:
        return len(self.values)

    @property
    def output_names(self) -> Sequence[str]:
        return self.names

    @property
    def description(self) -> str:
        return f"classification, in {self.width:,} classes"

    @property
    def identity(self) -> str:
        return f"Classes(values={self.values!r}, one_hot={self.one_hot!r})"

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        """Convert labels to class indices.

        Rows of classes that the model does not know count as mistakes. If they are the majority,
        the data is probably the wrong data, and is refused.
        """
        if labels[:1].size > 1:
            positions = one_hot_indices(labels)
            labels = (
                np.array(self.values)[positions]
                if self.one_hot and labels.shape[1] == self.width
                else positions
            )
        cells = Cells.from_numpy(labels.reshape(-1))
        by_value = self._indices_of(cells.texts)
        indices = by_value[cells.codes]
        unknown, labelled = (indices == _UNKNOWN).sum(), (indices != _UNLABELLED).sum()
        if unknown:
            unknown_names = sorted(text for text, n in zip(cells.texts, by_value) if n == _UNKNOWN)
            message = (
                f"{unknown:,} of {labelled:,} rows in {what} have labels that the model does not "
                f"know: {listing(unknown_names)}. It knows {listing(self.names)}"
            )
            if unknown > labelled / 2:
                raise DensefitError(message)
            notes.warn(f"{message}. Those rows count as mistakes")
        return EncodedLabels(indices, indices != _UNLABELLED)

    def is_known(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def profile(self, labels: np.ndarray) -> np.ndarray:
        commonest = np.argsort(-np.bincount(labels, minlength=self.width), kind="stable")
        kept = commonest[: 1 if self.width == 2 else MOST_PROFILED]
        return (labels[:, None] == kept).astype(np.float32)

    def row_factors(
        self, class_weight: ClassWeight, labels: np.ndarray, training: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        factors = np.ones(self.width)
        if class_weight == "balanced":
            totals = np.bincount(*training, self.width)
            factors = 1 / np.where(totals > 0, totals, np.inf)
        elif isinstance(class_weight, dict):
            if ((indices := self._indices_of(list(class_weight))) < 0).any():
                raise DensefitError(
                    f"class_weight names {listing(list(class_weight))}, "
                    f"but the classes are {listing(self.names)}"
                )
            factors[indices] = list(class_weight.values())
        return factors[labels]

    def output_directions(self) -> np.ndarray:
        if self.width != 2:
            raise DensefitError(
                "increasing and decreasing need a number to predict, or two classes"
            )
        return np.where(np.arange(2) == self._positive_index, 1.0, -1.0)

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        return custom or CrossEntropy(self.output, smoothing)

    @property
    def score_scale(self) -> float:
        return self.temperature

    def temperature_scaled(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        *,
        max_temperature: float = MAX_TEMPERATURE,
    ) -> Self:
        logs, smoothing = log_probabilities(scores, self.output), calibration_smoothing(weights)
        wanted = (1 - smoothing) * logs[np.arange(len(labels)), labels] + smoothing * logs.mean(
            axis=1
        )

        def gradient(inverse_temperature: float) -> float:
            expected = np.einsum("rc,rc->r", np.exp(log_softmax(inverse_temperature * logs)), logs)
            return float(weights @ (expected - wanted))

        return replace(self, temperature=fit_temperature(gradient, max_temperature))

    def calibrated(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        adjusts: bool,
        from_folds: bool = False,
    ) -> Self:
        target = self.temperature_scaled(scores, labels, weights) if adjusts else self
        if (positive := self.positive) is None:
            return target
        probabilities = np.exp(target._output_log_probabilities(scores)[:, positive])
        return replace(
            target, tradeoff=Tradeoff.of(positive, probabilities, labels == positive, weights)
        )

    def uncalibrated(self) -> Self:
        return replace(self, temperature=1.0, tradeoff=None, decision=None)

    def decided(self, positive: str | None, criterion: str | None) -> Self:
        index = self._positive_index if positive is None else int(self._indices_of([positive])[0])
        if index < 0:
            raise DensefitError(
                f"positive is {positive!r}, but the classes are {listing(self.names)}"
            )
        target = self
        if positive is not None and index != self.positive:
            reversed_tradeoff = self.tradeoff.for_other_class() if self.tradeoff else None
            headline = "roc_auc" if self.headline == "average_precision" else self.headline
            tradeoff = reversed_tradeoff if self.width == 2 else None
            target = replace(
                self, positive=index, headline=headline, tradeoff=tradeoff, decision=None
            )
            criterion = criterion or (self.decision.criterion if self.decision else None)
        if not criterion:
            return target
        if target.positive is None and self.width > 2:
            raise DensefitError(f"decide needs --positive, one of {listing(self.names)}")
        if (wanted := ThresholdCriterion.parse(criterion)).kind == "threshold":
            return replace(target, decision=Decision(criterion, wanted.value))
        if not target.tradeoff:
            raise DensefitError(
                f"this model keeps no held-out scores for {self.names[index]!r}; give "
                "threshold=P, or train with validation rows and this --positive"
            )
        threshold = target.tradeoff.threshold_for(wanted, self.names[index])
        return replace(target, decision=Decision(criterion, threshold))

    def with_criterion_of(self, model: Self) -> Self:
        """Take `model`'s positive class and threshold criterion.

        The threshold itself is chosen on this target's own held-out rows. If they cannot meet the
        criterion, the nearest threshold is used rather than raising an error.
        """
        target = self if model.positive is None else self.decided(model.names[model.positive], None)
        if not model.decision:
            return target
        if (criterion := ThresholdCriterion.parse(model.decision.criterion)).kind == "threshold":
            return replace(target, decision=model.decision)
        if not (target.tradeoff and target.tradeoff.has_both_classes):
            return target
        threshold = target.tradeoff.nearest_threshold(criterion)
        return replace(target, decision=replace(model.decision, threshold=threshold))

    @property
    def decision_rule(self) -> DecisionRule | None:
        return DecisionRule.of(self.names[self._positive_index], self.decision, self.width)

    def count_flagged(self, answers: Answers) -> int:
        return answers.columns["label"].tolist().count(self.values[self._positive_index])

    def facts(self) -> dict[str, object]:
        return {
            "positive": None if self.positive is None else self.values[self.positive],
            "decide": self.decision and self.decision.criterion,
            "threshold": self.decision and self.decision.threshold,
        }

    @property
    def baseline_outputs(self) -> int:
        return self.width if self.width > 2 else 1

    def baseline_scores(self, baseline: BaselineModel, labels: np.ndarray) -> np.ndarray:
        probabilities = baseline.probabilities(labels, self.width)
        return np.log(
            probabilities if self.output == "softmax" else probabilities / (1 - probabilities)
        )

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        is_known = self.is_known(labels)
        totals = np.bincount(labels[is_known], weights[is_known], self.width)
        # An absent class counts as half a row, or its loss would be infinite.
        totals = np.where(totals > 0, totals, weights.mean() / 2)
        return replace(self, constant=totals / totals.sum())

    def evaluate(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> ClassEvaluation:
        kind = TwoClassEvaluation if self.width == 2 else ClassEvaluation
        order = self._sorted_outputs
        positions = np.argsort(order)
        return kind(
            self.log_probabilities(scores),
            np.where(labels >= 0, positions[labels.clip(0)], labels),
            weights,
            [as_text(self.values[output]) for output in order],
            int(positions[self._positive_index]),
            self.decision,
            self.headline,
            groups,
            positions.tolist(),
            None if self.constant is None else self.constant[order],
        )

    def classes(self) -> np.ndarray:
        """The classes, in the order of the columns of `log_probabilities`."""
        return self._labels[self._sorted_outputs]

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self._output_log_probabilities(scores, self._sorted_outputs)

    @property
    def main_outputs(self) -> list[int]:
        return [self._positive_index] if self.width == 2 else super().main_outputs

    def quantities(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(self._output_log_probabilities(scores))

    def quantity_title(self, output: int, column: str) -> str:
        return (
            f"rate of {column} = {self.names[output]}"
            if column
            else super().quantity_title(output, column)
        )

    def observed(self, labels: np.ndarray, output: int) -> np.ndarray:
        return (labels == output).astype(np.float64)

    def leading_outputs(self, scores: np.ndarray) -> np.ndarray:
        return (
            np.full(len(scores), self._positive_index)
            if self.width == 2
            else self._predicted_indices(scores)
        )

    def chosen_outputs(self, scores: np.ndarray) -> np.ndarray:
        return self._predicted_indices(scores)[:, None] == np.arange(self.width)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        indices = self._predicted_indices(scores)
        if self.one_hot:
            return (indices[:, None] == np.arange(self.width)).astype(np.int64)
        return self._labels[indices]

    def answers(self, scores: np.ndarray, options: AnswerOptions) -> Answers:
        labels = np.array(self.values, object)[self._predicted_indices(scores)]
        return self._with_probabilities({"label": labels}, scores)

    def compact(self) -> Self:
        return replace(self, tradeoff=self.tradeoff and self.tradeoff.thinned())

    def onnx_tail(self, graph: Graph, scores: Value) -> dict[str, str]:
        logits = scores if self.output == "softmax" else (scores * -1).op("Softplus") * -1
        names = self._labels
        names = names.astype(object) if names.dtype.kind == "U" else names
        probabilities, metadata = (logits / self.temperature).op("Softmax", axis=1), {}
        if self.decision:
            # To apply the threshold, the positive class's score becomes plus or minus infinity, so
            # that ArgMax either must or cannot pick it.
            positive = probabilities.take([self._positive_index], 1)
            forced = positive.op("Less", self.decision.threshold).op("Where", -np.inf, np.inf)
            scores = graph.node(
                "Where", np.arange(self.width) == self._positive_index, forced, scores
            )
            metadata = {name: json.dumps(fact) for name, fact in self.facts().items()}
        label = graph.node("Gather", names, scores.op("ArgMax", axis=1, keepdims=0))
        graph.output("label", label, names.dtype)
        order = self._sorted_outputs
        graph.output("probabilities", probabilities.take(order, 1), np.float32, self.width)
        return metadata | {"classes": json.dumps([self.values[output] for output in order])}

    def captions(self, labels: np.ndarray) -> list[str]:
        return np.array(self.names, object)[labels].tolist()

    @property
    def _positive_index(self) -> int:
        return 1 if self.positive is None else self.positive

    @property
    def _labels(self) -> np.ndarray:
        is_text = isinstance(self.values[0], str)
        # NumPy's string type would drop a NUL at the end of a label.
        return np.array(self.values, object if is_text and "\0" in "".join(self.names) else None)

    @property
    def _sorted_outputs(self) -> list[int]:
        """The order of the classes in arrays that users get, such as from `predict_proba`.

        The network's outputs put the text "9" before "10", as people would. scikit-learn's tools
        assume that classes are sorted as Python sorts them, so arrays use that order. One-hot
        labels keep the order of their columns.
        """
        outputs = range(self.width)
        return list(outputs) if self.one_hot else sorted(outputs, key=self.values.__getitem__)

    def _output_log_probabilities(
        self, scores: np.ndarray, outputs: list[int] | None = None
    ) -> np.ndarray:
        """The calibrated log probabilities, in the order of the outputs unless one is given."""
        logs = np.empty_like(scores)
        for rows in scans(scores):  # In chunks, since many classes make the temporaries large.
            some = scores[rows] if outputs is None else scores[rows].take(outputs, axis=1)
            logs[rows] = log_softmax(log_probabilities(some, self.output) / self.temperature)
        return logs

    def _predicted_indices(self, scores: np.ndarray) -> np.ndarray:
        if self.decision:
            return self.decision.apply(self._output_log_probabilities(scores), self._positive_index)
        return scores.argmax(axis=1)

    def _indices_of(self, texts: list[str]) -> np.ndarray:
        """Find each text's class. Matching as text makes a file's "7" equal an array's 7."""
        exact = {name: index for index, name in enumerate(self.names)}
        loose = {normalise_label(name): index for name, index in exact.items()}
        return np.array(
            [
                exact.get(
                    text,
                    loose.get(normalise_label(text), _UNLABELLED if is_missing(text) else _UNKNOWN),
                )
                for text in texts
            ],
            np.int64,
        )

    def _label_warnings(self, counts: np.ndarray) -> list[str]:
        """Notices of classes that are rare, look like typing errors or may mean "no label"."""
        spellings = defaultdict(list)
        for name in self.names:
            spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
        alike = [name for names in spellings.values() if len(names) > 1 for name in names]
        rare = [f"{name!r} ({count})" for name, count in zip(self.names, counts) if count <= 5]
        markers = [name for name in self.names if is_missing(name)]
        separators = [mark for mark in ";,| " if _are_combinations(self.names, mark)]
        return (
            [
                f"The classes look like lists of labels; --label-separator {mark!r} splits them"
                for mark in separators[:1]
            ]
            + [f"Classes with few rows, kept: {', '.join(rare[:30])}"] * bool(rare)
            + [f"Classes that look alike, kept apart: {listing(alike)}"] * bool(alike)
            + [f"Kept as a class, though it may mean 'no label': {listing(markers)}"]
            * bool(markers)
        )


def _are_combinations(names: list[str], separator: str) -> bool:
    """Whether most classes are made of fewer labels, most of which are also classes alone."""
    labels = {label.strip() for name in names for label in name.split(separator)}
    return len(labels) < len(names) * 0.7 and len(labels & set(names)) > len(labels) / 2
