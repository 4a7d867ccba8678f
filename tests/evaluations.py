"""Evaluations of predictions that a test makes up, which no trained model could be made to give."""

import numpy as np
from msgspec.structs import replace

from densefit.data.options import Dialect
from densefit.support.notices import Notes
from densefit.tasks.classes import Classes
from densefit.tasks.label_sets import LabelSets
from densefit.tasks.numbers import Numbers


def of_classes(logits, labels, weights=None, groups=None):
    """The classes are named a, b and so on."""
    task = Classes(tuple("abcdefgh"[: logits.shape[1]]))
    return task.evaluate(logits, labels.astype(int), weights, groups)


def of_probabilities(probabilities, is_positive):
    return of_classes(np.log([1 - probabilities, probabilities]).T, is_positive)


def of_labels(log_odds, labels, weights=None, groups=None):
    task = LabelSets(tuple("abcdefgh"[: log_odds.shape[1]]))
    return task.evaluate(log_odds, labels.astype(int), weights, groups)


def unscaled_numbers(names):
    """A regression task whose outputs are the predictions themselves."""
    labels = np.outer([-1.0, 1.0], np.ones(len(names)))
    task = Numbers.fit(labels, tuple(names), Dialect(), "squared", None, Notes())
    return replace(task, bounds=np.inf * labels)


_ONE_NUMBER = unscaled_numbers("y")


def of_numbers(predictions, labels, weights=None, groups=None, task=_ONE_NUMBER):
    """The network's quantiles lie further apart the larger the prediction is."""
    predictions = predictions.reshape(len(labels), -1)
    outputs = np.hstack([predictions, predictions - 1, predictions + predictions**2])
    return task.evaluate(outputs, labels.reshape(predictions.shape), weights, groups)
