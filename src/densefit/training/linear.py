"""Ridge and lasso regression, which are networks with no hidden layer and an exact solution.

They win on tables with more columns than rows, and on trends, which they extrapolate. Each penalty
on a path from strong to weak counts as one evaluation, so the validation rows choose the penalty
just as they choose when other networks stop.
"""

import warnings
from collections.abc import Callable, Iterator
from statistics import NormalDist

import numpy as np

from densefit.engines.engine import Engine, StepRule
from densefit.net import SGD
from densefit.training.driver import Driver, Job

# Each step of a path gives the weights, with a row for each target, and their degrees of freedom.
Solutions = Iterator[tuple[np.ndarray, float]]

_RIDGE_PENALTIES = np.logspace(1, -9, 21)  # Relative to the inputs' largest eigenvalue.
_LASSO_STEPS = 16
_WEAKEST_LASSO = 0.01


class PathDriver(Driver):
    """Solving again is quick, so a checkpoint holds nothing of it."""

    def __init__(self, job: Job) -> None:
        # The engine takes no step here. It holds the network for the evaluations.
        super().__init__(job, Engine(job.network.state, StepRule(job.loss, SGD(), 0, 1), job.pool))

    @property
    def progress(self) -> float:
        return float(self.finished)

    def run(self, carry_on: Callable[[], bool]) -> None:
        job = self.job
        rows = job.fold.train
        inputs = job.features.dense(rows.inputs()).astype(np.float64)
        labels = job.task.for_training(rows.labels).astype(np.float64)
        mean_input = np.average(inputs, axis=0, weights=rows.weights)
        mean_label = np.average(labels, axis=0, weights=rows.weights)
        # Scaling each row by the root of its weight turns weighted least squares into plain ones.
        roots = np.sqrt(rows.weights)[:, None]
        inputs = roots * (inputs - mean_input)
        labels = roots * (labels - mean_label)

        layer = self.engine.network.owned[0]
        path = _ridge_path if self.spec.optimiser == "ridge" else _lasso_path
        for step, (weights, freedom) in enumerate(path(inputs, labels), start=1):
            errors = np.square(labels - inputs @ weights.T).mean(axis=0)
            # Generalised cross-validation estimates the errors on new rows.
            spread = np.sqrt(errors) / max(1 - freedom / len(rows), 1 / len(rows))
            biases = mean_label - weights @ mean_input
            weights, biases = _with_quantile_outputs(weights, biases, spread.clip(1e-4, 1))
            layer.weights.value[...] = weights
            layer.biases.value[...] = biases
            record = np.array([[errors.sum() / 2, 0.0]])
            self.monitor.evaluate(record, step, float(step), 0.0, job.clock.seconds)
        self.finished = True
        carry_on()


def _ridge_path(inputs: np.ndarray, labels: np.ndarray) -> Solutions:
    """One eigendecomposition, of the smaller of the two Gram matrices, serves every penalty."""
    is_wide = inputs.shape[1] > len(inputs)
    values, vectors = np.linalg.eigh(inputs @ inputs.T if is_wide else inputs.T @ inputs)
    values = values.clip(0)
    projected = vectors.T @ (labels if is_wide else inputs.T @ labels)
    largest = values[-1] if values[-1] > 0 else 1
    for penalty in _RIDGE_PENALTIES * largest:
        solution = vectors @ (projected / (values + penalty)[:, None])
        if is_wide:
            solution = inputs.T @ solution
        freedom = (values / (values + penalty)).sum()
        yield solution.T, freedom


def _lasso_path(inputs: np.ndarray, labels: np.ndarray) -> Solutions:
    """Each solution is followed by the least-squares fit of its columns, the relaxed lasso."""
    from sklearn.linear_model import lasso_path

    inputs = np.asfortranarray(inputs)
    strongest = np.abs(inputs.T @ labels).max() / len(inputs)
    if strongest == 0:
        strongest = 1
    penalties = strongest * np.geomspace(1, _WEAKEST_LASSO, _LASSO_STEPS)
    by_target = []
    with warnings.catch_warnings(action="ignore"):  # A rough solution is judged like any other.
        for target in labels.T:
            _, path, _ = lasso_path(inputs, target, alphas=penalties, max_iter=200)
            by_target.append(path)
    by_penalty = np.transpose(by_target, (2, 0, 1))
    for weights in by_penalty:
        freedom = np.count_nonzero(weights, axis=1).max()
        yield weights, freedom
        if 0 < freedom < len(inputs) / 4:
            yield _relaxed(weights, inputs, labels), freedom


def _relaxed(weights: np.ndarray, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit each target by least squares, on the columns to which the lasso gave a weight."""
    relaxed = np.zeros_like(weights)
    for target, is_used in enumerate(weights != 0):
        solution, *_ = np.linalg.lstsq(inputs[:, is_used], labels[:, target], rcond=1e-6)
        relaxed[target, is_used] = solution
    return relaxed


def _with_quantile_outputs(
    weights: np.ndarray, biases: np.ndarray, spreads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A network's weights and biases, from a least-squares fit and its errors' deviations."""
    reach = NormalDist().inv_cdf(0.95) * spreads
    return np.tile(weights, (3, 1)), np.concatenate([biases, biases - reach, biases + reach])
