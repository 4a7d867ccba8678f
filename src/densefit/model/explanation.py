"""What a model pays attention to."""

import numpy as np

from densefit.features.forms import ImageForm
from densefit.features.tables.expansion import Expansion
from densefit.model.evaluation import Evaluation
from densefit.model.model import Model
from densefit.support.errors import DensefitError


def pixel_weights(model: Model, count: int) -> np.ndarray:
    """The weights of some first-layer units, carried back to the image's pixels."""
    weights = model.network.weight_matrix(0)
    chosen = np.linspace(0, len(weights) - 1, min(count, len(weights))).astype(int)
    return _as_images(model, weights[chosen])


def input_gradients(model: Model, images: np.ndarray) -> np.ndarray:
    """The slope of the winning class's score by each pixel."""
    scores, backward = model.network.forward(model.record.features(images))
    return _as_images(
        model, backward((scores == scores.max(axis=1, keepdims=True)).astype(scores.dtype))
    )


def permutation_importance(model: Model, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each column of encoded rows, how much the loss rises when it is shuffled."""
    order = np.random.default_rng(0).permutation(len(rows))
    intact, rises = Evaluation(model.log_probabilities(rows), labels).loss, []
    for column in range(rows.shape[1]):
        shuffled = rows.copy()
        shuffled[:, column] = rows[order, column]
        rises.append(Evaluation(model.log_probabilities(shuffled), labels).loss - intact)
    return np.array(rises)


def _as_images(model: Model, slopes: np.ndarray) -> np.ndarray:
    form, features = model.record.form, model.record.features
    if not isinstance(form, ImageForm) or isinstance(features, Expansion):
        raise DensefitError("this needs a model of images")
    return features.pull_back(slopes).reshape(-1, *form.shape)
