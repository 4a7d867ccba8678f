"""The schema of inputs that are a plain matrix of numbers, dense or sparse."""

from collections.abc import Iterable
from itertools import chain
from typing import Self

import numpy as np

from densefit.data.arrays import as_array
from densefit.data.numbers import NumberFormat, Span
from densefit.data.options import Names, Template
from densefit.data.raw_dataset import Inputs, RawDataset
from densefit.data.table import Table
from densefit.features.encoded import Encoded
from densefit.features.schema import Schema
from densefit.features.tables.columns import Number
from densefit.features.tables.reader import TableReader
from densefit.support import limits
from densefit.support.arrays import Array, is_sparse
from densefit.support.errors import DensefitError, counted
from densefit.support.graph import Graph, Value


class MatrixSchema(Schema, frozen=True, tag="matrix"):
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
        rows, kept, ends = raw.train.inputs, None, None
        width = rows.shape[1]
        # A matrix that is narrow enough to explain keeps all its columns, so that its Shapley
        # values line up with them.
        if is_sparse(rows) and width > limits.EXPLAINED_COLUMNS.most and not raw.is_first_batch:
            filled = np.unique(rows.indices[rows.data != 0]).astype(np.int64)
            kept = filled if len(filled) else np.zeros(1, np.int64)
            rows = _select_columns(rows, kept)
        if rows.shape[1] <= limits.COLUMNS.most:
            pair = rows.min(axis=0), rows.max(axis=0)
            ends = _rounded_outwards(
                np.array([end.toarray().ravel() if is_sparse(end) else end for end in pair], float)
            )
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

    @property
    def value_ranges(self) -> np.ndarray | None:
        return self.ends

    def reader(self, chunks: Iterable[Inputs]) -> "_MatrixReader":
        chunks = iter(chunks)
        if not isinstance(first := next(chunks), Table):
            return _MatrixReader(self, None)
        self.check_shape(first.shape)
        names = self.select(np.array([list(first.columns)], object))[0]
        spans = [None] * len(names) if self.ends is None else [Span(*e, *e) for e in self.ends.T]
        columns = [Number(name, NumberFormat(span=span)) for name, span in zip(names, spans)]
        return _MatrixReader(self, TableReader(columns, chain([first], chunks)))

    def select(self, rows: Array) -> Array:
        """The kept columns of rows that have the full width."""
        return rows if self.kept_columns is None else _select_columns(rows, self.kept_columns)

    def as_written(self, inputs: Inputs) -> np.ndarray:
        if isinstance(inputs, Table):
            return self.select(super().as_written(inputs))
        return super().as_written(self.select(inputs))

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        if (kept := self.kept_columns) is None or len(kept) == self.width:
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
        self.schema, self.table_reader = schema, table_reader
        self.far_counts = np.zeros(0 if schema.ends is None else schema.ends.shape[1], int)
        self.example, self.left_out = "", 0

    def encode(self, inputs: Inputs) -> Encoded:
        self.schema.check_shape(inputs.shape)
        if self.table_reader:
            rows = as_array(self.table_reader.encode(inputs).cells())
        elif (rows := self.schema.select(inputs)) is not inputs:
            self.left_out += _count_nonzero(inputs) - _count_nonzero(rows)
        if self.schema.ends is not None and rows.shape[0]:
            self._note_far(rows, *self.schema.ends)
        return Encoded(rows)

    def notices(self) -> list[str]:
        notices = []
        if count := self.far_counts.sum():
            columns = counted(np.count_nonzero(self.far_counts), "column")
            notices.append(
                f"Found {counted(count, 'value')} far outside training's range, in {columns}, "
                f"such as {self.example}"
            )
        if self.left_out:
            notices.append(
                f"Left out {counted(self.left_out, 'value')} in columns that training did not have"
            )
        return notices

    def _note_far(self, rows: Array, lows: np.ndarray, highs: np.ndarray) -> None:
        # A column that was nearly always zero, like a pixel at the edge, has a misleadingly small
        # range. So it is allowed the margin of a typical column.
        spreads = highs - lows
        margins = np.where(lows == 0, np.maximum(spreads, np.quantile(spreads, 0.75)), spreads)
        if is_sparse(rows):
            columns, values = rows.indices, rows.data
        else:
            suspects = np.flatnonzero(
                (rows.min(axis=0) < lows - margins) | (rows.max(axis=0) > highs + margins)
            )
            columns, values = np.tile(suspects, len(rows)), rows[:, suspects].ravel()
        is_far = np.maximum(lows[columns] - values, values - highs[columns]) > margins[columns]
        self.far_counts += np.bincount(columns[is_far], minlength=len(lows))
        if is_far.any() and not self.example:
            column, value = columns[is_far][0], float(values[is_far][0])
            span = f"{lows[column]:g} to {highs[column]:g}"
            self.example = f"{value:g} in {self.schema.column_names[column]}, which ran from {span}"


def _select_columns(rows: Array, columns: np.ndarray) -> Array:
    """As `rows[:, columns]`, but without the array of the full width that SciPy would allocate."""
    if not is_sparse(rows):
        return rows[:, columns]
    places = np.searchsorted(columns, rows.indices)
    is_kept = columns.take(places, mode="clip") == rows.indices
    starts = np.append(0, np.cumsum(is_kept))[rows.indptr]
    indices = (each.astype(rows.indices.dtype) for each in (places[is_kept], starts))
    return type(rows)((rows.data[is_kept], *indices), shape=(rows.shape[0], len(columns)))


def _count_nonzero(rows: Array) -> int:
    return int(np.count_nonzero(rows.data if is_sparse(rows) else rows))


def _rounded_outwards(ends: np.ndarray) -> np.ndarray:
    """Round each column's minimum down and its maximum up, since they are single rows' values.

    A model must not store those. The step is the power of ten that cuts the range into 5 to 50.
    """
    with np.errstate(all="ignore"):
        steps = 10 ** np.floor(np.log10((ends[1] - ends[0]) / 5))
        rounded = np.array([np.floor(ends[0] / steps), np.ceil(ends[1] / steps)]) * steps
    # A constant column has no range to cut, and all rows share its value.
    return np.where(np.isfinite(rounded), rounded + 0.0, ends)
