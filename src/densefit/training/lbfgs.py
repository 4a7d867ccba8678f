"""Full-batch L-BFGS, driven by SciPy over the flat parameter vector."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from densefit.engines.engine import Engine, StepRule
from densefit.model.settings.specs import Lbfgs
from densefit.net import SGD
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError
from densefit.training.driver import Driver, Job, Replay
from densefit.training.state import LoopState, MonitorState

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

_ROWS_AT_ONCE = 4096


class LbfgsDriver(Driver):
    """SciPy keeps its state to itself, so a resumed run starts over, to the same end."""

    def __init__(self, job: Job, spec: Lbfgs) -> None:
        if job.custom.augment:
            raise DensefitError("L-BFGS needs a fixed cost, so no dropout or augmentation")
        # The engine takes no step here. It holds the network for the evaluations.
        rule = StepRule(job.loss, SGD(), job.spec.cost.l2, spec.batch_size)
        super().__init__(job, Engine(job.network.state, rule, job.pool))
        self.spec, self.iterations = spec, 0

    @property
    def progress(self) -> float:
        if self.spec.epochs:
            return self.iterations / self.spec.epochs
        return self.job.clock.seconds / self.job.deadline

    def run(self, carry_on: Callable[[], bool]) -> None:
        from scipy.optimize import minimize

        job, shown = self.job, self.engine.network
        network, part = shown.astype(np.float64), job.split.train
        # Batch normalisation needs each piece to be a fair sample.
        pieces = [part.sample(len(part))[piece] for piece in slices(len(part), _ROWS_AT_ONCE)]
        record, is_cut_short = np.zeros((1, 1 + len(network.weights))), False

        def cost_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            network.parameters[:] = parameters
            value, gradient = 0.0, np.zeros_like(parameters)
            for piece in pieces:
                inputs = job.features(piece.rows[piece.index]).astype(np.float64)
                (targets, weights), share = piece.for_training(job.target), len(piece) / len(part)
                value += share * network.backpropagate(
                    inputs, targets, job.loss, weights=weights, l2=job.spec.cost.l2
                )
                gradient += share * network.gradient
            places = network.architecture.placements
            record[0] = value, *(np.square(gradient[place.weights]).sum() for place in places)
            shown.gradient[:] = gradient
            return value + network.penalty(job.spec.cost.l2), gradient

        def after_iteration(intermediate_result: "OptimizeResult") -> None:
            nonlocal is_cut_short
            self.iterations = count = self.iterations + 1
            shown.parameters[:], shown.statistics[:] = intermediate_result.x, network.statistics
            stop = self.monitor.evaluate(record, count, float(count), 0.0, job.clock.seconds)
            is_cut_short = not carry_on()
            if is_cut_short or stop or self.progress >= 1:
                raise StopIteration

        options = {"maxiter": 10**9, "maxfun": 10**9}
        start = network.parameters.copy()
        minimize(
            cost_and_gradient,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=job.bounds and np.column_stack(job.bounds),
            callback=after_iteration,
            options=options,
        )
        self.finished = not is_cut_short

    def state(self) -> LoopState:
        return LoopState(0, False, [], 0.0, MonitorState())

    def restore(self, state: LoopState) -> None:
        pass

    def replay(self) -> Replay:
        return Replay(iterations=self.spec.epochs or max(self.iterations, 1))
