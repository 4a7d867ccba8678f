"""Multilabel classification: any number of labels for each row."""

from collections.abc import Sequence
from itertools import chain
from typing import Self

import numpy as np
from msgspec.structs import replace

from densefit.data.cells import Cells
from densefit.data.options import Dialect, Names
from densefit.data.spelling import is_missing
from densefit.net.activations import sigmoid
from densefit.net.losses import BinaryCrossEntropy, Loss, softplus
from densefit.support import limits
from densefit.support.errors import DensefitError, listing
from densefit.support.notices import Notes
from densefit.tasks.classifier import MOST_PROFILED, Classifier, Derivatives, calibration_smoothing
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.labels import as_number_matrix, label_columns, mean_filled
from densefit.tasks.ranking import Ranking
from densefit.tasks.scored_rows import ScoredLabels
from densefit.tasks.task import NO_NOVELTY, AnswerOptions, Answers, EncodedLabels, Novelty
from densefit.tasks.weighting import as_weights, mean_over_known

BLANK = -1  # The flag for a blank cell, which counts neither as present nor as absent.

_MOST_STRATA = 30
_LARGEST_LOGIT = 30.0  # Beyond this, a probability would round to exactly 1.


class LabelSets(Classifier, frozen=True, tag="label sets"):
    """The task of multilabel classification. Each label is a column of 0, 1 or `BLANK`."""

    kind = "multilabel"
    score_name = ScoredLabels.score_name
    names: Names
    separator: str | None = None  # Set if the labels came as lists in one column.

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
        if separator and len(columns) > 1:
            raise DensefitError("label_separator splits the lists in one target, not in several")
        if not separator:
            separator = ";" if len(columns) == 1 and columns[0].holds_lists else None
        if separator:
            names = tuple(sorted(set(chain.from_iterable(_lists(columns[0], separator)))))
        if not names:
            names = tuple(str(place) for place in range(len(columns)))
        task = cls(names, separator)
        limits.CLASSES.check(task.width, "the target")

        flags = task.encode(labels, Dialect(), "the data", notes).values
        if weights is not None:
            flags = flags[weights > 0]
        varies = (flags == 0).any(axis=0) & (flags == 1).any(axis=0)
        if not varies.any():
            raise DensefitError("every row has the same labels, so there is nothing to learn")
        if constant := [names[place] for place in np.flatnonzero(~varies)]:
            notes.warn(f"Labels that every row has, or none, kept: {listing(constant)}")
        return task

    @property
    def description(self) -> str:
        return f"multilabel, with {self.width:,} labels"

    @property
    def target_count(self) -> int:
        return len(self.names)

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def output_names(self) -> Sequence[str]:
        return self.names

    # The labels.

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        columns = label_columns(labels)
        if self.separator and len(columns) == 1:
            return self._encode_lists(columns[0], what, notes)
        if len(columns) != self.width:
            raise DensefitError(f"{what} has {len(columns)} labels for each row, not {self.width}")
        for name, cells in zip(self.names, columns):
            is_invalid = ~are_binary(cells)
            if is_invalid.any():
                found = cells.text_at(int(is_invalid.argmax()))
                raise DensefitError(
                    f"label {name!r} must be 0 or 1, or yes or no, but has {found!r}"
                )
        flags = as_number_matrix(columns)
        encoded = np.nan_to_num(flags, nan=BLANK).astype(np.int8)
        return EncodedLabels(encoded, ~np.isnan(flags).all(axis=1))

    def _encode_lists(self, cells: Cells, what: str, notes: Notes) -> EncodedLabels:
        indices = {name: index for index, name in enumerate(self.names)}
        lists = _lists(cells, self.separator)
        if unknown := sorted(set(chain.from_iterable(lists)) - set(indices)):
            notes.warn(
                f"Left out labels in {what} that the model does not know: {listing(unknown)}"
            )
        flags = np.zeros((len(lists), self.width), np.int8)
        for row, names in zip(flags, lists):
            present = [indices[name] for name in names if name in indices]
            row[present] = 1
        is_labelled = np.ones(len(lists), bool)
        if cells.holds_lists:
            # Among lists in brackets, [] has no labels, and a blank cell is not labelled.
            is_labelled = np.array([bool(text) for text in cells.texts])
        return EncodedLabels(flags[cells.codes], is_labelled[cells.codes])

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Stratify by the rarest label that each row has."""
        labels = labels.clip(0)
        commonest_first = np.argsort(-labels.sum(axis=0), kind="stable")
        rarity = np.argsort(commonest_first).astype(np.int16) + 1
        return np.minimum((labels * rarity).max(axis=1), _MOST_STRATA).astype(np.int64)

    def profile(self, labels: np.ndarray) -> np.ndarray:
        commonest = np.argsort(-(labels == 1).sum(axis=0), kind="stable")[:MOST_PROFILED]
        return mean_filled(self.for_training(labels[:, commonest]))

    def captions(self, labels: np.ndarray) -> list[str]:
        names = np.array(self.names, object)
        separator = self.separator or ";"
        return [separator.join(names[row == 1]) for row in labels]

    # Training and calibration.

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels == BLANK, np.float32("nan"), labels)

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        return custom or BinaryCrossEntropy(smoothing)

    def row_losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        # These are the log odds of the wrong answer. The loss is their softplus, written so that it
        # needs no `logaddexp`, which is slow.
        log_odds = np.where(labels == 1, -outputs, outputs) / self.temperature
        losses = log_odds.clip(0) + np.log1p(np.exp(-np.abs(log_odds)))
        return mean_over_known(losses, labels != BLANK)

    def score(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        ranking = Ranking.of(outputs, labels == 1, weights, labels != BLANK)
        return ranking.roc_auc if ranking.has_both_classes else 0.5

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        totals = np.array([weights @ (labels == 1), weights @ (labels == 0)], np.float64)
        # An outcome that never occurs counts as half a row, or its loss would be infinite.
        present, absent = np.where(totals > 0, totals, weights.mean() / 2)
        return replace(self, constant=present / (present + absent))

    def temperature_derivatives(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Derivatives:
        smoothed = labels + calibration_smoothing(weights, self.width) * (0.5 - labels)
        logits = np.where(labels == BLANK, 0, outputs)  # A logit of 0 adds nothing below.
        weighted_logits = weights[:, None] * logits

        def derivatives(inverse_temperature: float) -> tuple[float, float]:
            probabilities = sigmoid(inverse_temperature * logits)
            slope = np.vdot(weighted_logits, probabilities - smoothed)
            curvature = np.vdot(weighted_logits, logits * probabilities * (1 - probabilities))
            return float(slope), float(curvature)

        return derivatives

    # The answers.

    def classes(self) -> np.ndarray:
        return np.array(self.names)

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        logits = (outputs / self.temperature).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        return -softplus(-logits)

    def quantities(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(outputs))

    def is_predicted(self, outputs: np.ndarray) -> np.ndarray:
        if self.decision_offsets is None:
            return outputs > 0
        return outputs / self.temperature + self.decision_offsets > 0

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return self.is_predicted(outputs).astype(np.int64)

    def answers(
        self, outputs: np.ndarray, options: AnswerOptions, novelty: Novelty = NO_NOVELTY
    ) -> Answers:
        labels = np.array(self.captions(self.predict(outputs)), object)
        return self._with_probabilities({"labels": labels}, outputs)

    def evaluate(
        self,
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        exposures: np.ndarray | None = None,
        novelty: Novelty = NO_NOVELTY,
    ) -> Evaluation:
        weights = as_weights(weights, len(labels))
        is_present = labels == 1
        is_known = labels != BLANK
        rates = self.constant
        if rates is None:
            rates = weights @ is_present / (weights @ is_known).clip(1e-300)
        guessing_losses = -np.log(np.where(is_present, rates, 1 - rates) + 1e-300)
        log_odds = outputs / self.temperature
        scored = ScoredLabels(
            names=self.names,
            labels=is_present,
            row_weights=weights,
            groups=groups,
            predictions=self.is_predicted(outputs) & is_known,
            row_losses=self.row_losses(outputs, labels),
            guessing_losses=mean_over_known(guessing_losses, is_known),
            headline_name=self.score_name,
            metric=self.metric,
            is_known=is_known,
            log_odds=log_odds,
            ranked_by=log_odds,
            guesses=np.broadcast_to(rates, labels.shape),
            has_own_thresholds=self.decision_offsets is not None,
        )
        return Evaluation(scored)


def are_binary(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it is 0, 1, yes, no or missing."""
    numbers = cells.numerals.values
    return np.isin(numbers, (0, 1)) | (np.isnan(numbers) & ~cells.numerals.unreadable)


def _lists(cells: Cells, separator: str | None) -> list[list[str]]:
    """Split each distinct cell into its labels. A blank cell has none."""
    lists = []
    for text, items in zip(cells.texts, cells.lists):
        if items is None:
            is_blank = is_missing(text) and text.lower() != "none"
            items = [] if is_blank else text.split(separator)
        lists.append([item.strip() for item in items if item.strip()])
    return lists
