"""Type inference: deciding from a column's training cells what kind it is, or to leave it out.

A column is left out only if nothing could be learnt from it, or if it names people. No rule looks
at the order of the rows.
"""

import re
from collections import Counter
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.cells import Cells, Tally
from densefit.data.dates import days_from_numbers, looks_like_date
from densefit.data.headings import (
    DATE_WORDS,
    ID_WORDS,
    SERIAL_WORDS,
    TIME_WORDS,
    has_id_heading,
    last_word,
    words,
)
from densefit.data.numbers import TYPING_ERRORS, NumberFormat, commonest_unit
from densefit.data.numerals import BOOLEANS, LIMIT, is_currency
from densefit.data.options import Dialect
from densefit.data.spelling import as_text
from densefit.data.table import Table
from densefit.features.tables.categories import Category, in_one_case
from densefit.features.tables.columns import Boolean, Date, Exposure, Number, Text
from densefit.features.tables.indicators import Indicator
from densefit.features.tables.list_items import label_items, vector_items
from densefit.features.tables.privacy import LEAST_SOURCES, are_contact_details
from densefit.support.arrays import has_fractions

# The kinds of column that a model file may hold.
AnyColumn = Number | Exposure | Boolean | Indicator | Date | Category | Text
# The reasons for which a column may be left out.
Unusable = Literal["empty", "constant", "id", "contact details", "free text"]

_UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{5}")
_PADDED = re.compile(r"0\d+")  # Such as 007 or a postcode.
# Digits that are padded or too long for a number, or any that are not ASCII.
_MAY_BE_CODE = r"^ *(0\d|\d{16})|[^ -~]"

_FEW = 10  # A column with this few distinct values works just as well as categories.
_VARIED = 20
_FEWEST_NUMBERED_ROWS = 30  # Fewer may be the settings of an experiment, such as doses 1 to 12.
# A column of varied numbers may have this many marks, such as "not detected", in place of a number.
_MOST_MARKS = 3
_VALUES_TO_JUDGE = 2000
_MOST_DIGITS = 15  # A float holds this many exactly, so longer whole numbers are codes.
_FIRST_DAY = 3652  # 1980, in days since 1970.
_LAST_DAY = 25_567  # 2040.


def infer_column(name: str, table: Table, groups: np.ndarray) -> AnyColumn | Unusable:
    cells = table.columns[name]
    kind = kind_of(cells)
    if kind is Category:
        return _infer_category(name, cells, table.dialect, groups)
    column = kind.fit(name, cells, table.dialect, groups)
    values = column.encode(cells, Tally())
    filled = values[~np.isnan(values)]
    if not len(filled):
        return "empty"
    if (values == values[0]).all():
        return "constant"
    if not (isinstance(column, Number) and column.format.is_whole):
        return column
    if cells.is_text and cells.numerals.units:
        return column
    # Whole numbers without a unit may be something other than measurements.
    filled.sort()
    distinct = filled[np.append(True, filled[1:] != filled[:-1])]
    if _are_ids(name, distinct, table):
        return "id"
    if _are_day_numbers(name, distinct, len(filled)):
        return Date.fit(name, cells, table.dialect, groups)
    return column


def infer_items(
    name: str, cells: Cells, dialect: Dialect, groups: np.ndarray
) -> list[AnyColumn] | Unusable:
    """The columns that a column of lists is read as. Very varied labels are read as words."""
    kind: type[Number | Boolean]
    if cells.holds_vectors:
        kind = Number
        items = vector_items(name, cells)
    else:
        kind = Boolean
        items = label_items(name, cells, groups)
    if not items:
        return "free text"
    columns: list[AnyColumn] = []
    for item in items:
        column = kind.fit(item.name, item.of(cells), dialect, groups)
        columns.append(msgspec.structs.replace(column, item=item))
    return columns


def as_free_text(name: str, cells: Cells, dialect: Dialect, groups: np.ndarray) -> Text | Unusable:
    """Fit a text column, unless its texts share no terms."""
    column = Text.fit(name, cells, dialect, groups)
    return column if len(column.vocabulary) else "free text"


def kind_of(cells: Cells) -> type[AnyColumn]:
    source_type = cells.type
    if pa.types.is_timestamp(source_type):
        return Date
    if pa.types.is_boolean(source_type):
        return Boolean
    if cells.is_nominal:
        return Category
    if pa.types.is_floating(source_type):
        return Number
    if pa.types.is_integer(source_type):
        is_too_long = np.abs(cells.numbers) >= 10**_MOST_DIGITS
        return Category if is_too_long.any() else Number
    if _are_bare_numbers(cells):
        return Number
    counts = _filled_texts(cells)
    if not counts or _are_codes(counts):
        return Category
    if all(text.lower() in BOOLEANS for text in counts):
        return Boolean
    # Dates come first, since 10.03.04 could also be a time of day.
    if _are_dates(counts):
        return Date
    if len(counts) <= _FEW:
        return Number if _are_plain_amounts(cells, list(counts)) else Category
    return Number if _are_numbers(cells) else Category


def _are_bare_numbers(cells: Cells) -> bool:
    """Most columns of a text file are plainly numbers, and need no closer look at each value."""
    numerals = cells.numerals
    if not cells.is_text or numerals.unreadable.any() or numerals.units:
        return False
    if len(np.unique(numerals.values)) <= _VARIED:
        return False
    return not pc.any(pc.match_substring_regex(cells.values, _MAY_BE_CODE)).as_py()


def _filled_texts(cells: Cells) -> Counter[str]:
    """Count the texts that are not missing, in a sample of the rows if there are very many.

    The sample takes even steps through the sorted cells, so the order of the rows does not matter.
    """
    places = np.flatnonzero(cells.numerals.is_filled)
    rows = cells.counts[places]
    if len(places) > _VALUES_TO_JUDGE and cells.is_text:
        places = places[pc.sort_indices(cells.values.take(places))]
        ends = np.cumsum(cells.counts[places])
        steps = np.linspace(1, ends[-1], _VALUES_TO_JUDGE)
        places, rows = np.unique(places[np.searchsorted(ends, steps)], return_counts=True)
    counts: Counter[str] = Counter()
    for value, count in zip(cells.values.take(places).to_pylist(), rows.tolist()):
        counts[as_text(value)] += count
    return counts


def _are_codes(counts: Counter[str]) -> bool:
    """Digits are codes if they are too long for a number, or are regularly padded with zeros."""
    if all(text.isdigit() for text in counts) and max(map(len, counts)) > _MOST_DIGITS:
        return True
    padded = [text for text in counts if _PADDED.fullmatch(text)]
    if not padded or len(counts) <= _VARIED:
        return bool(padded)
    widths: Counter[int] = Counter()
    for text, count in counts.items():
        widths[len(text)] += count
    has_one_width = max(widths.values()) > (1 - TYPING_ERRORS) * counts.total()
    is_often_padded = sum(counts[text] for text in padded) > 0.2 * counts.total()
    return is_often_padded or (has_one_width and len(padded) > 2)


def _are_dates(counts: Counter[str]) -> bool:
    errors = sum(count for text, count in counts.items() if not looks_like_date(text))
    if len(counts) <= _FEW:
        return errors == 0
    return errors <= TYPING_ERRORS * counts.total()


def _numbers_and_others(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Mark the values that are numbers, and those that are neither numbers nor missing.

    A number in an unrelated unit counts among the others, since 12A beside 12B is a code.
    """
    is_number = ~np.isnan(NumberFormat(unit=commonest_unit(cells)).read(cells))
    return is_number, cells.numerals.is_filled & ~is_number


def _are_plain_amounts(cells: Cells, texts: list[str]) -> bool:
    """A few texts lose nothing as categories, so any doubt decides for those: 3G, 4G or <50K."""
    _, is_other = _numbers_and_others(cells)
    has_limits = any(re.search(LIMIT, text) for text in texts)
    has_units = any(unit != "%" and not is_currency(unit) for unit in cells.numerals.units)
    return not (is_other.any() or has_limits or has_units)


def _are_numbers(cells: Cells) -> bool:
    """Whether to read many texts as numbers, and so take those that are none as missing.

    Those may be a few marks, such as "not detected", or typing errors in a few rows.
    """
    is_number, is_other = _numbers_and_others(cells)
    number_rows = cells.counts[is_number].sum()
    other_rows = cells.counts[is_other].sum()
    # As categories, numbers that recur lose only their order, but other numbers lose everything.
    numbers_recur = is_number.sum() <= number_rows / 2
    if numbers_recur and _has_codes_among_whole_numbers(cells, is_other):
        return False
    most_marks = _MOST_MARKS if numbers_recur else _FEW
    are_marks = is_other.sum() <= most_marks and is_number.sum() > _VARIED
    are_typing_errors = other_rows <= TYPING_ERRORS * (number_rows + other_rows)
    return bool(are_marks or are_typing_errors)


def _has_codes_among_whole_numbers(cells: Cells, is_other: np.ndarray) -> bool:
    """A code, such as house 12-14 or diagnosis V45, has digits and recurs.

    A mark has no digits, and a typing error does not recur. One code alone is not lost, since the
    model can tell that the number is missing.
    """
    if has_fractions(cells.numerals.values):
        return False
    recurring = np.flatnonzero(is_other & (cells.counts >= LEAST_SOURCES))
    codes = [text for text in map(cells.text_at, recurring) if any(map(str.isdigit, text))]
    return len(codes) > 1


def _infer_category(
    name: str, cells: Cells, dialect: Dialect, groups: np.ndarray
) -> Category | Unusable:
    """Text is a category wherever values recur, unless it is prose."""
    if not cells.is_nominal:
        cells = in_one_case(cells)
    counts = cells.text_counts()
    if len(counts) == 1:
        return "empty" if "" in counts else "constant"
    del counts[""]
    rare_rows = sum(count for count in counts.values() if count <= 2)
    if len(counts) > _VARIED and rare_rows > counts.total() / 2:
        if has_id_heading(name) and len(counts) > 0.9 * counts.total():
            return "id"
        if sum(map(_has_words, counts)) > len(counts) / 2:
            return "free text"
        if len(counts) == counts.total():
            return "id"
    # A few addresses that recur are a list of choices, such as the mailboxes of a help desk.
    is_short_list = len(counts) <= _FEW and not rare_rows
    if not is_short_list and are_contact_details(list(_filled_texts(cells))):
        return "contact details"
    return Category.fit(name, cells, dialect, groups)


def _has_words(text: str) -> bool:
    # Chinese, Japanese and Thai put no spaces between words.
    return " " in text or bool(_UNSPACED_SCRIPT.search(text))


def _are_ids(name: str, distinct: np.ndarray, table: Table) -> bool:
    """Whether a column with these whole numbers names the rows, and so measures nothing.

    Any other counter stays an input. It may well be a clock.
    """
    rows = table.shape[0]
    if has_id_heading(name) or _is_unnamed_index(name, table):
        # A file may have duplicate rows, so an id need not be quite unique.
        return len(distinct) > 0.9 * rows
    if len(distinct) < rows or TIME_WORDS.intersection(words(name)):
        return False
    if last_word(name) in SERIAL_WORDS and rows > _VARIED:
        # Measurements this close together would repeat.
        expected_repeats = rows**2 / (2 * np.ptp(distinct))
        return bool(expected_repeats > 5)
    numbers_the_rows = distinct[0] >= 0 and distinct[-1] <= table.source_rows
    return bool(numbers_the_rows and rows > _FEWEST_NUMBERED_ROWS)


def _is_unnamed_index(name: str, table: Table) -> bool:
    """pandas and R save their row numbers as a first column, which alone has no heading."""
    if name != "column_1" or table.shape[1] == 1:
        return False
    return sum(other.startswith("column_") for other in table.columns) == 1


def _are_day_numbers(name: str, distinct: np.ndarray, rows: int) -> bool:
    """Whether these whole numbers are dates, such as 20240131, or 45322 in a spreadsheet."""
    if distinct[0] < _FIRST_DAY or distinct[-1] > 3e7:  # Unix times look too much like ids.
        return False
    if last_word(name) in ID_WORDS | SERIAL_WORDS:
        return False
    some = np.append(distinct[:_VALUES_TO_JUDGE], distinct[-1])
    days = days_from_numbers(some)
    if not ((days >= _FIRST_DAY) & (days <= _LAST_DAY)).all():
        return False
    if distinct[0] > 1e7 and len(distinct) > _FEW:
        return True  # Other numbers of eight digits would hardly all be valid dates.
    is_daily = rows == len(distinct) == np.ptp(distinct) + 1
    if is_daily and rows > _FEWEST_NUMBERED_ROWS:
        return True
    return _has_date_heading(name)


def _has_date_heading(name: str) -> bool:
    """A `day rate` and `sales to date` are amounts, though they have a word for a time."""
    found = words(name)
    if found == ["day"]:
        return True
    return bool(DATE_WORDS.intersection(found)) and "to" not in found
