"""Rounding the statistics that a model stores, so that they reveal no row's exact value."""

import math
from collections.abc import Callable

import numpy as np


def round_against(
    value: float, size: float, digits: int, direction: Callable[[float], int] = round
) -> float:
    """Round `value` to the decimal place of the last of the first `digits` digits of `size`.

    Against a size of 20,000 and with 3 digits, 61,234 becomes 61,200. `direction` may be
    `math.floor` or `math.ceil`.
    """
    if not 1e-300 < abs(size) < math.inf or not math.isfinite(value):
        return float(value)
    places = digits - 1 - math.floor(math.log10(abs(size)))
    # The inner rounding keeps 0.29 * 100, which is 28.999999999999996, from being floored to 28.
    steps = direction(round(float(value) * 10.0**places, 6))
    return float(f"{steps}e{-places}")


def round_edges(edges: np.ndarray, widest: float = math.inf) -> np.ndarray:
    """Round each of these sorted edges, by at most a twentieth of the narrower bin beside it."""
    widths = np.diff(edges, prepend=-np.inf, append=np.inf).clip(None, widest)
    narrower = np.minimum(widths[:-1], widths[1:])
    with np.errstate(all="ignore"):
        places = 1 - np.floor(np.log10(narrower))
        # A positive power of ten is exact, so the result is the float nearest to a short decimal.
        power = 10 ** np.abs(places)
        to_fractions = np.round(edges * power) / power
        to_tens = np.round(edges / power) * power
    rounded = np.where(places > 0, to_fractions, to_tens)
    return np.where(np.isfinite(rounded), rounded + 0.0, edges)


def round_significant(value: float, digits: int) -> float:
    """Round to this many significant digits."""
    return round_against(value, value, digits)


def round_range_outwards(ends: np.ndarray) -> np.ndarray:
    """Round a row of minima down and a row of maxima up.

    Each column's step is the power of ten that cuts its range into 5 to 50 parts.
    """
    lows, highs = ends
    with np.errstate(all="ignore"):
        steps = 10 ** np.floor(np.log10((highs - lows) / 5))
        rounded = np.array([np.floor(lows / steps), np.ceil(highs / steps)]) * steps
    # A constant column has no range to cut, and all rows share its value. Adding 0 turns -0 into 0.
    return np.where(np.isfinite(rounded), rounded + 0.0, ends)


def round_up_to_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Round up to this many significant bits."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.ceil(fractions * 2**bits), exponents - bits)


def round_up(values: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The next multiple of a power of two near `precision`, or the value itself if that is 0."""
    steps = 2 ** np.floor(np.log2(np.where(precision > 0, precision, 1)))
    return np.where(precision > 0, (np.floor(values / steps) + 1) * steps, values)
