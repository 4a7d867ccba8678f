"""Two facts about a row that change its answer without passing through the networks.

One is its *exposure*, such as the months that a policy ran, to which a predicted count or amount is
proportional. The other is that it has a *new value* in a column, such as a customer that training
never saw, which makes the answer less certain. `number_outputs.py` says how regression reads them.
"""

from typing import Protocol

import numpy as np
from msgspec.structs import replace

from densefit.tasks.classifier import Classifier
from densefit.tasks.numbers import LEAST_EXPOSURE, Numbers
from densefit.tasks.task import SomeTask, Task


class Columnar(Protocol):
    """Encoded rows, as far as a task needs to know them."""

    def column(self, place: int, chosen: np.ndarray) -> np.ndarray: ...


def relative_exposures(task: Task, rows: Columnar, chosen: np.ndarray) -> np.ndarray | None:
    """A column with each chosen row's exposure over the mean one, if the task has exposures."""
    if not (isinstance(task, Numbers) and task.exposure):
        return None
    place, mean = task.exposure
    return (rows.column(place, chosen) / mean).clip(LEAST_EXPOSURE)[:, None]


def with_exposures(
    task: Task, outputs: np.ndarray, rows: Columnar, chosen: np.ndarray
) -> np.ndarray:
    """A network's outputs, with any exposures as a further column."""
    exposures = relative_exposures(task, rows, chosen)
    return outputs if exposures is None else np.hstack([outputs, exposures])


def per_exposure(
    task: Task, labels: np.ndarray, weights: np.ndarray, exposures: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The labels and weights with which a network learns the amount per unit of exposure."""
    if isinstance(task, Numbers):
        return task.as_rates(labels, weights, exposures)
    return labels, weights


def with_new_value_calibration(task: SomeTask, column: int, calibrated: Task) -> SomeTask:
    """Give the rows that have a new value in this column the calibration of `calibrated`."""
    if isinstance(task, Classifier):
        assert isinstance(calibrated, Classifier)
        confidence = task.temperature / calibrated.temperature
        return replace(task, new_value_column=column, new_value_confidence=confidence)
    assert isinstance(task, Numbers)
    assert isinstance(calibrated, Numbers)
    return replace(task, new_value_column=column, new_value_intervals=calibrated.intervals)


def mark_new_values(task: Task, outputs: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Change the outputs so that the rows with a new value get the calibration for those."""
    if isinstance(task, Classifier):
        return np.where(is_new[:, None], outputs * task.new_value_confidence, outputs)
    return np.column_stack([outputs, is_new])
