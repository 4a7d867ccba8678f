"""The meaning of one cell of a table: text, number, boolean, date or nothing."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import dateutil.parser
import numpy as np

from densefit.support.errors import DensefitError

# These mean "missing" among numbers, booleans and dates. Among categories they are text.
_MISSING = frozenset(
    ["", "?", "-", "–", "—", "--", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none",
     "<na>", "\\n", "missing", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"]
)  # fmt: skip
BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:{0}\d{{3}})+|\d+)(?:{1}\d*)?|{1}\d+)(?:[eE][+-]?\d+)?"
_NUMBERS = {
    "point": re.compile(_NUMBER.format("[, '’]", r"\."), re.ASCII),
    "comma": re.compile(_NUMBER.format("[. '’]", ","), re.ASCII),
}
_SPELLING = str.maketrans("−", "-", "$€£¥")
_TO_PYTHON = {"point": str.maketrans("", "", ", '’"), "comma": str.maketrans(",", ".", ". '’")}

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMERIC_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(?:\d{4}|\d\d)(?:$|[ ,T])")
_OTHER_DATE = re.compile(
    rf"\d{{4}}([/.-])\d\d?\1\d\d?(?:$|[ T])|\d{{4}}-(?:0\d|1[0-2])$"
    rf"|(?:[a-z]+,? )?(?:\d\d?\w*\.?[ /-]{_MONTH}|{_MONTH}\.? \d\d?\w*)[ ,./-]+\d\d",
    re.IGNORECASE,
)
_EPOCH = datetime.datetime(1970, 1, 1)


def as_text(cell: object) -> str:
    """Spell a value the same way whether it came from text, a workbook or a data frame."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip())
    if isinstance(cell, bytes):
        return as_text(cell.decode())
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(int(cell) if float(cell).is_integer() else cell)
    text = str(cell)
    return "" if text in ("None", "<NA>", "NaT") else text


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def parse_number(text: str, decimal: str) -> float | None:
    if not _NUMBERS[decimal].fullmatch(text):
        text = unicodedata.normalize("NFKC", text).translate(_SPELLING).strip()
        if text.lower().lstrip("+-") in ("inf", "infinity"):
            return -math.inf if text[0] == "-" else math.inf
        if text.endswith("%"):
            number = parse_number(text.rstrip("% "), decimal)
            return None if number is None else number / 100
        if accountants_minus := re.fullmatch(r"\((.+)\)|(.+)-", text):
            text = f"-{accountants_minus[1] or accountants_minus[2]}"
        if not _NUMBERS[decimal].fullmatch(text):
            return None
    return float(text.translate(_TO_PYTHON[decimal]))


def choose_decimal(cells: Iterable[str], delimiter: str) -> str:
    """Find the decimal mark from the cells that can be read only one way."""
    votes, ambiguous = {"point": 0, "comma": 0}, None
    for text in cells:
        point, comma = parse_number(text, "point"), parse_number(text, "comma")
        if (point is None) != (comma is None):
            votes["comma" if point is None else "point"] += 1
        elif point != comma and (delimiter == ";" or (delimiter != "," and "," in text)):
            ambiguous = text
    if ambiguous and not any(votes.values()):
        raise DensefitError(
            f"{ambiguous!r} could have a decimal or a thousands separator; "
            "say --decimal point or --decimal comma"
        )
    return max(votes, key=votes.__getitem__)


def looks_like_date(text: str) -> bool:
    return bool(_NUMERIC_DATE.match(text) or _OTHER_DATE.match(text))


def date_orders(texts: Iterable[str]) -> set[str]:
    """The orders of day and month that fit all these dates. Empty if none depends on it."""
    orders = None
    for match in filter(None, map(_NUMERIC_DATE.match, texts)):
        orders = {"dmy", "mdy"} if orders is None else orders
        if int(match[1]) > 12 or (match[2] == "." and int(match[3]) <= 12):
            orders -= {"mdy"}
        elif int(match[3]) > 12:
            orders -= {"dmy"}
        if not orders:
            raise DensefitError(f"{match.string!r} orders day and month unlike the dates above it")
    return orders or set()


def parse_date(text: str, order: str | None) -> float | None:
    """Days since 1970, by the clock on the wall where the date was written."""
    if not looks_like_date(text):
        return None
    with suppress(ValueError):
        return _days(datetime.datetime.fromisoformat(text))
    with suppress(ValueError, OverflowError):
        day_first = order == "dmy" and bool(_NUMERIC_DATE.match(text))
        return _days(dateutil.parser.parse(text, dayfirst=day_first, default=_EPOCH, ignoretz=True))
    return None


def _days(moment: datetime.datetime) -> float:
    return (moment.replace(tzinfo=None) - _EPOCH) / datetime.timedelta(days=1)
