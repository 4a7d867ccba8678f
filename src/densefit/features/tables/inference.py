"""Type inference: deciding from a column's training cells what kind it is, or to leave it out."""

import datetime
import re
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa

from densefit.data.cells import Cells, Tally
from densefit.data.dates import days_from_numbers, looks_like_date
from densefit.data.numbers import NumberFormat, usual_unit
from densefit.data.numerals import BOOLEANS, is_currency
from densefit.data.options import Dialect
from densefit.data.spelling import is_missing
from densefit.features.tables.categories import Category, in_one_case
from densefit.features.tables.columns import Boolean, Date, Exposure, Number, Text
from densefit.features.tables.list_items import label_items, vector_items
from densefit.features.tables.privacy import are_contact_details

# The kinds of column that a model file may hold.
AnyColumn = Number | Exposure | Boolean | Date | Category | Text
# The reasons for which a column may be left out.
Unusable = Literal["empty", "constant", "id", "contact details", "free text"]

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid)|^(index|row_?num\w*|unnamed: 0|__index_\w+))$|[a-z](Id|ID)$"
)
_SERIAL_NAME = re.compile(r"(?i)(^|[\W_])(no|nr|serial|key|ref|#)\.?$|[a-z][\W_]?(number|num)$")
_TIME_NAME = re.compile(r"(?i)date|datum|fecha|day|time|year|week|month|when")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{5}")
_PADDED = re.compile(r"0\d+")  # Such as 007 or a postcode.
_FEW = 10  # A column with this few distinct values works just as well as categories.
_VARIED = 20
_TYPING_ERRORS = 0.05  # The share of unparsable cells that a column of numbers or dates may have.
_VALUES_TO_JUDGE = 2000


def infer_column(
    name: str, cells: Cells, dialect: Dialect, groups: np.ndarray
) -> AnyColumn | Unusable:
    kind = kind_of(cells)
    if kind is Category:
        cells = cells if cells.is_nominal else in_one_case(cells)
        return _why_no_category(name, cells) or Category.fit(name, cells, dialect, groups)
    column = kind.fit(name, cells, dialect, groups)
    values = column.encode(cells, Tally())
    if np.isnan(values).all():
        return "empty"
    if (values == values[0]).all():
        return "constant"
    if kind is Number and not cells.numerals.units and (values == values.round()).all():
        if _are_day_numbers(name, values):
            return Date.fit(name, cells, dialect, groups)
        return "id" if _is_serial(name, values) else column
    return column


def infer_items(
    name: str, cells: Cells, dialect: Dialect, groups: np.ndarray
) -> list[AnyColumn] | Unusable:
    """The columns that a column of lists is read as. Very varied labels are read as words."""
    kind = Number if cells.holds_vectors else Boolean
    items = vector_items(name, cells) if kind is Number else label_items(name, cells, groups)
    fitted = ((item, kind.fit(item.name, item.of(cells), dialect, groups)) for item in items)
    if columns := [msgspec.structs.replace(column, item=item) for item, column in fitted]:
        return list(columns)
    return "free text"


def as_free_text(name: str, cells: Cells, dialect: Dialect, groups: np.ndarray) -> Text | Unusable:
    """Fit a text column if most cells are prose. Codes that nearly all differ are left out."""
    some = cells.texts[:_VALUES_TO_JUDGE]
    is_prose = sum(" " in text or not text.isascii() for text in some) > len(some) / 2
    column = Text.fit(name, cells, dialect, groups) if is_prose or cells.holds_lists else None
    return column if column and len(column.vocabulary) else "free text"


def kind_of(cells: Cells) -> type[AnyColumn]:
    if pa.types.is_timestamp(cells.values.type):
        return Date
    if pa.types.is_boolean(cells.values.type):
        return Boolean
    numbers = cells.numerals.values
    is_too_long = (np.abs(numbers) > 2**53) & np.isfinite(numbers)
    if cells.is_nominal or (pa.types.is_integer(cells.values.type) and is_too_long.any()):
        return Category
    if pa.types.is_integer(cells.values.type) or pa.types.is_floating(cells.values.type):
        return Number
    some = (
        cells[np.isin(cells.codes, range(_VALUES_TO_JUDGE))]
        if len(numbers) > _VALUES_TO_JUDGE
        else cells
    )
    counts = {text: count for text, count in some.text_counts().items() if not is_missing(text)}
    if not counts or _are_codes(counts):
        return Category
    if all(text.lower() in BOOLEANS for text in counts):
        return Boolean
    # Dates come first, since 10.03.04 could also be a time of day.
    errors = sum(count for text, count in counts.items() if not looks_like_date(text))
    if errors <= _TYPING_ERRORS * sum(counts.values()) * (len(counts) > _FEW):
        return Date
    return Number if _are_numbers(cells, list(counts)) else Category


def _are_codes(counts: dict[str, int]) -> bool:
    """Digits are codes if they are too long for a number, or are regularly padded with zeros."""
    if all(text.isdigit() and len(text) > 15 for text in counts):
        return True
    padded = [text for text in counts if _PADDED.fullmatch(text)]
    if not padded or len(counts) <= _VARIED:
        return bool(padded)
    total, width = sum(counts.values()), len(padded[0])
    is_fixed = sum(count for text, count in counts.items() if len(text) == width) > 0.95 * total
    return (is_fixed and len(padded) > 2) or sum(map(counts.__getitem__, padded)) > 0.2 * total


def _are_numbers(cells: Cells, examples: list[str]) -> bool:
    numerals, unit = cells.numerals, usual_unit(cells)
    is_read = ~np.isnan(NumberFormat(unit=unit).read(cells))
    is_error = numerals.unreadable | (~is_read & ~np.isnan(numerals.values))
    if len(examples) <= _FEW:  # Such as 3G and 4G, or <50K.
        is_hedged = any(text[0] in "<>≤≥" or text[-1] == "+" for text in examples)
        is_plain = all(unit == "%" or is_currency(unit) for unit in numerals.units)
        return not is_error.any() and is_plain and not is_hedged
    has_special_words = is_error.sum() <= 3 and is_read.sum() > _VARIED  # Such as "not detected".
    return has_special_words or cells.counts @ is_error <= _TYPING_ERRORS * (
        cells.counts @ (is_read | is_error)
    )


def _why_no_category(name: str, cells: Cells) -> Unusable | None:
    counts = cells.text_counts()
    filled = len(cells) - counts[""]
    if len(counts) == 1:
        return "constant" if filled else "empty"
    rare = sum(count for text, count in counts.items() if text and count <= 2)
    if len(counts) <= _VARIED or rare <= filled / 2:
        some = [text for text in counts if not is_missing(text)][:_VALUES_TO_JUDGE]
        return "contact details" if are_contact_details(some) else None
    is_unique = len(counts) - ("" in counts) == filled
    # Chinese, Japanese and Thai put no spaces between words.
    has_words = any(" " in text or _UNSPACED_SCRIPT.search(text) for text in counts)
    return "id" if ID_NAME.search(name) or (is_unique and not has_words) else "free text"


def _are_day_numbers(name: str, values: np.ndarray) -> bool:
    """Whether integers are dates, such as 45322 or 20240131, judging by the name or the spacing."""
    if ID_NAME.search(name) or _SERIAL_NAME.search(name):
        return False
    if values.min() < 25_000 or values.max() > 3e7:  # Unix times look too much like ids.
        return False
    years = 1970 + days_from_numbers(np.unique(values)[:_VALUES_TO_JUDGE]) / 365.25
    is_recent = ((years > 1980) & (years < datetime.date.today().year + 5)).all()
    return bool(is_recent and (_TIME_NAME.search(name) or _is_serial("", values)))


def _is_serial(name: str, values: np.ndarray) -> bool:
    """Whether integers are row numbers or ids, and so no measurements."""
    count, distinct = len(values), len(np.unique(values))
    # A file may have duplicate rows, so an id need not be quite unique.
    if distinct > 0.9 * count and ID_NAME.search(name):
        return True
    if distinct < count or _TIME_NAME.search(name):
        return False
    # Measurements this close together would repeat. Row numbers, shuffled or thinned, do not.
    repeats_expected = count**2 / (2 * np.ptp(values))
    is_in_order = abs(np.sign(np.diff(values)).sum()) == count - 1
    if _SERIAL_NAME.search(name):
        return count > _VARIED and (is_in_order or repeats_expected > 5)
    return count > 30 and (np.ptp(values) < 2 * count or (is_in_order and repeats_expected > 10))
