"""What classes and sets of labels share: probabilities, calibrated by temperature scaling."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np
from msgspec.structs import replace

from densefit.support.errors import DensefitError
from densefit.tasks.task import Answers, SomeTask, Task
from densefit.tasks.weighting import as_weights, effective_rows

MAX_TEMPERATURE = 20.0  # The smallest is its inverse.
MOST_PROFILED = 8  # With more classes or labels, `profile` keeps only the commonest.

# The first and second derivatives of a loss by the inverse temperature, as a function of that.
Derivatives = Callable[[float], tuple[float, float]]

_MOST_NEWTON_STEPS = 40
# Newton's method squares the error at each step, so one this small leaves about a millionth.
_LAST_STEP = 0.001


class Classifier(Task, frozen=True, kw_only=True):
    """A task that gives a probability for each output."""

    temperature: float = 1.0  # The logits are divided by this.
    # The factor on the outputs of a row that has a new value in `new_value_column`.
    new_value_confidence: float = 1.0
    # What to add to each calibrated logit before the decision. The probabilities stay as they are.
    decision_offsets: np.ndarray | None = None

    @property
    def quantity_names(self) -> list[str]:
        return [f"p_{name}" for name in self.output_names]

    def classes(self) -> np.ndarray:
        """The classes or labels, in the order of the columns of `log_probabilities`."""
        raise NotImplementedError

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def is_predicted(self, outputs: np.ndarray) -> np.ndarray:
        """For each row and each output, whether the model predicts that class or label."""
        raise NotImplementedError

    def temperature_derivatives(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Derivatives:
        """The derivatives of these rows' loss, from which the temperature is fitted."""
        raise NotImplementedError

    def calibrated(
        self,
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        adjusts: bool,
        from_folds: bool = False,
    ) -> Self:
        return temperature_scaled(self, outputs, labels, weights) if adjusts else self

    def uncalibrated(self) -> Self:
        return replace(self, temperature=1.0, decision_offsets=None)

    def _with_probabilities(self, columns: dict[str, np.ndarray], outputs: np.ndarray) -> Answers:
        """The answers: these columns, followed by a probability for each output."""
        probabilities = dict(zip(self.quantity_names, self.quantities(outputs).T))
        headers = dict(zip(self.output_names, self.quantity_names))
        return Answers(columns | probabilities, {"probabilities": headers})


def as_classifier(
    task: Task, wanted: str = "probabilities; predict_interval gives prediction intervals"
) -> Classifier:
    """The task itself, or for regression an error which says that it lacks what is `wanted`."""
    if not isinstance(task, Classifier):
        raise DensefitError(f"a {task.kind} model has no {wanted}")
    return task


def with_new_value_confidence(task: Task, outputs: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Make a classifier less sure of the rows that have a new value in its `new_value_column`."""
    if not isinstance(task, Classifier) or task.new_value_column is None:
        return outputs
    return np.where(is_new[:, None], outputs * task.new_value_confidence, outputs)


def temperature_of(task: Task) -> float | None:
    """The temperature, or None for regression."""
    return task.temperature if isinstance(task, Classifier) else None


def temperature_scaled(
    task: SomeTask,
    outputs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    max_temperature: float = MAX_TEMPERATURE,
) -> SomeTask:
    """Fit the temperature to these validation rows. Regression has none, and is left as it is."""
    if not isinstance(task, Classifier):
        return task
    derivatives = task.temperature_derivatives(outputs, labels, as_weights(weights, len(labels)))
    return replace(task, temperature=1 / _minimise(derivatives, max_temperature))


def _minimise(derivatives_at: Derivatives, limit: float) -> float:
    """Find the inverse temperature with the lowest loss, between `limit` and its inverse.

    Cross-entropy is convex in it, so Newton's method takes only a few steps. The minimum stays
    between `low` and `high`, and a step that would leave that range goes to its middle instead.
    """
    low = 0.0
    high = math.inf
    inverse = 1.0
    for _ in range(_MOST_NEWTON_STEPS):
        slope, curvature = derivatives_at(inverse)
        if slope < 0:
            low = inverse
        else:
            high = inverse
        proposed = inverse - slope / max(curvature, 1e-30)
        proposed = min(max(proposed, 1 / limit), limit)
        if abs(proposed - inverse) < _LAST_STEP * inverse:
            return proposed
        inverse = proposed if low < proposed < high else math.sqrt(low * high)
    return inverse


def calibration_smoothing(weights: np.ndarray, labels: int = 1) -> float:
    """The label smoothing to fit a temperature with, which is about one wrong label in all.

    Without it, a few validation rows that are all classified correctly would drive the temperature
    to zero. This is Laplace's rule of succession, as in Platt scaling.
    """
    return 1 / (effective_rows(weights) * labels + 2)
