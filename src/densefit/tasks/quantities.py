"""Which of a task's quantities to follow, in explanations, plots, constraints and checks of drift.

The *quantities* are the columns of `Task.quantities`: the probabilities or the predicted numbers.
Each has the index of its output.
"""

import numpy as np

from densefit.support.errors import DensefitError
from densefit.tasks.classes import Classes
from densefit.tasks.label_sets import BLANK, LabelSets
from densefit.tasks.numbers import Numbers
from densefit.tasks.task import Task


def main_quantities(task: Task) -> list[int]:
    """All of the quantities, apart from the second of two classes, which mirrors the first."""
    if isinstance(task, Classes) and task.width == 2:
        return [task.positive_index]
    return list(range(len(task.quantity_names)))


def leading_quantities(task: Task, outputs: np.ndarray) -> np.ndarray:
    """For each row, the quantity to explain, such as the predicted class's probability."""
    if isinstance(task, Numbers):
        return np.zeros(len(outputs), int)
    if not isinstance(task, Classes):
        return outputs.argmax(axis=1)
    if task.width == 2:
        return np.full(len(outputs), task.positive_index)
    return task.predicted_indices(outputs)


def observed_quantity(task: Task, labels: np.ndarray, index: int) -> np.ndarray:
    """What really happened, where this quantity predicts it. It is NaN if that is unknown."""
    if isinstance(task, Classes):
        return (labels == index).astype(np.float64)
    column = labels[:, index]
    if isinstance(task, LabelSets):
        return np.where(column == BLANK, np.nan, column)
    return column


def monotone_directions(task: Task) -> np.ndarray:
    """How each output moves the quantity that a monotone constraint is about.

    1 raises it, -1 lowers it, and an output with NaN has no bearing on it.
    """
    if isinstance(task, Numbers):
        return np.repeat([1, np.nan, np.nan], task.target_count)
    if not isinstance(task, Classes):
        return np.ones(task.width)
    if task.width != 2:
        raise DensefitError("increasing and decreasing need a number to predict, or two classes")
    return np.where(np.arange(2) == task.positive_index, 1.0, -1.0)
