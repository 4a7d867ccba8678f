"""Matrix products over a selection of rows, in float32 or with factors rounded to bfloat16.

BLAS would need a tile's inputs gathered first, and would then copy them again. This follows its
design (Goto and van de Geijn 2008), but gathers as it copies. A few columns of the right factor,
called a *panel*, are packed into a buffer that stays in the fastest cache. Each block of rows of
the left factor is then multiplied by that panel, with all its float32 sums in registers.
"""

from collections.abc import Callable

import numpy as np
from numba import types

from densefit.engines.fused.compiler import compiled_apart, inlined, kernel, view
from densefit.engines.fused.family import ROW, caller
from densefit.engines.fused.microkernel import (
    BLOCK_ROWS,
    PANEL,
    multiply_block,
    pack_across,
    pack_along,
    pack_transposed,
)
from densefit.engines.fused.processor import LANES
from densefit.engines.fused.scheduling import divide_up
from densefit.engines.fused.vectors import address_of

_MOST_WORDS = 2048 // LANES  # A panel this deep has 24 kB.
_MOST_ROWS = 256  # Of the left factor at a time, so that those stay in the second cache.
_COPY_SIDE = max(_MOST_WORDS, _MOST_ROWS)  # Of the left factor's copy in bfloat16.
_PANEL_STRIDE = 4 * PANEL
_COPY_STRIDE = 4 * (_COPY_SIDE + PANEL)
# The scratch space holds a row of zeros, to pair an odd row with, then the panel, then that copy.
_PANEL_START = _COPY_STRIDE
_COPY_START = _PANEL_START + (_MOST_WORDS + LANES) * _PANEL_STRIDE
SCRATCH_SIZE = (_COPY_START + _COPY_SIDE * _COPY_STRIDE) // 4

Matrix = np.ndarray
Indices = np.ndarray
_MATRIX = types.Array(types.float32, 2, "A")
_ROWS = types.int64[::1]
SIGNATURE = types.void(_MATRIX, _MATRIX, _ROWS, types.boolean, _MATRIX, _ROWS, types.boolean, ROW)
call_multiply = caller(types.void, SIGNATURE.args)


def multiply_address(precision: str) -> int:
    """The address of a kernel `multiply`, for `call_multiply`."""
    return compiled_apart(_MULTIPLIERS[precision], SIGNATURE).address


def _multiplier(pairs: bool) -> Callable[..., None]:
    """Make the kernel for one precision. `pairs` is then a constant, as the intrinsics need."""
    per_word = 2 if pairs else 1

    def multiply(
        left: Matrix,
        right: Matrix,
        right_rows: Indices,
        transposes: bool,
        out: Matrix,
        out_rows: Indices,
        accumulates: bool,
        space: np.ndarray,
    ) -> None:
        """out[out_rows] = left @ right[right_rows], or += if `accumulates`.

        If `transposes`, the right factor is `right[right_rows].T`. The rows of `right` and `out`
        must be contiguous, and so must the rows or the columns of `left`.
        """
        scratch = address_of(space, 0)
        square = per_word * LANES
        space[: _PANEL_START // 4] = 0
        passes = divide_up(left.shape[1], per_word * _MOST_WORDS)
        step = divide_up(left.shape[1], passes * square) * square
        for start in range(0, left.shape[1], step):
            for first in range(0, len(left), _MOST_ROWS):
                factor = left[first : first + _MOST_ROWS, start : start + step]
                count, depth = factor.shape
                address = address_of(factor, 0)
                strides = factor.strides
                if pairs:
                    address = scratch + _COPY_START
                    strides = _copy_in_pairs(factor, scratch)
                for column in range(0, out.shape[1], PANEL):
                    width = min(PANEL, out.shape[1] - column)
                    if transposes:
                        rows = right_rows[column : column + width]
                        _pack_columns(pairs, right, rows, start, depth, scratch)
                    else:
                        rows = right_rows[start : start + depth]
                        _pack_rows(pairs, right, rows, column, width, scratch)
                    panel = scratch + _PANEL_START, _PANEL_STRIDE
                    target = address_of(out, 0) + 4 * column, out.strides[0]
                    for n in range(0, count, BLOCK_ROWS):
                        sizes = count - n, width, divide_up(depth, per_word)
                        block = (*sizes, address + n * strides[0], *strides, *panel, *target)
                        adds = int(accumulates or start > 0)
                        multiply_block(pairs, (*block, address_of(out_rows, first + n), adds))

    if pairs:  # The cache on disk tells kernels apart by their names.
        multiply.__name__ = "multiply_pairs"
    return multiply


@view
def _pack_rows(
    pairs: bool, right: Matrix, rows: Indices, column: int, width: int, scratch: int
) -> None:
    per_word = 2 if pairs else 1
    for k in range(0, len(rows), per_word):
        row = address_of(right, rows[k]) + 4 * column
        other = address_of(right, rows[k + 1]) + 4 * column if k + 1 < len(rows) else scratch
        place = scratch + _PANEL_START + k // per_word * _PANEL_STRIDE
        pack_across(pairs, (row, other, width, place))


@view
def _pack_columns(
    pairs: bool, right: Matrix, rows: Indices, start: int, depth: int, scratch: int
) -> None:
    per_word = 2 if pairs else 1
    for n in range(0, len(rows), LANES):
        for k in range(0, depth, per_word * LANES):
            matrix = address_of(right, 0) + 4 * (start + k), right.strides[0]
            place = scratch + _PANEL_START + k // per_word * _PANEL_STRIDE + 4 * n
            chosen = address_of(rows, n), len(rows) - n
            pack_transposed(pairs, (*matrix, *chosen, depth - k, place, _PANEL_STRIDE))


@inlined
def _copy_in_pairs(matrix: Matrix, scratch: int) -> tuple[int, int]:
    """Round a left factor to bfloat16. Return the copy's strides, by row and by word."""
    rows, depth = matrix.shape
    copy = scratch + _COPY_START
    if matrix.strides[1] == matrix.itemsize:
        for row in range(rows):
            source = address_of(matrix, row)
            place = copy + row * _COPY_STRIDE
            for k in range(0, depth, 2 * LANES):
                pack_along(True, (source + 4 * k, depth - k, place + 2 * k))
        return _COPY_STRIDE, 4
    for k in range(0, depth, 2):
        source = address_of(matrix.T, k)
        place = copy + k // 2 * _COPY_STRIDE
        other = source + matrix.strides[1] if k + 1 < depth else scratch
        for n in range(0, 4 * rows, 4 * PANEL):
            pack_across(True, (source + n, other + n, rows - n // 4, place + n))
    return 4, _COPY_STRIDE


@kernel
def multiply_padded(left: Matrix, right: Matrix, out: Matrix, out_rows: Indices) -> None:
    """out[out_rows] = left @ right in float32, for small factors that are not worth packing.

    The rows of `right` must be contiguous, and be padded to a whole number of registers.
    """
    for column in range(0, out.shape[1], PANEL):
        sizes = min(PANEL, out.shape[1] - column), left.shape[1]
        panel = address_of(right, 0) + 4 * column, right.strides[0]
        target = address_of(out, 0) + 4 * column, out.strides[0]
        for n in range(0, len(left), BLOCK_ROWS):
            block = (len(left) - n, *sizes, address_of(left, n), *left.strides)
            multiply_block(False, (*block, *panel, *target, address_of(out_rows, n), 0))


@kernel
def transpose(matrix: Matrix, rows: Indices, out: Matrix) -> None:
    """out = matrix[rows].T. Both of the axes of `out` must be padded to whole registers."""
    for n in range(0, len(rows), LANES):
        chosen = address_of(rows, n), len(rows) - n
        for k in range(0, matrix.shape[1], LANES):
            source = address_of(matrix, 0) + 4 * k, matrix.strides[0]
            target = address_of(out, k) + 4 * n, out.strides[0]
            pack_transposed(False, (*source, *chosen, matrix.shape[1] - k, *target))


_MULTIPLIERS = {"float32": _multiplier(False), "bfloat16": _multiplier(True)}
