"""Converting between units of the same quantity, such as g and kg, and multiples such as 5k."""

import math

from densefit.data.numerals import is_currency

_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "mn": 1e6, "bn": 1e9}
_FAMILIES = (
    _MULTIPLES,
    {"%": 1, "‰": 0.1},
    {"μg": 1e-6, "mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    {"ml": 1e-3, "cl": 1e-2, "dl": 0.1, "l": 1},
    {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600}
    | {"hour": 3600, "day": 86400, "week": 604800, "month": 2629746, "year": 31556952},
    {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
)


def is_multiple(unit: str) -> bool:
    return unit in _MULTIPLES


def is_known(unit: str) -> bool:
    return is_currency(unit) or any(_singular(unit) in family for family in _FAMILIES)


def factor(unit: str, wanted: str) -> float:
    """The factor that converts a number from `unit` to `wanted`, or NaN if they are unrelated."""
    first = _singular(unit)
    second = _singular(wanted)
    for family in _FAMILIES:
        if first in family and second in family:
            return family[first] / family[second]
    if first in _MULTIPLES and (not wanted or is_currency(wanted)):
        return _MULTIPLES[first]
    is_money = is_currency(unit) and is_currency(wanted)
    return 1.0 if first == second or not wanted or is_money else math.nan


def _singular(unit: str) -> str:
    if unit in _MULTIPLES:
        return unit
    unit = unit.lower().rstrip(".")
    return unit.removesuffix("s") if len(unit) > 2 else unit
