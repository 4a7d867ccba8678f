"""The interface that every task implements.

Three words recur in this package. *Labels* are the true values, after `Task.encode`. *Outputs* are
what a network computes, such as logits. *Answers* are what the user gets, such as a class with its
probabilities, or a number with its prediction interval.

What only some tasks have is on their own classes. Code that needs it asks which task it has.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from densefit.data.options import Dialect
from densefit.net.losses import Loss
from densefit.support.errors import DensefitError, counted
from densefit.support.notices import Notes
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.metric_names import MetricName
from densefit.tasks.weighting import as_weights

DEFAULT_COVERAGE = 0.9


class EncodedLabels(NamedTuple):
    """Labels in a task's own encoding, and a mask of the rows that have a label."""

    values: np.ndarray  # Class indices, 0/1 flags or numbers, depending on the task.
    is_labelled: np.ndarray


class AnswerOptions(NamedTuple):
    """The user's options for a prediction. `coverage` is that of the prediction intervals."""

    coverage: float = DEFAULT_COVERAGE
    quantiles: tuple[float, ...] = ()
    embeds: bool = False  # Whether to add each row's embedding, which is the model's job.


class Novelty(NamedTuple):
    """How some rows differ from the training data, which widens their prediction intervals."""

    # A column that says which rows have a new value in the task's `new_value_column`.
    is_new: np.ndarray | bool = False
    # For each row and target, what to add to each side for lying outside the training range.
    widening: np.ndarray | float = 0.0


NO_NOVELTY = Novelty()


class Answers(NamedTuple):
    """Predictions as named columns, ready to be written to a file or a data frame."""

    columns: dict[str, np.ndarray]
    # JSON Lines nests some columns under one key. For example, {"probabilities": {"yes": "p_yes"}}
    # writes the column p_yes as probabilities.yes.
    groups: Mapping[str, Mapping[str, str]] = {}


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """What a model predicts: its labels, its loss and its answers.

    A task is fitted to the training labels, calibrated on validation rows, and stored in the model
    file. It is immutable, so methods that change it return a copy.
    """

    kind: ClassVar[str]  # The value of the setting `task`, such as "regression".
    score_name: ClassVar[str]  # The metric that is followed during training, beside the loss.

    metric: MetricName | None = None  # The one that the user asked for.
    # The place of a column of categories whose new values are harder to predict than known ones.
    new_value_column: int | None = None
    # What guessing answers, from `with_constant`. Without it, the evaluated rows stand in.
    constant: np.ndarray | None = None

    @property
    def description(self) -> str:
        raise NotImplementedError

    @property
    def target_count(self) -> int:
        """How many values are predicted for each row: 1, or the number of labels or targets.

        Training sums their losses, while reported losses are their mean.
        """
        raise NotImplementedError

    @property
    def width(self) -> int:
        """How many outputs the network needs."""
        raise NotImplementedError

    @property
    def output_names(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def quantity_names(self) -> list[str]:
        """The names that `answers` gives to the columns of `quantities`."""
        raise NotImplementedError

    # The labels.

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        """Convert the user's labels. `what` names the data in messages, as in "the test data"."""
        raise NotImplementedError

    def is_known(self, labels: np.ndarray) -> np.ndarray:
        """A mask of the rows whose label the model can predict, unlike a class it never saw."""
        return np.ones(len(labels), bool)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """A small integer for each row, by which splits are stratified."""
        raise NotImplementedError

    def profile(self, labels: np.ndarray) -> np.ndarray:
        """The labels as a few numeric columns, for statistics such as target encoding.

        The mean of a column over some rows is a class's rate, or the mean of a numeric target.
        """
        raise NotImplementedError

    def captions(self, labels: np.ndarray) -> list[str]:
        """Each row's label as short text."""
        raise NotImplementedError

    # Training and calibration.

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        """The labels in the form that the loss compares the network's outputs with."""
        raise NotImplementedError

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        """The training loss, with this much label smoothing, or built on the user's custom loss."""
        raise NotImplementedError

    def row_losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's loss, with no smoothing, for labels that the task knows.

        `outputs` may be a stack of several candidates' outputs for the same rows. Then the result
        is a stack too. The arithmetic is done in the outputs' own type, so float32 is quicker.
        """
        raise NotImplementedError

    def mean_loss(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The loss that an `Evaluation` would have: one number, or one for each of a stack."""
        weights = as_weights(weights, len(labels))
        return np.einsum("...r,r->...", self.row_losses(outputs, labels), weights / weights.sum())

    def score(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        """The value of the metric `score_name`, which is followed during training."""
        raise NotImplementedError

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        """Fit the constant answer, which evaluations compare the model with, to training rows."""
        raise NotImplementedError

    def calibrated(
        self,
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        adjusts: bool,
        from_folds: bool = False,
    ) -> Self:
        """Calibrate the probabilities or the predicted numbers on validation rows.

        A temperature or a bias correction changes the predictions, and is fitted only if `adjusts`
        is true. Prediction intervals are always fitted.
        `from_folds` says that the outputs come from several splits, each with its own networks.
        """
        raise NotImplementedError

    def uncalibrated(self) -> Self:
        """Forget the corrections that suited the present weights, before training them further."""
        raise NotImplementedError

    def compact(self) -> Self:
        """A copy whose calibration takes less room, for a model with a size limit."""
        return self

    # The answers.

    def quantities(self, outputs: np.ndarray) -> np.ndarray:
        """The probabilities or the predicted numbers, with a column for each."""
        raise NotImplementedError

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        """Predictions in the same form as the labels that the user trained with."""
        raise NotImplementedError

    def answers(
        self, outputs: np.ndarray, options: AnswerOptions, novelty: Novelty = NO_NOVELTY
    ) -> Answers:
        """Predictions with their probabilities or prediction intervals, as named columns."""
        raise NotImplementedError

    def evaluate(
        self,
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        exposures: np.ndarray | None = None,
        novelty: Novelty = NO_NOVELTY,
    ) -> Evaluation:
        """Compare the answers with the labels.

        A row of weight k counts as k rows. Rows with the same number in `groups` are treated as
        dependent, which widens the confidence intervals. `Rows.evaluate` fills in the arguments.
        """
        raise NotImplementedError


SomeTask = TypeVar("SomeTask", bound=Task)  # For a function that returns a changed copy.


def encode_held_out(
    task: Task, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
) -> EncodedLabels:
    """Encode validation or test labels, with a notice of any rows that have none."""
    encoded = task.encode(labels, dialect, what, notes)
    if not encoded.is_labelled.any():
        raise DensefitError(f"{what} has no labels")
    if blank := np.count_nonzero(~encoded.is_labelled):
        notes.warn(f"Left out {counted(blank, 'row')} of {what} with no label")
    return encoded
