"""The kernel for Muon's step on one tile.

Each Newton-Schulz iteration multiplies the tile by a polynomial of its Gram matrix. So all of them
are worked out on that small matrix, and the tile is multiplied once.
"""

import numpy as np
from numba import types

from densefit.backends.fused.compiler import compiled_apart, kernel
from densefit.backends.fused.native import contiguous
from densefit.backends.fused.parts import ROW, caller
from densefit.backends.fused.products import combine_rows, correlate_rows
from densefit.backends.fused.units import ONE, ZERO, f32
from densefit.backends.fused.updates import NEGLIGIBLE
from densefit.backends.fused.vectors import LANES
from densefit.net.optimisers import TINY_SQUARE, TURN_POLYNOMIAL, TURN_SIZE, TURNS

_SIGNATURE = types.float32(ROW, ROW, ROW, ROW, types.int64[::1], ROW)
call_turn = caller(_SIGNATURE.return_type, _SIGNATURE.args)
_A, _B, _C = map(f32, TURN_POLYNOMIAL)

Row = np.ndarray


def address() -> int:
    return compiled_apart(_turn, _SIGNATURE).address


def room_for(units: int, fan_in: int) -> int:
    return 2 * units * (fan_in + LANES) + 4 * units * (units + LANES)


def _turn(coefficients: Row, values: Row, gradient: Row, means: Row, rows: Row, room: Row) -> f32:
    """`rows` counts the tile's units. Return the gradient's squared norm."""
    units, fan_in = len(rows), len(values) // len(rows)
    long, short = -(-fan_in // LANES) * LANES, -(-units // LANES) * LANES
    tile, turned = contiguous(room, (units, long)), contiguous(room[units * long :], (units, long))
    squares, size = room[2 * units * long :], units * short
    gram, factor = contiguous(squares, (units, short)), contiguous(squares[size:], (units, short))
    total = contiguous(squares[2 * size :], (units, short))
    spare = contiguous(squares[3 * size :], (units, short))

    norm, ahead = _look_ahead(coefficients, values, gradient, means, tile)
    scale = ONE / np.sqrt(ahead + f32(TINY_SQUARE))
    for i in range(units * long):
        room[i] *= scale
    for i in range(size):
        squares[i] = ZERO
    correlate_rows(tile, tile, rows, long, gram)
    for turn in range(TURNS):
        _multiply(gram, gram, factor, rows)
        for i in range(size):
            squares[size + i] = _B * squares[i] + _C * squares[size + i]
        for unit in range(units):
            factor[unit, unit] += _A
        if turn:
            _multiply(factor, total, spare, rows)
            total, spare = spare, total
        else:
            for i in range(size):
                squares[2 * size + i] = squares[size + i]
        if turn < TURNS - 1:
            _multiply(factor, gram, spare, rows)
            _multiply(spare, factor, gram, rows)
    _multiply(total, tile, turned, rows)

    kept, rate = coefficients[1], f32(coefficients[7] * TURN_SIZE * np.sqrt(max(units, fan_in)))
    for unit in range(units):
        weights, step = values[unit * fan_in :][:fan_in], turned[unit]
        for i in range(len(weights)):
            weights[i] = kept * weights[i] - rate * step[i]
    return norm


@kernel
def _look_ahead(
    coefficients: Row, values: Row, gradient: Row, means: Row, tile: np.ndarray
) -> tuple[f32, f32]:
    """Fill the padded tile with Nesterov's momentum. Return the gradient's square, and its own."""
    l2, momentum, fan_in = coefficients[0], coefficients[3], len(values) // len(tile)
    norm = ahead = ZERO
    for unit in range(len(tile)):
        run, row = slice(unit * fan_in, (unit + 1) * fan_in), tile[unit]
        weights, slopes, past = values[run], gradient[run], means[run]
        for i in range(len(slopes)):
            slope = slopes[i] + l2 * weights[i]
            mean = momentum * past[i] + (ONE - momentum) * slope
            past[i] = ZERO if abs(mean) < NEGLIGIBLE else mean
            row[i] = early = momentum * mean + (ONE - momentum) * slope
            norm, ahead = norm + slope * slope, ahead + early * early
        for i in range(fan_in, len(row)):
            row[i] = ZERO
    return norm, ahead


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, rows: Row) -> None:
    combine_rows(left, right, rows, out, rows, (0, out.shape[1]), False)
