"""The kernel that runs a table's rows through one network, computing its features on the way.

It follows `features/tables/expansion.py`. A column's piecewise-linear features are not computed one
by one. Their weighted sum is itself piecewise linear, so it is interpolated between two rows of a
table, as the bins of a gated network are. That costs the same however many pieces there are.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from densefit.engines.fused.compiler import entry_point, kernel
from densefit.engines.fused.float32 import ONE, ZERO, f32
from densefit.engines.fused.prediction import ROWS, Buffers, Layers, finish, weighted_sums
from densefit.engines.fused.processor import LANES, VECTOR_BYTES
from densefit.engines.fused.products import transpose
from densefit.engines.fused.vectors import add_product, address_of, broadcast, load, store, zeros
from densefit.engines.fused.workspace import aligned_zeros, padded_rows
from densefit.features.standard import Standardised
from densefit.features.tables.expansion import FAR, SOFT_LIMIT, Expansion
from densefit.net.folding import Trained

# The kinds of dense features.
_NUMBER, _CLIPPED_NUMBER, _PIECE, _FLAG, _WAVE, _GAP = range(6)
_WIDTH = 4 * LANES  # The units that a lookup adds at a time.
_LINE = np.dtype([("kind", np.int64), ("column", np.int64), ("origin", f32), ("slope", f32)])
_LOOKUP = np.dtype(
    [
        ("column", np.int64),
        ("first", np.int64),
        ("count", np.int64),
        ("if_missing", np.float64),
        ("is_category", np.int64),
    ]
)


class FirstLayer(NamedTuple):
    """An `Expansion` with the weights of its sparse features, as plain arrays."""

    centres: np.ndarray
    scales: np.ndarray
    lines: np.ndarray  # For each dense feature.
    lookups: np.ndarray  # For each column that is looked up: its place in the next two arrays.
    knots: np.ndarray  # For each row of `table`, its bin edge. A category's rows have none.
    table: np.ndarray

    @classmethod
    def split(cls, features: Expansion, first: Trained) -> tuple[Self, Trained]:
        """Return this, and the block with the weights of only the dense features that it leaves."""
        weights = first.weights * features.gains.T
        lines = _lines(features)
        lookups = _Lookups(len(weights))
        lookups.add_pieces(features.standardised, lines, weights)
        lookups.add_sparse_features(features, first.table)
        # A gate that stayed shut leaves a feature with no weights.
        is_kept = (lines["kind"] != _PIECE) & weights.any(axis=0)
        if not is_kept.any():
            is_kept[0] = True  # A product needs one feature.
        centres = features.standardised.centres.astype(np.float64)
        scales = features.standardised.scales.astype(np.float64)
        layer = cls(centres, scales, lines[is_kept], *lookups.arrays())
        return layer, first._replace(weights=weights[:, is_kept])


def _lines(features: Expansion) -> np.ndarray:
    """A record for each dense feature, in their order."""
    kinds = (_CLIPPED_NUMBER if features.clips else _NUMBER, _PIECE, _FLAG, _WAVE)
    records = []
    for kind, lines in zip(kinds, features.lines, strict=True):
        for column, origin, slope in zip(lines.columns, lines.origins.flat, lines.slopes.flat):
            records.append((kind, column, origin, slope))
    records.extend((_GAP, column, 0, 0) for column in features.gaps)
    return np.array(records, _LINE)


class _Lookups:
    """Collects, for each column that is looked up, its rows of weighted sums."""

    def __init__(self, units: int) -> None:
        self.units = units
        self.lookups: list[tuple[int, int, int, float, bool]] = []
        self.row_count = 0
        self.knots = [np.zeros(0)]
        self.rows = [np.zeros((0, units))]

    def add_pieces(self, scaling: Standardised, lines: np.ndarray, weights: np.ndarray) -> None:
        """Tabulate the weighted sum of each column's piecewise-linear features at their knots."""
        pieces = np.flatnonzero(lines["kind"] == _PIECE)
        pieces = pieces[np.argsort(lines["column"][pieces], kind="stable")]
        columns, starts = np.unique(lines["column"][pieces], return_index=True)
        for column, own in zip(columns, np.split(pieces, starts[1:])):
            origins = lines["origin"][own].astype(np.float64)
            slopes = lines["slope"][own].astype(np.float64)
            knots = np.append(origins - 1 / slopes, origins[-1] + 1 / slopes[-1])
            features_at_knots = ((knots[:, None] - origins) * slopes).clip(-1, 1)
            sums = features_at_knots @ weights[:, own].T
            centre = scaling.centres[column]
            self._add_number(column, knots / scaling.scales[column] + centre, sums, centre)

    def add_sparse_features(self, features: Expansion, embeddings: np.ndarray) -> None:
        """The embeddings are those of the categories, and then those of the bins' knots."""
        start = 0
        for categories in features.sparse_features:
            own = embeddings[start : start + categories.count]
            self._add_category(categories.column, categories.codes, categories.gain * own)
            start += categories.count
        bins = features.bins
        if bins is None:
            return
        ends = np.cumsum(bins.counts)[:-1]
        pairs = zip(np.split(bins.knots, ends), np.split(embeddings[start:], ends))
        for n, (knots, own) in enumerate(pairs):
            edges = bins.lows[n] + (knots - 2 * n) * bins.spans[n]
            self._add_number(bins.columns[n], edges, own, np.nan)

    def _add_number(
        self, column: int, knots: np.ndarray, values: np.ndarray, if_missing: float
    ) -> None:
        """A missing cell counts as `if_missing`. If that is NaN, it adds nothing."""
        if values.any():
            self.lookups.append((column, self.row_count, len(knots), if_missing, False))
            self.knots.append(knots)
            self.rows.append(values)
            self.row_count += len(values)

    def _add_category(self, column: int, codes: np.ndarray, values: np.ndarray) -> None:
        """Every code up to the largest gets a row, and so does the one after it."""
        rows = np.zeros((codes[-1] + 2, self.units), f32)
        rows[codes] = values
        self.lookups.append((column, self.row_count, len(rows), np.nan, True))
        self.knots.append(np.zeros(len(rows)))
        self.rows.append(rows)
        self.row_count += len(rows)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.concatenate(self.rows, dtype=f32)
        width = math.ceil(self.units / _WIDTH) * _WIDTH
        table = aligned_zeros(len(rows) * width).reshape(len(rows), width)
        table[:, : self.units] = rows
        return np.array(self.lookups, _LOOKUP), np.concatenate(self.knots), table


class Places(NamedTuple):
    """One thread's memory for lookups. The first two have a row for each looked-up column."""

    below: np.ndarray  # For each example, the row of the table at or below its value.
    shares: np.ndarray  # The shares of that row, and then in further rows those of the next one.
    sums: np.ndarray  # A row for each example.

    @classmethod
    def of(cls, lookups: int, units: int) -> Self:
        below = np.zeros((lookups, ROWS), np.int64)
        return cls(below, padded_rows(2 * lookups, ROWS), padded_rows(ROWS, units + _WIDTH))


@entry_point
def add_row_outputs(
    by_column: np.ndarray,
    first: FirstLayer,
    layers: Layers,
    buffers: Buffers,
    places: Places,
    share: float,
    totals: np.ndarray,
) -> None:
    """Add a share of each row's outputs to `totals`. `by_column` has the rows, transposed."""
    units = layers.table[0].units
    for start in range(0, len(totals), ROWS):
        count = min(ROWS, len(totals) - start)
        for feature in range(len(first.lines)):
            line = first.lines[feature]
            cells = by_column[line.column][start : start + count]
            _dense_feature(first, line, cells, buffers.values[feature][:count])
        weighted_sums(layers, 0, buffers.values, buffers.spare[:, :count], buffers.packing)
        if len(first.lookups):
            for n in range(len(first.lookups)):
                cells = by_column[first.lookups[n].column][start : start + count]
                _locate(first, n, cells, places)
            _add_up(first, places, count)
            transpose(places.sums[:, :units], layers.indices[:count], buffers.values)
            for unit in range(units):
                sums = buffers.spare[unit]
                looked_up = buffers.values[unit]
                for i in range(count):
                    sums[i] += looked_up[i]
        finish(layers, buffers, share, totals[start : start + count])


@kernel
def _dense_feature(first: FirstLayer, line: np.record, cells: np.ndarray, out: np.ndarray) -> None:
    centre = first.centres[line.column]
    scale = first.scales[line.column]
    kind = line.kind
    origin = line.origin
    slope = line.slope
    for i in range(len(out)):
        value = f32((cells[i] - centre) * scale)
        is_missing = value != value
        if is_missing:
            value = ZERO
        elif value > FAR:
            value = f32(FAR)
        elif value < -FAR:
            value = f32(-FAR)
        out[i] = f32(is_missing) if kind == _GAP else (value - origin) * slope
    if kind == _CLIPPED_NUMBER:
        for i in range(len(out)):
            out[i] /= np.sqrt(ONE + out[i] * out[i] * f32(SOFT_LIMIT**-2))
    elif kind == _FLAG:
        for i in range(len(out)):
            out[i] = ONE if abs(out[i]) < ONE else ZERO
    elif kind == _WAVE:
        for i in range(len(out)):
            out[i] = np.sin(out[i])


@kernel
def _locate(first: FirstLayer, n: int, cells: np.ndarray, places: Places) -> None:
    """Find the two rows of the table that each cell lies between, and its share of each."""
    lookup = first.lookups[n]
    last = lookup.count - 2
    below = places.below[n]
    lower = places.shares[2 * n]
    upper = places.shares[2 * n + 1]
    if lookup.is_category:
        for i in range(len(cells)):
            is_known = 0 <= cells[i] <= last
            below[i] = lookup.first + (int(cells[i]) if is_known else 0)
            lower[i] = f32(is_known)
            upper[i] = ZERO
        return
    knots = first.knots[lookup.first :]
    if_missing = lookup.if_missing
    for i in range(len(cells)):
        below[i] = 0
    # Counting takes more comparisons than a search would, but they can be vectorised.
    for knot in knots[1 : last + 1]:
        is_missing_above = if_missing > knot
        for i in range(len(cells)):
            below[i] += (cells[i] > knot) | (is_missing_above & (cells[i] != cells[i]))
    for i in range(len(cells)):
        value = cells[i] if cells[i] == cells[i] else if_missing
        is_present = f32(value == value)
        place = np.uint64(below[i])
        low = knots[place]
        high = knots[place + np.uint64(1)]
        fraction = f32(value - low) / f32(high - low)
        fraction = fraction if fraction > ZERO else ZERO  # This also turns NaN into zero.
        upper[i] = fraction if fraction < ONE else ONE
        lower[i] = is_present - upper[i]
        below[i] += lookup.first


@kernel
def _add_up(first: FirstLayer, places: Places, count: int) -> None:
    """Sum each example's shares of the table's rows, four registers of units at a time."""
    table = first.table
    stride = table.strides[0]
    for offset in range(0, stride, 4 * _WIDTH):
        for i in range(count):
            a = b = c = d = zeros()
            for n in range(len(first.lookups)):
                row = address_of(table, places.below[np.uint64(n), np.uint64(i)]) + offset
                for side in range(2):
                    share = broadcast(address_of(places.shares, 2 * n + side) + 4 * i)
                    a = add_product(a, share, load(row + side * stride))
                    b = add_product(b, share, load(row + side * stride + VECTOR_BYTES))
                    c = add_product(c, share, load(row + side * stride + 2 * VECTOR_BYTES))
                    d = add_product(d, share, load(row + side * stride + 3 * VECTOR_BYTES))
            place = address_of(places.sums, i) + offset
            store(place, a)
            store(place + VECTOR_BYTES, b)
            store(place + 2 * VECTOR_BYTES, c)
            store(place + 3 * VECTOR_BYTES, d)
