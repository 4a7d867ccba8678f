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
from densefit.targets.calibration import doubt, fit_temperature
from densefit.targets.class_evaluation import ClassEvaluation, headline_for
from densefit.targets.class_names import (
    Label,
    distinct,
    loosely,
    one_hot_places,
    refuse_unless_classes,
    usual_positive,
)
from densefit.targets.decisions import Decision, Demand, Tradeoff
from densefit.targets.target import Answers, Asked, ClassWeight, EncodedLabels, Peer, Target
from densefit.targets.two_class_evaluation import TwoClassEvaluation

_UNLABELLED, _UNKNOWN = -1, -2
_MOST_PROFILED = 8


class Classes(Target, frozen=True, tag="classes"):
    task = "classification"
    score_name = ClassEvaluation.score_name
    onnx_outputs = ("label", "probabilities")
    values: tuple[Label, ...]  # As the user gave them.
    one_hot: bool = False
    output: OutputName = "softmax"
    temperature: float = 1.0
    positive: int | None = None  # The class that is looked for.
    headline: str | None = None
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
            counts = np.bincount(one_hot_places(labels), minlength=labels.shape[1])
            classes = cls(names or tuple(range(labels.shape[1])), True, output)
        else:
            values, counts = distinct(Cells.from_numpy(labels.reshape(-1)))
            order = sorted(range(len(values)), key=values.__getitem__ if is_sorted else None)
            classes, counts = cls(tuple(values[n] for n in order), False, output), counts[order]
        refuse_unless_classes(classes.values, counts)
        notes.warn(*classes._doubts(counts))
        encoded_labels = classes.encode(labels, Dialect(), "the data", notes).values
        totals = np.bincount(encoded_labels, weights, classes.width)
        positive = usual_positive(classes.names, totals)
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
        """A few labels that the model does not know count as mistakes; more are refused."""
        if labels[:1].size > 1:
            places = one_hot_places(labels)
            labels = (
                np.array(self.values)[places]
                if self.one_hot and labels.shape[1] == self.width
                else places
            )
        cells = Cells.from_numpy(labels.reshape(-1))
        by_value = self._numbers(cells.texts)
        numbers = by_value[cells.codes]
        unknown, labelled = (numbers == _UNKNOWN).sum(), (numbers != _UNLABELLED).sum()
        if unknown:
            strangers = sorted(text for text, n in zip(cells.texts, by_value) if n == _UNKNOWN)
            message = (
                f"{unknown:,} of {labelled:,} rows in {what} have labels that the model does not "
                f"know: {listing(strangers)}. It knows {listing(self.names)}"
            )
            if unknown > labelled / 2:
                raise DensefitError(message)
            notes.warn(f"{message}. Those rows count as mistakes")
        return EncodedLabels(numbers, numbers != _UNLABELLED)

    def is_known(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def profile(self, labels: np.ndarray) -> np.ndarray:
        commonest = np.argsort(-np.bincount(labels, minlength=self.width), kind="stable")
        kept = commonest[: 1 if self.width == 2 else _MOST_PROFILED]
        return (labels[:, None] == kept).astype(np.float32)

    def row_factors(
        self, class_weight: ClassWeight, labels: np.ndarray, training: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        factors = np.ones(self.width)
        if class_weight == "balanced":
            totals = np.bincount(*training, self.width)
            factors = 1 / np.where(totals > 0, totals, np.inf)
        elif isinstance(class_weight, dict):
            if ((numbers := self._numbers(list(class_weight))) < 0).any():
                raise DensefitError(
                    f"class_weight names {listing(list(class_weight))}, "
                    f"but the classes are {listing(self.names)}"
                )
            factors[numbers] = list(class_weight.values())
        return factors[labels]

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def loss(self, smoothing: float, own: Loss | None) -> Loss:
        return own or CrossEntropy(self.output, smoothing)

    def tempered(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Self:
        logs, unsure = log_probabilities(scores, self.output), doubt(weights)
        wanted = (1 - unsure) * logs[np.arange(len(labels)), labels] + unsure * logs.mean(axis=1)

        def slope(sharpness: float) -> float:
            expected = np.einsum("rc,rc->r", np.exp(log_softmax(sharpness * logs)), logs)
            return float(weights @ (expected - wanted))

        return replace(self, temperature=fit_temperature(slope))

    def calibrated(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, adjusts: bool
    ) -> Self:
        target = self.tempered(scores, labels, weights) if adjusts else self
        if (positive := self.positive) is None:
            return target
        chances = np.exp(target._by_output(scores)[:, positive])
        return replace(target, tradeoff=Tradeoff.of(positive, chances, labels == positive, weights))

    def decided(self, positive: str | None, demand: str | None) -> Self:
        place = self._looked_for if positive is None else int(self._numbers([positive])[0])
        if place < 0:
            raise DensefitError(
                f"positive is {positive!r}, but the classes are {listing(self.names)}"
            )
        target = self
        if positive is not None and place != self.positive:
            mirrored = self.tradeoff.for_the_other_of_two() if self.tradeoff else None
            headline = "roc_auc" if self.headline == "average_precision" else self.headline
            tradeoff = mirrored if self.width == 2 else None
            target = replace(
                self, positive=place, headline=headline, tradeoff=tradeoff, decision=None
            )
            demand = demand or (self.decision.demand if self.decision else None)
        if not demand:
            return target
        if target.positive is None and self.width > 2:
            raise DensefitError(f"decide needs --positive, one of {listing(self.names)}")
        if (wanted := Demand.parse(demand)).kind == "threshold":
            return replace(target, decision=Decision(demand, wanted.value))
        if not target.tradeoff:
            raise DensefitError(
                f"this model keeps no held-out scores for {self.names[place]!r}; give "
                "threshold=P, or train with validation rows and this --positive"
            )
        threshold = target.tradeoff.threshold_for(wanted, self.names[place])
        return replace(target, decision=Decision(demand, threshold))

    def decided_like(self, model: Self) -> Self:
        """With the model's demand, met as nearly as this target's own held-out rows allow."""
        target = self if model.positive is None else self.decided(model.names[model.positive], None)
        if not model.decision:
            return target
        if (demand := Demand.parse(model.decision.demand)).kind == "threshold":
            return replace(target, decision=model.decision)
        if not (target.tradeoff and target.tradeoff.has_both):
            return target
        threshold = target.tradeoff.nearest_threshold(demand)
        return replace(target, decision=replace(model.decision, threshold=threshold))

    def facts(self) -> dict[str, object]:
        return {
            "positive": None if self.positive is None else self.values[self.positive],
            "decide": self.decision and self.decision.demand,
            "threshold": self.decision and self.decision.threshold,
        }

    @property
    def peer_fits(self) -> int:
        return self.width if self.width > 2 else 1

    def peer_scores(self, peer: Peer, labels: np.ndarray) -> np.ndarray:
        chances = peer.probabilities(labels, self.width)
        return np.log(chances if self.output == "softmax" else chances / (1 - chances))

    def evaluate(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> ClassEvaluation:
        kind = TwoClassEvaluation if self.width == 2 else ClassEvaluation
        order = self._sorted_outputs
        places = np.argsort(order)
        return kind(
            self.log_probabilities(scores),
            np.where(labels >= 0, places[labels.clip(0)], labels),
            weights,
            [as_text(self.values[output]) for output in order],
            int(places[self._looked_for]),
            self.decision,
            self.headline,
            groups,
            places.tolist(),
        )

    def classes(self) -> np.ndarray:
        """In the order of the columns of `log_probabilities`."""
        return self._labels[self._sorted_outputs]

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self._by_output(scores, self._sorted_outputs)

    def quantities(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(self._by_output(scores))

    def leading_outputs(self, scores: np.ndarray) -> np.ndarray:
        return np.full(len(scores), self._looked_for) if self.width == 2 else self._chosen(scores)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        numbers = self._chosen(scores)
        if self.one_hot:
            return (numbers[:, None] == np.arange(self.width)).astype(np.int64)
        return self._labels[numbers]

    def answers(self, scores: np.ndarray, asked: Asked) -> Answers:
        headers = {name: f"p_{name}" for name in self.names}
        probabilities = dict(zip(headers.values(), self.quantities(scores).T))
        labels = np.array(self.values, object)[self._chosen(scores)]
        return Answers({"label": labels} | probabilities, {"probabilities": headers})

    def onnx_tail(self, graph: Graph, scores: Value) -> dict[str, str]:
        logits = scores if self.output == "softmax" else (scores * -1).op("Softplus") * -1
        names = self._labels
        names = names.astype(object) if names.dtype.kind == "U" else names
        probabilities, metadata = (logits / self.temperature).op("Softmax", axis=1), {}
        if self.decision:
            # The positive class's score is put above or below all the others.
            chances = probabilities.take([self._looked_for], 1)
            forced = chances.op("Less", self.decision.threshold).op("Where", -np.inf, np.inf)
            scores = graph.node("Where", np.arange(self.width) == self._looked_for, forced, scores)
            metadata = {name: json.dumps(fact) for name, fact in self.facts().items()}
        label = graph.node("Gather", names, scores.op("ArgMax", axis=1, keepdims=0))
        graph.output("label", label, names.dtype)
        order = self._sorted_outputs
        graph.output("probabilities", probabilities.take(order, 1), np.float32, self.width)
        return metadata | {"classes": json.dumps([self.values[output] for output in order])}

    def captions(self, labels: np.ndarray) -> list[str]:
        return np.array(self.names, object)[labels].tolist()

    @property
    def _looked_for(self) -> int:
        return 1 if self.positive is None else self.positive

    @property
    def _labels(self) -> np.ndarray:
        is_text = isinstance(self.values[0], str)
        # NumPy's own strings drop a final NUL.
        return np.array(self.values, object if is_text and "\0" in "".join(self.names) else None)

    @property
    def _sorted_outputs(self) -> list[int]:
        """The outputs in the order of the arrays that users get, where columns have no names.

        Outputs put the text "9" before "10", as people do. scikit-learn's tools take it for granted
        that classes are sorted as Python sorts them. One-hot columns keep their own order.
        """
        outputs = range(self.width)
        return list(outputs) if self.one_hot else sorted(outputs, key=self.values.__getitem__)

    def _by_output(self, scores: np.ndarray, outputs: list[int] | None = None) -> np.ndarray:
        """The log probabilities, in the order of the outputs or in the given one."""
        logs = np.empty_like(scores)
        for rows in scans(scores):  # With many classes, whole copies would fill the memory.
            some = scores[rows] if outputs is None else scores[rows].take(outputs, axis=1)
            logs[rows] = log_softmax(log_probabilities(some, self.output) / self.temperature)
        return logs

    def _chosen(self, scores: np.ndarray) -> np.ndarray:
        if self.decision:
            return self.decision.apply(self._by_output(scores), self._looked_for)
        return scores.argmax(axis=1)

    def _numbers(self, texts: list[str]) -> np.ndarray:
        """Labels match by spelling, so a file's "7" is an array's 7."""
        exact = {name: number for number, name in enumerate(self.names)}
        loose = {loosely(name): number for name, number in exact.items()}
        return np.array(
            [
                exact.get(
                    text, loose.get(loosely(text), _UNLABELLED if is_missing(text) else _UNKNOWN)
                )
                for text in texts
            ],
            np.int64,
        )

    def _doubts(self, counts: np.ndarray) -> list[str]:
        spellings = defaultdict(list)
        for name in self.names:
            spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
        alike = [name for names in spellings.values() if len(names) > 1 for name in names]
        rare = [f"{name!r} ({count})" for name, count in zip(self.names, counts) if count <= 5]
        marks = [name for name in self.names if is_missing(name)]
        return (
            [f"Classes with few rows, kept: {', '.join(rare[:30])}"] * bool(rare)
            + [f"Classes that look alike, kept apart: {listing(alike)}"] * bool(alike)
            + [f"Kept as a class, though it may mean 'no label': {listing(marks)}"] * bool(marks)
        )
