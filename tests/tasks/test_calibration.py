"""The arithmetic that training asks of a task, against SciPy and against a whole evaluation."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, log_softmax

from densefit.data.options import Dialect
from densefit.support.notices import Notes
from densefit.tasks.classes import Classes
from densefit.tasks.classifier import temperature_scaled
from densefit.tasks.label_sets import BLANK, LabelSets
from densefit.tasks.numbers import Numbers

ROWS = 500


def best_temperature(loss):
    found = minimize_scalar(lambda log: loss(np.exp(log)), bounds=(-np.log(20), np.log(20)))
    return np.exp(found.x)


@pytest.mark.parametrize("overconfidence", [0.01, 0.2, 1, 3, 100])
@pytest.mark.parametrize("signal", [0.1, 2, 300])
@pytest.mark.parametrize(("count", "output"), [(2, "softmax"), (30, "softmax"), (3, "sigmoid")])
def test_the_temperature_is_the_one_that_scipy_finds(overconfidence, signal, count, output):
    random = np.random.default_rng(0)
    logits = random.normal(0, signal, (ROWS, count))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    outputs = overconfidence * logits
    smoothing = 1 / (ROWS + 2)
    wanted = (1 - smoothing) * np.eye(count)[labels] + smoothing / count
    logs = outputs if output == "softmax" else log_expit(outputs)
    best = best_temperature(lambda scale: -np.sum(wanted * log_softmax(logs / scale, axis=1)))
    task = Classes(tuple(range(count)), output=output)
    found = temperature_scaled(task, outputs, labels, np.ones(ROWS)).temperature
    assert found == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("overconfidence", [0.01, 0.2, 1, 3, 100])
def test_the_temperature_of_labels_is_the_one_that_scipy_finds(overconfidence):
    random = np.random.default_rng(0)
    odds = random.normal(0, 2, (ROWS, 2))
    labels = (random.random(odds.shape) < expit(odds)).astype(np.int8)
    outputs = overconfidence * odds
    wanted = labels + (0.5 - labels) / (labels.size + 2)
    best = best_temperature(
        lambda scale: np.sum(np.logaddexp(0, outputs / scale) - wanted * outputs / scale)
    )
    found = temperature_scaled(LabelSets(("a", "b")), outputs, labels, np.ones(ROWS)).temperature
    assert found == pytest.approx(best, rel=1e-3)


def task_with_labels(kind, random):
    if kind in ("softmax", "sigmoid"):
        return Classes((0, 1, 2), output=kind, temperature=1.7), random.integers(0, 3, ROWS)
    if kind == "labels":
        labels = random.integers(0, 2, (ROWS, 3)).astype(np.int8)
        labels[::7, 1] = BLANK
        return replace(LabelSets(("a", "b", "c")), temperature=0.6), labels
    labels = random.poisson(3, (ROWS, 2)).astype(float)
    labels[::7, 1] = np.nan
    return Numbers.fit(labels, (), Dialect(), kind, None, Notes()), labels


@pytest.mark.parametrize("kind", ["softmax", "sigmoid", "labels", "squared", "absolute", "tweedie"])
def test_the_losses_of_a_stack_of_outputs_are_those_of_their_evaluations(kind):
    random = np.random.default_rng(0)
    task, labels = task_with_labels(kind, random)
    weights = random.uniform(0, 3, ROWS)
    stack = random.normal(0, 2, (4, ROWS, task.width))
    evaluations = [task.evaluate(outputs, labels, weights) for outputs in stack]
    losses = [evaluation.loss for evaluation in evaluations]
    assert task.mean_loss(stack.astype(np.float32), labels, weights) == pytest.approx(losses, 1e-5)
    assert task.mean_loss(stack[0], labels, weights) == pytest.approx(losses[0])
    assert task.score(stack[0], labels, weights) == pytest.approx(evaluations[0].score)
