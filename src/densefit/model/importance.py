"""What a model pays attention to."""

import numpy as np

from densefit.features.tables.words import Rows, numbers_of, with_numbers
from densefit.model.model import Model
from densefit.support.arrays import take_rows
from densefit.support.errors import DensefitError


def pixel_weights(model: Model, count: int) -> np.ndarray:
    """The weights of some first-layer units, carried back to the image's pixels."""
    weights = model.network.weight_matrix(0)
    chosen = np.linspace(0, len(weights) - 1, min(count, len(weights))).astype(int)
    return _as_images(model, weights[chosen])


def input_gradients(model: Model, images: np.ndarray) -> np.ndarray:
    """The slope of the leading score by each pixel."""
    scores, backward = model.network.forward(model.record.members[0].features(images))
    leading = model.record.target.quantities(scores).argmax(axis=1)
    return _as_images(model, backward(np.eye(scores.shape[1], dtype=scores.dtype)[leading]))


def permutation_importance(model: Model, rows: Rows, labels: np.ndarray) -> np.ndarray:
    """For each column of encoded rows, how much the loss rises when it is shuffled."""
    numbers = take_rows(numbers_of(rows), slice(None))

    def loss(cells: np.ndarray) -> float:
        return model.record.target.evaluate(model.scores(with_numbers(rows, cells)), labels).loss

    order, intact, rises = np.random.default_rng(0).permutation(len(numbers)), loss(numbers), []
    for column in range(numbers.shape[1]):
        shuffled = numbers.copy()
        shuffled[:, column] = numbers[order, column]
        rises.append(loss(shuffled) - intact)
    return np.array(rises)


def partial_dependence(model: Model, rows: Rows, column: int, values: np.ndarray) -> np.ndarray:
    """For each value, the mean of the answer's quantities if all these rows had it."""
    numbers = take_rows(numbers_of(rows), slice(None))
    changed = np.tile(numbers.astype(np.float64), (len(values), 1))
    changed[:, column] = np.repeat(values, len(numbers))
    quantities = model.record.target.quantities(model.scores(with_numbers(rows, changed)))
    return quantities.reshape(len(values), len(numbers), -1).mean(axis=1)


def _as_images(model: Model, slopes: np.ndarray) -> np.ndarray:
    if not (shape := getattr(model.record.schema, "shape", None)):
        raise DensefitError("this needs a model of images")
    return model.record.members[0].features.pull_back(slopes).reshape(-1, *shape)
