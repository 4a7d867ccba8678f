"""How a column writes its dates: the order of day and month, the century and the time zone.

Training fits a `DateFormat` for each column of dates, and the model stores it. A new file is read
with that format, unless its own dates show the other order of day and month.
"""

import datetime
import re
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Self
from zoneinfo import ZoneInfo

import dateutil.parser
import msgspec
import numpy as np
import pyarrow as pa

from densefit.data.cells import Cells, Tally
from densefit.data.numbers import Span
from densefit.data.options import DateOrder, Dialect
from densefit.data.plain_dates import ISO_DATE, MICROSECONDS_IN_A_DAY, order_shown
from densefit.support.errors import DensefitError

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_NUMERIC = re.compile(rf"{_DAY}([/.-]){_DAY}\2(\d{{4}}|\d\d)(?:$|[ ,T]+)", re.ASCII)
_OTHER = re.compile(
    rf"\d{{4}}([/.-])\d\d?\1\d\d?(?:$|[ T])|\d{{4}}-(?:0\d|1[0-2])$"
    rf"|(?:[a-z]+,? )?(?:\d\d?\w*\.?[ /-]{_MONTH}|{_MONTH}\.? \d\d?\w*)[ ,./-]+\d\d",
    re.IGNORECASE,
)
# Months, quarters and weeks. Each is read as its first day.
_YEAR_DIGITS = r"(?P<year>(?:19|20)\d\d)"
_PERIODS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"(?P<name>{_MONTH})\.?,?[ /-]?{_YEAR_DIGITS}",
        rf"{_YEAR_DIGITS}[ /-](?P<name>{_MONTH})",
        rf"(?P<month>0?[1-9]|1[0-2])[/-]{_YEAR_DIGITS}",
        rf"{_YEAR_DIGITS}(?:/|-?M)(?P<month>0?[1-9]|1[0-2])",
        rf"{_YEAR_DIGITS}[ /-]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[ /-]?{_YEAR_DIGITS}",
        rf"{_YEAR_DIGITS}-?W(?P<week>[0-5]\d)",
        r"(?P<day>\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d",
    )
]
_ISO = re.compile(ISO_DATE, re.ASCII)
# Every date has the first, and every period the second. They rule out most texts at once.
_TWO_DIGITS = re.compile(r"\d\d")
_FOUR_DIGITS = re.compile(r"\d{4}")
_EPOCH = datetime.datetime(1970, 1, 1)
_YEAR = 365.2425
_MINUTES_IN_A_DAY = 1440
_EXCEL_EPOCH = 25_569  # Excel's number for the first of January 1970.
# The latest year that two digits can mean in training is the usual one, or else one of these.
_USUAL_LAST_YEAR = 2039
_LAST_YEARS = range(2010, 2050)


def looks_like_date(text: str) -> bool:
    if len(text) >= 64 or not _TWO_DIGITS.search(text):
        return False
    return bool(_NUMERIC.match(text) or _OTHER.match(text) or _period_start(text))


def plain_days(cell: object) -> float | None:
    """Days since 1970, if this is a date with no time zone that every format reads alike."""
    if isinstance(cell, datetime.date):
        cell = cell.isoformat()
    if isinstance(cell, str) and _ISO.fullmatch(cell):
        with suppress(ValueError):
            elapsed = datetime.datetime.fromisoformat(cell) - _EPOCH
            return elapsed // datetime.timedelta(microseconds=1) / MICROSECONDS_IN_A_DAY
    return None


def days_from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Read a spreadsheet's serial dates, numbers such as 20240131, and Unix times. Else NaN."""
    days = np.where((numbers > 0) & (numbers < 100_000), numbers - _EXCEL_EPOCH, np.nan)
    for ticks_in_a_second in (1, 1000):
        seconds = numbers / ticks_in_a_second
        days = np.where((seconds > 1e8) & (seconds < 1e10), seconds / 86_400, days)
    for index in np.flatnonzero((numbers > 1e7) & (numbers < 3e7)):
        with suppress(ValueError):
            days[index] = (datetime.datetime.fromisoformat(f"{numbers[index]:.0f}") - _EPOCH).days
    return days


def spell_day(days: float) -> str:
    return str(np.datetime64(int(days // 1), "D"))


class DateFormat(msgspec.Struct, frozen=True):
    """How to turn the dates of one column into days since 1970."""

    order: DateOrder | None = None
    # Times that name a zone are converted to this one. It is None if training's named no zone.
    zone: str | None = None
    last_year: int = 2068  # The latest that a two-digit year can mean.
    span: Span | None = None

    @classmethod
    def fit(cls, cells: Cells, dialect: Dialect, name: str) -> Self:
        evidence = Tally()
        cls().survey(cells, evidence)
        order = cls().for_file(evidence, dialect, name).order
        zone = getattr(cells.type, "tz", None)
        last_year = cls().last_year
        if cells.is_text:
            # Two-digit years are put in 9800 to 9899 here, which tells them from four-digit ones.
            parsed = (_parse(text, order, 9899) for text in cells.plain_dates.others.values())
            moments = [moment for moment in parsed if moment]
            last_year = _last_year({moment.year % 100 for moment in moments if moment.year >= 9800})
            offsets = Counter(f"{moment:%z}"[:5] for moment in moments if moment.tzinfo)
            zone = max(sorted(offsets), key=offsets.__getitem__, default=None)
        span = Span.of(cls(order, zone, last_year).read(cells, Tally())[cells.codes])
        if span:
            latest = 1970 + span.high / _YEAR
            middle = 1970 + (span.low + span.high) / 2 / _YEAR
            last_year = int(max(latest, middle + 50))
        return cls(order, zone, last_year, span)

    def read(self, cells: Cells, surprises: Tally) -> np.ndarray:
        """Days since 1970, for each distinct value."""
        if pa.types.is_timestamp(cells.type):
            is_zoned = np.full(len(cells.values), bool(cells.type.tz))
            days = self._local_days(cells.values)
        else:
            days, is_zoned = self._read_texts(cells)
        surprises.note("zoned", cells, is_zoned & (self.zone is None))
        return days

    def _read_texts(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The days of each value, and whether it names a time zone."""
        plain = cells.plain_dates
        others = plain.others
        days = (plain.day_first if self.order == "dmy" else plain.month_first).copy()
        is_zoned = np.zeros(len(days), bool)
        if not others:
            return days, is_zoned
        moments = [_parse(text, self.order, self.last_year) for text in others.values()]
        naive = [moment.replace(tzinfo=None) if moment else None for moment in moments]
        days[list(others)] = self._local_days(pa.array(naive, pa.timestamp("us")))
        is_zoned[list(others)] = [bool(moment and moment.tzinfo) for moment in moments]
        if self.zone and is_zoned.any():
            zoned = [moment for moment in moments if moment and moment.tzinfo]
            days[is_zoned] = self._local_days(pa.array(zoned, pa.timestamp("us", "UTC")))
        if any(text and not moment for text, moment in zip(others.values(), moments)):
            serials = days_from_numbers(cells.numerals.values)
            serials[cells.numerals.units.get("s", [])] = np.nan  # A time of day is no date.
            days = np.where(np.isnan(days), serials, days)
        return days, is_zoned

    def utc_offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """The instants at which the zone's offset changes, and the offsets around them, in days.

        This covers the years 1900 to 2099, and there is one more offset than there are changes.
        """

        def offsets(minutes: np.ndarray) -> np.ndarray:
            instants = pa.array(minutes * 60_000_000, pa.timestamp("us", "UTC"))
            return ((self._local_days(instants) - minutes / _MINUTES_IN_A_DAY) * 86_400).round()

        midnights = np.arange("1900", "2100", dtype="M8[D]").astype(np.int64) * _MINUTES_IN_A_DAY
        daily = offsets(midnights)
        days = np.flatnonzero(np.diff(daily))
        minutes = midnights[days, None] + np.arange(_MINUTES_IN_A_DAY)
        is_earlier = offsets(minutes.ravel()).reshape(minutes.shape) == daily[days, None]
        changes = midnights[days] + is_earlier.sum(axis=1)
        return changes / _MINUTES_IN_A_DAY, np.append(daily[days], daily[-1]) / 86_400

    def survey(self, cells: Cells, evidence: Tally) -> None:
        """Add what these cells show about their file's order of day and month."""
        if not cells.is_text:
            return
        orders = cells.plain_dates.orders.copy()
        for place, text in cells.plain_dates.others.items():
            if match := _NUMERIC.match(text):
                orders[place] = _order_of(int(match[1]), int(match[3]), match[2] == ".")
        for order in ("dmy", "mdy", "either"):
            evidence.note(order, cells, orders == order)

    def for_file(self, evidence: Tally, dialect: Dialect, name: str) -> Self:
        """Return the format for a file, given the evidence from surveying this whole column.

        The order of day and month comes from the user's option, or else from the column's
        unambiguous dates, or else from training.
        """
        order = dialect.date_order
        examples = evidence.examples
        if not order and evidence["dmy"] and evidence["mdy"]:
            raise DensefitError(
                f"column {name!r} has both {examples['dmy']!r} and {examples['mdy']!r}, "
                "which order day and month differently"
            )
        if not order and evidence["dmy"]:
            order = "dmy"
        if not order and evidence["mdy"]:
            order = "mdy"
        order = order or self.order
        if not order and evidence["either"]:
            raise DensefitError(
                f"column {name!r} has dates such as {examples['either']!r} that fit day/month and "
                "month/day alike; say --date-order dmy or --date-order mdy"
            )
        return msgspec.structs.replace(self, order=order)

    def _local_days(self, moments: pa.Array) -> np.ndarray:
        """Days since 1970, in the local time of this format's zone."""
        ticks = moments.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(False)
        if moments.type.tz:
            ticks = ticks + _offsets(ticks, self.zone or moments.type.tz)
        return ticks / MICROSECONDS_IN_A_DAY


def _offsets(instants: np.ndarray, zone: str) -> np.ndarray:
    """A zone's offset from UTC at each instant. Both are in microseconds.

    Arrow's own conversion needs the system's database of zones, which Windows and slim containers
    lack. `zoneinfo` falls back on the tzdata package.
    """
    clock = datetime.datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    # Clocks change only on a quarter of an hour, so each quarter is looked up once.
    seconds = np.nan_to_num(instants / 1e6).clip(-6e10, 2.5e11)  # The years that Python allows.
    quarters, places = np.unique(seconds // 900, return_inverse=True)
    start = _EPOCH.replace(tzinfo=datetime.UTC)
    moments = (start + datetime.timedelta(seconds=900 * quarter) for quarter in quarters.tolist())
    offsets = [moment.astimezone(clock).utcoffset() for moment in moments]
    return np.array(offsets, "m8[us]").astype(np.float64)[places]


class _Calendar(dateutil.parser.parserinfo):
    """Fixes the century of two-digit years, which in dateutil moves with today's date."""

    last_year = 0

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else _in_century(year, self.last_year)


def _parse(text: str, order: DateOrder | None, last_year: int) -> datetime.datetime | None:
    if not looks_like_date(text):
        return None
    if numeric := _NUMERIC.match(text):
        day, month = numeric.group(1, 3) if order == "dmy" else numeric.group(3, 1)
        year = numeric[4] if len(numeric[4]) == 4 else _in_century(int(numeric[4]), last_year)
        text = f"{year}-{month:0>2}-{day:0>2} {text[numeric.end() :]}".strip()
        if int(month) > 12:
            return None
    elif start := _period_start(text):
        return start
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    calendar = _Calendar()
    calendar.last_year = last_year
    # A zone's abbreviation is ambiguous, and dateutil would match it to this machine's.
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        moment = dateutil.parser.parse(
            text, calendar, default=_EPOCH, tzinfos=lambda _, shift: shift
        )
        moment.utcoffset()  # This refuses a zone that is a day or more away from UTC.
        return moment
    return None


def _period_start(text: str) -> datetime.datetime | None:
    if not _FOUR_DIGITS.search(text):
        return None
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _PERIODS)), None)
    if not found:
        return None
    with suppress(ValueError):
        match found.groupdict():
            case {"day": day}:
                return datetime.datetime.fromisoformat(day)
            case {"year": year, "week": week}:
                return datetime.datetime.fromisocalendar(int(year), int(week), 1)
            case {"year": year, "quarter": quarter}:
                return datetime.datetime(int(year), 3 * int(quarter) - 2, 1)
            case {"year": year, "month": month}:
                return datetime.datetime(int(year), int(month), 1)
            case {"year": year, "name": name}:
                return datetime.datetime(int(year), _Calendar().month(name) or 0, 1)
    return None


def _in_century(year: int, last_year: int) -> int:
    return last_year - (last_year - year) % 100


def _last_year(short_years: set[int]) -> int:
    """Choose the latest year that two digits can mean, so as to put these closest together."""

    def misfit(last_year: int) -> tuple[int, int]:
        years = [_in_century(year, last_year) for year in short_years] or [last_year]
        return max(years) - min(years), abs(last_year - _USUAL_LAST_YEAR)

    return min(_LAST_YEARS, key=misfit)


@cache
def _order_of(first: int, second: int, has_points: bool) -> str:
    return order_shown(np.array([first]), np.array([second]), np.array([has_points]))[0]
