"""The innermost steps of a matrix product: packing words, and multiplying a block in registers.

`products.py` explains how they fit together. Each intrinsic takes addresses in bytes, unchecked.
Its first argument, `pairs`, must be a constant: whether a word holds two bfloat16 or one float32.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from densefit.engines.fused.compiler import IntrinsicDefinition
from densefit.engines.fused.processor import LANES, REGISTERS, VECTOR_BYTES
from densefit.engines.fused.simd import REGISTER, Simd

# A block of sums fills three quarters of the registers. The others hold its two factors.
BLOCK_ROWS = REGISTERS // 4
BLOCK_VECTORS = 3
PANEL = BLOCK_VECTORS * LANES  # The columns of a block.
# A block of dot products also keeps a register for each column, and one for the current row.
DOT_ROWS = 4
DOT_COLUMNS = 4 if REGISTERS == 32 else 3


def _on_addresses(write: Callable[..., None]) -> Callable[[bool, tuple[int, ...]], None]:
    """Make an intrinsic of `write(simd, pairs, *integers)`, called as `name(pairs, integers)`."""

    def define(_typing: object, pairs: types.Type, integers: types.Type) -> IntrinsicDefinition:
        def generate(
            _context: object, builder: ir.IRBuilder, _types: object, values: list[ir.Value]
        ) -> None:
            write(Simd(builder), pairs.literal_value, *cgutils.unpack_tuple(builder, values[1]))

        return types.void(pairs, types.UniTuple(types.intp, len(integers))), generate

    return intrinsic(prefer_literal=True)(define)


@_on_addresses
def pack_across(
    simd: Simd, _pairs: bool, row: ir.Value, next_row: ir.Value, count: ir.Value, packed: ir.Value
) -> None:
    """Store a panel's width of pairs, where the summed axis runs across rows of `count` numbers."""

    def write(most: ir.Value | None) -> None:
        for offset in range(0, PANEL, LANES):
            starts = [simd.at(address, 4 * offset) for address in (row, next_row)]
            parts = [simd.load(start, _remaining(simd, most, offset)) for start in starts]
            words = simd.narrowed(parts[0], parts[1], interleaves=True)
            simd.store(simd.at(packed, 4 * offset), words)
            for start in starts:  # The next panel then arrives while this one is multiplied.
                simd.prefetch(simd.at(start, 4 * PANEL))

    simd.masked_if_fewer(count, PANEL, write)


@_on_addresses
def pack_along(simd: Simd, pairs: bool, row: ir.Value, count: ir.Value, packed: ir.Value) -> None:
    """Store a register of words, where the summed axis runs along a row of `count` numbers."""

    def write(most: ir.Value | None) -> None:
        simd.store(packed, _words_along(simd, pairs, row, most))

    simd.masked_if_fewer(count, numbers_in_register(pairs), write)


@_on_addresses
def pack_transposed(
    simd: Simd,
    pairs: bool,
    matrix: ir.Value,
    stride: ir.Value,
    rows: ir.Value,
    row_count: ir.Value,
    count: ir.Value,
    packed: ir.Value,
    packed_stride: ir.Value,
) -> None:
    """As `pack_along` for LANES rows, whose indices are at `rows`. Each becomes a column."""

    def write(most: ir.Value | None) -> None:
        starts = (simd.at(matrix, simd.index(rows, n, row_count), stride) for n in range(LANES))
        square = simd.transposed([_words_along(simd, pairs, start, most) for start in starts])
        for place, words in enumerate(square):
            simd.store(simd.at(packed, place, packed_stride), words)

    simd.masked_if_fewer(count, numbers_in_register(pairs), write)


@_on_addresses
def pack_examples(
    simd: Simd, pairs: bool, row: ir.Value, count: ir.Value, packed: ir.Value
) -> None:
    """As `pack_along`, but in an order from which `multiply_block` can quickly pair two rows."""

    def write(most: ir.Value | None) -> None:
        words = _words_along(simd, pairs, row, most)
        simd.store(packed, simd.ordered_for_unpacking(words) if pairs else words)

    simd.masked_if_fewer(count, numbers_in_register(pairs), write)


def _words_along(simd: Simd, pairs: bool, row: ir.Value, count: ir.Value | None) -> ir.Value:
    first = simd.load(row, count)
    if not pairs:
        return first
    second = simd.load(simd.at(row, VECTOR_BYTES), _remaining(simd, count, LANES))
    return simd.narrowed(first, second, interleaves=False)


def numbers_in_register(pairs: bool) -> int:
    return 2 * LANES if pairs else LANES


def _remaining(simd: Simd, count: ir.Value | None, done: int) -> ir.Value | None:
    """What is left of `count` after `done` numbers. None stands for enough to need no mask."""
    return None if count is None else simd.at(count, -done)


@_on_addresses
def multiply_block(simd: Simd, pairs: bool, *arguments: ir.Value) -> None:
    """Multiply up to BLOCK_ROWS rows of a left factor by up to BLOCK_VECTORS registers of columns.

    There is code for each shape of block, so that a small block does no needless arithmetic.
    """
    builder = simd.builder
    row_count, columns = arguments[:2]
    shapes = list(product((BLOCK_ROWS // 2, BLOCK_ROWS), range(1, BLOCK_VECTORS + 1)))
    vectors = builder.udiv(simd.at(columns, LANES - 1), columns.type(LANES))
    is_tall = builder.icmp_signed(">", row_count, row_count.type(BLOCK_ROWS // 2))
    choice = simd.at(vectors, builder.zext(is_tall, vectors.type), BLOCK_VECTORS)
    end = builder.append_basic_block()
    switch = builder.switch(choice, end)
    for number, (rows, vector_count) in enumerate(shapes, start=1):
        case = builder.append_basic_block()
        switch.add_case(choice.type(number), case)
        builder.position_at_end(case)
        _write_block(simd, pairs, rows, vector_count, *arguments)
        builder.branch(end)
    builder.position_at_end(end)


def _write_block(
    simd: Simd,
    pairs: bool,
    rows: int,
    vectors: int,
    row_count: ir.Value,
    columns: ir.Value,
    depth: ir.Value,  # In words.
    left: ir.Value,
    left_stride: ir.Value,  # From one row to the next.
    left_step: ir.Value,  # From one word to the next, along the summed axis.
    right: ir.Value,
    right_step: ir.Value,
    out: ir.Value,
    out_stride: ir.Value,
    accumulates: ir.Value,
    # The right factor may be read in place. Then these are the address of its rows' indices, and
    # the bytes from each row to what should be prefetched. Rows of pairs come from `pack_examples`.
    right_rows: ir.Value | None = None,
    ahead: ir.Value | None = None,
) -> None:
    builder = simd.builder
    add_product = simd.add_paired_products if pairs else simd.add_product
    exists = [builder.icmp_signed(">", row_count, row_count.type(row)) for row in range(rows)]
    # A row beyond the last repeats the first, and is not stored.
    lefts = [builder.select(exists[n], simd.at(left, n, left_stride), left) for n in range(rows)]
    sums = [
        [cgutils.alloca_once(builder, REGISTER, zfill=True) for _ in range(vectors)] for _ in lefts
    ]
    outs = [simd.at(out, row, out_stride) for row in range(rows)]
    for start, vector in product(outs, range(vectors)):
        simd.prefetch(simd.at(start, vector, VECTOR_BYTES))

    def row_in_place(place: ir.Value, registers: int) -> list[ir.Value]:
        line = simd.at(right, simd.entry(right_rows, place), right_step)
        with builder.if_then(builder.icmp_signed("!=", ahead, place.type(0))):
            for offset in range(0, registers * VECTOR_BYTES, 64):
                simd.prefetch(simd.at(simd.at(line, offset), ahead))
        return simd.load_several(line, registers)

    with cgutils.for_range(builder, depth) as loop:
        if right_rows is None:
            panel = simd.load_several(simd.at(right, loop.index, right_step), vectors)
        elif pairs:
            even = builder.add(loop.index, loop.index)
            panel = simd.unpacked(*row_in_place(even, 1), *row_in_place(simd.at(even, 1), 1))
        else:
            panel = row_in_place(loop.index, vectors)
        for start, totals in zip(lefts, sums):
            factor = simd.broadcast(simd.at(start, loop.index, left_step))
            for total, words in zip(totals, panel):
                builder.store(add_product(builder.load(total), factor, words), total)

    def store_sums(adds: bool, last_count: ir.Value | None) -> None:
        for row, totals in enumerate(sums):
            with builder.if_then(exists[row], likely=True):
                for vector, total in enumerate(totals):
                    place = simd.at(outs[row], vector, VECTOR_BYTES)
                    lanes = builder.load(total)
                    count = last_count if vector == vectors - 1 else None
                    if adds:
                        lanes = builder.fadd(lanes, simd.load(place, count))
                    simd.store(place, lanes, count)

    with builder.if_else(builder.icmp_signed("!=", accumulates, accumulates.type(0))) as branches:
        for adds, branch in zip((True, False), branches):
            with branch:
                last_count = simd.at(columns, (1 - vectors) * LANES)
                simd.masked_if_fewer(last_count, LANES, partial(store_sums, adds))


@_on_addresses
def dot_block(
    simd: Simd,
    pairs: bool,
    row_count: ir.Value,
    column_count: ir.Value,
    depth: ir.Value,  # In registers.
    left: ir.Value,
    left_stride: ir.Value,  # From one row to the next.
    right: ir.Value,
    right_stride: ir.Value,
    right_rows: ir.Value,  # The address of the rows' indices.
    upcoming: ir.Value,  # A row to prefetch.
    out: ir.Value,
    out_stride: ir.Value,
) -> None:
    """The dot products of up to DOT_ROWS rows of the left with up to DOT_COLUMNS of the right.

    Each has a register of partial sums, so neither factor needs to be transposed.
    """
    builder = simd.builder
    add_product = simd.add_paired_products if pairs else simd.add_product
    exists = [builder.icmp_signed(">", row_count, row_count.type(n)) for n in range(DOT_ROWS)]
    starts = [simd.at(left, n, left_stride) for n in range(DOT_ROWS)]
    lefts = [builder.select(exists[n], starts[n], left) for n in range(DOT_ROWS)]
    chosen = [simd.index(right_rows, n, column_count) for n in range(DOT_COLUMNS)]
    rights = [simd.at(right, row, right_stride) for row in chosen]
    sums = [[cgutils.alloca_once(builder, REGISTER, zfill=True) for _ in rights] for _ in lefts]
    with cgutils.for_range(builder, depth) as loop:
        simd.prefetch(simd.at(upcoming, loop.index, VECTOR_BYTES))
        panel = [simd.load(simd.at(start, loop.index, VECTOR_BYTES)) for start in rights]
        for start, totals in zip(lefts, sums):
            factor = simd.load(simd.at(start, loop.index, VECTOR_BYTES))
            for total, words in zip(totals, panel):
                builder.store(add_product(builder.load(total), factor, words), total)
    for row, totals in enumerate(sums):
        with builder.if_then(exists[row], likely=True):
            # With three columns, the fourth number is overwritten by the next block.
            four = [builder.load(totals[n % DOT_COLUMNS]) for n in range(4)]
            store = partial(simd.store, simd.at(out, row, out_stride), simd.four_totals(four))
            simd.masked_if_fewer(column_count, 4, store)
