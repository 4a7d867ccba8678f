"""The interface that every task implements, and the temperature scaling that classifiers share.

Three words recur in this package. *Labels* are the true values, after `Target.encode`. *Scores* are
the network's raw outputs, such as logits. *Answers* are what the user gets, such as a class with
its probabilities, or a number with its prediction interval.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import ClassVar, NamedTuple, Protocol, Self

import msgspec
import numpy as np

from densefit.data.options import Dialect, Names
from densefit.net.losses import Loss
from densefit.support.errors import DensefitError, counted
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes
from densefit.tasks.evaluation import Evaluation
from densefit.tasks.flagging import DecisionRule
from densefit.tasks.weighting import effective_rows

ClassWeight = str | dict[str, float]
DEFAULT_COVERAGE = 0.9
MOST_PROFILED = 8  # With more classes or labels, `Target.profile` keeps only the commonest.

MAX_TEMPERATURE = 20.0  # The smallest is its inverse.


class EncodedLabels(NamedTuple):
    """Labels in a target's own encoding, and a mask of the rows that have a label."""

    values: np.ndarray  # Class indices, 0/1 flags or numbers, depending on the task.
    is_labelled: np.ndarray


class AnswerOptions(NamedTuple):
    """The user's options for a prediction. `coverage` is that of the prediction intervals."""

    coverage: float = DEFAULT_COVERAGE
    quantiles: tuple[float, ...] = ()
    embeds: bool = False  # Whether to add each row's embedding, which is the predictor's job.


class Columnar(Protocol):
    """Encoded rows, as far as a target needs to know them."""

    def column(self, place: int, chosen: np.ndarray) -> np.ndarray: ...


class Answers(NamedTuple):
    """Predictions as named columns, ready to be written to a file or a data frame."""

    columns: dict[str, np.ndarray]
    # JSON Lines nests some columns under one key. For example, {"probabilities": {"yes": "p_yes"}}
    # writes the column p_yes as probabilities.yes.
    groups: Mapping[str, Mapping[str, str]] = {}


class BaselineModel(Protocol):
    """A model to compare the network with, such as gradient boosting.

    Each method fits it to one column of labels, and returns its predictions for held-out rows.
    """

    def probabilities(self, classes: np.ndarray, count: int) -> np.ndarray: ...

    def numbers(self, values: np.ndarray, loss: str) -> np.ndarray: ...


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """What a model predicts, with everything that depends on the task.

    A target is fitted to the training labels, calibrated on held-out rows, and stored in the model
    file. It is immutable, so methods that change it return a copy.
    """

    task: ClassVar[str]
    score_name: ClassVar[str]
    onnx_outputs: ClassVar[Names]
    # Defaults that suit this task, which the automatic recipes use in place of their own.
    preferences: ClassVar[Mapping[str, float]] = {}

    # The place of a column of categories whose new values are harder to predict than known ones.
    new_value_column: int | None = None
    new_value_confidence: float = 1.0  # The factor on the scores of a row with such a value.
    # What guessing answers, from the training rows. Files before format 4 have none, so for them
    # the scored rows stand in.
    constant: np.ndarray | None = None

    @property
    def target_count(self) -> int:
        """How many values are predicted for each row: 1, or the number of labels or targets.

        Training sums their losses, while reported losses are their mean.
        """
        return 1

    @property
    def width(self) -> int:
        """How many outputs the network needs."""
        raise NotImplementedError

    @property
    def output_names(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def description(self) -> str:
        raise NotImplementedError

    @property
    def identity(self) -> str:
        """Text that identifies the target in a dataset's fingerprint. It must never change."""
        raise NotImplementedError

    def encode(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        """Convert the user's labels. `what` names the data in messages, as in "the test data"."""
        raise NotImplementedError

    def encode_held_out(
        self, labels: np.ndarray, dialect: Dialect, what: str, notes: Notes
    ) -> EncodedLabels:
        """Encode validation or test labels, with a notice of any rows that have none."""
        encoded = self.encode(labels, dialect, what, notes)
        if not encoded.is_labelled.any():
            raise DensefitError(f"{what} has no labels")
        if blank := np.count_nonzero(~encoded.is_labelled):
            notes.warn(f"Left out {counted(blank, 'row')} of {what} with no label")
        return encoded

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
        return self.for_training(labels)

    def row_factors(
        self, class_weight: ClassWeight, labels: np.ndarray, training: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        """Each row's class weight. `training` holds the labels and weights that set "balanced"."""
        if class_weight != "equal":
            raise DensefitError(f"class_weight is for classification, not {self.task}")
        return np.ones(len(labels))

    def for_training(self, labels: np.ndarray) -> np.ndarray:
        """The labels in the form that the loss compares the network's outputs with."""
        raise NotImplementedError

    def exposures(self, rows: Columnar, chosen: np.ndarray) -> np.ndarray | None:
        """A column with each chosen row's exposure over the mean one, if the target has any."""
        return None

    def exposed(self, scores: np.ndarray, rows: Columnar, chosen: np.ndarray) -> np.ndarray:
        """A network's scores, with any exposures as a further column."""
        exposures = self.exposures(rows, chosen)
        return scores if exposures is None else np.hstack([scores, exposures])

    def per_exposure(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The labels and weights with which a network learns the amount per unit of exposure."""
        return labels, weights

    def with_constant(
        self, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
    ) -> Self:
        """Fit the constant answer, which evaluations compare the model with, to training rows."""
        raise NotImplementedError

    def compact(self) -> Self:
        """A copy that takes less room, for a model with a size limit."""
        return self

    def onnx_exposed(self, scores: Value, rows: Value) -> Value:
        return scores

    @property
    def has_squared_loss(self) -> bool:
        return False

    @property
    def has_baselines(self) -> bool:
        """Whether the linear model and gradient boosting can be given the same loss."""
        return True

    def linear_outputs(
        self, weights: np.ndarray, biases: np.ndarray, spreads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A network's weights and biases, from a least-squares fit and its errors' deviations."""
        raise NotImplementedError

    def output_directions(self) -> np.ndarray:
        """For each output, 1 if it raises what a monotone constraint is about, and -1 if it lowers
        that. An output with NaN has no bearing on it.
        """
        return np.ones(self.width)

    def loss(self, smoothing: float, custom: Loss | None) -> Loss:
        """The training loss, with this much label smoothing, or built on the user's custom loss."""
        raise NotImplementedError

    def custom_losses(
        self, loss: Loss, scores: np.ndarray, labels: np.ndarray
    ) -> np.ndarray | None:
        """Each row's custom loss, if early stopping should use that rather than `evaluate`."""
        return None

    @property
    def score_scale(self) -> float | None:
        """The temperature that divides the scores, if they stand for probabilities."""
        return None

    def temperature_scaled(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        *,
        max_temperature: float = MAX_TEMPERATURE,
    ) -> Self:
        """Apply temperature scaling, fitted to these held-out rows. Regression has none."""
        return self

    def calibrated(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        adjusts: bool,
        from_folds: bool = False,
    ) -> Self:
        """Fit everything that is learnt from held-out rows.

        A temperature or a bias correction changes the predictions, and is fitted only if `adjusts`
        is true. Prediction intervals and the counts behind decision thresholds are always fitted.
        `from_folds` says that the scores come from several splits, each with its own networks.
        """
        return self.temperature_scaled(scores, labels, weights) if adjusts else self

    def with_new_values(self, column: int, calibrated: Self) -> Self:
        """Give the rows that have a new value in this column the calibration of `calibrated`."""
        assert self.score_scale
        assert calibrated.score_scale
        confidence = self.score_scale / calibrated.score_scale
        return msgspec.structs.replace(
            self, new_value_column=column, new_value_confidence=confidence
        )

    def for_new_values(self, scores: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """Change the scores so that the rows marked as new get the calibration of new values."""
        return np.where(is_new[:, None], scores * self.new_value_confidence, scores)

    def onnx_for_new_values(self, scores: Value, is_new: Value) -> Value:
        return is_new.op("Where", scores * self.new_value_confidence, scores)

    def calibration_notices(self) -> list[str]:
        """What the held-out rows were too few to calibrate."""
        return []

    def uncalibrated(self) -> Self:
        """Forget the corrections that suited the present weights, before training them further."""
        return msgspec.structs.replace(self, temperature=1.0)

    def with_criterion_of(self, model: Self) -> Self:
        """Take over how `model` chooses its threshold, if the task has one."""
        return self

    def admitting(self, labels: np.ndarray) -> Self:
        """Remove any bound on the predictions that these new training labels lie outside."""
        return self

    def decided(self, positive: str | None, criterion: str | None) -> Self:
        """Set the positive class, and a decision threshold by a criterion such as "f1"."""
        if positive is not None or criterion:
            raise DensefitError(f"positive and decide are for classification, not {self.task}")
        return self

    @property
    def decision_rule(self) -> DecisionRule | None:
        """The threshold from which rows are flagged, if the model has one."""
        return None

    def count_flagged(self, answers: Answers) -> int:
        """How many of these answers the decision rule flagged."""
        return 0

    def facts(self) -> dict[str, object]:
        """The target's own entries in metrics.json."""
        return {}

    @property
    def baseline_outputs(self) -> int:
        """How many functions a baseline model must fit, which its cost is estimated from."""
        return self.target_count

    def baseline_scores(self, baseline: BaselineModel, labels: np.ndarray) -> np.ndarray:
        """Fit a baseline, and convert its predictions to the scores that a network would give.

        The baseline can then be calibrated and evaluated by the same code as the network.
        """
        raise NotImplementedError

    def evaluate(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Evaluation:
        """Compare scores with labels.

        A row of weight k counts as k rows. Rows with the same number in `groups` are treated as
        dependent, which widens the confidence intervals.
        """
        raise NotImplementedError

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Predictions in the same form as the labels that the user trained with."""
        raise NotImplementedError

    def answers(self, scores: np.ndarray, options: AnswerOptions) -> Answers:
        """Predictions with their probabilities or prediction intervals, as named columns."""
        raise NotImplementedError

    def onnx_tail(self, graph: Graph, scores: Value) -> dict[str, str]:
        """Add the steps from scores to answers to an ONNX graph, and return its metadata."""
        raise NotImplementedError

    def classes(self) -> np.ndarray:
        raise self._lacks("classes")

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        raise self._lacks("probabilities; predict_interval gives prediction intervals")

    @property
    def has_intervals(self) -> bool:
        return False

    def interval(self, scores: np.ndarray, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the prediction intervals."""
        raise self._lacks("prediction intervals; predict_proba gives probabilities")

    def quantiles(self, scores: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """The quantiles at these levels, along the last axis."""
        raise self._lacks("quantiles; predict_proba gives probabilities")

    @property
    def quantity_names(self) -> list[str]:
        """The names that `answers` gives to the columns of `quantities`."""
        return [f"p_{name}" for name in self.output_names]

    @property
    def main_outputs(self) -> list[int]:
        """The columns of `quantities`, without any that only mirrors another."""
        return list(range(len(self.quantity_names)))

    def quantities(self, scores: np.ndarray) -> np.ndarray:
        """The probabilities or predicted numbers, which Shapley values explain."""
        return np.exp(self.log_probabilities(scores))

    def quantity_title(self, output: int, column: str) -> str:
        """What a plot calls one of the quantities. `column` is the target's name, if it has one."""
        return f"rate of {self.output_names[output]!r}"

    def observed(self, labels: np.ndarray, output: int) -> np.ndarray:
        """What really happened, where `quantities` has a prediction of it. NaN if it is unknown."""
        raise NotImplementedError

    def leading_outputs(self, scores: np.ndarray) -> np.ndarray:
        """For each row, the index of the output to explain, such as the predicted class."""
        return scores.argmax(axis=1)

    def chosen_outputs(self, scores: np.ndarray) -> np.ndarray | None:
        """For each row and each class or label, whether it is predicted. Numbers give None."""
        return None

    def _with_probabilities(self, columns: dict[str, np.ndarray], scores: np.ndarray) -> Answers:
        """A classifier's answers: these columns, followed by a probability for each output."""
        probabilities = dict(zip(self.quantity_names, self.quantities(scores).T))
        headers = dict(zip(self.output_names, self.quantity_names))
        return Answers(columns | probabilities, {"probabilities": headers})

    def true_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """The true labels as named columns, to be written beside out-of-fold predictions."""
        return {"true": np.array(self.captions(labels), object)}

    def captions(self, labels: np.ndarray) -> list[str]:
        """Each row's label as short text, for plots and reports."""
        raise NotImplementedError

    def _lacks(self, what: str) -> DensefitError:
        return DensefitError(f"a {self.task} model has no {what}")


def fit_temperature(
    gradient_at: Callable[[float], float], max_temperature: float = MAX_TEMPERATURE
) -> float:
    """Return the temperature with the lowest loss, between `max_temperature` and its inverse.

    `gradient_at(x)` is the derivative of the loss with respect to the inverse temperature x.
    Cross-entropy is convex in x, so its minimum is the one root of that derivative.
    """
    # Prediction imports this module, and would start noticeably later if it loaded the solvers.
    from scipy.optimize import brentq

    @cache  # Each call is a pass over all the scores, and the solver asks for both ends again.
    def gradient(log_inverse: float) -> float:
        return gradient_at(math.exp(log_inverse))

    # The gradient at a temperature of 1 says on which side the minimum lies.
    limit = math.log(max_temperature) * (1 if gradient(0.0) < 0 else -1)
    has_root = gradient(0.0) * gradient(limit) <= 0
    return math.exp(-(brentq(gradient, 0.0, limit, xtol=1e-4) if has_root else limit))


def calibration_smoothing(weights: np.ndarray, labels: int = 1) -> float:
    """The label smoothing to fit a temperature with, which is about one wrong label in all.

    Without it, a few held-out rows that are all classified correctly would drive the temperature to
    zero. This is Laplace's rule of succession, as in Platt scaling.
    """
    return 1 / (effective_rows(weights) * labels + 2)
