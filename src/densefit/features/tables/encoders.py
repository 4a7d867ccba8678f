"""Choosing the features of each kind of column from training rows, and building the `Expansion`.

A median or a bin edge is one row's value, which a model file must not reveal. So each is rounded,
by too little to matter to the network.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from densefit.features.rows import Rows
from densefit.features.standard import Standardised
from densefit.features.tables.bins import BinFeatures
from densefit.features.tables.categories import FEW_CATEGORIES, Category
from densefit.features.tables.columns import Date, Exposure, Number, Text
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
# The scale of piecewise-linear features. It is small, so that the network relies mainly on the
# number itself, and uses the pieces for corrections.
_PIECE_GAIN = 0.12
_PIECE_GAIN_WITH_EMBEDDINGS = 0.18
_LEAST_RELEVANCE = 0.2
_CATEGORIES_COMPARED = 20  # In measuring relevance, the rarer ones count as one.
_MOST_FLAGS = 1000  # The most categories of a column that are one-hot encoded.
_LEAST_MISSING_ROWS = 5  # With fewer, a column's missing-value indicator is scaled down.
_TERM_GAIN = 0.15
_STATISTIC_BINS = 4
_MOST_SPECIAL = 80  # The most values of a column that get flags.


class Statistic(Number, frozen=True):
    """A column that target encoding has added."""


class Style(NamedTuple):
    """Which kinds of feature a network wants."""

    bins: int  # Of the piecewise-linear encoding, or 0 for none.
    is_robust: bool  # Whether to scale by quartiles and by feature relevance, and clip outliers.
    has_embeddings: bool  # Whether columns with many categories become sparse features.
    reads_text: bool
    is_gated: bool = False  # Gates take the place of feature relevance, and read bins as lookups.
    harmonics: int = 1  # The waves for each cycle of a date. Three can fit any weekly pattern.
    monotone: tuple[int, ...] = ()  # These columns get only features that rise with them.


def fit_expansion(
    columns: Sequence[AnyColumn], train: Rows, sample: Rows, strata: np.ndarray, style: Style
) -> Expansion:
    """Numbers are fitted to `sample`, and categories to all of `train`, so that none is missed.

    `strata` has the class of each sampled row, or the bin that its numeric label falls in.
    """
    builder = _ExpansionBuilder(columns, train, sample, strata, style)
    for place, column in enumerate(columns):
        if isinstance(column, Exposure):
            continue  # The task uses it, and not the network.
        if isinstance(column, Statistic):
            builder.add_statistic(place)
        elif isinstance(column, Date):
            builder.add_number(place)
            builder.add_cycles(place)
        elif isinstance(column, Category):
            builder.add_category(place, column)
        elif isinstance(column, Text):
            builder.add_text(place, column)
        else:
            builder.add_number(place)
    return builder.finish()


class _ExpansionBuilder:
    """Collects the features of one column after another."""

    def __init__(
        self,
        columns: Sequence[AnyColumn],
        train: Rows,
        sample: Rows,
        strata: np.ndarray,
        style: Style,
    ) -> None:
        self.style = style
        self.train = train
        # These three have an entry for each sampled row.
        self.cells = sample.inputs().astype(np.float64)
        self.groups = sample.groups
        self.strata = commonest_classes(strata)

        self.relevance = np.ones(len(columns))
        if style.is_robust and not style.is_gated:
            self.relevance = _relevance(columns, self.cells, self.strata)
        self.centres = np.zeros(len(columns))
        self.scales = np.ones(len(columns))
        self.numbers: list[Line] = []
        self.piecewise_linear: list[Line] = []
        self.flags: list[Line] = []
        self.waves: list[Line] = []
        self.sparse_features: list[SparseFeatures] = []
        self.knots: dict[int, np.ndarray] = {}  # By column.

    def add_number(self, place: int) -> None:
        """The standardised number and, if the style has bins, its pieces and special values."""
        self.numbers.append((place, 0.0, 1.0))
        is_present = np.isfinite(self.cells[:, place])
        values = self.cells[is_present, place]
        if not len(values):
            return
        if values.min() == values.max():
            # The scale keeps what is left of a large constant after rounding near to zero.
            constant = round_significant(values[0], 2)
            self.centres[place] = constant
            self.scales[place] = 1 / max(abs(constant), 1)
            return

        centre, spread = _centre_and_spread(values, self.style)
        edges = _bin_edges(values, self.style.bins)
        if not are_common_numbers(values, self.groups[is_present]):
            centre = round_against(centre, spread, 3)
            spread = round_significant(spread, 3)
            edges = round_edges(edges)
        self.centres[place] = centre
        self.scales[place] = 1 / spread
        if not self.style.bins:
            return

        is_monotone = place in self.style.monotone
        edges = np.unique(self._standardised(place, edges))
        if is_monotone or not self.style.is_gated:
            self.piecewise_linear += _linear_pieces(place, edges)
        elif len(edges) > 1:
            self.knots[place] = edges * spread + centre
        if not is_monotone:
            self._add_special_values(place, values, is_present)

    def _add_special_values(self, place: int, values: np.ndarray, is_present: np.ndarray) -> None:
        special = special_values(
            self._standardised(place, values),
            self.strata[is_present],
            self.groups[is_present],
            most=min(4 * self.style.bins, _MOST_SPECIAL),
        )
        rounded = (special / _MATCH_TOLERANCE).round() * _MATCH_TOLERANCE
        self.flags += [(place, value, 1 / _MATCH_TOLERANCE) for value in rounded]

    def _standardised(self, place: int, values: np.ndarray) -> np.ndarray:
        standard = (values - self.centres[place]) * self.scales[place]
        return standard.clip(-FAR, FAR)

    def add_statistic(self, place: int) -> None:
        cells = self.cells[:, place]
        self.numbers.append((place, 0.0, 1.0))
        self.centres[place] = cells.mean()
        spread = cells.std()
        if spread > 0:
            self.scales[place] = 1 / spread
        standard = (cells - self.centres[place]) * self.scales[place]
        self.piecewise_linear += _linear_pieces(place, _bin_edges(standard, _STATISTIC_BINS))

    def add_cycles(self, place: int) -> None:
        """A sine and a cosine of the time of day, week and year, where those vary."""
        cells = self.cells[:, place]
        days = cells[np.isfinite(cells)]
        if not len(days) or place in self.style.monotone:
            return
        for period, harmonic in product(_PERIODS_IN_DAYS, range(1, self.style.harmonics + 1)):
            if np.ptp(days) > period and np.ptp(days % period) > 0:
                slope = 2 * np.pi * harmonic / (period * self.scales[place])
                quarter_turn = np.pi / 2 / slope
                self.waves += [(place, 0.0, slope), (place, quarter_turn, slope)]

    def add_category(self, place: int, column: Category) -> None:
        """A category gets weights of its own only if they cannot learn one source's label."""
        cells = self.train.column(place)
        is_known = cells >= 0
        known = cells[is_known].astype(np.int64)
        is_kept = np.bincount(known) > 1
        rare = slice(column.first_rare_code, None)
        # A rare category's own weights are barely trained, so target encoding serves it better.
        if column.embeddings and self.style.has_embeddings and column.first_rare_code is not None:
            is_kept[rare] = False
        elif len(is_kept[rare]):
            sources = count_sources(known, self.train.groups[is_known])
            is_kept[rare] = sources[rare] > 1
        codes = np.flatnonzero(is_kept)
        if self.style.has_embeddings and len(codes) > FEW_CATEGORIES:
            gain = float(self.relevance[place])
            self.sparse_features.append(CategoryFeatures(place, gain, codes.astype(np.int32)))
        else:
            self.flags += [(place, float(code), 2.0) for code in codes[codes < _MOST_FLAGS]]

    def add_text(self, place: int, column: Text) -> None:
        if self.style.reads_text and column.embeddings:
            terms = TermFeatures(place, _TERM_GAIN, column.embeddings, column.name)
            self.sparse_features.append(terms)

    def finish(self) -> Expansion:
        if not self.numbers and not self.flags:
            self.numbers.append((0, 0.0, 0.0))  # A layer needs one dense input.
        numbers = Lines.collect(self.numbers)
        piecewise_linear = Lines.collect(self.piecewise_linear)
        flags = Lines.collect(self.flags)
        waves = Lines.collect(self.waves)
        missing_rows = np.isnan(self.cells).sum(axis=0)
        gaps = np.flatnonzero(missing_rows)

        piece_gain = _PIECE_GAIN_WITH_EMBEDDINGS if self.style.has_embeddings else _PIECE_GAIN
        # An indicator that marks only a row or two would let the network memorise their labels.
        gap_gains = np.minimum(missing_rows[gaps] / _LEAST_MISSING_ROWS, 1)
        gains = [
            self.relevance[numbers.columns],
            self.relevance[piecewise_linear.columns] * piece_gain,
            self.relevance[flags.columns],
            self.relevance[waves.columns],
            self.relevance[gaps] * gap_gains,
        ]
        bins = None
        if self.knots:
            bins = BinFeatures.of(list(self.knots), list(self.knots.values()))
        return Expansion(
            standardised=Standardised(self.centres, self.scales),
            clips=self.style.is_robust,
            numbers=numbers,
            piecewise_linear=piecewise_linear,
            flags=flags,
            waves=waves,
            gaps=gaps,
            gains=np.concatenate(gains, dtype=np.float32)[:, None],
            sparse_features=tuple(self.sparse_features),
            bins=bins,
        )


def _centre_and_spread(values: np.ndarray, style: Style) -> tuple[float, float]:
    if not style.is_robust:
        return values.mean(), values.std()
    lower, median, upper = np.quantile(values, (0.25, 0.5, 0.75))
    if upper > lower:
        return median, upper - lower
    # A column that is mostly one value has no quartile range; its other values set the scale.
    others = values[values != median]
    return median, np.median(np.abs(others - median))


def _bin_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """The edges of quantile bins. A very common value takes up no more than one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2 or not bins:
        return distinct[:0]
    for _ in range(4):
        counts = np.minimum(counts, max(1, counts.sum() // bins))
    ranks = np.searchsorted(np.cumsum(counts), np.linspace(1, counts.sum(), bins + 1))
    return np.unique(distinct[ranks])


def _linear_pieces(place: int, edges: np.ndarray) -> list[Line]:
    """For each bin of a column, a line that rises from -1 to 1 across it."""
    middles = (edges[:-1] + edges[1:]) / 2
    slopes = 2 / np.maximum(np.diff(edges), 1e-6)
    return [(place, middle, slope) for middle, slope in zip(middles, slopes)]


def _by_octile(cells: np.ndarray) -> np.ndarray:
    """A bin for each cell. A value that lies on an edge gets a bin of its own."""
    ranks = np.linspace(0, len(cells) - 1, 9).astype(int)
    edges = np.sort(cells)[ranks[1:-1]]
    return np.searchsorted(edges, cells) + np.searchsorted(edges, cells, "right")


def _relevance(columns: Sequence[AnyColumn], sample: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Each column's feature relevance. It has a floor, as a column may matter in interactions."""
    found = np.empty(len(columns))
    for place, column in enumerate(columns):
        if isinstance(column, Category):
            bins = np.minimum(sample[:, place], _CATEGORIES_COMPARED)
        else:
            bins = _by_octile(sample[:, place])
        found[place] = chi_squared_relevance(bins, strata)
    # Bins do not reveal the relevance of these, so they count as much as the most relevant column.
    is_unmeasured = [isinstance(column, Date | Text) for column in columns]
    found[is_unmeasured] = found.max()
    # Adding the size of the noise makes all columns count alike if none stands out from chance.
    found += 0.6 * ((strata.max() + 1) / len(strata)) ** 0.5
    return np.maximum(found / found.max(), _LEAST_RELEVANCE)
