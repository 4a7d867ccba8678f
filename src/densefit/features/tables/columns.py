"""What each column of a table holds, and its cells as numbers."""

import math
import re
from collections import Counter
from typing import Literal

import msgspec
import numpy as np

from densefit.data import cells as parsing
from densefit.data.table import Table, column_texts, map_cells
from densefit.support import limits
from densefit.support.errors import DensefitError

Kind = Literal["number", "boolean", "date", "category"]
Unusable = Literal["empty", "constant", "id", "free text"]

UNSEEN = -1.0
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid)|^(index|row_?num\w*|unnamed: 0|__index_\w+))$|[a-z](Id|ID)$"
)
_CODE = re.compile(r"0\d+")  # Such as 007 or a postcode.
_BLANKS = ("", "NA", "N/A", "?")
_CELLS_TO_JUDGE = 2000


class Column(msgspec.Struct, frozen=True):
    name: str
    kind: Kind
    categories: tuple[str, ...] = ()  # The commonest first.
    # How the training data was written, for later input that does not say.
    decimal: str = "point"
    date_order: str | None = None

    @property
    def codes(self) -> dict[str, int]:
        codes = {category: code for code, category in enumerate(self.categories)}
        # A data frame blanks what the file spelled NA or ?, and the other way round.
        known = [codes[blank] for blank in _BLANKS if blank in codes]
        return dict.fromkeys(_BLANKS, known[0]) | codes if known else codes

    def encode(self, cells: np.ndarray, table: Table) -> tuple[np.ndarray, int]:
        """Return numbers (NaN if missing), and how many cells were unseen or unreadable."""
        if self.kind == "category":
            codes = self.codes
            numbers = map_cells(
                lambda text: codes.get(text, UNSEEN), column_texts(cells), np.float64
            )
            return numbers, int((numbers == UNSEEN).sum())
        if cells.dtype != object and self.kind != "date":
            return cells.astype(np.float64), 0
        texts, unreadable = column_texts(cells), set()
        order = self._date_order(texts, table) if self.kind == "date" else None

        def number(text: str) -> float:
            if parsing.is_missing(text):
                return math.nan
            value = _parse(text, self.kind, table.decimal or self.decimal, order)
            if value is None:
                unreadable.add(text)
            return math.nan if value is None else value

        numbers = map_cells(number, texts, np.float64)
        return numbers, sum(text in unreadable for text in texts) if unreadable else 0

    def _date_order(self, texts: np.ndarray, table: Table) -> str | None:
        """An option decides; else the dates themselves; else how the training data had them."""
        if table.date_order:
            return table.date_order
        orders = parsing.date_orders(dict.fromkeys(texts))
        if len(orders) == 2 and not self.date_order:
            example = next(text for text in texts if parsing.date_orders([text]))
            raise DensefitError(
                f"column {self.name!r} has dates such as {example!r} that fit day/month and "
                "month/day alike; say --date-order dmy or --date-order mdy"
            )
        return orders.pop() if len(orders) == 1 else self.date_order


def infer_column(name: str, table: Table, kind: Kind | None = None) -> Column | Unusable:
    """Describe a column, or say why it is of no use. A given `kind` is taken as it is."""
    cells = table.columns[name]
    if cells.dtype != object and kind in (None, "number"):
        kind_found: Kind = "boolean" if cells.dtype == bool else "number"
        return _numeric(Column(name, kind_found), table, forced=bool(kind))
    texts = column_texts(cells)
    counts = Counter(texts.tolist())
    decimal = table.decimal or "point"
    found = kind or _kind_of(counts, decimal)
    if found != "category":
        order = Column(name, found)._date_order(texts, table) if found == "date" else None
        return _numeric(Column(name, found, (), decimal, order), table, forced=bool(kind))
    filled = len(texts) - counts[""]
    if not kind and len(counts) == 1:
        return "constant" if filled else "empty"
    if not kind and len(counts) > 20 and _mostly_unique(counts, filled):
        is_id = len(counts) == len(texts) and (_ID_NAME.search(name) or " " not in "".join(counts))
        return "id" if is_id else "free text"
    limits.CATEGORIES.check(len(counts), f"column {name!r} (which --ignore leaves out)")
    return Column(name, found, tuple(sorted(counts, key=lambda text: (-counts[text], text))))


def _mostly_unique(counts: Counter[str], filled: int) -> bool:
    return sum(count for text, count in counts.items() if text and count <= 2) > filled / 2


def _kind_of(counts: Counter[str], decimal: str) -> Kind:
    present = [text for text in counts if not parsing.is_missing(text)][:_CELLS_TO_JUDGE]
    if not present or any(map(_CODE.fullmatch, present)):
        return "category"
    if all(text.lower() in parsing.BOOLEANS for text in present):
        return "boolean"
    # A few typing slips do not make a column of many numbers into categories.
    tolerated = 0.05 * sum(counts[text] for text in present) if len(present) > 10 else 0
    if (
        sum(counts[text] for text in present if _parse(text, "number", decimal) is None)
        <= tolerated
    ):
        return "number"
    if sum(counts[text] for text in present if not parsing.looks_like_date(text)) <= tolerated:
        return "date"
    return "category"


def _numeric(column: Column, table: Table, forced: bool) -> Column | Unusable:
    if forced:
        return column
    numbers, _ = column.encode(table.columns[column.name], table)
    distinct = np.unique(numbers)
    if len(distinct) == 1:
        return "empty" if np.isnan(distinct[0]) else "constant"
    if column.kind == "number" and (numbers == numbers.round()).all():
        # Measurements this close together would repeat. Row numbers, shuffled or thinned, do not.
        counts_rows = len(distinct) == len(numbers) > 30 and np.ptp(distinct) < 2 * len(numbers)
        # Files repeat rows, id and all, so an id need not be quite unique.
        if counts_rows or (len(distinct) > 0.9 * len(numbers) and _ID_NAME.search(column.name)):
            return "id"
    return column


def _parse(text: str, kind: Kind, decimal: str, order: str | None = None) -> float | None:
    if kind == "date":
        return parsing.parse_date(text, order)
    return parsing.BOOLEANS.get(text.lower(), parsing.parse_number(text, decimal))
