"""Leaving out rows of totals and subtotals, which people add to a sheet but which are not data.

A model that trains on them learns that large inputs give large targets, and so scores well on pure
noise. A row is a total only if it has a word such as "Total", and every one of its numbers adds up.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from densefit.data.batches import ROW_NUMBERS, Columns, RawColumn, chosen_rows, row_count
from densefit.data.cells import Cells
from densefit.data.numbers import NumberFormat, usual_decimal
from densefit.data.tables.layout import at_lines
from densefit.support.errors import counted
from densefit.support.notices import Notes

_WORDS = (
    "(sub)?total(s|e|es|t)?|totaux|(sub|eind)?totaal|sum|summa|suma|soma|somme"
    "|(gesamt|zwischen)?summe|(ins)?gesamt|(gesamt|teil)?ergebnis|итого|всего"
    "|average|avg|mean|mittelwert|durchschnitt|moyenne|promedio"
)
# Chinese and Japanese put no spaces between words.
_LABEL = rf"(?i)(^|\PL)({_WORDS})($|\PL)|合计|总计|合計"
_LONGEST_LABEL = 60
_FEWEST_ROWS_ADDED = 3  # Fewer add up too easily by chance.
_LATEST_TOTALS = 200  # A subtotal of subtotals may reach back past so many.
_SUM_TOLERANCE = 2e-3  # A sum of rounded numbers differs a little from the rounded sum.
_MEAN_TOLERANCE = 2e-2


def without_totals(
    read: Callable[[], Iterator[Columns]], line_of_row: Callable[[int], int], notes: Notes
) -> Iterator[Columns]:
    """Yield the batches of `read` without their totals, and then add a notice about those.

    Adding up is slow, and few files have a total. So nothing is added until a label turns up, and
    the batches before it are then read a second time.
    """
    sums = _Sums()
    second_pass = enumerate(read())
    batches_added = 0
    categories: set[str] = set()
    lines = []
    for index, columns in enumerate(read()):
        labels = _labels(columns, categories)
        if labels:
            while batches_added < index:
                # The second pass also meets the batches that had labels, which are added already.
                place, earlier = next(second_pass)
                if place == batches_added:
                    sums = sums.after(_numbers(earlier), [])
                    batches_added += 1
            sums = _with_batch(sums, _numbers(columns), labels, categories)
            batches_added += 1
        if labels and sums.totals:
            row_numbers = np.asarray(columns[ROW_NUMBERS])
            lines += [line_of_row(int(row_numbers[row])) for row in sums.totals]
            columns = chosen_rows(columns, np.delete(np.arange(row_count(columns)), sums.totals))
        if row_count(columns):
            yield columns
    if lines:
        rows = counted(len(lines), "row")
        notes.warn(f"Left out {rows} of totals, {at_lines(lines)}; --all-rows keeps them")


@dataclass(frozen=True)
class _Sums:
    """What the rows of data so far add up to.

    Each array has two rows: the sum of each column, and the count of its numbers.
    """

    so_far: np.ndarray = field(default_factory=lambda: np.zeros((2, 1)))
    at_totals: tuple[np.ndarray, ...] = ()
    totals: tuple[int, ...] = ()  # The rows of the latest batch that are totals.
    most_rows_added: int = 0  # By any one total.

    def after(self, numbers: np.ndarray, candidates: list[int]) -> "_Sums":
        """Add a batch, apart from those of the candidate rows that are totals."""
        terms = np.stack([np.nan_to_num(numbers), ~np.isnan(numbers)], axis=1)
        so_far = self.so_far + np.zeros_like(terms[0])
        at_totals = list(self.at_totals)
        totals = []
        most_rows_added = self.most_rows_added
        start = 0
        for row in candidates:
            so_far = so_far + terms[start:row].sum(axis=0)
            since = so_far - np.array([np.zeros_like(so_far), *at_totals[-_LATEST_TOTALS:]])
            follows_total = bool(at_totals) and not since[-1].any()
            rows_added = _rows_added(numbers[row], since, follows_total)
            if rows_added:
                totals.append(row)
                at_totals.append(so_far)
                most_rows_added = max(most_rows_added, rows_added)
            start = row + 1 if rows_added else row
        so_far = so_far + terms[start:].sum(axis=0)
        return _Sums(so_far, tuple(at_totals[-_LATEST_TOTALS:]), tuple(totals), most_rows_added)


def _with_batch(
    sums: _Sums, numbers: np.ndarray, labels: dict[int, str], categories: set[str]
) -> _Sums:
    """Find this batch's totals. Labels that prove to be real data join `categories`."""
    # A row of a real category may add up by chance, but then most rows with its label do not.
    hits = Counter(labels[row] for row in sums.after(numbers, sorted(labels)).totals)
    likely = set()
    for label, rows in Counter(labels.values()).items():
        if hits[label] > rows / 2:
            likely.add(label)
        elif rows > 1:
            categories.add(label)
    added = sums.after(numbers, [row for row in sorted(labels) if labels[row] in likely])
    # The subtotal of a small group counts only beside a total that leaves no doubt.
    if added.most_rows_added < _FEWEST_ROWS_ADDED:
        return sums.after(numbers, [])
    return added


def _rows_added(row: np.ndarray, since: np.ndarray, follows_total: bool) -> int:
    """How many rows this one is the total of, or else 0.

    `since` has the sums and counts since the start, and since each earlier total. Beside a sum, or
    right below a total, a number may be a mean. So a subtotal may repeat a number that all of its
    rows share, such as their year.
    """
    is_filled = ~np.isnan(row)
    if not is_filled.any():
        return 0
    shown = row[is_filled]
    sums = since[:, 0, is_filled]
    counts = since[:, 1, is_filled]
    is_sum = np.isclose(shown, sums, rtol=_SUM_TOLERANCE, atol=0)
    is_mean = np.isclose(shown, sums / counts.clip(1), rtol=_MEAN_TOLERANCE, atol=0)
    has_sum = (is_sum & (sums != 0)).any(axis=1)
    holds = (is_sum | is_mean).all(axis=1) & (has_sum | follows_total)
    return int(counts[holds].max(initial=0))


def _labels(columns: Columns, categories: set[str]) -> dict[int, str]:
    """The rows that have a short cell with a word for a sum or a mean, and that cell."""
    texts = [_texts(column) for name, column in columns.items() if name != ROW_NUMBERS]
    cells = pa.chunked_array([chunk for column in texts for chunk in column.chunks], pa.string())
    # The pattern is slow, so it is tried only on the distinct cells that are not just a number.
    has_letters = pc.not_equal(pc.ascii_ltrim(cells, "0123456789.,+-eE"), "")
    distinct = pc.unique(cells.filter(has_letters))
    found = distinct.filter(_is_label(distinct))
    if not len(found):
        return {}
    places = pc.indices_nonzero(pc.is_in(cells, found))
    rows = places.to_numpy() % row_count(columns)
    labels = zip(rows.tolist(), cells.take(places).to_pylist())
    return {row: label for row, label in labels if label not in categories}


def _texts(column: RawColumn) -> pa.ChunkedArray:
    if isinstance(column, list):
        column = pa.array([cell if isinstance(cell, str) else None for cell in column], "str")
    return pa.chunked_array(column)


def _is_label(cells: pa.Array) -> pa.Array:
    is_short = pc.less(pc.binary_length(cells), _LONGEST_LABEL)
    return pc.and_(is_short, pc.match_substring_regex(cells, _LABEL)).fill_null(False)


def _numbers(columns: Columns) -> np.ndarray:
    """A matrix of the cells, with NaN for each that is no number. "2020 Total" is none."""
    parsed = [Cells.from_column(cells) for name, cells in columns.items() if name != ROW_NUMBERS]
    written = NumberFormat(usual_decimal(parsed) or "point")
    numbers = np.empty((row_count(columns), len(parsed)))
    for place, cells in enumerate(parsed):
        values = written.read(cells)
        if cells.is_text and cells.numerals.units:
            values[_is_label(cells.values).to_numpy(False)] = np.nan
        numbers[:, place] = values[cells.codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)
