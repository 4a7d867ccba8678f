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
from densefit.engines.fused.float32 import ONE, f32
from densefit.engines.fused.scheduling import divide_up
from densefit.engines.fused.spans import spans
from densefit.engines.fused.updates import Coefficients, read_coefficients, unless_negligible
from densefit.engines.fused.vectors import contiguous, part, zeros
from densefit.engines.fused.workspace import WORKSPACE, Workspace, transpose
from densefit.net.muon import (
    MUON_STEP_SIZE,
    NEWTON_SCHULZ_COEFFICIENTS,
    NEWTON_SCHULZ_STEPS,
    TINY_SQUARE,
)

SIGNATURE = types.float32(WORKSPACE, types.intp, types.intp, types.intp, ROW, ROW)
call_muon = caller(SIGNATURE.return_type, SIGNATURE.args)
_A, _B, _C = map(f32, NEWTON_SCHULZ_COEFFICIENTS)
_BAND = 16  # Matrices are padded to a multiple of this, which is whole registers of any width.
_BLOCK_ROWS = 8

Row = np.ndarray
Matrix = np.ndarray


def address() -> int:
    return compiled_apart(_muon_step, SIGNATURE).address


def scratch_size(units: int, fan_in: int) -> int:
    return (units + _BAND) * (2 * (fan_in + _BAND) + 4 * (units + _BAND))


def _muon_step(
    space: Workspace, chunk: int, first: int, units: int, gradient: Row, row: Row
) -> f32:
    """Update a tile's weights, which start at `first`, and return their gradient's squared norm."""
    coefficients = read_coefficients(row)
    fan_in = len(gradient) // units
    side = divide_up(units, _BAND) * _BAND
    width = divide_up(fan_in, _BAND) * _BAND
    scratch = space.scratch[chunk]
    tile = contiguous(scratch, (units, width))
    # The tile's transpose is needed only at first, and the result then takes its place.
    transposed = contiguous(part(scratch, side * width, 0), (width, side))
    orthogonal = contiguous(transposed, (units, width))
    squares = contiguous(part(scratch, 2 * side * width, 0), (4 * side, side))
    gram = part(squares, 0, units)
    factor = part(squares, side, units)
    product = part(squares, 2 * side, units)  # Of the factors so far.
    spare = part(squares, 3 * side, units)

    norm = _nesterov_momentum(space, first, gradient, coefficients, tile)
    transpose(space, tile, part(space.indices, 0, units), transposed)
    _multiply_symmetric(space, transposed, transposed, gram, fan_in)
    _polynomial(space, gram, product)
    latest = product
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        _multiply_symmetric(space, latest, gram, spare, units)
        _multiply_symmetric(space, spare, latest, gram, units)
        _polynomial(space, gram, factor)
        latest = factor
        _multiply_symmetric(space, factor, product, spare, units)
        product, spare = spare, product
    for top in range(0, units, _BLOCK_ROWS):
        _multiply_block(product, tile, orthogonal, units, top, 0)

    rate = f32(coefficients.rate * MUON_STEP_SIZE * math.sqrt(max(units, fan_in)))
    for unit in range(units):
        weights = part(space.parameters, first + unit * fan_in, fan_in)
        step = orthogonal[unit]
        for span in spans(0, fan_in):
            weights[span] = coefficients.matrix_kept * weights[span] - rate * step[span]
    return norm


@kernel
def _nesterov_momentum(
    space: Workspace, first: int, gradient: Row, coefficients: Coefficients, tile: Matrix
) -> f32:
    """Fill `tile` with Nesterov's momentum at a norm of 1. Return the gradient's squared norm."""
    l2 = coefficients.l2
    momentum = coefficients.momentum
    fan_in = len(gradient) // len(tile)
    norm = zeros()
    tile_norm = zeros()
    for unit in range(len(tile)):
        weights = part(space.parameters, first + unit * fan_in, fan_in)
        means = part(space.optimiser_state[0], first + unit * fan_in, fan_in)
        gradients = part(gradient, unit * fan_in, fan_in)
        row = tile[unit]
        for span in spans(fan_in, len(row)):
            row[span] = 0
        for span in spans(0, fan_in):
            penalised = gradients[span] + l2 * weights[span]
            mean = momentum * means[span] + (ONE - momentum) * penalised
            means[span] = unless_negligible(mean)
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
def _polynomial(space: Workspace, gram: Matrix, out: Matrix) -> None:
    """out = a + b * gram + c * gram @ gram"""
    units = len(gram)
    _multiply_symmetric(space, gram, gram, out, units)
    for unit in range(units):
        row = out[unit]
        for span in spans(0, units):
            row[span] = _B * gram[unit][span] + _C * row[span]
    for unit in range(units):
        out[unit, unit] += _A


@kernel
def _multiply_symmetric(
    space: Workspace, left: Matrix, right: Matrix, out: Matrix, depth: int
) -> None:
    """out = left.T @ right. Each band of rows is computed from the diagonal on, and mirrored."""
    for top in range(0, len(out), _BLOCK_ROWS):
        _multiply_block(left, right, out, depth, top, top - top % _BAND)
    for below in range(_BAND, len(out), _BAND):
        top = below - _BAND
        transpose(space, out[top:, below:], part(space.indices, 0, _BAND), out[below:, top:])


@kernel
def _multiply_block(
    left: Matrix, right: Matrix, out: Matrix, depth: int, top: int, first_column: int
) -> None:
    """Eight rows of left.T @ right. For such small matrices, `multiply` takes too long to start."""
    for span in spans(first_column, out.shape[1]):
        a = b = c = d = e = f = g = h = zeros()
        for k in range(depth):
            factors = part(left[k], top, _BLOCK_ROWS)
            lanes = right[k][span]
            a += factors[0] * lanes
            b += factors[1] * lanes
            c += factors[2] * lanes
            d += factors[3] * lanes
            e += factors[4] * lanes
            f += factors[5] * lanes
            g += factors[6] * lanes
            h += factors[7] * lanes
        for n, sums in enumerate((a, b, c, d, e, f, g, h)):
            out[top + n][span] = sums
