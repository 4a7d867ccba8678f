"""Small matrix products over chosen rows.

BLAS would need the rows gathered, and then repacks them; for a tile, that costs as much as the
arithmetic. These read the rows where they lie, and keep 4 x 3 vectors of sums in registers.
Rows must be contiguous, and padded with zeros to a multiple of STRIP. Where fewer than a full
block of rows is left, the last row is simply worked out again.
"""

from typing import Any

import numpy as np

from densefit.backends.fused.compiler import inline, kernel
from densefit.backends.fused.vectors import (
    LANES,
    VECTOR_BYTES,
    add_product,
    address_of,
    load,
    spread,
    store,
    sum_lanes,
    zeros,
)

STRIP = 3 * LANES

Three = tuple[Any, Any, Any]


@kernel
def combine_rows(
    factors: np.ndarray,
    inputs: np.ndarray,
    input_rows: np.ndarray,
    outputs: np.ndarray,
    output_rows: np.ndarray,
    columns: tuple[int, int],
    adds: bool,
) -> None:
    """outputs[output_rows] = factors @ inputs[input_rows] in these columns, or += if `adds`."""
    for offset in range(4 * columns[0], 4 * columns[1], 4 * STRIP):
        for first in range(0, len(output_rows), 4):
            rows = _four_from(first, len(output_rows))
            chosen = (
                output_rows[np.uint64(rows[0])],
                output_rows[np.uint64(rows[1])],
                output_rows[np.uint64(rows[2])],
                output_rows[np.uint64(rows[3])],
            )
            own, out = _addresses(factors, rows, 0), _addresses(outputs, chosen, offset)
            a = b = c = d = zeros(), zeros(), zeros()
            if adds:
                a, b, c, d = _strip(out[0]), _strip(out[1]), _strip(out[2]), _strip(out[3])
            # Not a for loop: LLVM would unroll that, which halves its speed on AMD's Zen.
            k, along = np.uint64(0), 0
            while along < len(input_rows) * factors.strides[1]:
                strip = _strip(address_of(inputs, input_rows[k]) + offset)
                a = _add_products(a, strip, spread(own[0] + along))
                b = _add_products(b, strip, spread(own[1] + along))
                c = _add_products(c, strip, spread(own[2] + along))
                d = _add_products(d, strip, spread(own[3] + along))
                k, along = k + np.uint64(1), along + factors.strides[1]
            _store_strip(out[0], a)
            _store_strip(out[1], b)
            _store_strip(out[2], c)
            _store_strip(out[3], d)


@kernel
def correlate_rows(
    errors: np.ndarray, inputs: np.ndarray, input_rows: np.ndarray, columns: int, out: np.ndarray
) -> None:
    """out = errors @ inputs[input_rows].T, over the first columns."""
    for first in range(0, len(errors), 4):
        rows = _four_from(first, len(errors))
        own = _addresses(errors, rows, 0)
        for k in range(0, len(input_rows), 3):
            places = _four_from(k, len(input_rows))
            x = address_of(inputs, input_rows[np.uint64(places[0])])
            y = address_of(inputs, input_rows[np.uint64(places[1])])
            z = address_of(inputs, input_rows[np.uint64(places[2])])
            a = b = c = d = zeros(), zeros(), zeros()
            for offset in range(0, 4 * columns, VECTOR_BYTES):
                three = load(x + offset), load(y + offset), load(z + offset)
                a = _add_products(a, three, load(own[0] + offset))
                b = _add_products(b, three, load(own[1] + offset))
                c = _add_products(c, three, load(own[2] + offset))
                d = _add_products(d, three, load(own[3] + offset))
            _store_sums(out, rows[0], places, a)
            _store_sums(out, rows[1], places, b)
            _store_sums(out, rows[2], places, c)
            _store_sums(out, rows[3], places, d)


@inline
def _four_from(first: int, count: int) -> tuple[int, ...]:
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inline
def _addresses(matrix: np.ndarray, rows: tuple[int, ...], offset: int) -> tuple[int, ...]:
    return (
        address_of(matrix, rows[0]) + offset,
        address_of(matrix, rows[1]) + offset,
        address_of(matrix, rows[2]) + offset,
        address_of(matrix, rows[3]) + offset,
    )


@inline
def _strip(address: int) -> Three:
    return load(address), load(address + VECTOR_BYTES), load(address + 2 * VECTOR_BYTES)


@inline
def _store_strip(address: int, strip: Three) -> None:
    store(address, strip[0])
    store(address + VECTOR_BYTES, strip[1])
    store(address + 2 * VECTOR_BYTES, strip[2])


@inline
def _store_sums(out: np.ndarray, row: int, places: tuple[int, ...], sums: Three) -> None:
    out[np.uint64(row), np.uint64(places[0])] = sum_lanes(sums[0])
    out[np.uint64(row), np.uint64(places[1])] = sum_lanes(sums[1])
    out[np.uint64(row), np.uint64(places[2])] = sum_lanes(sums[2])


@inline
def _add_products(totals: Three, three: Three, shared: Any) -> Three:
    return (
        add_product(totals[0], three[0], shared),
        add_product(totals[1], three[1], shared),
        add_product(totals[2], three[2], shared),
    )
