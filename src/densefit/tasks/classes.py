"""Classification: one class for each row."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace

from densefit.data.cells import Cells
from densefit.data.options import Dialect, Names
from densefit.data.spelling import as_text, is_missing
from densefit.net.losses import (
    CrossEntropy,
    Loss,
    OutputName,
    log_softmax,
    softplus,
)
from densefit.support.arrays import scans
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes
from densefit.tasks.classifier import (
    MOST_PROFILED,
    Classifier,
    Derivatives,
    calibration_smoothing,
)
from densefit.tasks.decisions import Decision, Tradeoff, predicted_classes
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.labels import (
    Label,
    check_classes,
    class_warnings,
    default_positive,
    distinct_classes,
    normalise_label,
    one_hot_indices,
)
from densefit.tasks.scored_rows import ScoredClasses
from densefit.tasks.task import NO_NOVELTY, AnswerOptions, Answers, EncodedLabels, Novelty, Task
from densefit.tasks.weighting import as_weights

ClassWeight = str | dict[str, float]  # "equal", "balanced", or a weight for each named class.

_UNLABELLED = -1  # The index of a row with no label.
_UNKNOWN = -2  # The index of a class that the model was not trained on.
# NumPy adds fewer numbers than this in the same order in any layout, so that the probabilities of
# a row do not depend on how many others are predicted with it.
_FEW_CLASSES = 8


class Classes(Classifier, frozen=True, tag="classes"):
    """The task of classification. Its encoded labels are indices into `values`."""

    kind = "classification"
    score_name = ScoredClasses.score_name
    values: tuple[Label, ...]  # The classes as the user gave them, in the order of the outputs.
    one_hot: bool = False
    output: OutputName = "softmax"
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
        values: tuple[Label, ...]
        is_one_hot = _has_several_columns(labels)
        if is_one_hot:
            counts = np.bincount(one_hot_indices(labels), minlength=labels.shape[1])
            values = names or tuple(range(labels.shape[1]))
        else:
            values, counts = distinct_classes(Cells.from_numpy(labels.reshape(-1)))
            if is_sorted:
                order = _sorting_order(values)
                values = tuple(values[index] for index in order)
                counts = counts[order]
        check_classes(values, counts)
        task = cls(values, is_one_hot, output)
        notes.warn(*class_warnings(task.names, counts))

        encoded = task.encode(labels, Dialect(), "the data", notes).values
        totals = np.bincount(encoded, weights, task.width)
        positive = default_positive(task.names, totals)
        return replace(task, positive=positive, headline=_headline_for(totals, positive))

    @property
    def description(self) -> str:
        return f"classification, in {self.width:,} classes"

    @property
    def target_count(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[str]:
        return [as_text(value) for value in self.values]

    @property
    def output_names(self) -> Sequence[str]:
        return self.names

    @property
    def positive_index(self) -> int:
        """The index of the positive class, which is the second unless one has been chosen."""
        return 1 if self.positive is None else self.positive

    @property
    def value_array(self) -> np.ndarray:
        """`values` as an array of their own type."""
        # NumPy's string type would drop a NUL at the end of a label.
        if isinstance(self.values[0], str) and "\0" in "".join(self.names):
            return np.array(self.values, object)
        return np.array(self.values)

    @property
    def public_order(self) -> list[int]:
        """The order of the classes in arrays that users get, such as from `predict_proba`.

        The network's outputs put the text "9" before "10", as people would. scikit-learn's tools
        assume that classes are sorted as Python sorts them, so arrays use that order. One-hot
        labels keep the order of their columns.
        """
        if self.one_hot:
            return list(range(self.width))
        return _sorting_order(self.values)

    # The labels.

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        """Convert labels to class indices.

        Rows of classes that the model does not know count as mistakes. If they are the majority,
        the data is probably the wrong data, and is refused.
        """
        if _has_several_columns(labels):
            is_own_form = self.one_hot and labels.shape[1] == self.width
            labels = one_hot_indices(labels)
            if is_own_form:
                labels = np.array(self.values)[labels]
        cells = Cells.from_numpy(labels.reshape(-1))
        by_value = self.indices_of(cells.texts)
        indices = by_value[cells.codes]
        is_labelled = indices != _UNLABELLED
        if unknown := np.count_nonzero(indices == _UNKNOWN):
            labelled = np.count_nonzero(is_labelled)
            texts = [text for text, index in zip(cells.texts, by_value) if index == _UNKNOWN]
            message = (
                f"{unknown:,} of {labelled:,} rows in {what} have labels that the model does not "
                f"know: {listing(sorted(texts))}. It knows {listing(self.names)}"
            )
            if unknown > labelled / 2:
                raise DensefitError(message)
            notes.warn(f"{message}. Those rows count as mistakes")
        return EncodedLabels(indices, is_labelled)

    def indices_of(self, texts: list[str]) -> np.ndarray:
        """Find each text's class, or a negative index if it names none.

        Matching as text makes a file's "7" equal an array's 7.
        """
        exact = {name: index for index, name in enumerate(self.names)}
        loose = {normalise_label(name): index for name, index in exact.items()}

        def index_of(text: str) -> int:
            if text in exact:
                return exact[text]
            if normalise_label(text) in loose:
                return loose[normalise_label(text)]
            return _UNLABELLED if is_missing(text) else _UNKNOWN

        return np.array([index_of(text) for text in texts], np.int64)

    def is_known(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def profile(self, labels: np.ndarray) -> np.ndarray:
        commonest = np.argsort(-np.bincount(labels, minlength=self.width), kind="stable")
        count = 1 if self.width == 2 else MOST_PROFILED
        return (labels[:, None] == commonest[:count]).astype(np.float32)

    def captions(self, labels: np.ndarray) -> list[str]:
        return np.array(self.names, object)[labels].tolist()

    # Training and calibration.

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        return custom or CrossEntropy(self.output, smoothing)

    def row_losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits = self._logits_by_class(outputs)
        logits /= self.temperature
        losses = -logits[..., labels, np.arange(len(labels))]
        return losses + np.log(np.exp(logits, out=logits).sum(axis=-2))

    def score(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        is_right = self.predicted_indices(outputs) == labels
        return float(np.average(is_right, weights=as_weights(weights, len(labels))))

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        is_known = self.is_known(labels)
        totals = np.bincount(labels[is_known], weights[is_known], self.width)
        # An absent class counts as half a row, or its loss would be infinite.
        totals = np.where(totals > 0, totals, weights.mean() / 2)
        return replace(self, constant=totals / totals.sum())

    def temperature_derivatives(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Derivatives:
        logits = self._logits_by_class(outputs.astype(np.float32, copy=False))
        smoothing = calibration_smoothing(weights)
        true_logits = logits[labels, np.arange(len(labels))]
        wanted = (1 - smoothing) * true_logits + smoothing * logits.mean(axis=0)

        def derivatives(inverse_temperature: float) -> tuple[float, float]:
            # They come from the mean and the variance of a row's logits under its probabilities.
            terms = np.exp(inverse_temperature * logits)
            totals = terms.sum(axis=0)
            terms *= logits
            means = terms.sum(axis=0) / totals
            terms *= logits
            variances = terms.sum(axis=0) / totals - means**2
            return float(weights @ (means - wanted)), float(weights @ variances)

        return derivatives

    def uncalibrated(self) -> Self:
        return replace(self, temperature=1.0, tradeoff=None, decision=None, decision_offsets=None)

    def compact(self) -> Self:
        if not self.tradeoff:
            return self
        return replace(self, tradeoff=self.tradeoff.thinned())

    # The answers.

    def classes(self) -> np.ndarray:
        return self.value_array[self.public_order]

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return self._calibrated_logs(outputs, self.public_order)

    def quantities(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(self._calibrated_logs(outputs))

    def predicted_indices(self, outputs: np.ndarray) -> np.ndarray:
        if self.decision:
            return predicted_classes(
                self._calibrated_logs(outputs), self.positive_index, self.decision
            )
        if self.decision_offsets is not None:
            return (self._calibrated_logs(outputs) + self.decision_offsets).argmax(axis=1)
        return outputs.argmax(axis=1)

    def is_predicted(self, outputs: np.ndarray) -> np.ndarray:
        return self.predicted_indices(outputs)[:, None] == np.arange(self.width)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        if self.one_hot:
            return self.is_predicted(outputs).astype(np.int64)
        return self.value_array[self.predicted_indices(outputs)]

    def answers(
        self, outputs: np.ndarray, options: AnswerOptions, novelty: Novelty = NO_NOVELTY
    ) -> Answers:
        labels = np.array(self.values, object)[self.predicted_indices(outputs)]
        return self._with_probabilities({"label": labels}, outputs)

    def evaluate(
        self,
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        exposures: np.ndarray | None = None,
        novelty: Novelty = NO_NOVELTY,
    ) -> Evaluation:
        order = self.public_order
        positions = np.argsort(order)
        labels = np.where(labels >= 0, positions[labels.clip(0)], labels)
        weights = as_weights(weights, len(labels))
        is_known = self.is_known(labels)
        classes = labels.clip(0)
        support = np.bincount(classes, weights * is_known, self.width)
        shares = support / support.sum() if self.constant is None else self.constant[order]
        logs = self.log_probabilities(outputs)
        positive = int(positions[self.positive_index])
        scored = ScoredClasses(
            names=[as_text(self.values[index]) for index in order],
            labels=labels,
            row_weights=weights,
            groups=groups,
            predictions=positions[self.predicted_indices(outputs)],
            row_losses=np.where(is_known, -logs[np.arange(len(labels)), classes], np.nan),
            guessing_losses=np.where(is_known, -np.log(shares + 1e-300)[classes], np.nan),
            headline_name=self.headline or _headline_for(support, positive),
            metric=self.metric,
            log_probabilities=logs,
            ranked_by=logs,
            guesses=np.full(len(labels), shares.argmax()),
            positive=positive,
            decision=self.decision,
            display_order=positions,
        )
        return Evaluation(scored)

    def _logits(self, outputs: np.ndarray) -> np.ndarray:
        """What a softmax turns into the probabilities. Sigmoids are scaled to add up to 1."""
        return -softplus(-outputs) if self.output == "sigmoid" else outputs

    def _logits_by_class(self, outputs: np.ndarray) -> np.ndarray:
        """A copy of the logits with the last two axes swapped, less each row's largest logit.

        NumPy sums over a few classes many times more quickly if they are not the last axis.
        """
        logits = self._logits(outputs).swapaxes(-1, -2).copy()
        logits -= logits.max(axis=-2, keepdims=True)  # So that exp cannot overflow.
        return logits

    def _calibrated_logs(self, outputs: np.ndarray, order: list[int] | None = None) -> np.ndarray:
        """The calibrated log probabilities, in the order of the outputs unless one is given."""
        logs = np.empty_like(outputs)
        for rows in scans(outputs):  # In chunks, since many classes make the temporaries large.
            chunk = outputs[rows]
            if order is not None:
                chunk = chunk.take(order, axis=1)
            # NumPy sums a few long columns much more quickly than many short rows.
            layout: Literal["F", "C"] = "F" if self.width < _FEW_CLASSES else "C"
            logits = np.divide(self._logits(chunk), self.temperature, order=layout)
            logs[rows] = log_softmax(logits)
        return logs


def class_weight_factors(
    task: Task,
    class_weight: ClassWeight,
    labels: np.ndarray,
    training: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Each row's class weight. `training` holds the labels and weights that set "balanced"."""
    if not isinstance(task, Classes):
        if class_weight != "equal":
            raise DensefitError(f"class_weight is for classification, not {task.kind}")
        return np.ones(len(labels))
    factors = np.ones(task.width)
    if class_weight == "balanced":
        training_labels, training_weights = training
        totals = np.bincount(training_labels, training_weights, task.width)
        factors = 1 / np.where(totals > 0, totals, np.inf)
    elif isinstance(class_weight, dict):
        indices = task.indices_of(list(class_weight))
        if (indices < 0).any():
            raise DensefitError(
                f"class_weight names {listing(list(class_weight))}, "
                f"but the classes are {listing(task.names)}"
            )
        factors[indices] = list(class_weight.values())
    return factors[labels]


def _headline_for(counts: np.ndarray, positive: int | None) -> str:
    """Choose a classifier's main metric. Accuracy is misleading under class imbalance."""
    shares = counts / counts.sum()
    if len(counts) > 2:
        has_rare_class = shares[counts > 0].min() * len(counts) < 1 / 3
        return "balanced_accuracy" if has_rare_class else "accuracy"
    if shares.min() >= 1 / 3:
        return "accuracy"
    return "average_precision" if shares[positive] < 0.1 else "roc_auc"


def _has_several_columns(labels: np.ndarray) -> bool:
    return labels[:1].size > 1


def _sorting_order(values: tuple[Label, ...]) -> list[int]:
    return sorted(range(len(values)), key=lambda index: values[index])
