"""Ridge and lasso regression, which are networks with no hidden layer and an exact solution.

They win on tables with more columns than rows, and on trends, which they extrapolate. Each penalty
on a path from strong to weak counts as one evaluation, so the validation rows choose the penalty
just as they choose when other networks stop.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np

from densefit.engines.engine import Engine, StepRule
from densefit.model.settings.specs import PenaltyPath
from densefit.net import SGD
from densefit.training.driver import Driver, Job, Replay
from densefit.training.state import LoopState, MonitorState

# Each step of a path gives the weights, with a row for each target, and their degrees of freedom.
Path = Iterator[tuple[np.ndarray, float]]

_RIDGE_PENALTIES = np.logspace(1, -9, 21)  # Relative to the inputs' largest eigenvalue.
_LASSO_STEPS, _WEAKEST_LASSO = 16, 0.01


class PathDriver(Driver):
    def __init__(self, job: Job, spec: PenaltyPath) -> None:
        # The engine takes no step here. It holds the network for the evaluations.
        super().__init__(job, Engine(job.network.state, StepRule(job.loss, SGD(), 0, 1), job.pool))
        self.path = _ridge_path if spec.optimiser == "ridge" else _lasso_path

    @property
    def progress(self) -> float:
        return float(self.finished)

    def run(self, carry_on: Callable[[], bool]) -> None:
        job, part, owned = self.job, self.job.split.train, self.engine.network.owned[0]
        inputs = job.features.dense(part.inputs()).astype(np.float64)
        labels = job.target.for_training(part.labels).astype(np.float64)
        centre, mean = (np.average(each, axis=0, weights=part.weights) for each in (inputs, labels))
        roots = np.sqrt(part.weights)[:, None]
        inputs, labels = roots * (inputs - centre), roots * (labels - mean)
        for step, (weights, freedom) in enumerate(self.path(inputs, labels), start=1):
            errors = np.square(labels - inputs @ weights.T).mean(axis=0)
            # Generalised cross-validation estimates the errors on new rows.
            spread = np.sqrt(errors) / max(1 - freedom / len(part), 1 / len(part))
            owned.weights.value[...], owned.biases.value[...] = job.target.linear_outputs(
                weights, mean - weights @ centre, spread.clip(1e-4, 1)
            )
            record = np.array([[errors.sum() / 2, 0.0]])
            self.monitor.evaluate(record, step, float(step), 0.0, job.clock.seconds)
        self.finished = True
        carry_on()

    def state(self) -> LoopState:
        return LoopState(0, False, [], 0.0, MonitorState())  # Solving again is quick.

    def restore(self, state: LoopState) -> None:
        pass

    def replay(self) -> Replay:
        return Replay()


def _ridge_path(inputs: np.ndarray, labels: np.ndarray) -> Path:
    """One eigendecomposition, of the smaller of the two Gram matrices, serves every penalty."""
    is_wide = inputs.shape[1] > len(inputs)
    values, vectors = np.linalg.eigh(inputs @ inputs.T if is_wide else inputs.T @ inputs)
    values = values.clip(0)
    projected = vectors.T @ (labels if is_wide else inputs.T @ labels)
    for penalty in _RIDGE_PENALTIES * (values[-1] or 1):
        solution = vectors @ (projected / (values + penalty)[:, None])
        yield (inputs.T @ solution if is_wide else solution).T, (values / (values + penalty)).sum()


def _lasso_path(inputs: np.ndarray, labels: np.ndarray) -> Path:
    """Each solution is followed by the least-squares fit of its columns, the relaxed lasso."""
    from sklearn.linear_model import lasso_path

    inputs = np.asfortranarray(inputs)
    strongest = np.abs(inputs.T @ labels).max() / len(inputs) or 1
    penalties = strongest * np.geomspace(1, _WEAKEST_LASSO, _LASSO_STEPS)
    with warnings.catch_warnings(action="ignore"):  # A rough solution is judged like any other.
        paths = [lasso_path(inputs, each, alphas=penalties, max_iter=200)[1] for each in labels.T]
    for weights in np.transpose(paths, (2, 0, 1)):
        freedom = np.count_nonzero(weights, axis=1).max()
        yield weights, freedom
        if 0 < freedom < len(inputs) / 4:
            relaxed = np.zeros_like(weights)
            for row, used, own in zip(relaxed, weights != 0, labels.T):
                row[used] = np.linalg.lstsq(inputs[:, used], own, rcond=1e-6)[0]
            yield relaxed, freedom
