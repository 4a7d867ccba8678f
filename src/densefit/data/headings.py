"""The words of a column's heading, and those that speak of an id or of time.

A heading is weak evidence. It counts only by whole words, since "salary" is no "year" and
"candidate" no "date", and only to break a tie that the column's values leave.
"""

import re

ID_WORDS = {"id", "uuid", "guid"}
# These also mark a saved index, which is called index, Unnamed: 0 or column_1.
ROW_NAME_WORDS = ID_WORDS | {"index", "unnamed", "column"}
# These end the heading of `order number`, but also that of `Reynolds number`.
SERIAL_WORDS = {"no", "nr", "num", "number", "serial", "key", "ref", "#"}

DATE_WORDS = {"date", "datum", "fecha"}
TIMESTAMP_WORDS = DATE_WORDS | {"timestamp", "ts", "unixtime", "epoch", "datetime"}
YEAR_WORDS = {"year", "yr", "yyyy"}
# Short forms such as mm could be anything, so they count only beside a column of years.
MONTH_WORDS = {"month", "mnth", "mon", "mo", "mm"}
WEEK_WORDS = {"week", "wk"}
QUARTER_WORDS = {"quarter", "qtr"}
BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob"}
# A column with one of these in its heading may count the periods of a series.
PERIOD_WORDS = YEAR_WORDS | {"time", "t", "day", "period", "step", "week", "month", "quarter"}
_UNITS = {"second", "minute", "hour", "day", "week", "month", "quarter", "year", "cycle"}
TIME_WORDS = TIMESTAMP_WORDS | PERIOD_WORDS | _UNITS | {f"{unit}s" for unit in _UNITS}

_INDEX_HEADING = re.compile(r"(?i)index|row_?num(ber)?|unnamed: 0|__index_\w+")
_START_OF_CAPITALISED_WORD = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+|\d+|#")


def words(heading: str) -> list[str]:
    """The words in lower case. `OrderID`, `order_id` and `Order Id.` all give "order" and "id"."""
    spaced = _START_OF_CAPITALISED_WORD.sub(" ", heading)
    return _WORD.findall(spaced.casefold())


def last_word(heading: str) -> str:
    """The word that says what a column holds, as "id" does in `customer id`."""
    found = words(heading)
    return found[-1] if found else ""


def has_id_heading(heading: str) -> bool:
    return last_word(heading) in ID_WORDS or bool(_INDEX_HEADING.fullmatch(heading))
