"""Reading JSON arrays of numbers, which are the rows of a matrix or the pixels of an image."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from scipy.sparse import csr_array, vstack

from densefit.data.raw_dataset import Inputs
from densefit.features.encoded import Encoded
from densefit.features.matrices import MatrixSchema
from densefit.serving.refusal import LARGEST_NUMBER, Refusal
from densefit.serving.rows import Json, JsonSchema, Row, RowReader
from densefit.support.arrays import DenseOrSparse, is_sparse

_BY_AXES = {1: list[float], 2: list[list[float]], 3: list[list[list[float]]]}
_WIDEST_DENSE_EXAMPLE = 100


class MatrixRows(RowReader):
    """A row is a list of numbers, or an object of the `indices` and `values` that are not zero."""

    def __init__(self, schema: MatrixSchema) -> None:
        self._schema = schema
        self.width = len(schema.column_names)

    def is_one_row(self, items: list[Json]) -> bool:
        return not isinstance(items[0], list | dict)

    def read(self, rows: Iterable[object]) -> Iterator[Row]:
        for row in rows:
            encoded, notices = self._schema.read(self._matrix(row))
            # The rows of a batch must be stored alike, however their clients sent them.
            yield Row(Encoded(encoded.cells().astype(np.float64, copy=False)), notices)

    def as_inputs(self, rows: Iterable[object]) -> Inputs:
        matrices = [self._matrix(row) for row in rows]
        if any(is_sparse(matrix) for matrix in matrices):
            return vstack([csr_array(matrix) for matrix in matrices], format="csr")
        return np.concatenate(matrices)

    def json_schema(self) -> JsonSchema:
        width = self._schema.width
        numbers = {"type": "array", "items": {"type": "number"}}
        dense = {**numbers, "minItems": width, "maxItems": width}
        index = {"type": "integer", "minimum": 0, "maximum": width - 1}
        sparse = {
            "type": "object",
            "description": "The entries that are not zero.",
            "properties": {"indices": {"type": "array", "items": index}, "values": numbers},
            "required": ["indices", "values"],
        }
        return {"anyOf": [dense, sparse]}

    def example(self) -> Json:
        if self._schema.width > _WIDEST_DENSE_EXAMPLE:
            return {"indices": [0], "values": [1.0]}
        return [0.0 for _ in range(self._schema.width)]

    def _matrix(self, row: object) -> DenseOrSparse:
        width = self._schema.width
        if isinstance(row, dict) and row.keys() == {"indices", "values"}:
            indices = as_numbers(row["indices"], 1, "the indices and values")
            values = as_numbers(row["values"], 1, "the indices and values")
            return _sparse_row(indices, values, width)
        if not isinstance(row, list):
            raise Refusal(f"a row must be a list of {width:,} numbers")
        if len(row) != width:
            raise Refusal(f"a row must be a list of {width:,} numbers, not {len(row):,}")
        for place, cell in enumerate(row):
            if not (isinstance(cell, int | float) and abs(cell) <= LARGEST_NUMBER):
                name = f"column {place + 1}"
                raise Refusal(f"{name} must be a number within ±{LARGEST_NUMBER:g}", column=name)
        return np.array([row], np.float64)


def _sparse_row(indices: np.ndarray, values: np.ndarray, width: int) -> csr_array:
    are_columns = ((indices >= 0) & (indices < width) & (indices % 1 == 0)).all()
    are_distinct = len(np.unique(indices)) == len(indices)
    if not are_columns or not are_distinct or len(indices) != len(values):
        raise Refusal(f"each value needs an index of its own, from 0 to {width - 1:,}")
    order = np.argsort(indices)
    return csr_array((values[order], indices[order].astype(int), [0, len(order)]), (1, width))


def as_numbers(given: object, axes: int, what: str) -> np.ndarray:
    """Nested lists as an array. The types are checked first, since NumPy would take text too."""
    try:
        array = np.array(msgspec.convert(given, _BY_AXES[axes]), np.float64)
    except msgspec.ValidationError as error:
        raise Refusal(f"{what} must be lists of numbers: {error}") from None
    except ValueError:
        raise Refusal(f"{what} are in lists of unequal lengths") from None
    if (np.abs(array) > LARGEST_NUMBER).any():
        raise Refusal(f"{what} must lie within ±{LARGEST_NUMBER:g}")
    return array
