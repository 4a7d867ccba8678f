"""Full-batch L-BFGS, driven by SciPy over the flat parameter vector."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from densefit.engines.engine import Engine, StepRule
from densefit.net import SGD
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError
from densefit.training.driver import Driver, Job

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

_ROWS_AT_ONCE = 4096


class LbfgsDriver(Driver):
    """SciPy keeps its state to itself, so a resumed run starts over, to the same end."""

    def __init__(self, job: Job) -> None:
        if job.custom.augment:
            raise DensefitError("L-BFGS needs a fixed cost, so no dropout or augmentation")
        # The engine takes no step here. It holds the network for the evaluations.
        rule = StepRule(job.loss, SGD(), job.spec.l2, job.spec.batch_size)
        super().__init__(job, Engine(job.network.state, rule, job.pool))
        self.iterations = 0
        self._network = self.engine.network.astype(np.float64)
        # Batch normalisation needs each piece to be a fair sample.
        shuffled = job.fold.train.sample(len(job.fold.train))
        self._pieces = [shuffled[piece] for piece in slices(len(shuffled), _ROWS_AT_ONCE)]
        # For the monitor: the latest loss, and then each layer's squared gradient norm.
        self._record = np.zeros((1, 1 + len(self._network.weights)))

    @property
    def progress(self) -> float:
        if self.spec.epochs:
            return self.iterations / self.spec.epochs
        return self.job.clock.seconds / self.spec.time

    def run(self, carry_on: Callable[[], bool]) -> None:
        from scipy.optimize import minimize

        is_cut_short = False

        def after_iteration(intermediate_result: "OptimizeResult") -> None:
            nonlocal is_cut_short
            should_stop = self._evaluate(intermediate_result.x)
            is_cut_short = not carry_on()
            if is_cut_short or should_stop or self.progress >= 1:
                raise StopIteration

        minimize(
            self._cost_and_gradient,
            self._network.parameters.copy(),
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack(self.job.bounds) if self.job.bounds else None,
            callback=after_iteration,
            options={"maxiter": 10**9, "maxfun": 10**9},
        )
        self.finished = not is_cut_short

    def iterations_taken(self) -> int:
        if self.spec.epochs:
            return self.spec.epochs
        return max(self.iterations, 1)

    def _cost_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        job = self.job
        network = self._network
        network.parameters[:] = parameters
        loss = 0.0
        gradient = np.zeros_like(parameters)
        for rows in self._pieces:
            inputs = job.features(rows.encoded[rows.index]).astype(np.float64)
            targets, weights = rows.for_training(job.task)
            share = len(rows) / len(job.fold.train)
            loss += share * network.backpropagate(
                inputs, targets, job.loss.unchecked, weights=weights, l2=self.spec.l2
            )
            gradient += share * network.gradient
        placements = network.architecture.placements
        squared_norms = [np.square(gradient[layer.weights]).sum() for layer in placements]
        self._record[0] = [loss, *squared_norms]
        self.engine.network.gradient[:] = gradient
        return loss + network.penalty(self.spec.l2), gradient

    def _evaluate(self, parameters: np.ndarray) -> bool:
        """Show the monitor an iteration's result, and return whether training should stop."""
        self.iterations += 1
        self.engine.network.parameters[:] = parameters
        self.engine.network.statistics[:] = self._network.statistics
        epoch = float(self.iterations)
        seconds = self.job.clock.seconds
        return self.monitor.evaluate(self._record, self.iterations, epoch, 0.0, seconds)
