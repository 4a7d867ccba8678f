"""The range of the training inputs, and what happens to new rows that lie outside it.

Such rows are flagged in the column `outside_training`, are counted in a notice, and get wider
prediction intervals. A later time is the exception, since forecasts are what a model of a series is
for. It is never flagged, and widens an interval only beyond the horizon that validation reached.

`training/profile/` fits these records.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from densefit.features.encoded import Encoded
from densefit.features.schema_choice import AnySchema
from densefit.support.arrays import scans
from densefit.support.errors import counted, listing
from densefit.support.graph import Value
from densefit.support.notices import continued

if TYPE_CHECKING:
    from scipy.sparse import csr_array

COLUMN_NAME = "outside_training"
FALSE_ALARM_RATE = 0.01  # The share of rows like the training rows that may be flagged.
_LARGEST_DISTANCE = 1e100  # Even its square is finite, so a slope of zero times it is zero.


class OutsideCells(NamedTuple):
    """The cells that lie outside the training range, in the order of their rows."""

    row_count: int
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def among(self, is_kept: np.ndarray) -> "OutsideCells":
        return OutsideCells(
            self.row_count, self.rows[is_kept], self.columns[is_kept], self.values[is_kept]
        )

    def names_by_row(self, column_names: Sequence[str]) -> np.ndarray:
        """For each row, the names of its columns that are outside, or an empty string."""
        names = np.full(self.row_count, "", object)
        if not len(self.rows):
            return names
        rows, starts = np.unique(self.rows, return_index=True)
        for row, columns in zip(rows, np.split(self.columns, starts[1:])):
            names[row] = ";".join(column_names[column] for column in columns)
        return names


class Extrapolation(msgspec.Struct, frozen=True):
    """How much each end of a 90% prediction interval moves out for a cell that is outside.

    A cell at some distance beyond its column's edge adds two terms. The first allows for the true
    value carrying on its trend, and is `slope * distance + curvature * distance ** 2`. The second
    allows for the network's own answer wandering. It grows from 0 to `drift`, which it reaches when
    the distance equals the span between the column's edges. A row gets the sum over its cells.
    """

    edges: np.ndarray  # The low and high value of each column from which distance is measured.
    slopes: np.ndarray  # A row for each input column, and a column for each target.
    curvatures: np.ndarray
    drifts: np.ndarray

    def widening(self, outside: OutsideCells) -> np.ndarray:
        """The widening for each row and target, in the target's own unit."""
        columns = outside.columns
        low, high = self.edges[:, columns]
        distances = np.maximum(low - outside.values, outside.values - high)
        distances = distances.clip(0, _LARGEST_DISTANCE)[:, None]
        widenings = (self.slopes[columns] + self.curvatures[columns] * distances) * distances
        widenings += self.drifts[columns] * np.minimum(distances / self._spans[columns, None], 1)
        totals = np.zeros((outside.row_count, self.slopes.shape[1]))
        np.add.at(totals, outside.rows, widenings)
        return totals

    def onnx_widening(self, rows: Value, is_outside: Value) -> Value:
        """As `widening`, in an ONNX graph."""
        low, high = self.edges
        distances = (rows - low).op("Neg").op("Max", rows - high)
        distances = distances.op("Max", np.array(0.0)).op("Min", np.array(_LARGEST_DISTANCE))
        distances = is_outside.op("Where", distances, np.array(0.0))
        drifting = (distances / self._spans).op("Min", np.array(1.0)) @ self.drifts
        return distances @ self.slopes + (distances * distances) @ self.curvatures + drifting

    @property
    def _spans(self) -> np.ndarray:
        """A column of categories has no span, so an unknown category gets the full drift."""
        return np.maximum(self.edges[1] - self.edges[0], 1 / _LARGEST_DISTANCE)


class TrainingRange(msgspec.Struct, frozen=True):
    """The lowest and highest encoded value that each column may have without being flagged.

    A column that is not checked has infinite ends. A missing cell is never outside.
    """

    lows: np.ndarray
    highs: np.ndarray
    extrapolation: Extrapolation | None = None  # Only for a model with prediction intervals.
    # By the place of each column that runs with time, how far ahead forecasts were validated.
    horizons: dict[int, float] = {}

    def flagged(self, rows: Encoded) -> OutsideCells:
        """The cells that the user is told about: all that are outside, except for later times."""
        outside = self.outside(rows)
        if not self.horizons:
            return outside
        is_time = np.isin(outside.columns, list(self.horizons))
        is_later = outside.values > self.highs[outside.columns]
        return outside.among(~(is_time & is_later))

    def outside(self, rows: Encoded) -> OutsideCells:
        """Find the cells of these rows that lie outside the range."""
        if rows.sparse is not None:
            return self._outside_sparse(rows.sparse)
        cells = rows.cells()
        is_outside = np.empty(rows.shape, bool)
        for piece in scans(cells):
            is_outside[piece] = (cells[piece] < self.lows) | (cells[piece] > self.highs)
        places, columns = np.nonzero(is_outside)
        return OutsideCells(len(cells), places, columns, cells[places, columns].astype(np.float64))

    def widening(self, rows: Encoded) -> np.ndarray:
        """How far each end of a 90% interval moves out, for each row and target."""
        return self._beyond_horizons().widening(self.outside(rows))

    def onnx_widening(self, rows: Value) -> Value:
        is_outside = rows.op("Less", self.lows).op("Or", rows.op("Greater", self.highs))
        return self._beyond_horizons().onnx_widening(rows, is_outside)

    def _beyond_horizons(self) -> Extrapolation:
        """The extrapolation, with the distance of a later time measured from its horizon."""
        assert self.extrapolation
        edges = self.extrapolation.edges.copy()
        for place, horizon in self.horizons.items():
            edges[1, place] = self.highs[place] + horizon
        return msgspec.structs.replace(self.extrapolation, edges=edges)

    def _outside_sparse(self, cells: "csr_array") -> OutsideCells:
        """Only stored entries are read, except in the columns where zero itself is outside."""
        excludes_zero = (self.lows > 0) | (self.highs < 0)
        entries = cells.tocoo()
        is_below = entries.data < self.lows[entries.col]
        is_above = entries.data > self.highs[entries.col]
        is_outside = (is_below | is_above) & ~excludes_zero[entries.col]

        dense_columns = np.flatnonzero(excludes_zero)
        dense_range = TrainingRange(self.lows[dense_columns], self.highs[dense_columns])
        dense = dense_range.outside(Encoded(cells[:, dense_columns].toarray()))

        rows = np.append(entries.row[is_outside], dense.rows)
        columns = np.append(entries.col[is_outside], dense_columns[dense.columns])
        values = np.append(entries.data[is_outside], dense.values)
        order = np.lexsort((columns, rows))
        return OutsideCells(cells.shape[0], rows[order], columns[order], values[order])


class OutsideRows(NamedTuple):
    """How many new rows lie outside the training data, in all and by column, the most first."""

    rows: int
    columns: dict[str, int]


class OutsideCount:
    """Counts the flagged rows of one or more batches, so that one notice covers them all."""

    def __init__(self, schema: AnySchema, known: TrainingRange | None) -> None:
        self._schema = schema
        self._known = known
        self._rows = 0
        self._flagged = 0
        self._by_column: Counter[int] = Counter()

    def add(self, rows: Encoded) -> None:
        self._rows += len(rows)
        if self._known is None:
            return
        outside = self._known.flagged(rows)
        if len(outside.rows):
            self._flagged += len(np.unique(outside.rows))
            self._by_column.update(outside.columns.tolist())

    def result(self) -> OutsideRows:
        names = self._schema.column_names
        columns = {names[place]: count for place, count in self._by_column.most_common()}
        return OutsideRows(self._flagged, columns)

    @property
    def _is_beyond_chance(self) -> bool:
        """Whether more rows are flagged than would be in data just like the training data."""
        expected = FALSE_ALARM_RATE * self._rows
        return self._flagged > expected + 3 * expected**0.5

    def added_to(self, notices: Sequence[str]) -> list[str]:
        """These notices from a reader, with a sentence on the flagged rows if there are many."""
        if not self._is_beyond_chance:
            return list(notices)
        # With one column of categories at fault, its own notice has given the same count.
        kinds = self._schema.kinds_by_column
        if [kinds[place] for place in self._by_column] == ["category"]:
            return list(notices)
        count = (
            f"Found {counted(self._flagged, 'row')} of {self._rows:,} outside the training data, "
            f"in {listing(list(self.result().columns))}; such "
            f"answers are less reliable, and the column {COLUMN_NAME} of predictions marks them"
        )
        return continued(notices, count)
