"""A kernel for each optimiser, applied to a slice of parameters while its gradient is in cache.

Each updates the values in place, and returns their gradient's squared norm.
"""

import math

import numpy as np
from numba import types

from densefit.engines.fused.arithmetic import Vector, total, where
from densefit.engines.fused.compiler import compiled_apart, inlined
from densefit.engines.fused.family import ROW, Family, caller
from densefit.engines.fused.spans import spans
from densefit.engines.fused.units import ONE, f32
from densefit.engines.fused.vectors import zeros
from densefit.net.optimisers import SGD, AdamW, Muon, Optimiser

UPDATES = Family("optimiser")
SIGNATURE = types.float32(ROW, ROW, ROW, ROW, ROW, types.boolean)
call_update = caller(SIGNATURE.return_type, SIGNATURE.args)

_NEGLIGIBLE = 1e-30
Row = np.ndarray


def update_address(optimiser: Optimiser) -> int:
    """The address of the optimiser's kernel, for `call_update`."""
    return compiled_apart(UPDATES.kernel(optimiser), SIGNATURE).address


def coefficient_table(
    optimiser: Optimiser, l2: float, rates: np.ndarray, steps_done: int
) -> np.ndarray:
    """A row of numbers for each step.

    It holds the L2 penalty, the factor that weight decay multiplies weights by, the
    optimiser's own `coefficients`, and last the learning rate.
    """
    further = optimiser.coefficients(rates, steps_done + 1 + np.arange(len(rates)))
    columns = (l2, 1 - rates * optimiser.weight_decay, *further, rates)
    table = np.empty((len(rates), len(columns)), f32)
    for place, column in enumerate(columns):
        table[:, place] = column
    return table


@inlined
def unless_negligible(average: Vector) -> Vector:
    """The averages of a dead unit would decay into denormal numbers, which are very slow."""
    return where(abs(average) < _NEGLIGIBLE, 0, average)


@inlined
def _penalise(coefficients: Row, values: Row, gradient: Row, are_weights: bool) -> f32:
    """Add the L2 penalty's gradient, and return the factor for weight decay."""
    if not are_weights:
        return ONE
    l2 = coefficients[0]
    if l2:
        for span in spans(0, len(values)):
            gradient[span] += l2 * values[span]
    return coefficients[1]


@UPDATES.add(SGD)
def sgd(
    coefficients: Row, values: Row, gradient: Row, velocities: Row, _: Row, are_weights: bool
) -> f32:
    kept = _penalise(coefficients, values, gradient, are_weights)
    rate = coefficients[2]
    momentum = coefficients[3]
    norm = zeros()
    for span in spans(0, len(values)):
        entry = gradient[span]
        norm += entry * entry
        velocity = momentum * velocities[span] + entry
        velocities[span] = unless_negligible(velocity)
        values[span] = kept * values[span] - rate * velocity
    return total(norm)


@UPDATES.add(AdamW, Muon)
def adamw(
    coefficients: Row, values: Row, gradient: Row, means: Row, squares: Row, are_weights: bool
) -> f32:
    kept = _penalise(coefficients, values, gradient, are_weights)
    rate = coefficients[2]
    momentum = coefficients[3]
    square_momentum = coefficients[4]
    size_correction = math.sqrt(coefficients[5])
    epsilon = coefficients[6]
    norm = zeros()
    for span in spans(0, len(values)):
        entry = gradient[span]
        norm += entry * entry
        mean = momentum * means[span] + (ONE - momentum) * entry
        means[span] = unless_negligible(mean)
        # Adding a negligible number is a quicker way to keep a positive average from decaying.
        square = square_momentum * squares[span] + _NEGLIGIBLE
        square += (ONE - square_momentum) * entry * entry
        squares[span] = square
        size = math.sqrt(square) * size_correction + epsilon
        values[span] = kept * values[span] - rate * mean / size
    return total(norm)
