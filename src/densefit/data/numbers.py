"""How a column writes its numbers: its decimal mark and its unit.

Training fits a `NumberFormat` for each numeric column, and the model stores it. A new file is read
with that format, so that a cell's value never depends on the cells around it.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.data.cells import Cells, NumericCells, Tally
from densefit.data.numerals import Mark, Numerals, is_multiple, unit_factor
from densefit.data.options import Decimal, Dialect
from densefit.support.arrays import has_fractions, sorted_quantile
from densefit.support.errors import DensefitError
from densefit.support.rounding import round_against

_OTHER: dict[Decimal, Decimal] = {"point": "comma", "comma": "point"}
TYPING_ERRORS = 0.05  # The share of a column's cells that may be written unlike the rest.
# Such numbers, with either sign, are often codes for a missing value.
_SENTINELS = (99, 999, 9999, 99999, 999999)


class Span(NamedTuple):
    """The range of the training values, and the range from their 5th to their 95th percentile.

    Each end is rounded outwards, so that the model does not store any one row's value.
    """

    low: float
    high: float
    usual_low: float
    usual_high: float

    @classmethod
    def of(cls, values: np.ndarray) -> Self | None:
        ordered = values[np.isfinite(values)]
        if not len(ordered):
            return None
        ordered.sort()
        low = float(ordered[0])
        high = float(ordered[-1])
        width = high - low if high > low else math.inf

        def rounded(end: float, direction: Callable[[float], int]) -> float:
            return round_against(end, min(abs(end), width), 2, direction)

        return cls(
            rounded(low, math.floor),
            rounded(high, math.ceil),
            rounded(sorted_quantile(ordered, 0.05), math.floor),
            rounded(sorted_quantile(ordered, 0.95), math.ceil),
        )

    def is_far(self, values: np.ndarray, least_margin: float = 0.0) -> np.ndarray:
        """Mark the values that lie further outside the range than it is wide, and any sentinels."""
        beyond = np.maximum(self.low - values, values - self.high)
        is_far = beyond > max(self.high - self.low, least_margin)
        outside = np.flatnonzero(beyond > 0)
        is_far[outside] |= (np.abs(values[outside, None]) == _SENTINELS).any(axis=1)
        return is_far

    def is_near(self, value: float, least_margin: float = 0.0) -> bool:
        """Whether one value is a number, and not one that `is_far` would mark."""
        if self.low <= value <= self.high:
            return True
        margin = max(self.high - self.low, least_margin)
        return self.low - margin < value < self.high + margin and abs(value) not in _SENTINELS


class NumberFormat(msgspec.Struct, frozen=True):
    """The decimal mark and the unit of one column, with what is known of its training values."""

    decimal: Decimal = "point"
    unit: str = ""
    span: Span | None = None
    is_whole: bool = False  # Whether training had no fractions.
    # Whether training had a value between -1% and 1% other than 0. None if that is not known.
    has_tiny_percentages: bool | None = None

    @classmethod
    def fit(cls, cells: Cells, dialect: Dialect, name: str) -> Self:
        if isinstance(cells, NumericCells):  # They have no marks and no units.
            return cls(dialect.decimal or dialect.usual_decimal or "point")._with_range(cells)
        decimal = dialect.decimal or _training_decimal(cells, dialect, name)
        # Bare numbers vote too, so that one cell cannot give the column its unit.
        has_unit = _has_unit(cells)
        is_bare = ~has_unit & ~np.isnan(cells.numerals.values)
        is_mostly_bare = cells.counts[is_bare].sum() > cells.counts[has_unit].sum()
        spelling = cls(decimal, "" if is_mostly_bare else commonest_unit(cells))
        if has_unit.any() and is_bare.any():
            # The range of the majority shows what the others mean, such as 45% among fractions.
            is_usual = is_bare if is_mostly_bare else has_unit
            spelling = spelling._with_range(cells[is_usual[cells.codes]])
        return spelling._with_range(cells)

    def _with_range(self, cells: Cells) -> Self:
        values = self.read_rows(cells)
        has_tiny_percentages = None
        if self.unit == "%":
            has_tiny_percentages = bool(((np.abs(values) < 0.01) & (values != 0)).any())
        return msgspec.structs.replace(
            self,
            span=Span.of(values),
            is_whole=not has_fractions(values),
            has_tiny_percentages=has_tiny_percentages,
        )

    @property
    def bare_percentages(self) -> tuple[float, float]:
        """The range within which a number below 1, written without %, is taken as a percentage.

        A spreadsheet holds 45% as 0.45. In a column of percentages, 0.45 therefore means 0.45% only
        if training had values that low, and otherwise it means 45%.
        """
        if not self.span:
            return -math.inf, math.inf
        return (0, 0) if self.has_tiny_percentages is False else (self.span.low, self.span.high)

    def read_rows(self, cells: Cells) -> np.ndarray:
        """A number for each row. It may share the cells' storage, so do not write to it."""
        if isinstance(cells, NumericCells) and self.unit != "%":
            return cells.numbers
        return self.read(cells)[cells.codes]

    def read(self, cells: Cells) -> np.ndarray:
        """A number for each distinct value. Percentages become fractions."""
        values = _with_decimal(cells.numerals, self.decimal)
        for unit, indices in cells.numerals.units.items():
            values[indices] *= unit_factor(unit, self.unit)
        if self.unit == "%":
            low, high = self.bare_percentages
            is_fraction = ~_has_unit(cells) & (np.abs(values) < 1)
            is_fraction &= (values / 100 < low) | (values / 100 > high)
            return np.where(is_fraction, values, values / 100)
        if not self.unit and (places := cells.numerals.units.get("%")):
            # Training had bare numbers, whose range says whether they were fractions or per cent.
            shown = values[places]
            if not self.span or self.span.usual_high <= 1:
                is_fraction = np.ones(len(shown), bool)
            else:
                is_fraction = self.span.is_far(shown) & (self.span.usual_low < 1)
            values[places] = np.where(is_fraction, shown / 100, shown)
        return values

    def survey(self, cells: Cells, evidence: Tally) -> None:
        """Add to `evidence` what these cells show about their file's decimal mark.

        For an ambiguous cell, such as 1,250, this notes which readings are unlike training's.
        """
        if not cells.numerals.marks.any():
            return
        _note_marks(cells, evidence)
        if not (self.span and evidence["either"]):
            return
        is_either = cells.numerals.marks > Mark.COMMA
        for decimal in _OTHER:
            values = msgspec.structs.replace(self, decimal=decimal).read(cells)
            is_tiny = (values > 0) & (values < self.span.low / 100)
            is_far = self.span.is_far(values) | is_tiny
            is_fraction = values > np.floor(values)
            evidence.note(f"far by {decimal}", cells, is_either & is_far)
            evidence.note(f"fraction by {decimal}", cells, is_either & is_fraction)

    def for_file(self, evidence: Tally, dialect: Dialect, name: str) -> Self:
        """Return the format for a new file, given the evidence from surveying this whole column.

        Only the user can change the stored mark, and has to choose if the column has ambiguous
        cells and speaks against it: by its other cells, or by values that are unlike training's.
        """
        if dialect.decimal:
            return msgspec.structs.replace(self, decimal=dialect.decimal)
        stored = self.decimal
        other = _OTHER[self.decimal]
        far = evidence[f"far by {stored}"] - evidence[f"far by {other}"]
        fractions = evidence[f"fraction by {stored}"] - evidence[f"fraction by {other}"]
        shows_other = evidence[other] > TYPING_ERRORS * (evidence[stored] + evidence[other])
        is_unfit = far > evidence["either"] / 2 or (self.is_whole and fractions > 0)
        if evidence["either"] and (shows_other or (is_unfit and not evidence[stored])):
            raise _ambiguous(name, evidence)
        return self


def usual_decimal(columns: Iterable[Cells]) -> Decimal | None:
    """The decimal mark of a file's numeric columns, if they all agree."""
    shown: set[Decimal] = set()
    for cells in columns:
        if not cells.is_text:
            continue
        unreadable_rows = cells.counts[cells.numerals.unreadable].sum()
        if unreadable_rows <= TYPING_ERRORS * len(cells) and (decimal := _shown_decimal(cells)):
            shown.add(decimal)
    return shown.pop() if len(shown) == 1 else None


def _shown_decimal(cells: Cells) -> Decimal | None:
    """The decimal mark of the cells that can be read only one way, if they agree."""
    point = cells.counts[cells.numerals.marks == Mark.POINT].sum()
    comma = cells.counts[cells.numerals.marks == Mark.COMMA].sum()
    if not point + comma or min(point, comma) > TYPING_ERRORS * (point + comma):
        return None
    return "point" if point > comma else "comma"


def _has_unit(cells: Cells) -> np.ndarray:
    has_unit = np.zeros(len(cells.values), bool)
    for indices in cells.numerals.units.values():
        has_unit[indices] = True
    return has_unit


def commonest_unit(cells: Cells) -> str:
    """The commonest among the cells that have a unit, or an empty string."""
    counts = {unit: cells.counts[indices].sum() for unit, indices in cells.numerals.units.items()}
    filled = cells.counts[~np.isnan(cells.numerals.values)].sum()
    if sum(counts.values()) < filled or len(counts) > 1:  # 5k beside 900 is 5,000.
        counts = {unit: count for unit, count in counts.items() if not is_multiple(unit)}
    return max(sorted(counts), key=counts.__getitem__, default="")


def _training_decimal(cells: Cells, dialect: Dialect, name: str) -> Decimal:
    """Choose the mark by the column's cells, or else by other columns, or else by the delimiter."""
    if shown := _shown_decimal(cells):
        return shown
    evidence = Tally()
    _note_marks(cells, evidence)
    if not evidence["either"]:
        return dialect.usual_decimal or "point"
    if not evidence["point"] and dialect.usual_decimal:
        return dialect.usual_decimal
    has_commas = (cells.numerals.marks == Mark.COMMA_OR_GROUP).any()
    suits_commas = dialect.delimiter == ";" or (dialect.delimiter not in ("", ",") and has_commas)
    if evidence["point"] or suits_commas:
        raise _ambiguous(name, evidence)
    return "point"


def _note_marks(cells: Cells, evidence: Tally) -> None:
    evidence.note("point", cells, cells.numerals.marks == Mark.POINT)
    evidence.note("comma", cells, cells.numerals.marks == Mark.COMMA)
    evidence.note("either", cells, cells.numerals.marks > Mark.COMMA)


def _with_decimal(numerals: Numerals, decimal: Decimal) -> np.ndarray:
    """The values under this decimal mark, by which an ambiguous 1,250 is 1.25 or 1250."""
    grouping = Mark.COMMA_OR_GROUP if decimal == "point" else Mark.POINT_OR_GROUP
    is_grouped = numerals.marks == grouping
    values = numerals.values.copy()
    values[is_grouped] = (values[is_grouped] * 1000).round()
    return values


def _ambiguous(name: str, evidence: Tally) -> DensefitError:
    return DensefitError(
        f"in column {name!r}, {evidence.examples['either']!r} could have a decimal or a thousands "
        "separator; say --decimal point or --decimal comma"
    )
