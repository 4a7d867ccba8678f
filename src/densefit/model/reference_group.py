"""The user's own background for Shapley values, such as the customers who stayed."""

from collections.abc import Callable

import numpy as np

from densefit.features.encoded import Encoded
from densefit.features.weighting import systematic_sample
from densefit.model.predictor import Predictor
from densefit.model.shapley import refuse_unexplainable
from densefit.support.errors import DensefitError
from densefit.support.notices import notify
from densefit.tasks.classifier import Classifier

_MOST_ROWS = 100  # The time to explain a row grows in proportion to them.


def reference_group(predictor: Predictor, read: Callable[[], tuple[Encoded, list[str]]]) -> Encoded:
    """The group's rows, or some that stand for a large one. `read` gives them with any notices."""
    refuse_unexplainable(predictor)
    # Messages must say that they are not about the explained rows.
    try:
        rows, notices = read()
    except DensefitError as error:
        raise DensefitError(f"in the background, {error}") from None
    notify(*(f"In the background: {notice}" for notice in notices))
    if not len(rows):
        raise DensefitError("the background has no rows")
    if len(rows) <= _MOST_ROWS:
        return rows
    return rows.copy_of(_representatives(predictor, rows))


def _representatives(predictor: Predictor, rows: Encoded) -> np.ndarray:
    """The indices of rows that are evenly spaced in the order of their answers.

    Their mean answer is nearly the whole group's, which that of a random sample would not be.
    """
    quantities = predictor.map_outputs(predictor.task.quantities, rows)
    leading = np.zeros(len(rows), int)
    if isinstance(predictor.task, Classifier):
        leading = quantities.argmax(axis=1)
    order = np.lexsort((quantities[np.arange(len(rows)), leading], leading))
    return order[systematic_sample(np.ones(len(rows)), _MOST_ROWS, "right")]
