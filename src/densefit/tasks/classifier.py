"""What classes and sets of labels share: probabilities, calibrated by temperature scaling."""

import math
from collections.abc import Callable
from functools import cache
from typing import Self

import numpy as np
from msgspec.structs import replace

from densefit.support.errors import DensefitError
from densefit.tasks.task import Answers, SomeTask, Task
from densefit.tasks.weighting import effective_rows

MAX_TEMPERATURE = 20.0  # The smallest is its inverse.
MOST_PROFILED = 8  # With more classes or labels, `profile` keeps only the commonest.


class Classifier(Task, frozen=True, kw_only=True):
    """A task that gives a probability for each output."""

    temperature: float = 1.0  # The logits are divided by this.
    # The factor on the outputs of a row that has a new value in `new_value_column`.
    new_value_confidence: float = 1.0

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

    def temperature_gradient(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> Callable[[float], float]:
        """The derivative of these rows' loss by the inverse temperature, as a function of it."""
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
        return replace(self, temperature=1.0)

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
    """Fit the temperature to these held-out rows. Regression has none, and is left as it is."""
    if not isinstance(task, Classifier):
        return task
    gradient = task.temperature_gradient(outputs, labels, weights)
    return replace(task, temperature=fit_temperature(gradient, max_temperature))


def fit_temperature(
    gradient_at: Callable[[float], float], max_temperature: float = MAX_TEMPERATURE
) -> float:
    """Return the temperature with the lowest loss, between `max_temperature` and its inverse.

    `gradient_at(x)` is the derivative of the loss with respect to the inverse temperature x.
    Cross-entropy is convex in x, so its minimum is the one root of that derivative.
    """
    # Prediction imports this module, and would start noticeably later if it loaded the solvers.
    from scipy.optimize import brentq

    @cache  # Each call is a pass over all the outputs, and the solver asks for both ends again.
    def gradient(log_inverse: float) -> float:
        return gradient_at(math.exp(log_inverse))

    # The gradient at a temperature of 1 says on which side the minimum lies.
    limit = math.log(max_temperature) * (1 if gradient(0.0) < 0 else -1)
    has_root = gradient(0.0) * gradient(limit) <= 0
    log_inverse = brentq(gradient, 0.0, limit, xtol=1e-4) if has_root else limit
    return math.exp(-log_inverse)


def calibration_smoothing(weights: np.ndarray, labels: int = 1) -> float:
    """The label smoothing to fit a temperature with, which is about one wrong label in all.

    Without it, a few held-out rows that are all classified correctly would drive the temperature to
    zero. This is Laplace's rule of succession, as in Platt scaling.
    """
    return 1 / (effective_rows(weights) * labels + 2)
