"""Helpers for code that runs on NumPy arrays, sparse matrices and PyTorch tensors alike."""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar, Union

import msgspec
import numpy as np
from array_api_compat import array_namespace, is_array_api_obj

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Marks code that keeps to the array API standard, so that the GPU engine can give it a PyTorch
# tensor instead. Its types are checked against NumPy's array, which follows that standard. Call its
# `clip` method rather than `xp.clip`, whose compatibility wrapper makes the CPU wait for the GPU.
Array: TypeAlias = np.ndarray
# SciPy is named in quotes because it is slow to import.
DenseOrSparse: TypeAlias = Union[np.ndarray, "csr_array"]

Tree = TypeVar("Tree")

_NUMBERS_PER_SCAN = 4_000_000


def namespace(array: Array) -> ModuleType:
    """The array API's functions for this array, by convention called `xp`."""
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def map_arrays(convert: Callable[[Array], Array], tree: Tree) -> Tree:
    """Copy a tree of structs and tuples, converting each array in it."""
    node: Any = tree
    if is_array_api_obj(node) and not np.isscalar(node):
        node = convert(node)
    elif isinstance(node, tuple):
        node = tuple(map_arrays(convert, child) for child in node)
    elif isinstance(node, msgspec.Struct):
        fields = msgspec.structs.asdict(node)
        node = type(node)(**{name: map_arrays(convert, child) for name, child in fields.items()})
    return node


def map_values(convert: Callable[[np.ndarray], Array], tree: Tree) -> Tree:
    """Like `map_arrays`, but convert only floating-point arrays, and so no indices."""
    return map_arrays(lambda array: convert(array) if array.dtype.kind == "f" else array, tree)


def slices(count: int, size: int) -> list[slice]:
    """Divide `count` rows into consecutive slices of at most `size` rows."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def scans(array: np.ndarray) -> list[slice]:
    """Slices of rows that are small enough to copy, even if the array is a huge memory map."""
    row_size = max(1, array[:1].size)
    return slices(len(array), max(1, _NUMBERS_PER_SCAN // row_size))


def is_sparse(data: object) -> TypeGuard["csr_array"]:
    """Whether this is one of SciPy's sparse matrices. Asking does not import SciPy."""
    return hasattr(data, "tocsr")


def take_rows(rows: DenseOrSparse, chosen: slice | np.ndarray) -> np.ndarray:
    """Index the rows of a dense or sparse array, and return them dense."""
    if is_sparse(rows):
        return rows[chosen].toarray()
    return rows[chosen]


def has_fractions(values: np.ndarray) -> bool:
    """Whether any of the known values is no whole number."""
    return values.dtype.kind == "f" and bool((values > np.floor(values)).any())


def sorted_quantile(ordered: np.ndarray, share: float) -> float:
    """As `np.quantile` of sorted values, whose set-up alone takes longer than sorting a column."""
    place, fraction = divmod(share * (len(ordered) - 1), 1)
    below = float(ordered[int(place)])
    if not fraction:
        return below
    above = float(ordered[int(place) + 1])
    return below + fraction * (above - below)
