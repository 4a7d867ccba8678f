"""Register-blocked matrix products over a selection of rows.

BLAS would need the rows gathered, and would then repack them; for a tile, that costs as much as the
arithmetic. These kernels read the rows where they lie, and keep a block of sums in registers. Rows
must be contiguous. Where less than a full block is left, some rows are simply computed again.
"""

from typing import TypeVar

import numpy as np

from densefit.backends.fused.compiler import inlined, kernel
from densefit.backends.fused.vectors import (
    LANES,
    VECTOR_BYTES,
    add_product,
    address_of,
    broadcast,
    load,
    store,
    store_totals,
    zeros,
)

PANEL = 3 * LANES  # The columns that `combine_rows` computes at once: three SIMD vectors.
_MOST_DEPTH = 128  # One panel of this many input rows fits in the fastest cache.
_CORRELATED_ROWS = 3 if LANES == 8 else 4  # AVX2 has half the registers of AVX-512 and NEON.

Word = TypeVar("Word")  # An address or a vector.
Three = tuple[Word, Word, Word]
Four = tuple[Word, Word, Word, Word]


@kernel
def combine_rows(
    factors: np.ndarray,
    inputs: np.ndarray,
    input_rows: np.ndarray,
    outputs: np.ndarray,
    output_rows: np.ndarray,
    columns: tuple[int, int],
    accumulates: bool,
) -> None:
    """outputs[output_rows] = factors @ inputs[input_rows] in these columns, or += if `accumulates`.

    The number of columns must be a multiple of LANES.
    """
    passes = -(-len(input_rows) // _MOST_DEPTH)
    for done in range(passes):
        part = slice(len(input_rows) * done // passes, len(input_rows) * (done + 1) // passes)
        some, sources = factors[:, part], input_rows[part]
        for column in range(columns[0], columns[1], PANEL):
            vectors = min(3, (columns[1] - column) // LANES)
            for first in range(0, len(output_rows), 4):
                rows = _four_from(first, len(output_rows))
                rows_at = _addresses(some, rows, 0)
                out = _addresses(outputs, _take(output_rows, rows), 4 * column)
                # With a constant, the compiler drops the work on vectors past the end.
                if vectors == 3:
                    _combine_block(some, rows_at, inputs, sources, 4 * column, out, accumulates, 3)
                elif vectors == 2:
                    _combine_block(some, rows_at, inputs, sources, 4 * column, out, accumulates, 2)
                else:
                    _combine_block(some, rows_at, inputs, sources, 4 * column, out, accumulates, 1)
        accumulates = True


@inlined
def _combine_block(
    factors: np.ndarray,
    rows_at: Four,
    inputs: np.ndarray,
    input_rows: np.ndarray,
    offset: int,
    out: Four,
    accumulates: bool,
    vectors: int,
) -> None:
    a = b = c = d = zeros(), zeros(), zeros()
    if accumulates:
        a, b = _load_panel(out[0], vectors), _load_panel(out[1], vectors)
        c, d = _load_panel(out[2], vectors), _load_panel(out[3], vectors)
    # Not a for loop: LLVM would unroll that, which halves its speed on AMD's Zen.
    k, along = np.uint64(0), 0
    while along < len(input_rows) * factors.strides[1]:
        panel = _load_panel(address_of(inputs, input_rows[k]) + offset, vectors)
        a = _add_products(a, panel, broadcast(rows_at[0] + along))
        b = _add_products(b, panel, broadcast(rows_at[1] + along))
        c = _add_products(c, panel, broadcast(rows_at[2] + along))
        d = _add_products(d, panel, broadcast(rows_at[3] + along))
        k, along = k + np.uint64(1), along + factors.strides[1]
    _store_panel(out[0], a, vectors)
    _store_panel(out[1], b, vectors)
    _store_panel(out[2], c, vectors)
    _store_panel(out[3], d, vectors)


@kernel
def correlate_rows(
    left: np.ndarray, right: np.ndarray, right_rows: np.ndarray, columns: int, out: np.ndarray
) -> None:
    """out = left @ right[right_rows].T, over the first columns, a multiple of LANES."""
    block = _four_from(0, min(len(left), _CORRELATED_ROWS))
    for k in range(0, len(right_rows), 4):
        others = _addresses(right, _take(right_rows, _four_from(k, len(right_rows))), 0)
        count = min(4, len(right_rows) - k)
        for first in range(0, len(left), _CORRELATED_ROWS):
            # The last block moves back over rows already done, which keeps addresses simple.
            start = max(0, min(first, len(left) - _CORRELATED_ROWS))
            rows_at = _addresses(left, block, start * left.strides[0])
            places = _addresses(out, block, start * out.strides[0] + 4 * k)
            a = b = c = d = zeros(), zeros(), zeros(), zeros()
            for offset in range(0, 4 * columns, VECTOR_BYTES):
                a = _add_correlations(a, rows_at, others[0], offset)
                b = _add_correlations(b, rows_at, others[1], offset)
                c = _add_correlations(c, rows_at, others[2], offset)
                d = _add_correlations(d, rows_at, others[3], offset)
            store_totals(places[0], (a[0], b[0], c[0], d[0]), count)
            store_totals(places[1], (a[1], b[1], c[1], d[1]), count)
            store_totals(places[2], (a[2], b[2], c[2], d[2]), count)
            if _CORRELATED_ROWS == 4:  # Otherwise the compiler drops all work on the fourth row.
                store_totals(places[3], (a[3], b[3], c[3], d[3]), count)


@inlined
def _add_correlations(totals: Four, rows: Four, other: int, offset: int) -> Four:
    shared = load(other + offset)
    return (
        add_product(totals[0], shared, load(rows[0] + offset)),
        add_product(totals[1], shared, load(rows[1] + offset)),
        add_product(totals[2], shared, load(rows[2] + offset)),
        add_product(totals[3], shared, load(rows[3] + offset)),
    )


@inlined
def _four_from(first: int, count: int) -> Four:
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inlined
def _addresses(matrix: np.ndarray, rows: Four, offset: int) -> Four:
    return (
        address_of(matrix, rows[0]) + offset,
        address_of(matrix, rows[1]) + offset,
        address_of(matrix, rows[2]) + offset,
        address_of(matrix, rows[3]) + offset,
    )


@inlined
def _take(table: np.ndarray, places: Four) -> Four:
    # Unsigned indices spare Numba's test for negative indices.
    a, b, c, d = (
        np.uint64(places[0]),
        np.uint64(places[1]),
        np.uint64(places[2]),
        np.uint64(places[3]),
    )
    return table[a], table[b], table[c], table[d]


@inlined
def _load_panel(address: int, vectors: int) -> Three:
    second = load(address + VECTOR_BYTES) if vectors > 1 else zeros()
    third = load(address + 2 * VECTOR_BYTES) if vectors > 2 else zeros()
    return load(address), second, third


@inlined
def _store_panel(address: int, panel: Three, vectors: int) -> None:
    store(address, panel[0])
    if vectors > 1:
        store(address + VECTOR_BYTES, panel[1])
    if vectors > 2:
        store(address + 2 * VECTOR_BYTES, panel[2])


@inlined
def _add_products(totals: Three, three: Three, shared: Word) -> Three:
    return (
        add_product(totals[0], three[0], shared),
        add_product(totals[1], three[1], shared),
        add_product(totals[2], three[2], shared),
    )
