"""The kernels' matrix products, in both precisions, against NumPy in float64."""

import numba
import numpy as np
import pytest

from densefit.engines.fused.products import SCRATCH_SIZE, call_multiply, multiply_address


@numba.njit
def multiply(address, *arguments):
    call_multiply(address, arguments)


def rounded(values, precision):
    """A bfloat16 has 8 significant bits."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    nearest = np.ldexp(np.round(fractions * 2**8), exponents - 8)
    return nearest if precision == "bfloat16" else values.astype(np.float64)


def amid_nans(random, rows, columns):
    """A view into a larger matrix, so that reading or writing beyond it shows."""
    whole = np.full((rows + 2, columns + 40), np.nan, np.float32)
    whole[1:-1, 3 : 3 + columns] = random.normal(size=(rows, columns))
    return whole[1:-1, 3 : 3 + columns]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("seed", range(60))
def test_products_of_any_shape_and_layout(precision, seed):
    random = np.random.default_rng(seed)
    rows, depth, columns = random.choice([1, 2, 5, 8, 13, 16, 31, 48, 49, 130, 263, 1100], 3)
    by_column, transposes, accumulates = (bool(each) for each in random.integers(2, size=3))
    left = amid_nans(random, depth, rows).T if by_column else amid_nans(random, rows, depth)
    picked, length = (columns, depth) if transposes else (depth, columns)
    right, right_rows = (
        amid_nans(random, picked + 3, length),
        random.permutation(picked + 3)[:picked],
    )
    out = amid_nans(random, rows, columns)
    expected, factor = out.astype(np.float64), rounded(right[right_rows], precision)
    product = rounded(left, precision) @ (factor.T if transposes else factor)
    expected = product + accumulates * expected
    scratch = np.full(SCRATCH_SIZE + 64, np.nan, np.float32)
    arguments = left, right, right_rows, transposes, out, accumulates, scratch
    multiply(multiply_address(precision), *arguments)
    np.testing.assert_allclose(out, expected, atol=2e-5 * depth**0.5)
    assert np.isnan(out.base).sum() == out.base.size - out.size
    assert np.isnan(scratch[SCRATCH_SIZE:]).all()
