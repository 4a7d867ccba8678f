"""Parsing numbers as people write them: with signs, separators, currencies, units, and < or >."""

import math
import re
import unicodedata
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.arrow_types import TEXT_TYPES
from densefit.data.spelling import as_text, is_missing

BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
LIMIT = r"^ *[<>≤≥]|\+ *$"  # Finds a number that is only a bound, such as <5 or 10+.


class Mark(IntEnum):
    """What the way a number is written shows about the decimal mark."""

    NONE = 0
    POINT = 1
    COMMA = 2
    POINT_OR_GROUP = 3  # As in 1.250, which is kept as 1.25.
    COMMA_OR_GROUP = 4  # As in 1,250, which is kept as 1.25.


class Numeral(NamedTuple):
    """One number as it was written. If its `mark` is ambiguous, `NumberFormat` settles it."""

    value: float
    mark: Mark = Mark.NONE
    unit: str = ""


# Digits with thousands separators, as in 100,000 or India's 1,00,000.
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{3}})+|[1-9]\d?(?:{0}\d\d)+{0}\d{{3}}"
_DIGITS = rf"(?:(?:{_GROUPED}|\d+)(?:{{1}}\d*)?|{{1}}\d+)(?:[eE][+-]?\d+)?"
_POINT = re.compile(_DIGITS.format("[, '’]", r"\."), re.ASCII)
_COMMA = re.compile(_DIGITS.format("[. '’]", ","), re.ASCII)
_FROM_POINT = str.maketrans("", "", ", '’")
_FROM_COMMA = str.maketrans(",", ".", ". '’")

_CURRENCY = (
    "[A-Z]{0,3}[$¢-¥֏؋৳฿៛\u20a0-\u20cf]|(?:Rs|Rp|kr|Fr|S/|Bs)[.]?|zł|Kč|Ft|lei|руб[.]?"
    r"|円|元|RM|R(?= )"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|RMB|HKD|SGD|INR|BRL|MXN|ARS|CLP|COP|PEN|SEK|NOK|DKK|ISK"
    r"|PLN|CZK|HUF|RON|BGN|RUB|UAH|TRY|ZAR|NGN|KES|EGP|AED|SAR|ILS|KRW|THB|IDR|MYR|PHP|VND|PKR|TWD"
)
_PARTS = re.compile(
    rf"""(?:[<>≤≥~≈]=?\s*)?
    (?P<before>[(+\-\s]*) (?P<currency>(?-x:{_CURRENCY}))? (?P<between>[(+\-\s]*)
    (?P<digits>[.,]?[0-9](?:[0-9.,'’]|\ (?=[0-9]))*(?:[eE][+-]?[0-9]+)?) (?P<closing>[)+\-\s]*)
    (?P<unit>(?-x:{_CURRENCY})|[%‰]|[°"']?[^\W\d_]*(?:[/·\ ]?[^\W\d_]+){{0,2}}?[23]?\.?)
    (?P<after>[)\-\s]*)""",
    re.VERBOSE,
)
_CLOCK = re.compile(
    r"(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?",
    re.ASCII | re.IGNORECASE,
)
_DOTTED_CLOCK = re.compile(r"[012]?\d\.[0-5]\d\.[0-5]\d", re.ASCII)  # As in Italy and Finland.
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "mn": 1e6, "bn": 1e9}
# For each quantity, the sizes of its units.
_UNITS = (
    _MULTIPLES,
    {"%": 1, "‰": 0.1},
    {"μg": 1e-6, "mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    {"ml": 1e-3, "cl": 1e-2, "dl": 0.1, "l": 1},
    {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600}
    | {"hour": 3600, "day": 86400, "week": 604800, "month": 2629746, "year": 31556952},
    {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
)
_LONGEST = 48
_FEW = 32  # For so few values, Arrow's set-up costs more than Python's loop.
_MANY = 200


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_multiple(unit: str) -> bool:
    return unit in _MULTIPLES


def is_known_unit(unit: str) -> bool:
    return is_currency(unit) or any(_singular(unit) in family for family in _UNITS)


def unit_factor(unit: str, wanted: str) -> float:
    """The factor that converts a number from `unit` to `wanted`, or NaN if they are unrelated."""
    first = _singular(unit)
    second = _singular(wanted)
    for family in _UNITS:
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


@lru_cache(4096)
def parse_numeral(text: str) -> Numeral | None:
    """Parse text such as -1.5e3, ($1,200), 45%, <0.5 mg, yes or 1:30:00, or else return None."""
    if len(text) > _LONGEST:
        return _digits(text)
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    if (word := text.lower()) in BOOLEANS:
        return Numeral(BOOLEANS[word])
    if word.lstrip("+-") in ("inf", "infinity"):
        return Numeral(-math.inf if word[0] == "-" else math.inf)
    if _DOTTED_CLOCK.fullmatch(text):
        text = text.replace(".", ":")
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups()[:4])
        if half_of_day := clock[5]:
            hours %= 12
            if half_of_day in "pP":
                hours += 12
        return Numeral(((days * 24 + hours) * 60 + minutes) * 60 + seconds, unit="s")
    parts = _PARTS.fullmatch(text)
    if not parts or not (digits := _digits(parts["digits"])):
        return None
    signs = "".join(parts.group("before", "between", "closing", "after"))
    unit = parts["unit"]
    if signs.count("(") != signs.count(")") or signs.count("-") > 1:
        return None
    if unit[:1].isdigit() or (unit and "-" in parts["closing"] and not is_currency(unit)):
        return None  # Such as 4-door.
    is_negative = "(" in signs or "-" in signs or unit == "CR"
    unit = "" if unit in ("CR", "DR") else unit
    value = -digits.value if is_negative else digits.value
    return Numeral(value, digits.mark, unit or parts["currency"] or "")


def _digits(text: str) -> Numeral | None:
    """Try the digits with each decimal mark, and note which of them fit."""
    point = float(text.translate(_FROM_POINT)) if _POINT.fullmatch(text) else None
    comma = float(text.translate(_FROM_COMMA)) if _COMMA.fullmatch(text) else None
    if comma is None:
        return None if point is None else Numeral(point, Mark.POINT)
    if point is None:
        return Numeral(comma, Mark.COMMA)
    if point == comma:
        return Numeral(point)
    if "e" in text.lower():  # Nobody groups digits before an exponent.
        return Numeral(min(point, comma), Mark.POINT if "." in text else Mark.COMMA)
    return Numeral(min(point, comma), Mark.POINT_OR_GROUP if "." in text else Mark.COMMA_OR_GROUP)


class Numerals(NamedTuple):
    """The numerals among a column's distinct values."""

    values: np.ndarray  # NaN where there is none.
    marks: np.ndarray
    units: dict[str, list[int]]  # The indices of the values that have each unit.
    unreadable: np.ndarray  # Marks the values that are neither numbers nor missing.

    @property
    def is_filled(self) -> np.ndarray:
        """Marks the values that are not missing."""
        return self.unreadable | ~np.isnan(self.values)


def find_numerals(values: pa.Array, typed_numbers: np.ndarray | None) -> Numerals:
    """Parse a column's distinct values. Arrow does the plain ones, and Python the rest."""
    count = len(values)
    kind = values.type
    found = Numerals(np.full(count, np.nan), np.zeros(count, np.int8), {}, np.zeros(count, bool))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        found.values[:] = values.cast(pa.float64(), safe=False).to_numpy(False)
        return found
    if pa.types.is_nested(kind):
        found.unreadable[:] = values.is_valid().to_numpy(False)
        return found
    is_text = kind in TEXT_TYPES
    if is_text and count > _FEW:
        _read_plain(pc.utf8_trim_whitespace(values), found)
    if typed_numbers is not None:
        is_typed = ~np.isnan(typed_numbers)
        found.values[is_typed] = typed_numbers[is_typed]
        found.marks[is_typed] = Mark.NONE
    rest = np.flatnonzero(np.isnan(found.values))
    if is_text and len(rest) > _MANY:
        found.unreadable[rest] = _are_surely_no_numerals(values.take(rest))
        rest = rest[~found.unreadable[rest]]
    texts = map(as_text, values.take(rest).to_pylist())
    for index, text in zip(rest.tolist(), texts):
        if text and (numeral := parse_numeral(text)):
            found.values[index] = numeral.value
            found.marks[index] = numeral.mark
            if numeral.unit:
                found.units.setdefault(numeral.unit, []).append(index)
        elif text:
            found.unreadable[index] = not is_missing(text)
    return found


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(False)


def _are_surely_no_numerals(texts: pa.Array) -> np.ndarray:
    """Mark dates, ids and sentences, of which a column may have too many to try each."""
    is_date = _matches(texts, r"\d[-/]\d")
    # "yes", "infinity" and the marks for a missing value are short, and have no digit.
    is_id_or_sentence = _matches(texts, r"^[A-Za-z]([ -~]*\d|[ -~]{7}[!-~])[ -~]*$")
    is_money = _matches(texts, f"^({_CURRENCY.replace('(?= )', '')})")  # Arrow cannot look ahead.
    return is_date | (is_id_or_sentence & ~is_money)


def _read_plain(texts: pa.Array, found: Numerals) -> None:
    """Fill in `found` for the texts that are only digits and a decimal mark, as most are."""
    is_plain = _matches(texts, r"^-?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$")
    plain = texts.filter(is_plain)
    has_point = pc.match_substring(plain, ".").to_numpy(False)
    has_comma = pc.match_substring(plain, ",").to_numpy(False)
    may_be_group = _matches(plain, r"^-?[1-9]\d{0,2}[.,]\d{3}$")
    marks = np.zeros(len(plain), np.int8)
    marks[has_point] = Mark.POINT
    marks[has_comma] = Mark.COMMA
    marks[has_point & may_be_group] = Mark.POINT_OR_GROUP
    marks[has_comma & may_be_group] = Mark.COMMA_OR_GROUP
    if has_comma.any():
        plain = pc.replace_substring(plain, ",", ".")
    found.values[is_plain] = plain.cast(pa.float64()).to_numpy()
    found.marks[is_plain] = marks
