"""Choosing the features of each kind of column from training rows, and building the `Expansion`.

A median or a bin edge is one row's value, which a model file must not reveal. So each is rounded,
by too little to matter to the network.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from densefit.features.standard import Standardised
from densefit.features.tables.bins import BinFeatures
from densefit.features.tables.categories import FEW_CATEGORIES, Category
from densefit.features.tables.columns import Boolean, Date, Exposure, Number, Text
from densefit.features.tables.expansion import FAR, Expansion, Lines
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.privacy import are_common_numbers, count_sources
from densefit.features.tables.relevance import (
    chi_squared_relevance,
    commonest_classes,
    special_values,
)
from densefit.features.tables.sparse import CategoryFeatures, SparseFeatures, TermFeatures
from densefit.support.rounding import round_against, round_edges, round_significant

Line = tuple[int, float, float]  # A column, an origin and a slope.

_MATCH_TOLERANCE = 1e-4
_PERIODS_IN_DAYS = (1.0, 7.0, 365.2425)
# The scale of piecewise-linear features, by `Style.has_embeddings`. It is small, so that the
# network relies mainly on the number itself, and uses the pieces for corrections.
_PIECE_GAINS = {False: 0.12, True: 0.18}
_LEAST_RELEVANCE = 0.2
_MOST_FLAGS = 1000  # The most categories of a column that are one-hot encoded.
_LEAST_MISSING_ROWS = 5  # With fewer, a column's missing-value indicator is scaled down.
_TERM_GAIN = 0.15
_STATISTIC_BINS = 4
_MOST_SPECIAL = 80  # The most values of a column that get flags.


class Statistic(Number, frozen=True):
    """A column that target encoding has added."""


class Style(NamedTuple):
    bins: int  # Of the piecewise-linear encoding, or 0 for none.
    is_robust: bool  # Whether to scale by quartiles and by feature relevance, and clip outliers.
    has_embeddings: bool  # Whether columns with many categories become sparse features.
    reads_text: bool
    is_gated: bool = False  # Gates take the place of feature relevance, and read bins as lookups.
    harmonics: int = 1  # The waves for each cycle of a date. Three can fit any weekly pattern.
    monotone: tuple[int, ...] = ()  # These columns get only features that rise with them.


class Sample(NamedTuple):
    """Training rows, drawn in proportion to their sample weights."""

    rows: np.ndarray
    strata: np.ndarray  # Each row's class, or the bin that its numeric label falls in.
    groups: np.ndarray


class AllRows(NamedTuple):
    """All the training rows, since a sample would miss rare categories."""

    column: Callable[[int], np.ndarray]
    groups: np.ndarray


@dataclass
class _Draft:
    """The features chosen so far, to which each column's encoder adds its own."""

    style: Style
    strata: np.ndarray  # Of the sample.
    groups: np.ndarray  # Of the sample.
    whole: AllRows
    centres: np.ndarray
    scales: np.ndarray
    relevance: np.ndarray
    numbers: list[Line] = field(default_factory=list)
    piecewise_linear: list[Line] = field(default_factory=list)
    flags: list[Line] = field(default_factory=list)
    waves: list[Line] = field(default_factory=list)
    sparse_features: list[SparseFeatures] = field(default_factory=list)
    knots: dict[int, np.ndarray] = field(default_factory=dict)  # By column.


def fit_expansion(
    columns: Sequence[AnyColumn], sample: Sample, whole: AllRows, style: Style
) -> Expansion:
    rows, count = sample.rows.astype(np.float64), len(columns)
    strata = commonest_classes(sample.strata)
    is_weighed = style.is_robust and not style.is_gated
    relevance = _relevance(columns, rows, strata) if is_weighed else np.ones(count)
    draft = _Draft(style, strata, sample.groups, whole, np.zeros(count), np.ones(count), relevance)
    for place, column in enumerate(columns):
        _ENCODERS[type(column)].add(draft, place, column, rows[:, place])
    if not (draft.numbers or draft.flags):
        draft.numbers.append((0, 0.0, 0.0))  # A layer needs one dense input.

    lines = [
        Lines.collect(each)
        for each in (draft.numbers, draft.piecewise_linear, draft.flags, draft.waves)
    ]
    piece_gain = _PIECE_GAINS[style.has_embeddings]
    missing = np.isnan(rows).sum(axis=0)
    gaps = np.flatnonzero(missing)
    # An indicator that marks only a row or two would let the network memorise their labels.
    gap_gains = relevance[gaps] * np.minimum(missing[gaps] / _LEAST_MISSING_ROWS, 1)
    gains = [size * relevance[each.columns] for size, each in zip((1, piece_gain, 1, 1), lines)]
    by_feature = np.concatenate([*gains, gap_gains], dtype=np.float32)[:, None]
    numbers, piecewise_linear, flags, waves = lines
    standardised = Standardised(draft.centres, draft.scales)
    return Expansion(
        standardised,
        style.is_robust,
        numbers,
        piecewise_linear,
        flags,
        waves,
        gaps,
        by_feature,
        tuple(draft.sparse_features),
        BinFeatures.of([*draft.knots], [*draft.knots.values()]) if draft.knots else None,
    )


def _add_number(draft: _Draft, place: int, _column: AnyColumn, cells: np.ndarray) -> None:
    present = np.isfinite(cells)
    values, bins = cells[present], draft.style.bins
    draft.numbers.append((place, 0.0, 1.0))
    if not len(values) or values.min() == values.max():
        # The scale keeps what is left of a large constant after rounding near to zero.
        constant = round_significant(values[0], 2) if len(values) else 0
        draft.centres[place], draft.scales[place] = constant, 1 / max(abs(constant), 1)
        return
    groups, (centre, spread) = draft.groups[present], _centre_and_spread(values, draft.style)
    edges = _bin_edges(values, bins)
    if not are_common_numbers(values, groups):
        centre, spread = round_against(centre, spread, 3), round_significant(spread, 3)
        edges = round_edges(edges)
    draft.centres[place], draft.scales[place] = centre, 1 / spread
    if bins:
        standard, edges = (((a - centre) * (1 / spread)).clip(-FAR, FAR) for a in (values, edges))
        edges = np.unique(edges)
        if not draft.style.is_gated or place in draft.style.monotone:
            draft.piecewise_linear += [(place, *piece) for piece in _linear_pieces(edges)]
        elif len(edges) > 1:
            draft.knots[place] = edges * spread + centre
        special = special_values(
            standard, draft.strata[present], groups, min(4 * bins, _MOST_SPECIAL)
        )
        matched = (special / _MATCH_TOLERANCE).round() * _MATCH_TOLERANCE
        if place not in draft.style.monotone:
            draft.flags += [(place, value, 1 / _MATCH_TOLERANCE) for value in matched]


def _add_statistic(draft: _Draft, place: int, _column: AnyColumn, cells: np.ndarray) -> None:
    draft.numbers.append((place, 0.0, 1.0))
    draft.centres[place], draft.scales[place] = cells.mean(), 1 / (cells.std() or 1)
    standard = (cells - draft.centres[place]) * draft.scales[place]
    draft.piecewise_linear += [
        (place, *piece) for piece in _linear_pieces(_bin_edges(standard, _STATISTIC_BINS))
    ]


def _add_date(draft: _Draft, place: int, column: AnyColumn, cells: np.ndarray) -> None:
    _add_number(draft, place, column, cells)
    days = cells[np.isfinite(cells)]
    if not len(days) or place in draft.style.monotone:
        return
    for period, harmonic in product(_PERIODS_IN_DAYS, range(1, draft.style.harmonics + 1)):
        if np.ptp(days) > period and np.ptp(days % period) > 0:
            slope = 2 * np.pi * harmonic / (period * draft.scales[place])
            draft.waves += [(place, 0.0, slope), (place, np.pi / 2 / slope, slope)]


def _add_category(draft: _Draft, place: int, column: AnyColumn, _cells: np.ndarray) -> None:
    """A category gets weights of its own only if they cannot learn one source's label."""
    assert isinstance(column, Category)
    cells = draft.whole.column(place)
    known = cells[cells >= 0].astype(np.int64)
    is_kept = np.bincount(known) > 1
    rare = slice(column.first_rare_code, None)
    # A rare category's own weights are barely trained, so target encoding serves it better.
    if column.embeddings and draft.style.has_embeddings and column.first_rare_code is not None:
        is_kept[rare] = False
    elif len(is_kept[rare]):
        is_kept[rare] = count_sources(known, draft.whole.groups[cells >= 0])[rare] > 1
    codes = np.flatnonzero(is_kept)
    if draft.style.has_embeddings and len(codes) > FEW_CATEGORIES:
        draft.sparse_features.append(
            CategoryFeatures(place, float(draft.relevance[place]), codes.astype(np.int32))
        )
    else:
        draft.flags += [(place, float(code), 2.0) for code in codes[codes < _MOST_FLAGS]]


def _add_text(draft: _Draft, place: int, column: AnyColumn, _cells: np.ndarray) -> None:
    assert isinstance(column, Text)
    if draft.style.reads_text and column.embeddings:
        draft.sparse_features.append(
            TermFeatures(place, _TERM_GAIN, column.embeddings, column.name)
        )


def _by_octile(cells: np.ndarray) -> np.ndarray:
    edges = np.sort(cells)[np.linspace(0, len(cells) - 1, 9)[1:-1].astype(int)]
    return np.searchsorted(edges, cells) + np.searchsorted(edges, cells, "right")


class _Encoder(NamedTuple):
    add: Callable[[_Draft, int, AnyColumn, np.ndarray], None]
    # Bins the cells, to measure the column's relevance. It is None where bins would not reveal
    # that, and such a column counts as much as the most relevant one.
    group: Callable[[np.ndarray], np.ndarray] | None


_ENCODERS: dict[type[AnyColumn], _Encoder] = {
    Number: _Encoder(_add_number, _by_octile),
    Boolean: _Encoder(_add_number, _by_octile),
    Exposure: _Encoder(lambda *_: None, _by_octile),  # The target uses it, and not the network.
    Statistic: _Encoder(_add_statistic, _by_octile),
    Date: _Encoder(_add_date, None),
    Category: _Encoder(_add_category, lambda codes: np.minimum(codes, 20)),
    Text: _Encoder(_add_text, None),
}


def _centre_and_spread(values: np.ndarray, style: Style) -> tuple[float, float]:
    if not style.is_robust:
        return values.mean(), values.std()
    lower, median, upper = np.quantile(values, (0.25, 0.5, 0.75))
    # A column that is mostly one value has no quartile range; its other values set the scale.
    return median, upper - lower or np.median(np.abs(values - median)[values != median])


def _bin_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """The edges of quantile bins. A very common value takes up no more than one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2 or not bins:
        return distinct[:0]
    for _ in range(4):
        counts = np.minimum(counts, max(1, counts.sum() // bins))
    ranks = np.searchsorted(np.cumsum(counts), np.linspace(1, counts.sum(), bins + 1))
    return np.unique(distinct[ranks])


def _linear_pieces(edges: np.ndarray) -> Iterator[tuple[float, float]]:
    """For each bin, the origin and slope of a line that rises from -1 to 1 across it."""
    return zip((edges[:-1] + edges[1:]) / 2, 2 / np.maximum(np.diff(edges), 1e-6))


def _relevance(columns: Sequence[AnyColumn], sample: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Each column's feature relevance. It has a floor, as a column may matter in interactions."""
    groupers = [_ENCODERS[type(column)].group for column in columns]
    found = np.array(
        [
            chi_squared_relevance((group or _by_octile)(cells), strata)
            for group, cells in zip(groupers, sample.T)
        ]
    )
    found[[group is None for group in groupers]] = found.max()
    # Adding the size of the noise makes all columns count alike if none stands out from chance.
    found += 0.6 * ((strata.max() + 1) / len(strata)) ** 0.5
    return np.maximum(found / found.max(), _LEAST_RELEVANCE)
