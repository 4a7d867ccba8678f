"""Finding what may say when each row happened, and proposing a split forward in time."""

import calendar
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from densefit.data.cells import Cells, Tally
from densefit.data.headings import (
    BIRTH_WORDS,
    MONTH_WORDS,
    PERIOD_WORDS,
    QUARTER_WORDS,
    TIMESTAMP_WORDS,
    WEEK_WORDS,
    YEAR_WORDS,
    words,
)
from densefit.data.split import forward_blocks, numbered
from densefit.data.table import Table
from densefit.features.tables.columns import Column, Date, Number
from densefit.features.tables.inference import kind_of
from densefit.support.arrays import has_fractions
from densefit.support.errors import DensefitError
from densefit.training.splits.dependence import Times
from densefit.training.splits.probe import MOST_PROBED_ROWS, Proposal, whole_groups
from densefit.training.splits.reading import Reading, ranks
from densefit.training.splits.row_order import is_series

_FEWEST_TIMES = 3
_FEWEST_TICKS = 6  # A counter with fewer values is more likely to be a category.
_MOST_CLOCKS = 3
_FEWEST_TIMES_OF_A_STORE = 10
# Groups recur if they account for this share of the later rows.
RECURRING_SHARE = 0.8
_STRETCH = 100  # A long series is sampled in stretches of this many rows.
_WEEKS_IN_YEAR = 53
_DAYS_IN_YEAR = 365.25
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr)}

# Values alone cannot tell a month from a count, so a whole word in the heading breaks the tie.
_DAYS_IN_PART_OF_YEAR = (
    (MONTH_WORDS, _DAYS_IN_YEAR / 12),
    (WEEK_WORDS, 7.0),
    (QUARTER_WORDS, _DAYS_IN_YEAR / 4),
)


def named_clock(reading: Reading, name: str) -> Times:
    """The times in the column that the user named."""
    table = reading.table
    if not table:
        raise DensefitError("time_column needs a table")
    name = table.resolve(name)
    cells = table.columns[name]
    holds_dates = kind_of(cells) is Date or np.isnan(cells.numerals.values).all()
    kind = Date if holds_dates else Number
    column = kind.fit(name, cells, table.dialect)
    times = _times((name,), partial(_encoded, column), table)
    if _count_distinct(times.values) < 2:
        raise DensefitError(f"the time column {name!r} needs two or more dates or numbers")
    return times


def find_clocks(reading: Reading, ignored: list[str]) -> list[Times]:
    """The likeliest clocks, the best first."""
    table = reading.table.without(ignored) if reading.table else Table({})
    found = [*_dates(reading), *_spread_dates(table)]
    if is_series(reading):
        found.append(_row_order(reading))
    found += _counters(reading, table)
    clocks = [clock for clock in found if _may_be_clock(clock)]
    return clocks[:_MOST_CLOCKS]


def propose_later_rows(reading: Reading, clock: Times) -> Proposal:
    """Predict each block of time from the blocks before it."""
    if clock.names:
        dated = np.flatnonzero(np.isfinite(clock.values[reading.rows.index]))
        sample = reading[dated[:MOST_PROBED_ROWS]]
    else:  # Only close neighbours may be alike, and a random sample would part them.
        sample = reading[whole_groups(reading.rows.index // _STRETCH)]
    times = clock.values[sample.rows.index]
    blocks = forward_blocks(times)
    # The first origin has too few rows before it for a forest to learn much.
    held_out_blocks = np.unique(blocks[blocks > 0])[-3:]
    folds = [(blocks < block, blocks == block) for block in held_out_blocks]
    # The networks get a clock that is a column as an input, but never a row's place in the file.
    clue = ranks(times)[:, None] if clock.names else None
    if not (clock.names and folds):
        return Proposal(sample, folds, clue)
    is_early, _ = folds[0]
    return Proposal(sample, folds, clue, _panel_levels(sample, is_early))


def _panel_levels(sample: Reading, is_early: np.ndarray) -> np.ndarray | float:
    """For each row, the mean outcomes of its store, or whatever recurs and explains most of them.

    A small forest's errors on a panel are otherwise mostly about which store a row is of. Those
    errors hide a change over time, and sometimes pass for one.
    """
    outcomes = sample.outcomes
    least_variance = outcomes.var(axis=0).sum() / 2
    levels: np.ndarray | float = 0.0
    for place, kind in enumerate(sample.kinds):
        if kind == "text":
            continue
        values = sample.rows.column(place)
        codes = numbered(values)
        counts = np.bincount(codes)
        recurs = np.isin(codes[~is_early], codes[is_early]).mean() >= RECURRING_SHARE
        if not recurs or counts.mean() < _FEWEST_TIMES_OF_A_STORE:
            continue
        means = np.column_stack([np.bincount(codes, outcome) / counts for outcome in outcomes.T])
        variance = (outcomes - means[codes]).var(axis=0).sum()
        if variance < least_variance:
            least_variance = variance
            levels = means[codes]
    return levels


def _may_be_clock(times: Times) -> bool:
    is_birthday = not BIRTH_WORDS.isdisjoint(words(" ".join(times.names)))
    return not is_birthday and _count_distinct(times.values) >= _FEWEST_TIMES


def _dates(reading: Reading) -> list[Times]:
    dates = [
        Times((column.name,), reading.whole_column(place), partial(_encoded, column))
        for place, column in enumerate(reading.schema.columns)
        if column.kind == "date"
    ]
    # A row cannot be older than its latest date, so that one comes first.
    return sorted(dates, key=lambda date: -np.nanmedian(date.values))


def _spread_dates(table: Table) -> Iterator[Times]:
    """A year with its month, week or quarter, where the rest of the two headings is the same."""
    headings = {name: set(words(name)) for name in table.columns}
    for year in table.columns:
        if not headings[year] & YEAR_WORDS:
            continue
        rest = headings[year] - YEAR_WORDS
        for (part_words, days), name in product(_DAYS_IN_PART_OF_YEAR, table.columns):
            if headings[name] & part_words and headings[name] - part_words == rest:
                yield _times((year, name), partial(_year_and_part, year, name, days), table)
                break


def _row_order(reading: Reading) -> Times:
    if reading.table:
        return _times((), _row_numbers, reading.table)
    return Times((), np.arange(len(reading.rows.encoded), dtype=float), _row_numbers)


def _counters(reading: Reading, table: Table) -> Iterator[Times]:
    """Numbers that count time, or count the rows as they came."""
    kinds = dict(zip(reading.schema.column_names, reading.kinds))
    for name, cells in table.columns.items():
        heading = set(words(name))
        is_named = bool(heading & (TIMESTAMP_WORDS | PERIOD_WORDS))
        is_unique_input = name in kinds and cells.distinct_count == len(cells)
        if kinds.get(name, "number") != "number" or not (is_named or is_unique_input):
            continue
        times = _times((name,), partial(_plain_numbers, name), table)
        names_only_a_period = is_named and heading <= PERIOD_WORDS
        if (
            heading & TIMESTAMP_WORDS
            or _ticks_steadily(times.values)
            or (names_only_a_period and _spreads_evenly(times.values))
        ):
            yield times


def _ticks_steadily(times: np.ndarray) -> bool:
    """Whether whole numbers come at equal steps, with more equal counts than chance would give."""
    if has_fractions(times):
        return False
    distinct, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    if len(distinct) < _FEWEST_TICKS:
        return False
    steps = np.diff(distinct)
    has_equal_steps = np.mean(steps == np.median(steps)) > 0.75
    return bool(has_equal_steps and counts.var() <= (counts.mean() - 1) / 4)


def _spreads_evenly(times: np.ndarray) -> bool:
    """Whether they look like the times of events, and not like durations or parts of a year."""
    if _count_distinct(times) <= _WEEKS_IN_YEAR:
        return False
    first, middle, last = np.nanquantile(times, (0, 0.5, 1))
    return bool(1 / 3 < (middle - first) / (last - first) < 2 / 3)


def _times(names: tuple[str, ...], read: Callable[[Table], np.ndarray], table: Table) -> Times:
    return Times(names, read(table), read)


def _count_distinct(times: np.ndarray) -> int:
    return len(np.unique(times[np.isfinite(times)]))


def _encoded(column: Column, table: Table) -> np.ndarray:
    cells = table.cells(column.name)
    assert cells is not None
    return column.encode(cells, Tally())


def _row_numbers(table: Table) -> np.ndarray:
    if table.row_numbers is None:
        return np.arange(table.shape[0]) + 1.0
    return table.row_numbers.astype(float)


def _plain_numbers(name: str, table: Table) -> np.ndarray:
    return table.columns[name].numbers


def _year_and_part(year: str, part: str, days_in_part: float, table: Table) -> np.ndarray:
    years = _calendar_numbers(table.columns[year])
    parts = _calendar_numbers(table.columns[part])
    return years * _DAYS_IN_YEAR + parts * days_in_part


def _calendar_numbers(cells: Cells) -> np.ndarray:
    """Numbers, the English names of months, and quarters such as Q3."""
    numbers = cells.numerals.values.copy()
    for place in np.flatnonzero(np.isnan(numbers)):
        text = cells.texts[place].lower()
        if re.fullmatch("q[1-4]", text):
            numbers[place] = int(text[1])
        elif text:
            numbers[place] = _MONTHS.get(text[:3], np.nan)
    return numbers[cells.codes]
