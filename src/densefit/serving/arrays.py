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
from densefit.support.arrays import Array, is_sparse

_BY_AXES = {1: list[float], 2: list[list[float]], 3: list[list[list[float]]]}
_WIDEST_DENSE_EXAMPLE = 100


class MatrixRows(RowReader):
    """A row is a list of numbers, or an object of the `indices` and `values` that are not zero."""

    def __init__(self, schema: MatrixSchema) -> None:
        self._schema, self.width = schema, len(schema.column_names)

    def is_one_row(self, items: list[Json]) -> bool:
        return not isinstance(items[0], list | dict)

    def read(self, rows: Iterable[object]) -> Iterator[Row]:
        for row in rows:
            encoded, notices = self._schema.read(self._matrix(row))
            # Rows that are scored together must be stored alike, however their clients sent them.
            yield Row(Encoded(encoded.cells().astype(np.float64, copy=False)), notices)

    def as_inputs(self, rows: Iterable[object]) -> Inputs:
        matrices = list(map(self._matrix, rows))
        if any(map(is_sparse, matrices)):
            return vstack(list(map(csr_array, matrices)), format="csr")
        return np.concatenate(matrices)

    def json_schema(self) -> JsonSchema:
        width, numbers = self._schema.width, {"type": "array", "items": {"type": "number"}}
        index = {"type": "integer", "minimum": 0, "maximum": width - 1}
        sparse = {
            "type": "object",
            "description": "The entries that are not zero.",
            "properties": {"indices": {"type": "array", "items": index}, "values": numbers},
            "required": ["indices", "values"],
        }
        return {"anyOf": [numbers | {"minItems": width, "maxItems": width}, sparse]}

    def example(self) -> Json:
        if self._schema.width > _WIDEST_DENSE_EXAMPLE:
            return {"indices": [0], "values": [1.0]}
        return [0.0 for _ in range(self._schema.width)]

    def _matrix(self, row: object) -> Array:
        width = self._schema.width
        if isinstance(row, dict) and row.keys() == {"indices", "values"}:
            return _sparse_row(self._numbers(row["indices"]), self._numbers(row["values"]), width)
        if not isinstance(row, list) or len(row) != width:
            found = f", not {len(row):,}" if isinstance(row, list) else ""
            raise Refusal(f"a row must be a list of {width:,} numbers{found}")
        for place, cell in enumerate(row):
            if not (isinstance(cell, int | float) and abs(cell) <= LARGEST_NUMBER):
                name = f"column {place + 1}"
                raise Refusal(f"{name} must be a number within ±{LARGEST_NUMBER:g}", column=name)
        return np.array([row], np.float64)

    def _numbers(self, given: object) -> np.ndarray:
        return as_numbers(given, 1, "the indices and values")


def _sparse_row(indices: np.ndarray, values: np.ndarray, width: int) -> csr_array:
    are_columns = ((indices >= 0) & (indices < width) & (indices % 1 == 0)).all()
    if not (are_columns and len(np.unique(indices)) == len(indices) == len(values)):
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
