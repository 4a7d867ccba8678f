"""Matrix products over a selection of rows, in float32 or with factors rounded to bfloat16.

BLAS would need a tile's inputs gathered first, and would then copy them again. This follows its
design (Goto and van de Geijn 2008), but gathers as it copies. A *panel*, which is a few columns of the
right factor, is packed into a buffer that stays in the fastest cache. Each block of rows of the left
factor is then multiplied by that panel, with all of its sums in registers. Sums are always float32.
"""

from collections.abc import Callable

import numpy as np
from numba import types

from densefit.backends.fused.compiler import compiled_apart, inlined, kernel
from densefit.backends.fused.family import ROW, caller
from densefit.backends.fused.microkernel import (
    BLOCK_ROWS,
    BLOCK_VECTORS,
    multiply_block,
    pack_across,
    pack_along,
    pack_transposed,
)
from densefit.backends.fused.processor import LANES
from densefit.backends.fused.vectors import address_of

PANEL = BLOCK_VECTORS * LANES  # Its columns.
_PANEL_BYTES = 4 * PANEL
_MOST_WORDS = 2048 // LANES  # A panel this deep has 24 kB.
_MOST_ROWS = 256  # Of the left factor at a time, so that those stay in the second cache.
_PAIRED_STRIDE = 4 * (max(_MOST_WORDS, _MOST_ROWS) + LANES)  # Of the left factor's bfloat16 copy.
_PANEL_SIZE = (_MOST_WORDS + LANES) * PANEL
SCRATCH_SIZE = _PANEL_SIZE + max(_MOST_WORDS, _MOST_ROWS) * _PAIRED_STRIDE // 4

Matrix, Rows = np.ndarray, np.ndarray
_MATRIX, _ROWS = types.Array(types.float32, 2, "A"), types.int64[::1]
_SIGNATURE = types.void(_MATRIX, _MATRIX, _ROWS, types.boolean, _MATRIX, _ROWS, types.boolean, ROW)
call_multiply = caller(types.void, _SIGNATURE.args)


def multiply_address(precision: str) -> int:
    """The address of a kernel `multiply`, for `call_multiply`."""
    return compiled_apart(_MULTIPLIERS[precision], _SIGNATURE).address


def _multiplier(pairs: bool) -> Callable[..., None]:
    per_word = 2 if pairs else 1

    def multiply(
        left: Matrix,
        right: Matrix,
        right_rows: Rows,
        transposes: bool,
        out: Matrix,
        out_rows: Rows,
        accumulates: bool,
        scratch: np.ndarray,
    ) -> None:
        """out[out_rows] = left @ right[right_rows], or += if `accumulates`.

        If `transposes`, the right factor is `right[right_rows].T`. The rows of `right` and `out` must
        be contiguous, and so must the rows or the columns of `left`.
        """
        panel, depth = address_of(scratch, 0), left.shape[1]
        passes = -(-depth // (per_word * _MOST_WORDS))
        step = -(-depth // (passes * per_word * LANES)) * per_word * LANES
        for start in range(0, depth, step):
            count = min(step, depth - start)
            words, adds = -(-count // per_word), int(accumulates or start > 0)
            for first in range(0, len(left), _MOST_ROWS):
                factor = left[first : first + _MOST_ROWS, start : start + count]
                layout = address_of(factor, 0), factor.strides[0], factor.strides[1]
                if pairs:
                    layout = _paired_copy(factor, panel + 4 * _PANEL_SIZE)
                for column in range(0, out.shape[1], PANEL):
                    width = min(PANEL, out.shape[1] - column)
                    if transposes:
                        source = address_of(right, 0) + 4 * start, right.strides[0]
                        for n in range(0, width, LANES):
                            rows = address_of(right_rows, column + n), width - n
                            for word in range(0, words, LANES):
                                done, place = word * per_word, panel + word * _PANEL_BYTES + 4 * n
                                square = (source[0] + 4 * done, source[1], *rows, count - done)
                                pack_transposed(pairs, (*square, place, _PANEL_BYTES))
                    else:
                        for word in range(words):
                            k = start + word * per_word
                            row = address_of(right, right_rows[k]) + 4 * column
                            has_next = pairs and k + 1 < depth
                            other = (
                                address_of(right, right_rows[k + 1]) + 4 * column if has_next else 0
                            )
                            for n in range(0, width, LANES):
                                place = panel + word * _PANEL_BYTES + 4 * n
                                pack_across(
                                    pairs, (row + 4 * n, other and other + 4 * n, width - n, place)
                                )
                    target = address_of(out, 0) + 4 * column, out.strides[0]
                    for n in range(0, len(factor), BLOCK_ROWS):
                        block = (
                            len(factor) - n,
                            width,
                            words,
                            layout[0] + n * layout[1],
                            layout[1],
                            layout[2],
                        )
                        rows_at = address_of(out_rows, first + n)
                        multiply_block(pairs, (*block, panel, _PANEL_BYTES, *target, rows_at, adds))

    multiply.__name__ += "_pairs" * pairs
    return multiply


@inlined
def _paired_copy(matrix: Matrix, copy: int) -> tuple[int, int, int]:
    """Round a left factor to bfloat16. Return its address, and its strides by row and by word."""
    rows, depth = matrix.shape
    if matrix.strides[1] == matrix.itemsize:
        for row in range(rows):
            source, place = address_of(matrix, row), copy + row * _PAIRED_STRIDE
            for k in range(0, depth, 2 * LANES):
                pack_along(True, (source + 4 * k, depth - k, place + 2 * k))
        return copy, _PAIRED_STRIDE, 4
    for k in range(0, depth, 2):
        source, place = address_of(matrix.T, k), copy + k // 2 * _PAIRED_STRIDE
        for row in range(0, rows, LANES):
            other = source + matrix.strides[1] + 4 * row if k + 1 < depth else 0
            pack_across(True, (source + 4 * row, other, rows - row, place + 4 * row))
    return copy, 4, _PAIRED_STRIDE


@kernel
def multiply_padded(left: Matrix, right: Matrix, out: Matrix, out_rows: Rows) -> None:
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
def transpose(matrix: Matrix, rows: Rows, out: Matrix) -> None:
    """out = matrix[rows].T. Both of the axes of `out` must be padded to whole registers."""
    for n in range(0, len(rows), LANES):
        chosen = address_of(rows, n), len(rows) - n
        for k in range(0, matrix.shape[1], LANES):
            square = (
                address_of(matrix, 0) + 4 * k,
                matrix.strides[0],
                *chosen,
                matrix.shape[1] - k,
            )
            pack_transposed(False, (*square, address_of(out, k) + 4 * n, out.strides[0]))


_MULTIPLIERS = {"float32": _multiplier(False), "bfloat16": _multiplier(True)}
