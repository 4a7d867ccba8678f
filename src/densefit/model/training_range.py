"""The range of the training inputs: which new cells lie outside it, and how far."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np

from densefit.features.matrices import MatrixSchema
from densefit.features.schemas import AnySchema
from densefit.features.tables.columns import Date, Number
from densefit.features.tables.words import Rows, numbers_of
from densefit.support.arrays import is_sparse, scans
from densefit.support.errors import counted, listing
from densefit.support.graph import Value

COLUMN_NAME = "outside_training"
FALSE_ALARM_RATE = 0.01  # The share of rows like the training rows that may be flagged.
_LARGEST_DISTANCE = 1e100  # Its square is finite, so a rate of zero still cancels it.


class OutsideCells(NamedTuple):
    """The cells that lie outside the training range, in the order of their rows."""

    row_count: int
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def names_by_row(self, column_names: Sequence[str]) -> np.ndarray:
        """For each row, the names of its columns that are outside, or an empty string."""
        names = np.full(self.row_count, "", object)
        rows, starts = np.unique(self.rows, return_index=True)
        for row, columns in zip(rows, np.split(self.columns, starts[1:])):
            names[row] = ";".join(column_names[column] for column in columns)
        return names


class Extrapolation(msgspec.Struct, frozen=True):
    """How much each end of a 90% prediction interval moves out for a cell that is outside.

    A cell adds `slope * distance + curvature * distance ** 2` for how far the truth may move, and
    up to `drift` for how far the network may. The drift counts in full from a distance of one span
    of its column. The amounts of a row's cells are summed.
    """

    edges: np.ndarray  # The low and high value of each column from which distance is measured.
    slopes: np.ndarray  # A row for each input column, and a column for each target.
    curvatures: np.ndarray
    drifts: np.ndarray

    def widening(self, outside: OutsideCells) -> np.ndarray:
        columns, (low, high) = outside.columns, self.edges[:, outside.columns]
        distances = np.maximum(low - outside.values, outside.values - high)
        distances = distances.clip(None, _LARGEST_DISTANCE)[:, None]
        amounts = (self.slopes[columns] + self.curvatures[columns] * distances) * distances
        amounts += self.drifts[columns] * np.minimum(distances / self._spans[columns, None], 1)
        totals = np.zeros((outside.row_count, self.slopes.shape[1]))
        np.add.at(totals, outside.rows, amounts)
        return totals

    def onnx_widening(self, rows: Value, is_outside: Value) -> Value:
        low, high = self.edges
        distances = (rows - low).op("Neg").op("Max", rows - high)
        distances = distances.op("Min", np.array(_LARGEST_DISTANCE))
        distances = is_outside.op("Where", distances, np.array(0.0))
        drifting = (distances / self._spans).op("Min", np.array(1.0)) @ self.drifts
        return distances @ self.slopes + (distances * distances) @ self.curvatures + drifting

    @property
    def _spans(self) -> np.ndarray:
        """A column of categories has no span, so an unknown one drifts in full."""
        return np.maximum(self.edges[1] - self.edges[0], 1 / _LARGEST_DISTANCE)


class TrainingRange(msgspec.Struct, frozen=True):
    """The lowest and highest encoded value that each column may have without being flagged.

    A column that is not checked has infinite ends. A missing cell is never outside.
    """

    lows: np.ndarray
    highs: np.ndarray
    extrapolation: Extrapolation | None = None  # Only for a model with prediction intervals.

    @classmethod
    def from_schema(cls, schema: AnySchema) -> Self | None:
        """The ranges that a file of format 1 or 2 has, since it stores no TrainingRange."""
        if isinstance(schema, MatrixSchema):
            return None if schema.ends is None else cls(*schema.ends)
        spans = [
            column.format.span if isinstance(column, Number | Date) else None
            for column in getattr(schema, "columns", ())
        ]
        ends = [(span.low, span.high) if span else (-np.inf, np.inf) for span in spans]
        return cls(*np.array(ends).T) if ends else None

    def outside(self, rows: Rows) -> OutsideCells:
        cells = numbers_of(rows)
        if is_sparse(cells):
            return self._outside_sparse(cells)
        is_outside = np.empty(cells.shape, bool)
        for piece in scans(cells):
            is_outside[piece] = (cells[piece] < self.lows) | (cells[piece] > self.highs)
        places, columns = np.nonzero(is_outside)
        return OutsideCells(len(cells), places, columns, cells[places, columns].astype(np.float64))

    def onnx_widening(self, rows: Value) -> Value:
        assert self.extrapolation
        is_outside = rows.op("Less", self.lows).op("Or", rows.op("Greater", self.highs))
        return self.extrapolation.onnx_widening(rows, is_outside)

    def _outside_sparse(self, cells: Rows) -> OutsideCells:
        """Only stored entries are read, except in the columns where zero itself is outside."""
        excludes_zero = (self.lows > 0) | (self.highs < 0)
        entries, dense_columns = cells.tocoo(), np.flatnonzero(excludes_zero)
        is_outside = ~excludes_zero[entries.col] & (
            (entries.data < self.lows[entries.col]) | (entries.data > self.highs[entries.col])
        )
        dense = TrainingRange(self.lows[dense_columns], self.highs[dense_columns]).outside(
            cells[:, dense_columns].toarray()
        )
        rows = np.append(entries.row[is_outside], dense.rows)
        columns = np.append(entries.col[is_outside], dense_columns[dense.columns])
        values = np.append(entries.data[is_outside], dense.values)
        order = np.lexsort((columns, rows))
        return OutsideCells(cells.shape[0], rows[order], columns[order], values[order])


class OutsideCount:
    """Counts the flagged rows of one or more batches, so that one notice covers them all."""

    def __init__(self, schema: AnySchema, known: TrainingRange | None) -> None:
        self._schema, self._known, self._rows, self._flagged = schema, known, 0, 0
        self._by_column: Counter[int] = Counter()

    def add(self, rows: Rows) -> None:
        self._rows += rows.shape[0]
        if self._known and len((outside := self._known.outside(rows)).rows):
            self._flagged += len(np.unique(outside.rows))
            self._by_column.update(outside.columns.tolist())

    @property
    def _is_beyond_chance(self) -> bool:
        """A few rows of a large file are flagged even if it is just like the training data."""
        expected = FALSE_ALARM_RATE * self._rows
        return self._flagged > expected + 3 * expected**0.5

    def added_to(self, notices: Sequence[str]) -> list[str]:
        """The readers' notices often describe the same cells, so the count joins the last one."""
        columns = getattr(self._schema, "columns", ())
        kinds = [columns[place].kind for place in self._by_column if columns]
        # With one column of categories at fault, its own notice has given the same count.
        if not self._is_beyond_chance or kinds == ["category"]:
            return list(notices)
        names = self._schema.column_names
        count = (
            f"Found {counted(self._flagged, 'row')} of {self._rows:,} outside the training data, "
            f"in {listing([names[place] for place, _ in self._by_column.most_common()])}; such "
            f"answers are less reliable, and the column {COLUMN_NAME} of predictions marks them"
        )
        return [*notices[:-1], ". ".join([*notices[-1:], count])]
