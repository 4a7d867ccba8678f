"""Finding a column that tells which person or thing each row is about.

Rows of one entity are not independent: a model that has seen some of them can recall the answer for
the others. Every many-valued column is tried, whatever it is called, by comparing pairs of rows
that share its value with pairs that do not.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from densefit.data.labelled_table import group_numbers
from densefit.preparation.observations import (
    MATERIAL,
    SIGNIFICANT,
    Observations,
    are_balanced,
    ranks,
    z_score,
)

_FEWEST_ENTITIES = 8
MOST_ROWS_OF_AN_INDIVIDUAL = 20
_PAIRS = 1500
_MOST_ROWS, _MOST_COLUMNS = 200_000, 100
# Levels of agreement between rows that share a value, from 0 for chance to 1 for equality.
_SIMILAR, _NEAR_DUPLICATE, _CONSTANT = 0.5, 0.8, 0.95


class Entities(NamedTuple):
    """People or things that have several rows each."""

    name: str  # Of the column that tells them apart; empty if only their likeness does.
    groups: np.ndarray  # For each row.
    is_identifier: bool  # It only names them. A measurement such as a height can also mark them.
    # New data will be about other individuals. A product code, in contrast, may well recur.
    are_individuals: bool
    strength: float


class _Key(NamedTuple):
    name: str
    place: int | None  # Among the inputs.
    values: np.ndarray
    is_nominal: bool


def find_entities(
    observed: Observations, distinct: np.ndarray, skipped: Collection[str]
) -> list[Entities]:
    """All such columns, the likeliest first. `distinct` are the rows that copy no earlier row."""
    if not observed.has_columns:
        return []
    random = np.random.default_rng(0)
    chosen = np.sort(random.permutation(distinct)[:_MOST_ROWS])
    keys = [
        (key, pairs)
        for key in _keys(observed)
        if key.name not in skipped and (pairs := _Pairs.of(key, chosen, random))
    ]
    if not keys:
        return []
    evidence = _Evidence.of(observed[chosen])
    found = filter(None, (_judge(key, pairs, evidence) for key, pairs in keys))
    return sorted(found, key=lambda e: (e.are_individuals, e.is_identifier, e.strength))[::-1]


def _keys(observed: Observations) -> Iterator[_Key]:
    places = {name: place for place, name in enumerate(observed.schema.column_names)}
    kinds, table = observed.kinds, observed.table
    for name in table.columns if table else list(places)[:_MOST_COLUMNS]:
        place = places.get(name)
        if table and not _FEWEST_ENTITIES <= len(table.columns[name].values) < table.shape[0]:
            continue
        if place is not None and kinds[place] in ("number", "date"):
            yield _Key(name, place, observed.column(place), False)
        elif table:
            cells = table.columns[name]
            # A column that is no input, such as an ignored one, still has its source's numbers.
            if place is None and not cells.numerals.unreadable.any():
                yield _Key(
                    name, None, cells.numerals.values[cells.codes][observed.part.index], False
                )
            else:
                yield _Key(name, place, group_numbers(cells)[observed.part.index], True)


class _Pairs(NamedTuple):
    """Rows, each with a partner that shares its value and two that do not."""

    rows: np.ndarray
    sharing: np.ndarray
    # For a number, a row with the next value. Rows of equal age are alike, but no more so than
    # rows one year apart, and that is what tells an age from an id.
    control: np.ndarray
    unrelated: np.ndarray
    values: np.ndarray  # The shared values, numbered.
    coverage: float  # The share of rows that have a partner.
    typical_size: float
    is_panel: bool  # The rows were collected entity by entity, not drawn one at a time.

    @classmethod
    def of(cls, key: _Key, chosen: np.ndarray, random: np.random.Generator) -> "_Pairs | None":
        distinct, codes, sizes = np.unique(
            key.values[chosen], return_inverse=True, return_counts=True
        )
        # A value that a large share of the rows has, such as 0, is a default and names nothing.
        repeats = (sizes > 1) & (sizes < 2 * len(codes) / _FEWEST_ENTITIES) & (distinct == distinct)
        coverage = sizes[repeats].sum() / len(codes)
        if repeats.sum() < _FEWEST_ENTITIES or coverage < MATERIAL:
            return None
        shuffled = random.permutation(len(codes))
        order, starts = (
            shuffled[np.argsort(codes[shuffled], kind="stable")],
            np.cumsum(sizes) - sizes,
        )
        # Each value gives about as many pairs, so that a few common ones do not decide alone.
        values = random.permutation(np.flatnonzero(repeats))[:_PAIRS]
        counts = np.minimum(sizes[values] - 1, _PAIRS // len(values))
        values = np.repeat(values, counts)
        places = (
            starts[values] + np.arange(len(values)) - np.repeat(np.cumsum(counts) - counts, counts)
        )
        unrelated = random.integers(len(codes), size=len(values))
        following = np.where(
            values + 1 < np.count_nonzero(distinct == distinct), values + 1, values - 1
        )
        neighbours = order[starts[following] + random.integers(sizes[following])]
        is_in_runs = np.count_nonzero(np.diff(codes)) < len(sizes) + 0.1 * (len(codes) - len(sizes))
        return cls(
            order[places],
            order[places + 1],
            unrelated if key.is_nominal else neighbours,
            unrelated,
            values,
            coverage,
            float(np.median(sizes[repeats])),
            bool(is_in_runs or are_balanced(sizes)),
        )


class _Evidence(NamedTuple):
    """What two rows can agree in."""

    places: np.ndarray
    inputs: np.ndarray  # Ranks of numbers, and codes of categories.
    is_nominal: np.ndarray
    outcomes: np.ndarray
    # What a linear model leaves of the outcomes. An entity may explain little of a target, and
    # yet all that the inputs do not.
    residuals: np.ndarray

    @classmethod
    def of(cls, observed: Observations) -> "_Evidence":
        kinds = observed.kinds
        places = np.arange(len(kinds))[:: len(kinds) // (_MOST_COLUMNS + 1) + 1]
        is_nominal = np.array([kinds[place] in ("category", "text") for place in places])
        inputs = np.column_stack([ranks(observed.column(place)) for place in places])
        numbers, outcomes = (
            a - a.mean(axis=0) for a in (inputs[:, ~is_nominal], observed.outcomes)
        )
        penalty = numbers.shape[1] / 12 * np.eye(numbers.shape[1])
        slopes = np.linalg.solve(numbers.T @ numbers + penalty, numbers.T @ outcomes)
        return cls(places, inputs, is_nominal, outcomes, outcomes - numbers @ slopes)

    def input_agreement(self, pairs: _Pairs, key: _Key) -> tuple[np.ndarray, np.ndarray]:
        """For each other input column that varies; and which of those columns are numbers."""

        def distances(partners: np.ndarray) -> np.ndarray:
            differences = self.inputs[pairs.rows] - self.inputs[partners]
            return np.where(self.is_nominal, differences != 0, differences**2).mean(axis=0)

        sharing, control, unrelated = map(
            distances, (pairs.sharing, pairs.control, pairs.unrelated)
        )
        used = (self.places != key.place) & (unrelated > 0)
        return _agreement(sharing[used], control[used], unrelated[used]), ~self.is_nominal[used]


def _label_agreement(labels: np.ndarray, pairs: _Pairs, control: np.ndarray) -> float:
    """An intraclass correlation, or 0 if chance could explain it."""
    sharing, other, unrelated = (
        ((labels[pairs.rows] - labels[partners]) ** 2).sum(axis=1)
        for partners in (pairs.sharing, control, pairs.unrelated)
    )
    if z_score(other - sharing) < SIGNIFICANT:
        return 0.0
    return float(_agreement(sharing.mean(), other.mean(), unrelated.mean()))


def _agreement(sharing: np.ndarray, control: np.ndarray, unrelated: np.ndarray) -> np.ndarray:
    """From the mean squared differences between rows and each kind of partner.

    Where the control rows are very close too, being closer still counts for little.
    """
    return (control - sharing) / np.maximum(control, unrelated / 2 + 1e-300)


def _judge(key: _Key, pairs: _Pairs, evidence: _Evidence) -> Entities | None:
    agreement, is_number = evidence.input_agreement(pairs, key)
    inputs = np.median(agreement) if len(agreement) else 0.0
    # Ids are often numbered class by class, so that the next one has the same label too.
    control = pairs.unrelated if inputs >= _SIMILAR else pairs.control
    labels, residuals = (
        _label_agreement(each, pairs, control) for each in (evidence.outcomes, evidence.residuals)
    )
    recalled = max(labels, residuals)
    # An attribute is a number that stays the same within an entity, as a person's height does.
    has_attribute = bool((agreement[is_number] >= _CONSTANT).any())
    is_small = pairs.typical_size <= MOST_ROWS_OF_AN_INDIVIDUAL
    # Without one of these signs it is a category that was drawn for each row, as it will be for
    # new rows, and a random split imitates that.
    is_entity = (
        (inputs >= _SIMILAR and recalled >= _SIMILAR)
        or (is_small and (has_attribute or pairs.is_panel) and recalled >= 2 * MATERIAL)
        or (pairs.is_panel and labels >= _CONSTANT)
    )
    if not is_entity or pairs.coverage * recalled < MATERIAL:
        return None
    are_individuals = (
        is_small
        and recalled >= _SIMILAR
        and (
            inputs >= _NEAR_DUPLICATE or (pairs.is_panel and (has_attribute or inputs >= _SIMILAR))
        )
    )
    distinct, groups = np.unique(key.values, return_inverse=True, equal_nan=False)
    is_serial = not (key.values % 1).any() and np.ptp(distinct) < 2 * len(distinct)
    is_identifier = key.is_nominal or key.place is None or bool(is_serial)
    return Entities(
        key.name, groups, is_identifier, bool(are_individuals), pairs.coverage * recalled
    )
