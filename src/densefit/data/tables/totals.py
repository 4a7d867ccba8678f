"""Leaving out rows of totals and subtotals, which people add to a sheet but which are not data.

A model that trains on them learns that large inputs give large targets, and so scores well on pure
noise. The word "Total" alone may be a real category, so a row must also add up.
"""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.batches import ROW_NUMBERS, Columns, RawColumn, chosen_rows, row_count
from densefit.data.cells import Cells
from densefit.data.numbers import NumberFormat, usual_decimal
from densefit.data.numerals import parse_numeral
from densefit.data.spelling import as_text
from densefit.support.errors import counted
from densefit.support.notices import Notes

_SUMS = (
    r"total|totaal|\bsum\b|summe|summa|\bsuma\b|somme|gesamt|ergebnis|итого|всего|合计|总计|合計"
)
_MEANS = r"average|\bavg\b|\bmean\b|mittelwert|durchschnitt|moyenne|promedio"
_WORDS = f"(?i){_SUMS}|{_MEANS}"
_COLUMNS_WITH_WORDS, _COLUMNS_TO_ADD = 8, 12
_LAST_ROWS = 5  # Means are looked for only here, since "Average" is also a common rating.
_FEWEST_ABOVE = 10
_TOLERANCE = 2e-3  # A sum of rounded numbers differs a little from the rounded sum.


def without_totals(batches: Iterator[Columns], first_line: int, notes: Notes) -> Iterator[Columns]:
    """`first_line` is the line in the file of the row whose number is 1."""
    finder, lines = _Finder(), []
    for columns in batches:
        if len(found := finder.totals_in(columns)):
            lines += (np.asarray(columns[ROW_NUMBERS])[found] + first_line - 1).tolist()
            columns = chosen_rows(columns, np.delete(np.arange(row_count(columns)), found))
        if row_count(columns):
            yield columns
    if lines:
        notes.warn(
            f"Left out {counted(len(lines), 'row')} of totals, {at_lines(lines)}; --all-rows keeps "
            "them"
        )


def at_lines(lines: list[int]) -> str:
    shown = ", ".join(map(str, lines[:8])) + f" and {len(lines) - 8:,} more" * (len(lines) > 8)
    return f"at line{'s' * (len(lines) > 1)} {shown}"


class _Finder:
    def __init__(self) -> None:
        self.rows_above = 0
        # A total in a later batch adds rows that are gone, so there the word alone must do.
        self.has_subtotals = False

    def totals_in(self, columns: Columns) -> np.ndarray:
        count = row_count(columns)
        cells = [column for name, column in columns.items() if name != ROW_NUMBERS]
        labels = _labels(cells[:_COLUMNS_WITH_WORDS])
        is_first, self.rows_above = not self.rows_above, self.rows_above + count
        # An unlabelled total is the last row, and leaves some of its cells empty.
        may_be_bare = is_first and any(not as_text(_cell(each, count - 1)) for each in cells)
        if not (labels or may_be_bare) or not (numbers := _numbers(cells)).size:
            return np.empty(0, int)

        running = self._judged(numbers, labels, is_first)
        # A row of a real category may add up by chance, but then most rows of that label do not.
        rows, hits = Counter(labels.values()), Counter(labels[row] for row in running.found)
        likely = {row: label for row, label in labels.items() if 2 * hits[label] > rows[label]}
        running = self._judged(numbers, likely, is_first)
        last = count - 1
        if may_be_bare and last not in running.found and running.adds_up_exactly(last):
            running.set_aside(last)
        self.has_subtotals |= len(running.found) > 2
        return np.array(running.found, int)

    def _judged(self, numbers: np.ndarray, labels: dict[int, str], is_first: bool) -> "_Running":
        running, rows = _Running(numbers), Counter(labels.values())
        for row, label in sorted(labels.items()):
            is_last = row >= len(numbers) - _LAST_ROWS and self.rows_above > _FEWEST_ABOVE
            if re.search(f"(?i){_SUMS}", label):
                # A table that was filtered after it was added up still ends in its largest numbers.
                is_stale = is_last and rows[label] == 1 and running.exceeds(row)
                if (self.has_subtotals and not is_first) or is_stale or running.adds_up(row):
                    running.set_aside(row)
            elif is_last and running.averages(row):
                running.set_aside(row)
        return running


class _Running:
    """Running sums of a batch's numbers, without the rows that were found to be totals."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers, self.found = numbers, list[int]()
        self._sums = np.nancumsum(np.vstack([0 * np.nan_to_num(numbers[:1]), numbers]), axis=0)
        self._set_aside = np.zeros(numbers.shape[1])
        self._earlier = [self._set_aside.copy()]  # The sums at the start, and at each total.

    def set_aside(self, row: int) -> None:
        self._earlier.append(self._above(row))
        self._set_aside = self._set_aside + np.nan_to_num(self.numbers[row])
        self.found.append(row)

    def adds_up(self, row: int) -> bool:
        """Whether most of its numbers are the sums since the start, or since an earlier total."""
        sums = self._above(row) - np.array(self._earlier[:1] + self._earlier[-200:])
        matches = self._matches(row, sums).sum(axis=1).max()
        return bool(matches and 2 * matches >= np.count_nonzero(np.nan_to_num(self.numbers[row])))

    def adds_up_exactly(self, row: int) -> bool:
        is_filled = ~np.isnan(self.numbers[row])
        is_sum = self._matches(row, self._above(row))
        is_striking = is_sum.sum() > 1 or self.exceeds(row)
        return bool(
            row >= _FEWEST_ABOVE and is_sum.any() and is_striking and is_sum[is_filled].all()
        )

    def averages(self, row: int) -> bool:
        means = self._above(row) / max(row - len(self.found), 1)
        is_mean = np.isclose(self.numbers[row], means, rtol=10 * _TOLERANCE)
        return bool(is_mean.sum() > max(1, np.isfinite(self.numbers[row]).sum() / 2))

    def exceeds(self, row: int) -> bool:
        """Whether it has a number far above any of the data before it."""
        data = np.abs(np.nan_to_num(np.delete(self.numbers[:row], self.found, axis=0)))
        return bool(row and (np.abs(self.numbers[row]) > 3 * data.max(axis=0, initial=0)).any())

    def _above(self, row: int) -> np.ndarray:
        return self._sums[row] - self._set_aside

    def _matches(self, row: int, sums: np.ndarray) -> np.ndarray:
        return np.isclose(self.numbers[row], sums, rtol=_TOLERANCE, atol=0) & (sums != 0)


def _labels(columns: list[RawColumn]) -> dict[int, str]:
    """The rows that have a short cell with a word for a sum or a mean, and that cell."""
    labels: dict[int, str] = {}
    for column in columns:
        if isinstance(column, list):
            column = pa.array([cell if isinstance(cell, str) else None for cell in column], "str")
        distinct = pc.unique(column)
        distinct = distinct.filter(pc.less(pc.binary_length(distinct), 60))
        if len(words := distinct.filter(pc.match_substring_regex(distinct, _WORDS))):
            rows = np.flatnonzero(pc.is_in(column, words).to_numpy(False))
            labels |= dict(zip(rows.tolist(), column.take(rows).to_pylist()))
    return labels


def _numbers(columns: list[RawColumn]) -> np.ndarray:
    """The first few columns of numbers, as a matrix."""
    numeric = (each for each in columns if parse_numeral(as_text(_cell(each, 0))))
    chosen = [Cells.from_column(each) for each, _ in zip(numeric, range(_COLUMNS_TO_ADD))]
    written = NumberFormat(usual_decimal(chosen) or "point")
    numbers = np.array([written.read(cells)[cells.codes] for cells in chosen]).T
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _cell(column: RawColumn, row: int) -> object:
    return column[row] if isinstance(column, list) else column[row].as_py()
