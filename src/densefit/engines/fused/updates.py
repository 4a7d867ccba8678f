"""A kernel for each optimiser, applied to a slice of parameters while its gradient is in cache.

Each updates the values in place, and returns their gradient's squared norm.
"""

import numpy as np
from numba import types

from densefit.engines.fused.compiler import inlined
from densefit.engines.fused.family import ROW, Family
from densefit.engines.fused.units import ONE, ZERO, f32
from densefit.net.optimisers import SGD, AdamW, Muon, Optimiser

UPDATES = Family("optimiser", types.float32(ROW, ROW, ROW, ROW, ROW, types.boolean))
call_update = UPDATES.caller()

# Averages below this become zero. Those of a dead unit would otherwise decay
# into denormal numbers, which are very slow.
NEGLIGIBLE = f32(1e-30)
Row = np.ndarray


def coefficient_table(
    optimiser: Optimiser, l2: float, rates: np.ndarray, steps_done: int
) -> np.ndarray:
    """A row of numbers for each step.

    It holds the L2 penalty, the factor that weight decay multiplies weights by, the
    optimiser's own `coefficients`, and last the learning rate.
    """
    further = optimiser.coefficients(rates, steps_done + 1 + np.arange(len(rates)))
    columns = np.broadcast_arrays(l2, 1 - rates * optimiser.weight_decay, *further, rates)
    return np.ascontiguousarray(np.column_stack(columns), f32)


@inlined
def _penalise(coefficients: Row, values: Row, gradient: Row, are_weights: bool) -> f32:
    """Add the L2 penalty's gradient, and return the factor for weight decay."""
    if are_weights and coefficients[0]:
        for i in range(len(values)):
            gradient[i] += coefficients[0] * values[i]
    return coefficients[1] if are_weights else ONE


@UPDATES.add(SGD)
def sgd(
    coefficients: Row, values: Row, gradient: Row, velocities: Row, _: Row, are_weights: bool
) -> f32:
    kept = _penalise(coefficients, values, gradient, are_weights)
    norm = ZERO
    rate, momentum = coefficients[2], coefficients[3]
    for i in range(len(values)):
        norm += gradient[i] * gradient[i]
        velocity = momentum * velocities[i] + gradient[i]
        velocities[i] = ZERO if abs(velocity) < NEGLIGIBLE else velocity
        values[i] = kept * values[i] - rate * velocity
    return norm


@UPDATES.add(AdamW, Muon)
def adamw(
    coefficients: Row, values: Row, gradient: Row, means: Row, squares: Row, are_weights: bool
) -> f32:
    kept = _penalise(coefficients, values, gradient, are_weights)
    norm = ZERO
    rate, momentum, square_momentum = coefficients[2], coefficients[3], coefficients[4]
    square_correction, epsilon = coefficients[5], coefficients[6]
    for i in range(len(values)):
        entry = gradient[i]
        norm += entry * entry
        mean = momentum * means[i] + (ONE - momentum) * entry
        square = square_momentum * squares[i] + (ONE - square_momentum) * entry * entry
        means[i] = ZERO if abs(mean) < NEGLIGIBLE else mean
        squares[i] = ZERO if square < NEGLIGIBLE else square
        values[i] = kept * values[i] - rate * mean / (np.sqrt(square * square_correction) + epsilon)
    return norm
