"""The optimisers' updates, applied to a run of parameters while its gradient is in cache."""

from typing import NamedTuple

import numpy as np

from densefit.backends.fused.compiler import kernel
from densefit.backends.fused.units import ONE, ZERO, f32

# The averages of a dead unit would fade into denormal numbers, which are very slow.
NEGLIGIBLE = f32(1e-30)


class Update(NamedTuple):
    is_adam: bool
    momentum: np.float32
    square_momentum: np.float32
    epsilon: np.float32
    weight_decay: np.float32
    l2: np.float32


@kernel
def apply_update(
    update: Update,
    values: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    rate: np.float32,
    corrections: tuple[np.float32, np.float32],
    are_weights: bool,
) -> np.float32:
    """Move the values, and return their gradient's squared norm."""
    l2 = update.l2 if are_weights else ZERO
    kept = ONE - rate * update.weight_decay if are_weights else ONE
    momentum, square_momentum, norm = update.momentum, update.square_momentum, ZERO
    if update.is_adam:
        rate, square_correction = rate * corrections[0], corrections[1]
        for i in range(len(values)):
            slope = gradient[i] + l2 * values[i]
            norm += slope * slope
            mean = momentum * means[i] + (ONE - momentum) * slope
            square = square_momentum * squares[i] + (ONE - square_momentum) * slope * slope
            means[i] = ZERO if abs(mean) < NEGLIGIBLE else mean
            squares[i] = ZERO if square < NEGLIGIBLE else square
            size = np.sqrt(square * square_correction) + update.epsilon
            values[i] = kept * values[i] - rate * mean / size
    else:
        for i in range(len(values)):
            slope = gradient[i] + l2 * values[i]
            norm += slope * slope
            velocity = momentum * means[i] + slope
            means[i] = ZERO if abs(velocity) < NEGLIGIBLE else velocity
            values[i] = kept * values[i] - rate * velocity
    return norm
