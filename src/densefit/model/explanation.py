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
    leading = model.record.target.leading_outputs(scores)
    return _as_images(model, backward(np.eye(scores.shape[1], dtype=scores.dtype)[leading]))


def permutation_importance(model: Model, rows: Rows, truth: np.ndarray) -> np.ndarray:
    """For each column of encoded rows, how much the loss rises when it is shuffled."""
    numbers = take_rows(numbers_of(rows), slice(None))

    def loss(cells: np.ndarray) -> float:
        return model.record.target.evaluate(model.scores(with_numbers(rows, cells)), truth).loss

    order, intact, rises = np.random.default_rng(0).permutation(len(numbers)), loss(numbers), []
    for column in range(numbers.shape[1]):
        shuffled = numbers.copy()
        shuffled[:, column] = numbers[order, column]
        rises.append(loss(shuffled) - intact)
    return np.array(rises)


def _as_images(model: Model, slopes: np.ndarray) -> np.ndarray:
    if not (shape := getattr(model.record.form, "shape", None)):
        raise DensefitError("this needs a model of images")
    return model.record.members[0].features.pull_back(slopes).reshape(-1, *shape)
