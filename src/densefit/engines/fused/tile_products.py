"""The matrix products of tiled blocks, which read their large factors where they lie.

A tile has so few units that packing its inputs would take about as long as multiplying them, and
several tiles read each input. So every row is *stored* once, in the precision of the products, with
zeros up to the end of its last register. Both products below read such stored rows.
"""

from collections.abc import Callable
from functools import cache

from numba import types

from densefit.engines.fused.compiler import compiled_apart, inlined, specialised
from densefit.engines.fused.family import ROW, ROWS, caller
from densefit.engines.fused.microkernel import (
    BLOCK_ROWS,
    DOT_COLUMNS,
    DOT_ROWS,
    PANEL,
    dot_block,
    multiply_block,
    numbers_in_register,
    pack_along,
    pack_examples,
)
from densefit.engines.fused.processor import LANES, VECTOR_BYTES
from densefit.engines.fused.scheduling import chunk_range, divide_up
from densefit.engines.fused.vectors import (
    address_of,
    as_integers,
    contiguous,
    part,
    prefetch,
    prefetch_range,
)
from densefit.engines.fused.workspace import Indices, Matrix, Row

_STORE = types.void(ROWS, types.intp, ROWS)
_COMBINE = types.void(ROWS, ROWS, types.int64[::1], types.intp, ROWS, types.boolean, ROW, ROW)
_DOT = types.void(ROWS, ROWS, types.int64[::1], types.intp, ROWS, types.UniTuple(ROW, 2))
call_store_rows = caller(types.void, _STORE.args)
call_combine_rows = caller(types.void, _COMBINE.args)
call_dot_rows = caller(types.void, _DOT.args)

_MOST_WORDS = 144  # The depth of a panel, which must stay in the fastest cache.
_BAND = 16  # So many rows of a batch fit in the fastest cache, with room to spare.


def store_rows_address(precision: str) -> int:
    return compiled_apart(_store_rows(precision == "bfloat16"), _STORE).address


def combine_rows_address(precision: str) -> int:
    return compiled_apart(_combine_rows(precision == "bfloat16"), _COMBINE).address


def dot_rows_address(precision: str) -> int:
    return compiled_apart(_dot_rows(precision == "bfloat16"), _DOT).address


def stored_length(count: int, precision: str) -> int:
    """The room that a row of `count` numbers needs when stored, as a count of float32."""
    return divide_up(count, 2) if precision == "bfloat16" else count


@cache
def _store_rows(pairs: bool) -> Callable[..., None]:
    in_register = numbers_in_register(pairs)

    @specialised(str(in_register))
    def store_rows(rows: Matrix, count: int, stored: Matrix) -> None:
        """Store the first `count` numbers of each row."""
        for row in range(len(rows)):
            place = address_of(stored, row)
            for k in range(0, count, in_register):
                pack_examples(pairs, (address_of(rows, row) + 4 * k, count - k, place))
                place += VECTOR_BYTES

    return store_rows


@cache
def _combine_rows(pairs: bool) -> Callable[..., None]:
    per_word = 2 if pairs else 1
    # One register from each of two stored rows unpacks into two registers of pairs.
    panel_width = 2 * LANES if pairs else PANEL

    @specialised(str(per_word))
    def combine_rows(
        left: Matrix,
        stored: Matrix,
        rows: Indices,
        count: int,
        out: Matrix,
        adds: bool,
        room: Row,
        upcoming: Row,
    ) -> None:
        """out[:, :count] = left @ stored[rows], or += if `adds`.

        It works in `room`, and meanwhile prefetches `upcoming`, which the caller needs next.
        """
        depth = divide_up(len(rows), per_word)
        # The room holds where each chosen row lies, and then any rounded copy of `left`.
        offsets = as_integers(room)
        for k in range(depth * per_word):
            # An odd row is paired with itself, and then has a weight of 0.
            offsets[k] = rows[min(k, len(rows) - 1)] * stored.strides[0]
        factors = left
        if pairs:
            words = divide_up(depth, LANES) * LANES
            factors = contiguous(part(room, 4 * words, 0), (len(left), words))
            _round_rows(left, factors)
        # One block prefetches the next panel. In float32, two whole panels would not fit in cache.
        fetching = 0 if pairs else (len(left) - 1) // BLOCK_ROWS * BLOCK_ROWS
        passes = max(divide_up(depth, _MOST_WORDS), 1)
        for turn in range(passes):
            start, stop = chunk_range(depth, turn, passes)
            chosen = address_of(offsets, start * per_word)
            for column in range(0, count, panel_width):
                if turn == 0:
                    _prefetch_chunk(upcoming, column // panel_width, divide_up(count, panel_width))
                sizes = min(panel_width, count - column), stop - start
                panel = address_of(stored, 0) + 4 * column // per_word, 1
                for n in range(0, len(left), BLOCK_ROWS):
                    ahead = 4 * panel_width // per_word if n == fetching else 0
                    factor = address_of(factors, n) + 4 * start, factors.strides[0], 4
                    target = address_of(out, n) + 4 * column, out.strides[0], int(adds or turn > 0)
                    block = (len(left) - n, *sizes, *factor, *panel, *target)
                    multiply_block(pairs, (*block, chosen, ahead))

    return combine_rows


@inlined
def _round_rows(matrix: Matrix, out: Matrix) -> None:
    depth = matrix.shape[1]
    for n in range(len(matrix)):
        for k in range(0, depth, 2 * LANES):
            pack_along(True, (address_of(matrix, n) + 4 * k, depth - k, address_of(out, n) + 2 * k))


@inlined
def _prefetch_chunk(row: Row, chunk: int, chunks: int) -> None:
    """The processor would ignore most of one long burst of prefetches, or else wait for it."""
    start, stop = chunk_range(len(row), chunk, chunks)
    prefetch_range(row, start, stop)


@cache
def _dot_rows(pairs: bool) -> Callable[..., None]:
    in_register = numbers_in_register(pairs)

    @specialised(str(in_register))
    def dot_rows(
        left: Matrix,
        right: Matrix,
        rows: Indices,
        count: int,
        out: Matrix,
        upcoming: tuple[Row, Row],
    ) -> None:
        """out = left @ right[rows].T, where both factors hold stored rows of `count` numbers.

        Meanwhile it prefetches the `upcoming` rows, which each have the size of `out`.
        """
        depth = divide_up(count, in_register)
        done = 0
        for top in range(0, len(left), _BAND):
            bottom = min(top + _BAND, len(left))
            for column in range(0, len(rows), DOT_COLUMNS):
                following = column + DOT_COLUMNS
                for n in range(top, bottom, DOT_ROWS):
                    sizes = bottom - n, len(rows) - column, depth
                    first = address_of(left, n), left.strides[0]
                    second = address_of(right, 0), right.strides[0], address_of(rows, column)
                    # Each block prefetches one of the rows that the next columns need.
                    later = address_of(right, rows[min(following, len(rows) - 1)])
                    following += 1
                    for row in upcoming:
                        prefetch(address_of(row, done))
                    done += DOT_ROWS * DOT_COLUMNS
                    target = address_of(out, n) + 4 * column, out.strides[0]
                    dot_block(pairs, (*sizes, *first, *second, later, *target))

    return dot_rows
