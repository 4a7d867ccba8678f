"""Finding the columns whose values may tie rows together, and proposing to hold out whole groups.

Every many-valued column is looked at, whatever its heading, by comparing pairs of rows that share
a value with pairs that do not. That is quick, so only the most promising columns need the probe.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from densefit.data.headings import has_id_heading
from densefit.data.labelled_table import group_numbers
from densefit.data.split import first_rows_of, numbered, stable_order
from densefit.support.arrays import has_fractions
from densefit.training.splits.probe import Proposal, whole_groups
from densefit.training.splits.reading import MOST_COLUMNS, Reading, z_score

_FEW_ROWS = 20  # A group of up to this many rows may be one person.
_FEWEST_VALUES = 10
_MOST_CANDIDATES = 3
_MOST_PAIRS = 3000
# A column is worth the probe if knowing its value may remove this share of a linear model's error,
# and the gain is this many standard errors from chance.
_LEAST_GAIN = 0.15
_LEAST_Z_SCORE = 3.0
# The most that the rows of a group may differ, as a share of what unrelated rows do.
_SAME_LABEL = 0.1
_CLOSE_LABELS = 0.15
_SAME_NUMBER = 0.05
_CLOSE_NUMBERS = 0.5


@dataclass(frozen=True)
class CandidateGroups:
    """A way to group the rows, with what the rows of one group have in common."""

    name: str  # Of the column. It is empty for near-duplicates.
    reading: Reading  # In a random order.
    values: np.ndarray  # For each encoded row. NaN ties a row to no other.
    is_code: bool = False  # Whether the values only name things, and measure nothing.
    is_ordered: bool = False  # Whether close values may have close labels.

    @cached_property
    def all_groups(self) -> np.ndarray:
        """The value of every encoded row, numbered."""
        return _numbered_apart(self.values)

    @cached_property
    def groups(self) -> np.ndarray:
        """The values of the rows, numbered in ascending order."""
        return _numbered_apart(self.values[self.reading.rows.index])

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Some rows, and for each another row of its group."""
        order = stable_order(self.groups)
        places = np.flatnonzero(np.diff(self.groups[order]) == 0)
        partners = np.full(len(order), -1)
        partners[order[places]] = order[places + 1]
        # The rows are in a random order, so the first of them are a fair sample.
        rows = np.flatnonzero(partners >= 0)[:_MOST_PAIRS]
        return rows, partners[rows]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group. It is far quicker to find than `groups`."""
        values = self.values[self.reading.rows.index]
        return np.unique(values, return_counts=True, equal_nan=False)[1]

    @property
    def has_few_rows_each(self) -> bool:
        """Whether the groups are many, and most rows that have companions have only a few."""
        pairs = self.sizes - 1
        is_small = self.sizes <= min(_FEW_ROWS, len(self.sizes))
        return bool(pairs[is_small].sum() > pairs.sum() / 2)

    @cached_property
    def fixes_the_label(self) -> bool:
        """Whether the rows of a group nearly always have the very same label."""
        codes = self.reading.label_codes
        rows, partners = self.pairs
        chance_of_differing = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
        return bool(np.mean(codes[rows] != codes[partners]) <= _SAME_LABEL * chance_of_differing)

    @property
    def marks_individuals(self) -> bool:
        """The answer for a known individual is known already, so the model is for new ones."""
        return self.has_few_rows_each and self.fixes_the_label

    @property
    def has_attribute(self) -> bool:
        """Whether another number stays the same within a group, as a person's height does."""
        return self._least_spread_of_an_input < _SAME_NUMBER

    @property
    def has_records(self) -> bool:
        """Whether a group's few rows look like records of one person or thing."""
        if not self.has_few_rows_each:
            return False
        return self.has_attribute or self._spread(self.reading.outcomes) < _CLOSE_LABELS

    @property
    def has_recordings(self) -> bool:
        """Whether a group's many rows look like repeated measurements of one diagnosis."""
        if not self.fixes_the_label:
            return False
        hashes = self.reading.hashes
        rows, partners = self.pairs
        if np.mean(hashes[rows] == hashes[partners]) > 0.5:
            return False
        return has_id_heading(self.name) or self._least_spread_of_an_input < _CLOSE_NUMBERS

    def gain(self) -> float:
        """The share of the residual variance that the groups explain, or 0 if chance could."""
        residuals = self.reading.residuals
        rows, partners = self.pairs
        if self.is_ordered:
            # Rows of equal age are alike, but no more so than rows one year apart. That is what
            # tells an age from an id.
            first_rows = first_rows_of(self.groups)
            following = self.groups[rows] + 1
            others = first_rows[np.where(following < len(first_rows), following, following - 2)]
        else:
            others = np.random.default_rng(0).integers(len(residuals), size=len(rows))
        gains = _distances(residuals, rows, others) - _distances(residuals, rows, partners)
        if z_score(gains) < _LEAST_Z_SCORE:
            return 0.0
        share_with_partner = self.sizes[self.sizes > 1].sum() / len(self.reading)
        return float(share_with_partner * gains.mean() / (2 * residuals.var(axis=0).sum()))

    def proposal(self) -> Proposal:
        """Hold out whole groups. The probe gets each value's mean label, as the networks do."""
        chosen = whole_groups(self.groups)
        sample = self.reading[chosen]
        groups = _numbered_apart(self.groups[chosen])
        shuffled = np.random.default_rng(0).permutation(groups.max() + 1)
        is_held_out = shuffled[groups] % 2 == 0
        folds = [(~is_held_out, is_held_out), (is_held_out, ~is_held_out)]
        if self.is_code and self.name in sample.schema.column_names:
            return Proposal(sample, folds, clue=_mean_of_others(sample.outcomes, groups))
        return Proposal(sample, folds)

    @cached_property
    def _least_spread_of_an_input(self) -> float:
        reading = self.reading
        spreads = []
        names = reading.schema.column_names
        for place, column in reading.ranked_numbers.items():
            if reading.kinds[place] == "number" and names[place] != self.name:
                spreads.append(self._spread(column[:, None]))
        return min(spreads, default=1.0)

    def _spread(self, columns: np.ndarray) -> float:
        """The variance within a group, as a share of the whole variance."""
        variance = columns.var(axis=0).sum()
        if not variance:
            return 1.0
        return float(_distances(columns, *self.pairs).mean() / (2 * variance))


def find_candidates(reading: Reading, skipped: list[str]) -> list[CandidateGroups]:
    """The columns whose values say the most about the labels, beyond what the numbers do."""
    scored = []
    for candidate in _columns(reading, skipped):
        if np.count_nonzero(candidate.sizes > 1) < _FEWEST_VALUES or _is_measurement(candidate):
            continue
        gain = candidate.gain()
        if gain < _LEAST_GAIN:
            continue
        if not candidate.is_ordered or candidate.marks_individuals or candidate.has_records:
            scored.append((gain, candidate))
    scored.sort(key=lambda pair: -pair[0])
    best_first = [candidate for _, candidate in scored]
    chosen = best_first[:_MOST_CANDIDATES]
    # A person may have a name, an address and several ids, and a model must keep none of them.
    for candidate in best_first[_MOST_CANDIDATES:]:
        if candidate.is_code and candidate.marks_individuals:
            chosen.append(candidate)
    return chosen


def _is_measurement(candidate: CandidateGroups) -> bool:
    """A number names nothing, unless it has a few rows each, and is whole or fixes the label."""
    if not candidate.is_ordered:
        return False
    if not candidate.has_few_rows_each:
        return True
    return has_fractions(candidate.values) and not candidate.fixes_the_label


def _columns(reading: Reading, skipped: list[str]) -> Iterator[CandidateGroups]:
    """Every column with repeated values, including those that are no inputs."""
    places = {name: place for place, name in enumerate(reading.schema.column_names)}
    table = reading.table
    if not table:
        for name, place in list(places.items())[:MOST_COLUMNS]:
            yield _of_numbers(name, reading, reading.whole_column(place))
        return
    for name, cells in table.without(skipped).columns.items():
        if not _FEWEST_VALUES <= cells.distinct_count < len(cells):
            continue
        if name in places and reading.kinds[places[name]] in ("number", "date"):
            yield _of_numbers(name, reading, reading.whole_column(places[name]))
        elif name not in places and not cells.numerals.unreadable.any():
            yield _of_numbers(name, reading, cells.numbers)
        else:
            yield CandidateGroups(name, reading, group_numbers(cells), is_code=True)


def _of_numbers(name: str, reading: Reading, values: np.ndarray) -> CandidateGroups:
    distinct = np.unique(values[np.isfinite(values)]).astype(np.float64)
    if not len(distinct) or has_fractions(distinct):
        return CandidateGroups(name, reading, values, is_ordered=True)
    if has_id_heading(name):
        return CandidateGroups(name, reading, values, is_code=True)
    is_serial = bool(np.ptp(distinct) < 2 * len(distinct))
    return CandidateGroups(name, reading, values, is_code=is_serial, is_ordered=True)


def _numbered_apart(values: np.ndarray) -> np.ndarray:
    """Number the distinct values in ascending order. Each NaN gets a number of its own."""
    is_missing = np.isnan(values)
    numbers = np.empty(len(values), int)
    numbers[~is_missing] = numbered(values[~is_missing])
    first_free = numbers[~is_missing].max(initial=-1) + 1
    numbers[is_missing] = first_free + np.arange(is_missing.sum())
    return numbers


def _distances(columns: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return ((columns[rows] - columns[others]) ** 2).sum(axis=1)


def _mean_of_others(outcomes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the mean outcome of the other half of its group, shrunk towards the mean."""
    halves = np.empty(len(groups), int)
    halves[stable_order(groups)] = np.arange(len(groups)) % 2
    counts = np.zeros((groups.max() + 1, 2, 1))
    totals = np.zeros((groups.max() + 1, 2, outcomes.shape[1]))
    np.add.at(counts, (groups, halves), 1)
    np.add.at(totals, (groups, halves), outcomes - outcomes.mean(axis=0))
    means = totals / (counts + 1)
    return means[groups, 1 - halves]
