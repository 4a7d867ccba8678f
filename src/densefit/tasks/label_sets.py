"""Multilabel classification: any number of labels for each row."""

import json
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from densefit.data.cells import Cells
from densefit.data.options import Dialect, Names
from densefit.data.spelling import is_missing
from densefit.net.activations import sigmoid
from densefit.net.losses import BinaryCrossEntropy, Loss, softplus
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes
from densefit.tasks.label_set_evaluation import LabelSetEvaluation
from densefit.tasks.labels import label_columns, mean_filled
from densefit.tasks.task import (
    MAX_TEMPERATURE,
    MOST_PROFILED,
    AnswerOptions,
    Answers,
    BaselineModel,
    EncodedLabels,
    Task,
    calibration_smoothing,
    fit_temperature,
)

_UNKNOWN = -1
_MOST_STRATA = 30
_LARGEST_LOGIT = 30.0  # Beyond this, a probability would round to exactly 1.


class LabelSets(Task, frozen=True, tag="label sets"):
    """The target of multilabel classification. Its encoded labels have a 0/1 column for each.

    A label is -1 where its cell is blank, and then counts neither as present nor as absent.
    """

    task = "multilabel"
    score_name = LabelSetEvaluation.score_name
    onnx_outputs = ("labels", "probabilities")
    names: Names
    separator: str | None = None  # Set if the labels came as lists in one column.
    temperature: float = 1.0

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        names: Names,
        separator: str | None,
        notes: Notes,
        weights: np.ndarray | None = None,
    ) -> Self:
        columns = label_columns(labels)
        separator = separator or (";" if len(columns) == 1 and columns[0].holds_lists else None)
        if separator and len(columns) > 1:
            raise DensefitError("label_separator splits the lists in one target, not in several")
        if separator:
            names = tuple(sorted({name for each in _lists(columns[0], separator) for name in each}))
        target = cls(names or tuple(map(str, range(len(columns)))), separator)
        limits.CLASSES.check(target.width, "the target")
        flags = target.encode(labels, Dialect(), "the data", notes).values
        flags = flags if weights is None else flags[weights > 0]
        is_constant = ~((flags == 0).any(axis=0) & (flags == 1).any(axis=0))
        if is_constant.all():
            raise DensefitError("every row has the same labels, so there is nothing to learn")
        if constant := [name for name, is_same in zip(target.names, is_constant) if is_same]:
            notes.warn(f"Labels that every row has, or none, kept: {listing(constant)}")
        return target

    @property
    def target_count(self) -> int:
        return len(self.names)

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def output_names(self) -> Sequence[str]:
        return self.names

    @property
    def description(self) -> str:
        return f"multilabel, with {self.width:,} labels"

    @property
    def identity(self) -> str:
        return f"label sets {self.names!r}"

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        columns = label_columns(labels)
        if self.separator and len(columns) == 1:
            # Among lists in brackets, [] has no labels, and a blank cell is not labelled.
            is_labelled = np.array([bool(text) for text in columns[0].texts])[columns[0].codes]
            is_labelled |= not columns[0].holds_lists
            return EncodedLabels(self._from_lists(columns[0], what, notes), is_labelled)
        if len(columns) != self.width:
            raise DensefitError(f"{what} has {len(columns)} labels for each row, not {self.width}")
        for name, cells in zip(self.names, columns):
            if (is_invalid := ~are_binary(cells)).any():
                found = cells.text_at(int(is_invalid.argmax()))
                raise DensefitError(
                    f"label {name!r} must be 0 or 1, or yes or no, but has {found!r}"
                )
        flags = np.column_stack([cells.numerals.values[cells.codes] for cells in columns])
        encoded = np.nan_to_num(flags, nan=_UNKNOWN).astype(np.int8)
        return EncodedLabels(encoded, ~np.isnan(flags).all(axis=1))

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Stratify by the rarest label that each row has."""
        labels = labels.clip(0)
        rarity = np.argsort(np.argsort(-labels.sum(axis=0), kind="stable")).astype(np.int16) + 1
        return np.minimum((labels * rarity).max(axis=1), _MOST_STRATA).astype(np.int64)

    def profile(self, labels: np.ndarray) -> np.ndarray:
        commonest = np.argsort(-(labels == 1).sum(axis=0), kind="stable")[:MOST_PROFILED]
        return mean_filled(self.for_training(labels[:, commonest]))

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels == _UNKNOWN, np.float32("nan"), labels)

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        return custom or BinaryCrossEntropy(smoothing)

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
        smoothed = labels + calibration_smoothing(weights, self.width) * (0.5 - labels)
        scores = np.where(labels == _UNKNOWN, 0, scores)  # A score of 0 adds nothing below.

        def gradient(inverse_temperature: float) -> float:
            return float(
                weights @ ((sigmoid(inverse_temperature * scores) - smoothed) * scores).sum(axis=1)
            )

        return msgspec.structs.replace(self, temperature=fit_temperature(gradient, max_temperature))

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        totals = np.array([weights @ (labels == 1), weights @ (labels == 0)], np.float64)
        # An outcome that never occurs counts as half a row, or its loss would be infinite.
        present, absent = np.where(totals > 0, totals, weights.mean() / 2)
        return msgspec.structs.replace(self, constant=present / (present + absent))

    def evaluate(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> LabelSetEvaluation:
        return LabelSetEvaluation(
            scores / self.temperature,
            labels == 1,
            labels != _UNKNOWN,
            weights,
            self.names,
            groups,
            self.constant,
        )

    def baseline_scores(self, baseline: BaselineModel, labels: np.ndarray) -> np.ndarray:
        logs = np.log([baseline.probabilities(flags, 2) for flags in labels.T])
        return (logs[..., 1] - logs[..., 0]).T

    def classes(self) -> np.ndarray:
        return np.array(self.names)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return -softplus(-(scores / self.temperature).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT))

    def chosen_outputs(self, scores: np.ndarray) -> np.ndarray:
        return self.predict(scores) == 1

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return (scores > 0).astype(np.int64)

    def answers(self, scores: np.ndarray, options: AnswerOptions) -> Answers:
        labels = np.array(self.captions(self.predict(scores)), object)
        return self._with_probabilities({"labels": labels}, scores)

    def onnx_tail(self, graph: Graph, scores: Value) -> dict[str, str]:
        graph.output("labels", scores.op("Greater", 0).astype(np.int64), np.int64, self.width)
        probabilities = (scores / self.temperature).op("Sigmoid")
        graph.output("probabilities", probabilities, np.float32, self.width)
        return {"classes": json.dumps(self.names)}

    def observed(self, labels: np.ndarray, output: int) -> np.ndarray:
        return np.where(labels[:, output] == _UNKNOWN, np.nan, labels[:, output])

    def captions(self, labels: np.ndarray) -> list[str]:
        names = np.array(self.names, object)
        return [(self.separator or ";").join(names[row == 1]) for row in labels]

    def _from_lists(self, cells: Cells, what: str, notes: Notes) -> np.ndarray:
        indices, lists = (
            {name: n for n, name in enumerate(self.names)},
            _lists(cells, self.separator),
        )
        if unknown_names := sorted({name for each in lists for name in each} - set(indices)):
            notes.warn(
                f"Left out labels in {what} that the model does not know: {listing(unknown_names)}"
            )
        flags = np.zeros((len(lists), self.width), np.int8)
        for row, names in zip(flags, lists):
            row[[indices[name] for name in names if name in indices]] = 1
        return flags[cells.codes]


def are_binary(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it is 0, 1, yes, no or missing."""
    numbers = cells.numerals.values
    return np.isin(numbers, (0, 1)) | (np.isnan(numbers) & ~cells.numerals.unreadable)


def _lists(cells: Cells, separator: str | None) -> list[list[str]]:
    """Split each distinct cell into its labels. A blank cell has none."""
    split = (
        items
        if items is not None
        else []
        if is_missing(text) and text.lower() != "none"
        else text.split(separator)
        for text, items in zip(cells.texts, cells.lists)
    )
    return [[name.strip() for name in names if name.strip()] for names in split]
