"""Full-batch L-BFGS, driven by SciPy over the flat parameter vector."""

from collections.abc import Callable
from typing import Any

import numpy as np

from densefit.settings.config import Resolved
from densefit.support.arrays import slices, take_rows
from densefit.training.clock import Clock
from densefit.training.monitor import Monitor
from densefit.training.problem import Part

_ROWS_AT_ONCE = 4096


def minimise(
    config: Resolved, part: Part, monitor: Monitor, clock: Clock, carry_on: Callable[[float], bool]
) -> int:
    """Train the monitor's network, and return the number of iterations taken."""
    from scipy.optimize import minimize

    target = monitor.engine.network
    network, loss = target.astype(np.float64), monitor.engine.rule.loss
    # Batch normalisation needs each piece to be a fair sample.
    part = part.sample(len(part))
    pieces = [part[np.arange(len(part))[piece]] for piece in slices(len(part), _ROWS_AT_ONCE)]
    record, iterations = np.zeros((1, 1 + len(network.weights))), 0

    def cost_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        network.parameters[:] = parameters
        value, gradient = 0.0, np.zeros_like(parameters)
        for piece in pieces:
            inputs = monitor.features(take_rows(piece.rows, piece.index)).astype(np.float64)
            share = len(piece) / len(part)
            value += share * network.backpropagate(
                inputs, piece.labels, loss, weights=piece.weights, l2=config.l2
            )
            gradient += share * network.gradient
        places = network.architecture.placements
        record[0] = value, *(np.square(gradient[place.weights]).sum() for place in places)
        return value + network.penalty(config.l2), gradient

    def after_iteration(intermediate_result: Any) -> None:
        nonlocal iterations
        iterations += 1
        target.parameters[:], target.statistics[:] = intermediate_result.x, network.statistics
        stop = monitor.check(record, iterations, float(iterations), 0.0, clock.seconds)
        done = iterations / config.epochs if config.epochs else clock.seconds / config.time
        if not carry_on(done) or stop or done >= 1:
            raise StopIteration

    options = {"maxiter": 10**9, "maxfun": 10**9}
    start = network.parameters.copy()
    minimize(
        cost_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        callback=after_iteration,
        options=options,
    )
    return iterations
