"""Matrix products over a selection of rows, in float32 or with factors rounded to bfloat16.

BLAS would need a tile's inputs gathered first, and would then copy them again. This follows its
design (Goto and van de Geijn 2008), but reads the chosen rows where they lie. A few columns of the
right factor, called a *panel*, stay in the fastest cache. Each block of rows of the left factor is
multiplied by that panel, with all its float32 sums in registers. A panel is *packed* into a buffer
only if it must be transposed or rounded.
"""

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
from densefit.engines.fused.processor import LANES, VECTOR_BYTES
from densefit.engines.fused.scheduling import divide_up
from densefit.engines.fused.vectors import address_of, part, store, zeros

_MOST_WORDS = 128  # The depth of a panel, which then has at most 24 kB.
_MOST_ROWS = 256  # Of the left factor at a time, so that those stay in the second cache.
_COPY_SIDE = max(_MOST_WORDS, _MOST_ROWS)  # Of the left factor's copy in bfloat16.
_PANEL_STRIDE = 4 * PANEL
_COPY_STRIDE = 4 * (_COPY_SIDE + PANEL)
# The scratch space holds a row of zeros, to pair an odd row with, then the panel, then that copy.
_PANEL_START = _COPY_STRIDE
_COPY_START = _PANEL_START + (_MOST_WORDS + LANES) * _PANEL_STRIDE
SCRATCH_SIZE = (_COPY_START + _COPY_SIDE * _COPY_STRIDE) // 4
_PACKED_ROWS = np.arange(_MOST_WORDS)

Matrix = np.ndarray
Indices = np.ndarray
_MATRIX = types.Array(types.float32, 2, "A")
_ROWS = types.int64[::1]
SIGNATURE = types.void(_MATRIX, _MATRIX, _ROWS, types.boolean, _MATRIX, types.boolean, ROW)
_TRANSPOSE = types.void(types.Array(types.float32, 2, "A", readonly=True), _ROWS, _MATRIX)
call_transpose = caller(types.void, _TRANSPOSE.args)
call_multiply = caller(types.void, SIGNATURE.args)


def multiply_address(precision: str) -> int:
    """The address of the kernel `multiply` for this precision, for `call_multiply`."""
    function = multiply_in_bfloat16 if precision == "bfloat16" else multiply
    return compiled_apart(function, SIGNATURE).address


def multiply(
    left: Matrix,
    right: Matrix,
    right_rows: Indices,
    transposes: bool,
    out: Matrix,
    accumulates: bool,
    space: np.ndarray,
) -> None:
    """out = left @ right[right_rows], or += if `accumulates`.

    If `transposes`, the right factor is `right[right_rows].T`. The rows of `right` and `out` must
    be contiguous, and those of `right` must be padded to a whole number of registers.
    """
    packed = address_of(space, 0) + _PANEL_START
    step = _depth_of_pass(left.shape[1], 1)
    for start in range(0, left.shape[1], step):
        depth = min(step, left.shape[1] - start)
        adds = int(accumulates or start > 0)
        for first in range(0, len(left), _MOST_ROWS):
            last = min(first + _MOST_ROWS, len(left))
            column = 0
            while column < out.shape[1]:
                width = _panel_width(out.shape[1] - column)
                panel = address_of(right, 0) + 4 * column, right.strides[0]
                panel_rows = address_of(right_rows, start)
                if transposes:
                    columns = part(right_rows, column, width)
                    _pack_columns(False, right, columns, start, depth, packed)
                    panel = packed, _PANEL_STRIDE
                    panel_rows = address_of(_PACKED_ROWS, 0)
                for n in range(first, last, BLOCK_ROWS):
                    # The next panel arrives while the last block is multiplied by this one.
                    ahead = 4 * width if n + BLOCK_ROWS >= last else 0
                    factor = address_of(left, n) + start * left.strides[1], *left.strides
                    target = address_of(out, n) + 4 * column, out.strides[0], adds
                    block = (last - n, width, depth, *factor, *panel, *target)
                    multiply_block(False, (*block, panel_rows, ahead))
                column += width


def multiply_in_bfloat16(
    left: Matrix,
    right: Matrix,
    right_rows: Indices,
    transposes: bool,
    out: Matrix,
    accumulates: bool,
    space: np.ndarray,
) -> None:
    """The same with rounded factors. The rows or the columns of `left` must be contiguous."""
    scratch = address_of(space, 0)
    packed = scratch + _PANEL_START
    for offset in range(0, _PANEL_START, VECTOR_BYTES):
        store(scratch + offset, zeros())
    step = _depth_of_pass(left.shape[1], 2)
    for start in range(0, left.shape[1], step):
        adds = int(accumulates or start > 0)
        for first in range(0, len(left), _MOST_ROWS):
            factor = left[first : first + _MOST_ROWS, start : start + step]
            count, depth = factor.shape
            strides = _copy_in_pairs(factor, scratch)
            for column in range(0, out.shape[1], PANEL):
                width = min(PANEL, out.shape[1] - column)
                if transposes:
                    columns = part(right_rows, column, width)
                    _pack_columns(True, right, columns, start, depth, packed)
                else:
                    _pack_rows(right, part(right_rows, start, depth), column, width, scratch)
                for n in range(0, count, BLOCK_ROWS):
                    sizes = count - n, width, divide_up(depth, 2)
                    copy = scratch + _COPY_START + n * strides[0], *strides
                    target = address_of(out, first + n) + 4 * column, out.strides[0], adds
                    multiply_block(True, (*sizes, *copy, packed, _PANEL_STRIDE, *target))


@inlined
def _panel_width(columns_left: int) -> int:
    """Four registers are cut into two and two, since a block of one has too few sums under way."""
    if PANEL < columns_left <= PANEL + LANES:
        return 2 * LANES
    return min(PANEL, columns_left)


@inlined
def _depth_of_pass(depth: int, per_word: int) -> int:
    """Cut the summed axis into passes of about equal depth, each of whole squares of words."""
    if depth <= per_word * _MOST_WORDS:
        return max(depth, 1)
    passes = divide_up(depth, per_word * _MOST_WORDS)
    square = per_word * LANES
    return divide_up(depth, passes * square) * square


@inlined
def _pack_rows(right: Matrix, rows: Indices, column: int, width: int, scratch: int) -> None:
    """Round a panel to bfloat16, with the numbers of every two rows in pairs."""
    for k in range(0, len(rows), 2):
        row = address_of(right, rows[k]) + 4 * column
        other = address_of(right, rows[k + 1]) + 4 * column if k + 1 < len(rows) else scratch
        place = scratch + _PANEL_START + k // 2 * _PANEL_STRIDE
        pack_across(True, (row, other, width, place))


@view
def _pack_columns(
    pairs: bool, right: Matrix, rows: Indices, start: int, depth: int, packed: int
) -> None:
    per_word = 2 if pairs else 1
    for n in range(0, len(rows), LANES):
        for k in range(0, depth, per_word * LANES):
            matrix = address_of(right, 0) + 4 * (start + k), right.strides[0]
            place = packed + k // per_word * _PANEL_STRIDE + 4 * n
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
def multiply_padded(left: Matrix, right: Matrix, out: Matrix) -> None:
    """out = left @ right in float32, with less overhead than `multiply` has.

    The rows of `right` must be contiguous, and be padded to a whole number of registers.
    """
    column = 0
    while column < out.shape[1]:
        width = _panel_width(out.shape[1] - column)
        sizes = width, left.shape[1]
        panel = address_of(right, 0) + 4 * column, right.strides[0]
        for n in range(0, len(left), BLOCK_ROWS):
            factor = address_of(left, n), *left.strides
            target = address_of(out, n) + 4 * column, out.strides[0], 0
            multiply_block(False, (len(left) - n, *sizes, *factor, *panel, *target))
        column += width


def transpose_address() -> int:
    """The address of `transpose`, for `call_transpose`. It is slow to compile in each caller."""
    return compiled_apart(transpose, _TRANSPOSE).address


@kernel
def transpose(matrix: Matrix, rows: Indices, out: Matrix) -> None:
    """out = matrix[rows].T. Both of the axes of `out` must be padded to whole registers."""
    for n in range(0, len(rows), LANES):
        chosen = address_of(rows, n), len(rows) - n
        for k in range(0, matrix.shape[1], LANES):
            source = address_of(matrix, 0) + 4 * k, matrix.strides[0]
            target = address_of(out, k) + 4 * n, out.strides[0]
            pack_transposed(False, (*source, *chosen, matrix.shape[1] - k, *target))
