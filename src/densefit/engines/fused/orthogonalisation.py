"""The kernel for Muon's step on one tile.

Each Newton-Schulz iteration multiplies the tile by a polynomial of its Gram matrix. So all of them
are worked out on that small matrix, in float32, and the tile is multiplied once. The two products
that involve the tile itself have the precision of the run. The small matrices are symmetric and
commute, so their products are symmetric too, and only half of each is computed.
"""

import math

from numba import types

from densefit.engines.fused.arithmetic import total
from densefit.engines.fused.compiler import compiled_apart, inlined, kernel, view
from densefit.engines.fused.family import ROW, ROWS, caller
from densefit.engines.fused.float32 import ONE, f32
from densefit.engines.fused.operations import BlockContext
from densefit.engines.fused.products import multiply_padded
from densefit.engines.fused.scheduling import divide_up
from densefit.engines.fused.spans import clear, spans
from densefit.engines.fused.tile_products import (
    call_combine_rows,
    call_dot_rows,
    call_store_rows,
)
from densefit.engines.fused.updates import Coefficients, read_coefficients, unless_negligible
from densefit.engines.fused.vectors import contiguous, flat, part, zeros
from densefit.engines.fused.workspace import (
    CACHE_LINE,
    WORKSPACE,
    LayerRecord,
    Matrix,
    Row,
    RunData,
    Workspace,
    apply_gradient,
    transpose,
)
from densefit.net.blocks import Dense
from densefit.net.muon import (
    MUON_STEP_SIZE,
    NEWTON_SCHULZ_COEFFICIENTS,
    NEWTON_SCHULZ_STEPS,
    TINY_SQUARE,
    Muon,
)

SIGNATURE = types.float32(WORKSPACE, types.intp, types.intp, ROWS, ROW)
call_muon = caller(SIGNATURE.return_type, SIGNATURE.args)
_A, _B, _C = map(f32, NEWTON_SCHULZ_COEFFICIENTS)
_SQUARES = 4  # The small matrices that are needed at once.
_BAND = 16  # They are padded to a multiple of this, which is whole registers of any width.


def muon_address(block: Dense, context: BlockContext) -> int:
    """The kernel that `update_weights` calls, or 0 if the block does not take Muon's step."""
    optimiser = context.rule.optimiser
    if not (isinstance(optimiser, Muon) and optimiser.orthogonalises(block, context.is_first)):
        return 0
    return compiled_apart(_muon_step, SIGNATURE).address


def muon_scratch(units: int, fan_in: int) -> int:
    """Room for a tile, for the small matrices, and for `combine_rows` to work in."""
    side = units + _BAND + CACHE_LINE
    return units * (fan_in + CACHE_LINE) + (_SQUARES + 1) * side * side


@inlined
def update_weights(
    layer: LayerRecord,
    space: Workspace,
    run: RunData,
    step: int,
    chunk: int,
    start: int,
    gradient: Matrix,
) -> None:
    """Apply the gradient of the units from `start` on. For Muon, they must be a whole tile."""
    first = layer.weights + start * layer.fan_in
    coefficients = run.coefficients[step]
    if layer.muon:
        norm = call_muon(layer.muon, (space, chunk, first, gradient, coefficients))
    else:
        norm = apply_gradient(space, first, flat(gradient), coefficients)
    run.records[chunk, step, 1 + layer.index] += norm


def _muon_step(space: Workspace, chunk: int, first: int, gradient: Matrix, row: Row) -> f32:
    """Update a tile's weights, which start at `first`, and return their gradient's squared norm."""
    coefficients = read_coefficients(row)
    units, fan_in = gradient.shape
    weights = contiguous(part(space.parameters, first, 0), gradient.shape)
    means = contiguous(part(space.optimiser_state[0], first, 0), gradient.shape)
    every_unit = part(space.indices, 0, units)

    # The scratch space holds the tile, then the small matrices, and then `room`.
    scratch = space.scratch[chunk]
    tile = contiguous(scratch, (units, divide_up(fan_in, CACHE_LINE) * CACHE_LINE))
    side = divide_up(units, _BAND) * _BAND
    # An odd number of cache lines keeps one column's numbers from competing for the same places.
    squares = contiguous(tile[units], (_SQUARES * side, side | CACHE_LINE))
    if side > units:  # Old numbers in the padding could be denormal, which is very slow.
        clear(flat(squares))
    small = _square(squares, 0, units)
    room = part(squares[len(squares)], 0, (units + 4) * side)

    norm = _decay_and_find_momentum(weights, means, gradient, coefficients, tile)
    call_store_rows(space.store_rows, (tile, fan_in, tile))
    call_dot_rows(space.dot_rows, (tile, tile, every_unit, fan_in, small, (scratch, scratch)))
    # The Gram matrix's trace is the tile's squared norm. The iterations need a norm of 1.
    squared_length = f32(TINY_SQUARE)
    for unit in range(units):
        squared_length += small[unit, unit]
    _scale(small, ONE / squared_length, small)

    rate = coefficients.rate * MUON_STEP_SIZE * math.sqrt(max(units, fan_in))
    _newton_schulz(space, squares, units, f32(-rate / math.sqrt(squared_length)))
    factors = small, tile, every_unit, fan_in
    call_combine_rows(space.combine_rows, (*factors, weights, True, room, part(scratch, 0, 0)))
    return norm


@kernel
def _decay_and_find_momentum(
    weights: Matrix, means: Matrix, gradient: Matrix, coefficients: Coefficients, tile: Matrix
) -> f32:
    """Decay the weights, and fill `tile` with Nesterov's momentum.

    Return the gradient's squared norm.
    """
    momentum = coefficients.momentum
    norm = zeros()
    for unit in range(len(tile)):
        for span in spans(0, gradient.shape[1]):
            penalised = gradient[unit][span] + coefficients.l2 * weights[unit][span]
            weights[unit][span] *= coefficients.matrix_kept
            mean = momentum * means[unit][span] + (ONE - momentum) * penalised
            means[unit][span] = unless_negligible(mean)
            tile[unit][span] = momentum * mean + (ONE - momentum) * penalised
            norm += penalised * penalised
    return total(norm)


@kernel
def _newton_schulz(space: Workspace, squares: Matrix, units: int, scale: f32) -> None:
    """Replace the Gram matrix by `scale` times the product of all the iterations' polynomials."""
    gram = _square(squares, 0, units)
    product = _square(squares, 1, units)
    factor = _square(squares, 2, units)
    spare = _square(squares, 3, units)
    _polynomial(space, gram, product)
    latest = product
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        _multiply_symmetric(space, latest, gram, spare)
        _multiply_symmetric(space, spare, latest, gram)
        _polynomial(space, gram, factor)
        latest = factor
        _multiply_symmetric(space, factor, product, spare)
        product, spare = spare, product
    _scale(product, scale, gram)


@kernel
def _polynomial(space: Workspace, gram: Matrix, out: Matrix) -> None:
    """out = a + b * gram + c * gram @ gram"""
    _multiply_symmetric(space, gram, gram, out)
    for unit in range(len(out)):
        for span in spans(0, len(out)):
            out[unit][span] = _B * gram[unit][span] + _C * out[unit][span]
    for unit in range(len(out)):
        out[unit, unit] += _A


@kernel
def _multiply_symmetric(space: Workspace, left: Matrix, right: Matrix, out: Matrix) -> None:
    """out = left @ right. Each band of rows is computed from the diagonal on, and mirrored."""
    units = len(out)
    for top in range(0, units, _BAND):
        rows = min(_BAND, units - top)
        band = part(out, top, rows)
        multiply_padded(part(left, top, rows)[:, :units], right[:, top:], band[:, top:units])
        below = top + _BAND
        if below < units:
            transpose(space, band[:, below:units], part(space.indices, 0, rows), out[below:, top:])


@kernel
def _scale(matrix: Matrix, factor: f32, out: Matrix) -> None:
    for unit in range(len(out)):
        for span in spans(0, len(out)):
            out[unit][span] = factor * matrix[unit][span]


@view
def _square(squares: Matrix, number: int, units: int) -> Matrix:
    return part(squares, number * (len(squares) // _SQUARES), units)
