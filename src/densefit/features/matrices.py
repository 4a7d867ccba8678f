"""Plain matrices of numbers, dense or sparse, as a model's input."""

from collections.abc import Iterable
from itertools import chain
from typing import Self

import numpy as np

from densefit.data.arrays import as_array
from densefit.data.dataset import Dataset, Inputs
from densefit.data.numbers import NumberFormat, Span
from densefit.data.options import Names, Template
from densefit.data.table import Table
from densefit.features.form import Form
from densefit.features.tables.columns import Number
from densefit.features.tables.schema import TableReader
from densefit.support import limits
from densefit.support.arrays import Array, is_sparse
from densefit.support.errors import DensefitError, counted
from densefit.support.graph import Graph, Value


class MatrixForm(Form, frozen=True, tag="matrix"):
    kind = "matrix"
    width: int
    ends: np.ndarray | None = None  # Each column's lowest and highest value in training.
    first_index: int = 1

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        rows, ends = dataset.train.inputs, None
        if rows.shape[1] <= limits.COLUMNS.most:
            pair = rows.min(axis=0), rows.max(axis=0)
            ends = np.array(
                [end.toarray().ravel() if is_sparse(end) else end for end in pair], float
            )
        return cls(rows.shape[1], ends, dataset.first_index, targets=dataset.targets)

    @property
    def template(self) -> Template:
        return Template(width=self.width, first_index=self.first_index)

    @property
    def column_names(self) -> list[str]:
        return [f"column {place + 1}" for place in range(self.width)]

    def reader(self, chunks: Iterable[Inputs]) -> "_MatrixReader":
        chunks = iter(chunks)
        if not isinstance(first := next(chunks), Table):
            return _MatrixReader(self, None)
        self.check_shape(first.shape)
        spans = [None] * self.width if self.ends is None else [Span(*e, *e) for e in self.ends.T]
        columns = [
            Number(name, NumberFormat(span=span)) for name, span in zip(first.columns, spans)
        ]
        return _MatrixReader(self, TableReader(columns, chain([first], chunks)))

    def onnx_rows(self, graph: Graph, taken_names: Names) -> Value:
        return graph.input("inputs", np.float64, self.width)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != (self.width,):
            raise DensefitError(f"the model takes rows of {self.width} numbers, not {shape[1:]}")


class _MatrixReader:
    def __init__(self, form: MatrixForm, table_reader: TableReader | None) -> None:
        self.form, self.table_reader = form, table_reader
        self.far_counts, self.example = np.zeros(form.width, int), ""

    def encode(self, inputs: Inputs) -> Array:
        rows = as_array(self.table_reader.encode(inputs)) if self.table_reader else inputs
        self.form.check_shape(rows.shape)
        if self.form.ends is not None and rows.shape[0]:
            self._note_far(rows, *self.form.ends)
        return rows

    def notices(self) -> list[str]:
        count, columns = self.far_counts.sum(), np.count_nonzero(self.far_counts)
        found = f"Found {counted(count, 'value')} far outside training's range"
        return (
            [f"{found}, in {counted(columns, 'column')}, such as {self.example}"] if count else []
        )

    def _note_far(self, rows: Array, lows: np.ndarray, highs: np.ndarray) -> None:
        # A column that was nearly always zero, like a pixel at the edge, has no range to speak of.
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
            self.example = f"{value:g} in column {column + 1}, which ran from {span}"
