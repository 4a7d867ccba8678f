"""Finding when each row happened, and whether that makes later rows harder to predict."""

import calendar
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from densefit.data.cells import Cells, Tally
from densefit.data.split import forward_blocks
from densefit.data.table import Table
from densefit.features.tables.columns import Column, Date, Number
from densefit.features.tables.inference import kind_of
from densefit.preparation.observations import (
    Observations,
    are_balanced,
    ranks,
)
from densefit.support.errors import DensefitError
from densefit.support.thread_pool import open_thread_pool
from densefit.targets.uncertainty import mean_interval

_YEAR = 365.25
# Days in each part of a date that is spread over several columns, by the words for that part.
_YEAR_WORDS = {"year", "yr", "yyyy"}
_PARTS = (
    ({"month", "mnth", "mon", "mo", "mm"}, _YEAR / 12),
    ({"week", "wk"}, 7.0),
    ({"quarter", "qtr"}, _YEAR / 4),
)
_CLOCK_WORDS = {"timestamp", "ts", "unixtime", "epoch", "datetime", "date"}
_COUNTER_WORDS = {"time", "t", "day", "period", "step"}.union(_YEAR_WORDS, *(w for w, _ in _PARTS))
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr)}
_FEWEST_TIMES = 6
_LEAST_GAP = 0.05  # As a share of the error, at the low end of its confidence interval.
_GENERATION = 25 * _YEAR
_PROBED_ROWS, _PROBED_COLUMNS = 4000, 40


class Times(NamedTuple):
    names: tuple[str, ...]  # The columns that hold them.
    values: np.ndarray  # For each row; NaN if unknown.
    read: Callable[[Table], np.ndarray]  # Gives the values for the rows of any such table.

    @classmethod
    def of(
        cls, names: tuple[str, ...], read: Callable[[Table], np.ndarray], observed: Observations
    ) -> Self:
        assert observed.table
        return cls(names, read(observed.table)[observed.part.index], read)


def named_times(observed: Observations, name: str) -> Times:
    if not (table := observed.table):
        raise DensefitError("time_column needs a table")
    cells = table.columns[name := table.resolve(name)]
    kind = Date if kind_of(cells) is Date or np.isnan(cells.numerals.values).all() else Number
    times = Times.of((name,), partial(_encoded, kind.fit(name, cells, table.dialect)), observed)
    if len(np.unique(times.values[np.isfinite(times.values)])) < 2:
        raise DensefitError(f"the time column {name!r} needs two or more dates or numbers")
    return times


def find_times(
    observed: Observations, groups: np.ndarray, skipped: Collection[str], threads: int | None
) -> Times | None:
    """The first candidate by which the past predicts the future worse than random rows do."""
    if not (observed.table and observed.has_columns):
        return None
    for times in list(_candidates(observed, observed.table.without(skipped)))[:3]:
        is_varied = len(np.unique(times.values)) >= _FEWEST_TIMES
        if is_varied and _has_forward_gap(observed, times.values, groups, threads):
            return times
    return None


def _candidates(observed: Observations, table: Table) -> Iterator[Times]:
    inputs = dict(zip(observed.schema.column_names, enumerate(observed.kinds)))
    dates = [
        Times((name,), observed.column(place), partial(_encoded, observed.schema.columns[place]))
        for name, (place, kind) in inputs.items()
        if kind == "date"
    ]
    # A row cannot be older than its latest date, so that one is tried first.
    dates.sort(key=lambda each: -np.nanmedian(each.values))
    for each in [*dates, *_spread_dates(table, observed)]:
        # Irregular dates over a generation or more are birthdays or the like.
        if np.nanmax(each.values) - np.nanmin(each.values) < _GENERATION or _is_series(each.values):
            yield each
    for name in table.columns:
        words = set(_words(name))
        if inputs.get(name, (0, "number"))[1] != "number" or not words & (
            _CLOCK_WORDS | _COUNTER_WORDS
        ):
            continue
        times = Times.of((name,), partial(_plain_numbers, name), observed)
        if np.isfinite(times.values).any() and (words & _CLOCK_WORDS or _is_series(times.values)):
            yield times


def _encoded(column: Column, table: Table) -> np.ndarray:
    cells = table.cells(column.name)
    assert cells is not None
    return column.encode(cells, Tally())


def _plain_numbers(name: str, table: Table) -> np.ndarray:
    return table.columns[name].numerals.values[table.columns[name].codes]


def _year_and_part(year: str, part: str, days: float, table: Table) -> np.ndarray:
    return _numbers(table.columns[year]) * _YEAR + _numbers(table.columns[part]) * days


def _spread_dates(table: Table, observed: Observations) -> Iterator[Times]:
    """A year with its month, week or quarter, where the rest of the two names is the same."""
    words = {name: set(_words(name)) for name in table.columns}
    for year in (name for name in words if words[name] & _YEAR_WORDS):
        parts = (
            (name, days)
            for marks, days in _PARTS
            for name in words
            if words[name] & marks and words[name] - marks == words[year] - _YEAR_WORDS
        )
        for name, days in parts:
            times = Times.of((year, name), partial(_year_and_part, year, name, days), observed)
            if np.isfinite(times.values).any():
                yield times
                break


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _numbers(cells: Cells) -> np.ndarray:
    """Also reads the English names of months, and quarters such as Q3."""
    words = [_MONTHS.get(text[:3].lower()) or text.lstrip("Qq") for text in cells.texts]
    named = [float(word) if str(word).isdecimal() else np.nan for word in words]
    return np.where(np.isnan(cells.numerals.values), named, cells.numerals.values)[cells.codes]


def _is_series(times: np.ndarray) -> bool:
    """Whether the rows are in order of these times, or were recorded at regular intervals."""
    times = times[np.isfinite(times)]
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < _FEWEST_TIMES:
        return False
    steps = np.diff(distinct)
    is_regular = np.mean(np.abs(steps / np.median(steps) - 1) < 0.15) > 0.75
    is_in_order = abs(np.corrcoef(ranks(times), np.arange(len(times)))[0, 1]) > 0.98
    return bool(is_in_order or (is_regular and are_balanced(counts)))


def _has_forward_gap(
    observed: Observations, times: np.ndarray, groups: np.ndarray, threads: int | None
) -> bool:
    """Fit a small forest on the past, and on as many random rows, and score the same later rows.

    A date that is only an attribute of its row shows no difference. The first forest does not get
    the time itself, since splits on it would hurt in the future even if it told nothing.
    """
    from sklearn.ensemble import ExtraTreesRegressor

    random = np.random.default_rng(0)
    # Rows are drawn in order of time, so that the result does not depend on the file's order.
    dated = np.flatnonzero(np.isfinite(times))
    chosen = random.permutation(dated[np.argsort(times[dated], kind="stable")])[:_PROBED_ROWS]
    timeless = _probe_inputs(observed[chosen], times[chosen])
    timed = np.column_stack([timeless, ranks(times[chosen])])
    outcomes, blocks = observed.outcomes[chosen], forward_blocks(times[chosen])
    is_scored = random.random(groups.max() + 1)[groups[chosen]] < 0.5

    def errors(trial: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
        inputs, train, scored = trial
        forest = ExtraTreesRegressor(16, min_samples_leaf=3, max_features=0.5, random_state=0)
        forest.fit(inputs[train], outcomes[train].squeeze())
        guesses = forest.predict(inputs[scored]).reshape(outcomes[scored].shape)
        return ((guesses - outcomes[scored]) ** 2).sum(axis=1)

    trials = []
    # The first origin has too few rows for either forest to learn much.
    for block in np.unique(blocks[blocks > min(1, blocks.max() - 1)]):
        scored = is_scored & (blocks == block)
        is_free = ~np.isin(groups[chosen], groups[chosen][scored])
        past = np.flatnonzero(is_free & (blocks < block))
        if len(past) > 1 and scored.any():
            anywhere = np.flatnonzero(is_free)[: len(past)]
            trials += [(timeless, past, scored), (timed, anywhere, scored)]
    if not trials:
        return False
    with open_thread_pool(threads) as pool:
        found = pool.map(errors, trials)
    forward, shuffled = np.concatenate(found[::2]), np.concatenate(found[1::2])
    _, least_gap, _ = mean_interval(forward - shuffled, None, None)
    return bool(least_gap > _LEAST_GAP * forward.mean())


def _probe_inputs(observed: Observations, times: np.ndarray) -> np.ndarray:
    """The columns that the network gets, but for the time itself. Its cycles stay."""
    columns, order = [np.zeros(len(times))], ranks(times)
    for place, kind in enumerate(observed.kinds):
        values = observed.column(place)
        if kind != "text" and not np.array_equal(ranks(values), order):
            columns.append(ranks(values))
        if kind == "date":
            span = np.nanmax(values) - np.nanmin(values)
            columns += [ranks(values % period) for period in (1, 7, _YEAR) if period < span / 2]
    inputs = np.column_stack(columns)
    # Of a wide table, the columns that go most with the labels are enough.
    outcomes = observed.outcomes - observed.outcomes.mean(axis=0)
    strengths = np.abs(outcomes.T @ inputs).max(axis=0) / (inputs.std(axis=0) + 1e-6)
    return inputs[:, np.argsort(-strengths)[:_PROBED_COLUMNS]]
