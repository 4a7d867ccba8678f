"""Helpers for code that runs on NumPy arrays and PyTorch tensors alike."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np
from array_api_compat import array_namespace, is_array_api_obj

# An array of any library that follows the array API standard. Call its `clip` method rather than
# `xp.clip`, whose compatibility wrapper makes the CPU wait for the GPU.
Array = Any
Record = TypeVar("Record")

_NUMBERS_PER_SCAN = 4_000_000


def namespace(array: Array) -> Any:
    """The array API's functions for this array, by convention called `xp`."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def map_arrays(convert: Callable[[Array], Array], record: Record) -> Record:
    """Copy a tree of records and tuples, converting each array in it."""
    node: Any = record
    if is_array_api_obj(node) and not np.isscalar(node):
        node = convert(node)
    elif isinstance(node, tuple):
        node = tuple(map_arrays(convert, part) for part in node)
    elif isinstance(node, msgspec.Struct):
        fields = msgspec.structs.asdict(node)
        node = type(node)(**{name: map_arrays(convert, part) for name, part in fields.items()})
    return node


def map_values(convert: Callable[[np.ndarray], Array], record: Record) -> Record:
    """Like `map_arrays`, but convert only floating-point arrays, and so no indices."""
    return map_arrays(lambda array: convert(array) if array.dtype.kind == "f" else array, record)


def slices(count: int, size: int) -> list[slice]:
    """Divide `count` rows into consecutive slices of at most `size` rows."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def scans(array: np.ndarray) -> list[slice]:
    """Slices of rows that are small enough to copy, even if the array is a huge memory map."""
    return slices(len(array), max(1, _NUMBERS_PER_SCAN // max(1, array[:1].size)))


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr")


def take_rows(rows: Array, chosen: Any) -> Array:
    """Index the rows of a dense or sparse array, and return them dense."""
    return rows[chosen].toarray() if is_sparse(rows) else rows[chosen]
