"""The schema of inputs that are a plain matrix of numbers, dense or sparse."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from densefit.data.arrays import as_array
from densefit.data.images.pictures import Pictures
from densefit.data.numbers import NumberFormat, Span
from densefit.data.options import Names, Template
from densefit.data.raw_dataset import Inputs, RawDataset
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.features.tables.columns import Number
from densefit.features.tables.reader import TableReader
from densefit.support import limits
from densefit.support.arrays import DenseOrSparse, is_sparse
from densefit.support.errors import DensefitError, counted
from densefit.support.graph import Graph, Value
from densefit.support.notices import Notes
from densefit.support.rounding import round_range_outwards

_CELLS_SIDE_BY_SIDE = 2048


class MatrixSchema(Schema, frozen=True, dict=True, tag="matrix"):
    kind = "matrix"
    width: int  # Of the matrices that the user gives.
    # For each encoded column, round numbers that enclose its values in training.
    ends: np.ndarray | None = None
    first_index: int = 1  # Whether a LIBSVM file counts its columns from 0 or from 1.
    # The sorted indices of the columns that encoded rows keep, or None if they keep all.
    kept_columns: np.ndarray | None = None

    @classmethod
    def fit(cls, raw: RawDataset) -> Self:
        """A wide sparse matrix keeps only the columns in which training has a value."""
        rows = raw.train.inputs
        width = rows.shape[1]
        kept = None
        # A matrix that is narrow enough to explain keeps all its columns, so that its Shapley
        # values line up with them.
        if is_sparse(rows) and width > limits.EXPLAINED_COLUMNS.most and not raw.is_first_batch:
            filled = np.unique(rows.indices[rows.data != 0]).astype(np.int64)
            kept = filled if len(filled) else np.zeros(1, np.int64)
            rows = _select_columns(rows, kept)
        ends = None
        if rows.shape[1] <= limits.COLUMNS.most:
            # A minimum or a maximum is one row's value, which a model must not store.
            ends = round_range_outwards(_extremes(rows))
        return cls(width, ends, raw.first_index, kept, targets=raw.targets)

    @property
    def template(self) -> Template:
        return Template(width=self.width, first_index=self.first_index)

    @property
    def column_names(self) -> list[str]:
        return [f"column {place + 1}" for place in self.input_places.tolist()]

    @property
    def input_count(self) -> int:
        return self.width

    @property
    def input_places(self) -> np.ndarray:
        return np.arange(self.width) if self.kept_columns is None else self.kept_columns

    @cached_property
    def near_ends(self) -> np.ndarray:
        """As `ends`, but further out by each column's range. A value beyond them is far."""
        assert self.ends is not None
        lows, highs = self.ends
        # A column that was nearly always zero, like a pixel at the edge, has a misleadingly small
        # range. So it is allowed the margin of a typical column.
        spreads = highs - lows
        margins = np.where(lows == 0, np.maximum(spreads, np.quantile(spreads, 0.75)), spreads)
        return np.array([lows - margins, highs + margins])

    def encode_training(self, inputs: Inputs, notes: Notes) -> Encoded:
        """No value of training's is far, so there is nothing to give notice of."""
        return Encoded(self.select(as_array(inputs)))

    def reader(self, chunks: Iterable[Inputs]) -> "_MatrixReader":
        chunks = iter(chunks)
        first = next(chunks)
        if not isinstance(first, Table):
            return _MatrixReader(self, None)
        self.check_shape(first.shape)
        columns = self._as_numbers(list(first.columns))
        return _MatrixReader(self, TableReader(columns, chain([first], chunks)))

    def _as_numbers(self, headings: list[str]) -> list[Number]:
        """A table may stand in for the matrix. Its columns then count by their order alone."""
        columns = []
        for index, place in enumerate(self.input_places):
            span = None
            if self.ends is not None:
                low, high = self.ends[:, index]
                span = Span(low, high, usual_low=low, usual_high=high)
            columns.append(Number(headings[place], NumberFormat(span=span)))
        return columns

    def select(self, rows: DenseOrSparse) -> DenseOrSparse:
        """The kept columns of rows that have the full width."""
        if self.kept_columns is None:
            return rows
        return _select_columns(rows, self.kept_columns)

    def as_written(self, inputs: Inputs) -> np.ndarray:
        if isinstance(inputs, Table):
            return self.select(super().as_written(inputs))
        return super().as_written(self.select(inputs))

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        kept = self.kept_columns
        if kept is None or len(kept) == self.width:
            return graph.input("inputs", np.float64, self.width)
        # ONNX inputs are dense, and a row of millions of zeros is costly. So the graph also takes
        # rows that have only the kept columns. Any other width is an index out of bounds.
        rows = graph.input("inputs", np.float64, f"{self.width} columns, or the {len(kept)} in use")
        layout = rows.op("Shape", start=1).op(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_int64s=[self.width, len(kept)],
            values_int64s=[0, 1],
            default_int64=2,
        )
        places = graph.node("Gather", np.array([kept, np.arange(len(kept))]), layout)
        return rows.op("Gather", places.reshape(-1), axis=1)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != (self.width,):
            raise DensefitError(f"the model takes rows of {self.width} numbers, not {shape[1:]}")


class _MatrixReader:
    def __init__(self, schema: MatrixSchema, table_reader: TableReader | None) -> None:
        self._schema = schema
        self._table_reader = table_reader
        self._far_count = 0
        self._far_columns: set[int] = set()
        self._far_example = ""
        self._left_out = 0

    def encode(self, inputs: Inputs) -> Encoded:
        self._schema.check_shape(inputs.shape)
        if self._table_reader:
            rows = as_array(self._table_reader.encode(inputs).cells())
        else:
            assert not isinstance(inputs, Table | Pictures)
            rows = self._schema.select(inputs)
            if rows is not inputs:
                self._left_out += _count_nonzero(inputs) - _count_nonzero(rows)
        if self._schema.ends is not None and rows.shape[0] > 0:
            self._note_far(rows, self._schema.ends)
        return Encoded(rows)

    def notices(self) -> list[str]:
        notices = []
        if self._far_count:
            notices.append(
                f"Found {counted(self._far_count, 'value')} far outside training's range, in "
                f"{counted(len(self._far_columns), 'column')}, such as {self._far_example}"
            )
        if self._left_out:
            notices.append(
                f"Left out {counted(self._left_out, 'value')} in columns that training did not have"
            )
        return notices

    def _note_far(self, rows: DenseOrSparse, ends: np.ndarray) -> None:
        """Count the values that lie further outside their column's range than it is wide."""
        near_lows, near_highs = self._schema.near_ends
        if is_sparse(rows):
            columns = rows.indices
            values = rows.data
        else:
            lows, highs = _extremes(rows)
            suspects = np.flatnonzero((lows < near_lows) | (highs > near_highs))
            if not len(suspects):
                return
            columns = np.tile(suspects, len(rows))
            values = rows[:, suspects].ravel()
        far = np.flatnonzero((values < near_lows[columns]) | (values > near_highs[columns]))
        if not len(far):
            return
        self._far_count += len(far)
        self._far_columns.update(np.flatnonzero(np.bincount(columns[far])).tolist())
        if not self._far_example:
            column = columns[far[0]]
            self._far_example = (
                f"{float(values[far[0]]):g} in {self._schema.column_names[column]}, which ran from "
                f"{ends[0, column]:g} to {ends[1, column]:g}"
            )


def _select_columns(rows: DenseOrSparse, columns: np.ndarray) -> DenseOrSparse:
    """As `rows[:, columns]`, but without the array of the full width that SciPy would allocate."""
    if not is_sparse(rows):
        return rows[:, columns]
    places = np.searchsorted(columns, rows.indices)
    is_kept = columns.take(places, mode="clip") == rows.indices
    kept_before = np.append(0, np.cumsum(is_kept))
    indices = places[is_kept].astype(rows.indices.dtype)
    starts = kept_before[rows.indptr].astype(rows.indices.dtype)
    return type(rows)((rows.data[is_kept], indices, starts), shape=(rows.shape[0], len(columns)))


def _count_nonzero(rows: DenseOrSparse) -> int:
    return int(np.count_nonzero(rows.data if is_sparse(rows) else rows))


def _extremes(rows: DenseOrSparse) -> np.ndarray:
    """A row with each column's minimum, and one with its maximum."""
    if is_sparse(rows):
        return np.vstack([rows.min(axis=0).toarray(), rows.max(axis=0).toarray()], dtype=float)
    count, width = rows.shape
    side_by_side = _CELLS_SIDE_BY_SIDE // width
    if rows.flags.c_contiguous and 1 < side_by_side <= count:
        # NumPy is slow to reduce many short rows, so they are first reduced as fewer, longer ones.
        whole = count - count % side_by_side
        long_rows = rows[:whole].reshape(-1, side_by_side * width)
        ends = np.array([long_rows.min(axis=0), long_rows.max(axis=0)])
        rows = np.vstack([ends.reshape(-1, width), rows[whole:]])
    return np.array([rows.min(axis=0), rows.max(axis=0)], float)
