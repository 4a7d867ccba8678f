"""The kernel for Muon's step on one tile.

Each Newton-Schulz iteration multiplies the tile by a polynomial of its Gram matrix. So all of them
are worked out on that small matrix, in float32, and the tile is multiplied once. The two products
that involve the tile itself have the precision of the run.
"""

import math

from numba import types

from densefit.engines.fused.arithmetic import total
from densefit.engines.fused.compiler import compiled_apart, inlined, kernel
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


def muon_address(block: Dense, context: BlockContext) -> int:
    """The kernel that `update_weights` calls, or 0 if the block does not take Muon's step."""
    optimiser = context.rule.optimiser
    if not (isinstance(optimiser, Muon) and optimiser.orthogonalises(block, context.is_first)):
        return 0
    return compiled_apart(_muon_step, SIGNATURE).address


def muon_scratch(units: int, fan_in: int) -> int:
    """Room for a tile, for the small matrices, and for `combine_rows` to work in."""
    side = units + CACHE_LINE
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
    side = divide_up(units, CACHE_LINE) * CACHE_LINE
    squares = contiguous(tile[units], (_SQUARES * units, side))
    if side > units:  # Old numbers in the padding could be denormal, which is very slow.
        clear(flat(squares))
    gram = part(squares, 0, units)
    product = part(squares, units, units)
    room = part(squares[len(squares)], 0, (units + 4) * side)

    norm = _decay_and_find_momentum(weights, means, gradient, coefficients, tile)
    call_store_rows(space.store_rows, (tile, fan_in, tile))
    call_dot_rows(space.dot_rows, (tile, tile, every_unit, fan_in, gram, (scratch, scratch)))
    # The trace is the tile's squared norm. The iterations need a tile with a norm of 1.
    squared_length = f32(TINY_SQUARE)
    for unit in range(units):
        squared_length += gram[unit, unit]
    _scale(gram, ONE / squared_length)
    _newton_schulz(gram, product, part(squares, 2 * units, units), part(squares, 3 * units, units))

    rate = coefficients.rate * MUON_STEP_SIZE * math.sqrt(max(units, fan_in))
    _scale(product, f32(-rate / math.sqrt(squared_length)))
    factors = product, tile, every_unit, fan_in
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
def _newton_schulz(gram: Matrix, product: Matrix, factor: Matrix, spare: Matrix) -> None:
    """Find the product of all the iterations' polynomials. The other matrices are overwritten."""
    _polynomial(gram, product)
    latest = product
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        _multiply(latest, gram, spare)
        _multiply(spare, latest, gram)
        _polynomial(gram, factor)
        latest = factor
        _multiply(factor, product, spare)
        for span in spans(0, product.size):
            flat(product)[span] = flat(spare)[span]


@kernel
def _polynomial(gram: Matrix, out: Matrix) -> None:
    """out = a + b * gram + c * gram @ gram"""
    _multiply(gram, gram, out)
    for span in spans(0, out.size):
        flat(out)[span] = _B * flat(gram)[span] + _C * flat(out)[span]
    for unit in range(len(out)):
        out[unit, unit] += _A


@kernel
def _multiply(left: Matrix, right: Matrix, out: Matrix) -> None:
    """out = left @ right, for square matrices whose rows are padded."""
    multiply_padded(left[:, : len(left)], right, out)


@inlined
def _scale(matrix: Matrix, factor: f32) -> None:
    for span in spans(0, matrix.size):
        flat(matrix)[span] *= factor
