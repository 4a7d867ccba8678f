"""The kernel for Muon's step on one tile.

Each Newton-Schulz iteration multiplies the tile by a polynomial of its Gram matrix. So all of them
are worked out on that small matrix, and the tile is multiplied once. The small matrices are
symmetric and commute, so their products are symmetric too, and only half of each is computed.
"""

import math

import numpy as np
from numba import types

from densefit.engines.fused.arithmetic import total
from densefit.engines.fused.compiler import compiled_apart, kernel
from densefit.engines.fused.family import ROW, caller
from densefit.engines.fused.products import multiply_padded, transpose
from densefit.engines.fused.scheduling import divide_up
from densefit.engines.fused.spans import spans
from densefit.engines.fused.units import ONE, f32
from densefit.engines.fused.updates import unless_negligible
from densefit.engines.fused.vectors import contiguous, part, zeros
from densefit.net.optimisers import (
    MUON_STEP_SIZE,
    NEWTON_SCHULZ_COEFFICIENTS,
    NEWTON_SCHULZ_STEPS,
    TINY_SQUARE,
)

SIGNATURE = types.float32(ROW, ROW, ROW, ROW, types.int64[::1], ROW)
call_muon = caller(SIGNATURE.return_type, SIGNATURE.args)
_A, _B, _C = map(f32, NEWTON_SCHULZ_COEFFICIENTS)

_BAND = 16  # Matrices are padded to a multiple of this, which is whole registers of any width.

Row = np.ndarray
Matrix = np.ndarray


def address() -> int:
    return compiled_apart(_muon_step, SIGNATURE).address


def scratch_size(units: int, fan_in: int) -> int:
    return (units + _BAND) * (2 * (fan_in + _BAND) + 4 * (units + _BAND))


def _muon_step(
    coefficients: Row, values: Row, gradient: Row, means: Row, rows: Row, scratch: Row
) -> f32:
    """Update one tile's weights, and return their gradient's squared norm.

    `rows` is 0, 1, 2 and so on, with a number for each of the tile's units.
    """
    units = len(rows)
    fan_in = len(values) // units
    side = divide_up(units, _BAND) * _BAND
    width = divide_up(fan_in, _BAND) * _BAND
    tile = contiguous(scratch, (units, width))
    # The tile's transpose is needed only at first, and the result then takes its place.
    transposed = contiguous(part(scratch, side * width, 0), (width, side))
    orthogonal = contiguous(transposed, (units, width))
    squares = contiguous(part(scratch, 2 * side * width, 0), (4 * side, side))
    gram = part(squares, 0, units)
    factor = part(squares, side, units)
    product = part(squares, 2 * side, units)  # Of the factors so far.
    spare = part(squares, 3 * side, units)

    norm = _nesterov_momentum(coefficients, values, gradient, means, tile)
    transpose(tile, rows, transposed)
    _multiply_symmetric(tile, transposed, gram, rows, fan_in)
    _polynomial(gram, product, rows)
    latest = product
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        _multiply_symmetric(latest, gram, spare, rows, units)
        _multiply_symmetric(spare, latest, gram, rows, units)
        _polynomial(gram, factor, rows)
        latest = factor
        _multiply_symmetric(factor, product, spare, rows, units)
        product, spare = spare, product
    multiply_padded(product[:, :units], tile, orthogonal, rows)

    kept = coefficients[7]  # `coefficient_table` gives their order.
    rate = f32(coefficients[-1] * MUON_STEP_SIZE * math.sqrt(max(units, fan_in)))
    for unit in range(units):
        weights = part(values, unit * fan_in, fan_in)
        step = orthogonal[unit]
        for span in spans(0, fan_in):
            weights[span] = kept * weights[span] - rate * step[span]
    return norm


@kernel
def _nesterov_momentum(
    coefficients: Row, values: Row, gradient: Row, means: Row, tile: Matrix
) -> f32:
    """Fill `tile` with Nesterov's momentum at a norm of 1. Return the gradient's squared norm."""
    l2 = coefficients[0]
    momentum = coefficients[3]
    fan_in = len(values) // len(tile)
    norm = zeros()
    tile_norm = zeros()
    for unit in range(len(tile)):
        weights = part(values, unit * fan_in, fan_in)
        gradients = part(gradient, unit * fan_in, fan_in)
        past = part(means, unit * fan_in, fan_in)
        row = tile[unit]
        for span in spans(fan_in, len(row)):
            row[span] = 0
        for span in spans(0, fan_in):
            penalised = gradients[span] + l2 * weights[span]
            mean = momentum * past[span] + (ONE - momentum) * penalised
            past[span] = unless_negligible(mean)
            nesterov = momentum * mean + (ONE - momentum) * penalised
            row[span] = nesterov
            norm += penalised * penalised
            tile_norm += nesterov * nesterov
    scale = ONE / math.sqrt(total(tile_norm) + f32(TINY_SQUARE))
    numbers = contiguous(tile, (1, tile.size))[0]
    for span in spans(0, tile.size):
        numbers[span] *= scale
    return total(norm)


@kernel
def _polynomial(gram: Matrix, out: Matrix, rows: Row) -> None:
    """out = a + b * gram + c * gram @ gram"""
    _multiply_symmetric(gram, gram, out, rows, len(rows))
    for unit in range(len(rows)):
        row = out[unit]
        for span in spans(0, len(rows)):
            row[span] = _B * gram[unit][span] + _C * row[span]
    for unit in range(len(rows)):
        out[unit, unit] += _A


@kernel
def _multiply_symmetric(left: Matrix, right: Matrix, out: Matrix, rows: Row, depth: int) -> None:
    """out = left @ right. Each band of rows is computed from the diagonal on, and then mirrored."""
    for top in range(0, len(rows), _BAND):
        below = top + _BAND
        multiply_padded(left[top:below, :depth], right[:, top:], out[top:, top:], rows)
        if below < len(rows):
            transpose(out[top:, below:], part(rows, 0, _BAND), out[below:, top:])
