"""Which inputs matter to a model: permutation importance, partial dependence and saliency."""

import numpy as np

from densefit.features.encoded import Encoded
from densefit.model.model import Model
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError


def pixel_weights(model: Model, count: int) -> np.ndarray:
    """The weights of `count` first-layer units, each as an image with a weight for each pixel."""
    weights = model.predictor.members[0].network_with_layers.weight_matrix(0)
    chosen = np.linspace(0, len(weights) - 1, min(count, len(weights))).astype(int)
    return _as_images(model, weights[chosen])


def input_gradients(model: Model, images: np.ndarray) -> np.ndarray:
    """Saliency: the gradient of each encoded image's leading output with respect to its pixels."""
    outputs, backward = model.predictor.members[0].network_with_layers.forward(
        model.predictor.members[0].features(images)
    )
    leading = model.predictor.task.quantities(outputs).argmax(axis=1)
    one_hot = np.eye(outputs.shape[1], dtype=outputs.dtype)[leading]
    return _as_images(model, backward(one_hot))


def permutation_importance(model: Model, rows: Encoded | Array, labels: np.ndarray) -> np.ndarray:
    """For each column of encoded rows, how much the loss rises when that column is shuffled."""
    encoded = Encoded.of(rows)
    numbers = encoded.cells()
    task = model.predictor.task

    def loss(cells: np.ndarray) -> float:
        outputs = model.scores(encoded.with_cells(cells))
        return float(task.mean_loss(outputs, labels, task.is_known(labels)))

    order = np.random.default_rng(0).permutation(len(numbers))
    intact = loss(numbers)
    rises = []
    for column in range(numbers.shape[1]):
        shuffled = numbers.copy()
        shuffled[:, column] = numbers[order, column]
        rises.append(loss(shuffled) - intact)
    return np.array(rises)


def partial_dependence(
    model: Model, rows: Encoded | Array, column: int, values: np.ndarray
) -> np.ndarray:
    """For each value, the mean probabilities or predictions if all rows had it in `column`."""
    encoded = Encoded.of(rows)
    numbers = encoded.cells()
    changed = np.tile(numbers.astype(np.float64), (len(values), 1))
    changed[:, column] = np.repeat(values, len(numbers))
    quantities = model.predictor.task.quantities(model.scores(encoded.with_cells(changed)))
    return quantities.reshape(len(values), len(numbers), -1).mean(axis=1)


def _as_images(model: Model, gradients: np.ndarray) -> np.ndarray:
    """Turn gradients with respect to the features into gradients with respect to the pixels."""
    shape = model.schema.image_shape
    if not shape:
        raise DensefitError("this needs a model of images")
    return model.predictor.members[0].features.pull_back(gradients).reshape(-1, *shape)
