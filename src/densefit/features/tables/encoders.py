"""Choosing the features of each kind of column, and building the `Expansion`."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from densefit.features.rows import Rows
from densefit.features.standard import Standardised
from densefit.features.tables.bins import BinFeatures
from densefit.features.tables.categories import FEW_CATEGORIES, Category
from densefit.features.tables.columns import Date, Exposure, Number, Text
from densefit.features.tables.distributions import Distribution
from densefit.features.tables.expansion import FAR, Expansion, Lines
from densefit.features.tables.inference import AnyColumn
from densefit.features.tables.privacy import count_sources
from densefit.features.tables.sparse import CategoryFeatures, SparseFeatures, TermFeatures
from densefit.support.rounding import round_significant

Line = tuple[int, float, float]  # A column, an origin and a slope.

_MATCH_TOLERANCE = 1e-4
_PERIODS_IN_DAYS = (1.0, 7.0, 365.2425)
# The scale of piecewise-linear features. It is small, so that the network relies mainly on the
# number itself, and uses the pieces for corrections.
_PIECE_GAIN = 0.12
_PIECE_GAIN_WITH_EMBEDDINGS = 0.18
_LEAST_RELEVANCE = 0.2
# In a wider table, only the most relevant columns get bins. The others are read as plain numbers.
MOST_BINNED_COLUMNS = 100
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
    generated: int = 0  # How many generated columns it reads.
    min_frequency: int = 2  # The rows that a category needs for an embedding.
    monotone: tuple[int, ...] = ()  # These columns get only features that rise with them.


def fit_expansion(
    columns: Sequence[AnyColumn], distributions: Sequence[Distribution], train: Rows, style: Style
) -> Expansion:
    """Numbers are fitted to a sample, and categories to all of `train`, so that none is missed."""
    builder = _ExpansionBuilder(columns, distributions, train, style)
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
        distributions: Sequence[Distribution],
        train: Rows,
        style: Style,
    ) -> None:
        self.style = style
        self.train = train
        self.distributions = distributions
        self.relevance = np.ones(len(columns))
        if style.is_robust and not style.is_gated:
            self.relevance = _relevance(columns, distributions)
        self.binned = _binned_columns(columns, distributions) if style.bins else set()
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
        distribution = self.distributions[place]
        if distribution.distinct_count == 0:
            return
        if distribution.distinct_count == 1:
            # The scale keeps what is left of a large constant after rounding near to zero.
            constant = round_significant(distribution.median, 2)
            self.centres[place] = constant
            self.scales[place] = 1 / max(abs(constant), 1)
            return

        if self.style.is_robust:
            centre, spread = distribution.median_and_spread
        else:
            centre, spread = distribution.mean_and_deviation
        self.centres[place] = centre
        self.scales[place] = 1 / spread
        if place not in self.binned:
            return

        is_monotone = place in self.style.monotone
        edges = np.unique(self._standardised(place, distribution.bin_edges(self.style.bins)))
        if is_monotone or not self.style.is_gated:
            self.piecewise_linear += _linear_pieces(place, edges)
        elif len(edges) > 1:
            self.knots[place] = edges * spread + centre
        if not is_monotone:
            self._add_special_values(place)

    def _add_special_values(self, place: int) -> None:
        distribution = self.distributions[place]
        most = min(4 * self.style.bins, _MOST_SPECIAL)
        # With few distinct values, the piecewise-linear encoding already tells all of them apart.
        if distribution.distinct_count <= most // 2:
            return
        special = self._standardised(place, distribution.special_values[:most])
        rounded = (special / _MATCH_TOLERANCE).round() * _MATCH_TOLERANCE
        self.flags += [(place, value, 1 / _MATCH_TOLERANCE) for value in rounded]

    def _standardised(self, place: int, values: np.ndarray) -> np.ndarray:
        standard = (values - self.centres[place]) * self.scales[place]
        return standard.clip(-FAR, FAR)

    def add_statistic(self, place: int) -> None:
        distribution = self.distributions[place]
        self.numbers.append((place, 0.0, 1.0))
        self.centres[place] = distribution.mean
        if distribution.distinct_count > 1:
            self.scales[place] = 1 / distribution.deviation
        edges = self._standardised(place, distribution.bin_edges(_STATISTIC_BINS))
        self.piecewise_linear += _linear_pieces(place, edges)

    def add_cycles(self, place: int) -> None:
        """A sine and a cosine of the time of day, week and year, where those vary."""
        days, _ = self.distributions[place].distinct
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
        is_embedded = bool(column.embeddings) and self.style.has_embeddings
        is_kept = np.bincount(known) >= (self.style.min_frequency if is_embedded else 2)
        rare = slice(column.first_rare_code, None)
        # A rare category's own weights are barely trained, so target encoding serves it better.
        if is_embedded and column.first_rare_code is not None:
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
        missing_rows = np.array([column.missing_rows for column in self.distributions])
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


def _binned_columns(
    columns: Sequence[AnyColumn], distributions: Sequence[Distribution]
) -> set[int]:
    places = [place for place, column in enumerate(columns) if column.kind in ("number", "date")]
    places.sort(key=lambda place: distributions[place].relevance, reverse=True)
    return set(places[:MOST_BINNED_COLUMNS])


def _linear_pieces(place: int, edges: np.ndarray) -> list[Line]:
    """For each bin of a column, a line that rises from -1 to 1 across it."""
    middles = (edges[:-1] + edges[1:]) / 2
    slopes = 2 / np.maximum(np.diff(edges), 1e-6)
    return [(place, middle, slope) for middle, slope in zip(middles, slopes)]


def _relevance(columns: Sequence[AnyColumn], distributions: Sequence[Distribution]) -> np.ndarray:
    """Each column's feature relevance. It has a floor, as a column may matter in interactions.

    Useless columns hurt a network more than they hurt trees, so they are scaled down by this.
    """
    found = np.array([distribution.relevance for distribution in distributions])
    # Bins do not reveal the relevance of these, so they count as much as the most relevant column.
    is_unmeasured = [isinstance(column, Date | Text) for column in columns]
    found[is_unmeasured] = found.max()
    # Adding the size of the noise makes all columns count alike if none stands out from chance.
    strata = distributions[0].strata
    found += 0.6 * ((strata.max() + 1) / len(strata)) ** 0.5
    return np.maximum(found / found.max(), _LEAST_RELEVANCE)
