"""Parsing a whole column of dates at once, if they are written in one of the two usual ways.

Those are ISO format, as in 2024-01-31 13:45, and 31/01/2024 13:45 with day and month in either
order. `dates.py` parses any other text on its own, which takes some twenty times as long.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.arrow_types import TEXT_TYPES
from densefit.data.spelling import as_text

MICROSECONDS_IN_A_DAY = 86_400e6
ISO_DATE = r"[1-8]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?"

_DAY = r"0?[1-9]|[12]\d|3[01]"
_YEAR_LAST = (
    rf"^(?P<first>{_DAY})(?P<mark>[/.-])(?P<second>{_DAY})(?P<second_mark>[/.-])"
    r"(?P<year>[1-8]\d{3})"
    r"(?: (?P<hours>[01]?\d|2[0-3]):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?)?$"
)
_FEW = 16  # For so few values, Arrow's set-up costs more than Python's loop.


class PlainDates(NamedTuple):
    """The arrays have an entry for each of a column's distinct values."""

    day_first: np.ndarray  # Days since 1970 if the day comes before the month, or else NaN.
    month_first: np.ndarray
    orders: np.ndarray  # What `order_shown` gives.
    others: dict[int, str]  # The texts that are left to parse, by their index.


def find_plain_dates(values: pa.Array) -> PlainDates:
    day_first = np.full(len(values), np.nan)
    month_first = day_first.copy()
    orders = np.full(len(values), "", "U6")
    is_left = np.ones(len(values), bool)
    if len(values) > _FEW and values.type in TEXT_TYPES:
        day_first = _iso_days(values)
        month_first = day_first.copy()
        is_left = np.isnan(day_first)
        parts = pc.extract_regex(values.filter(is_left), _YEAR_LAST)
        is_match = pc.equal(parts.field("mark"), parts.field("second_mark"))
        is_match = pc.and_kleene(parts.is_valid(), is_match).to_numpy(False)
        places = np.flatnonzero(is_left)[is_match]
        parts = parts.filter(is_match)
        first = _integers(parts, "first")
        second = _integers(parts, "second")
        day_first[places] = _days(parts, month=second, day=first)
        month_first[places] = _days(parts, month=first, day=second)
        has_points = pc.equal(parts.field("mark"), ".").to_numpy(False)
        orders[places] = order_shown(first, second, has_points)
        is_left[places] = False
    left = np.flatnonzero(is_left)
    texts = map(as_text, values.take(left).to_pylist())
    return PlainDates(day_first, month_first, orders, dict(zip(left.tolist(), texts)))


def order_shown(first: np.ndarray, second: np.ndarray, has_points: np.ndarray) -> np.ndarray:
    """For dates such as 13/01/2024: "dmy", "mdy" or "either", and "" if neither number is a month.

    Only people who put the day first separate the numbers with points.
    """
    orders = np.full(len(first), "either")
    orders[(first > 12) | has_points] = "dmy"
    orders[second > 12] = "mdy"
    orders[(first > 12) & (second > 12)] = ""
    return orders


def _iso_days(texts: pa.Array) -> np.ndarray:
    is_iso = pc.match_substring_regex(texts, f"^{ISO_DATE}$").fill_null(False)
    with suppress(pa.ArrowInvalid):  # One of them does not exist, such as 2023-02-29.
        ticks = pc.if_else(is_iso, texts, None).cast(pa.timestamp("us")).cast(pa.int64())
        return ticks.cast(pa.float64(), safe=False).to_numpy(False) / MICROSECONDS_IN_A_DAY
    return np.full(len(texts), np.nan)


def _integers(parts: pa.StructArray, name: str) -> np.ndarray:
    """The numbers in one group of the pattern, with 0 where the group is absent."""
    return pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()


def _days(parts: pa.StructArray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Days since 1970, or NaN for a date that does not exist."""
    months = ((_integers(parts, "year") - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1)
    exists = (month <= 12) & (dates.astype("M8[M]") == months)
    minutes = _integers(parts, "hours") * 60 + _integers(parts, "minutes")
    seconds = dates.astype(np.int64) * 86_400 + minutes * 60 + _integers(parts, "seconds")
    return np.where(exists, seconds * 10**6 / MICROSECONDS_IN_A_DAY, np.nan)
