"""The kernel for Muon's step on one tile.

Each Newton-Schulz iteration multiplies the tile by a polynomial of its Gram matrix. So all of them
are worked out on that small matrix, and the tile is multiplied once.
"""

import numpy as np
from numba import types

from densefit.engines.fused.compiler import compiled_apart, kernel
from densefit.engines.fused.family import ROW, caller
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.products import multiply_padded, transpose
from densefit.engines.fused.scheduling import divide_up
from densefit.engines.fused.units import ONE, ZERO, f32
from densefit.engines.fused.updates import NEGLIGIBLE
from densefit.engines.fused.vectors import contiguous
from densefit.net.optimisers import (
    MUON_STEP_SIZE,
    NEWTON_SCHULZ_COEFFICIENTS,
    NEWTON_SCHULZ_STEPS,
    TINY_SQUARE,
)

SIGNATURE = types.float32(ROW, ROW, ROW, ROW, types.int64[::1], ROW)
call_muon = caller(SIGNATURE.return_type, SIGNATURE.args)
_A, _B, _C = map(f32, NEWTON_SCHULZ_COEFFICIENTS)

Row = np.ndarray


def address() -> int:
    return compiled_apart(_muon_step, SIGNATURE).address


def scratch_size(units: int, fan_in: int) -> int:
    return 2 * (units + LANES) * (fan_in + LANES) + 4 * units * (units + LANES)


def _muon_step(
    coefficients: Row, values: Row, gradient: Row, means: Row, rows: Row, scratch: Row
) -> f32:
    """Update one tile's weights, and return their gradient's squared norm.

    `rows` is 0, 1, 2 and so on, with a number for each of the tile's units.
    """
    units = len(rows)
    fan_in = len(values) // units
    padded_fan_in = divide_up(fan_in, LANES) * LANES
    padded_units = divide_up(units, LANES) * LANES
    tile = contiguous(scratch, (units, padded_fan_in))
    # The tile's transpose is needed only at first, and the result then takes its place.
    transposed = contiguous(scratch[tile.size :], (padded_fan_in, padded_units))
    orthogonal = contiguous(scratch[tile.size :], (units, padded_fan_in))
    squares = scratch[tile.size + transposed.size :]
    size = units * padded_units
    gram = contiguous(squares, (units, padded_units))
    factor = contiguous(squares[size:], (units, padded_units))
    total = contiguous(squares[2 * size :], (units, padded_units))
    spare = contiguous(squares[3 * size :], (units, padded_units))

    norm, squared_norm = _nesterov_momentum(coefficients, values, gradient, means, tile)
    scale = ONE / np.sqrt(squared_norm + f32(TINY_SQUARE))
    for i in range(units * padded_fan_in):
        scratch[i] *= scale
    transpose(tile, rows, transposed)
    multiply_padded(tile[:, :fan_in], transposed, gram, rows)
    for iteration in range(NEWTON_SCHULZ_STEPS):
        _multiply(gram, gram, factor, rows)
        for i in range(size):
            squares[size + i] = _B * squares[i] + _C * squares[size + i]
        for unit in range(units):
            factor[unit, unit] += _A
        if iteration > 0:
            _multiply(factor, total, spare, rows)
            total, spare = spare, total
        else:
            for i in range(size):
                squares[2 * size + i] = squares[size + i]
        if iteration < NEWTON_SCHULZ_STEPS - 1:
            _multiply(factor, gram, spare, rows)
            _multiply(spare, factor, gram, rows)
    _multiply(total, tile, orthogonal, rows)

    kept = coefficients[7]  # `coefficient_table` gives their order.
    rate = f32(coefficients[-1] * MUON_STEP_SIZE * np.sqrt(max(units, fan_in)))
    for unit in range(units):
        weights = values[unit * fan_in : (unit + 1) * fan_in]
        step = orthogonal[unit]
        for i in range(len(weights)):
            weights[i] = kept * weights[i] - rate * step[i]
    return norm


@kernel
def _nesterov_momentum(
    coefficients: Row, values: Row, gradient: Row, means: Row, tile: np.ndarray
) -> tuple[f32, f32]:
    """Fill `tile` with Nesterov's momentum. Return the gradient's squared norm, then the tile's."""
    l2, momentum = coefficients[0], coefficients[3]
    fan_in = len(values) // len(tile)
    norm = squared_norm = ZERO
    for unit in range(len(tile)):
        own = slice(unit * fan_in, (unit + 1) * fan_in)
        row = tile[unit]
        weights, gradients, past = values[own], gradient[own], means[own]
        for i in range(len(gradients)):
            penalised = gradients[i] + l2 * weights[i]
            mean = momentum * past[i] + (ONE - momentum) * penalised
            past[i] = ZERO if abs(mean) < NEGLIGIBLE else mean
            nesterov = momentum * mean + (ONE - momentum) * penalised
            row[i] = nesterov
            norm += penalised * penalised
            squared_norm += nesterov * nesterov
        for i in range(fan_in, len(row)):
            row[i] = ZERO
    return norm, squared_norm


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, rows: Row) -> None:
    multiply_padded(left[:, : len(rows)], right, out, rows)
