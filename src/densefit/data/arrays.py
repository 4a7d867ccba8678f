"""Arrays from Python, `.npy` and `.npz`, brought to the forms that the rest expects."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from densefit.data.dataset import Dataset, Examples, Inputs
from densefit.data.table import Table, is_frame
from densefit.support import limits
from densefit.support.arrays import is_sparse, slices
from densefit.support.errors import DensefitError, listing, reading

_PART_SUFFIXES = {"train": ("", "_train"), "validation": ("_val", "_valid"), "test": ("_test",)}
_NUMBERS_PER_SCAN = 4_000_000


def as_inputs(data: Any) -> Inputs:
    """A frame becomes a table, two axes a matrix, and three or four axes images."""
    if isinstance(data, Table):
        return data
    if is_frame(data):
        return Table.from_frame(data)
    if is_sparse(data):
        matrix = data.tocsr()
        _finite_range(matrix.data)
        return matrix
    array = as_numbers(data)
    if array.ndim in (3, 4):
        return as_images(array)
    if array.ndim != 2 or not array.shape[1]:
        raise DensefitError(
            f"the inputs have shape {array.shape}; give (rows, features), "
            "or images as (count, height, width) with or without channels"
        )
    limits.COLUMNS.check(array.shape[1], "the matrix")
    _finite_range(array)
    return array


def as_numbers(data: Any) -> np.ndarray:
    try:
        array = np.asarray(data)
        if array.dtype.kind == "c":
            raise ValueError("complex numbers are not supported")
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DensefitError(
            f"the inputs are not an array of numbers ({error}); a data frame can hold text"
        ) from None


def as_images(array: np.ndarray, channels_last: bool = False) -> np.ndarray:
    """Return uint8 (count, height, width, channels), without a copy if the type is right."""
    if array.ndim == 3:
        array = array[..., None]
    elif not channels_last and _has_channels_first(*array.shape[1:]):
        array = array.transpose(0, 2, 3, 1)
    if not all(array.shape[1:]):
        raise DensefitError(f"the images are empty: their shape is {array.shape[1:]}")
    limits.PIXELS.check(array.shape[1] * array.shape[2], "each image")
    if array.dtype == np.uint8:
        return array
    lowest, highest = _finite_range(array)
    top = 65535 if array.dtype == np.uint16 else 255
    # Resizing overshoots the range a little.
    if lowest < -0.05 * highest or highest > 1.05 * top:
        raise DensefitError(
            f"the pixels run from {lowest:g} to {highest:g}; give images in 0-1 or 0-255 "
            "(densefit standardises them), or flatten each to a row of features"
        )
    scale = 255 if highest < 1.5 else 255 / top if highest > 255 else 1
    images = np.empty(array.shape, np.uint8)
    for rows in _scans(array):
        images[rows] = np.clip(array[rows] * np.float32(scale), 0, 255).round()
    return images


def read_npy(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array"):
        return np.lib.format.open_memmap(path, "r")


def read_npz(path: Path) -> dict[str, np.ndarray]:
    with reading(path, "an .npz archive"):
        with zipfile.ZipFile(path) as archive:
            limits.UNPACKED.check(sum(each.file_size for each in archive.infolist()), "it")
        with np.load(path, allow_pickle=False) as arrays:
            return {name.lower(): array for name, array in arrays.items()}


def read_npy_folder(folder: Path) -> dict[str, np.ndarray]:
    return {path.stem.lower(): read_npy(path) for path in folder.glob("[xyXY]*.npy")}


def dataset_from_arrays(arrays: Mapping[str, np.ndarray]) -> Dataset:
    parts = {
        part: Examples(as_inputs(arrays[f"x{suffix}"]), np.atleast_1d(arrays[f"y{suffix}"]))
        for part, suffixes in _PART_SUFFIXES.items()
        for suffix in suffixes
        if f"x{suffix}" in arrays and f"y{suffix}" in arrays
    }
    if "train" not in parts:
        raise DensefitError(
            "arrays must be named x and y, or x_train, y_train, x_test and y_test; "
            f"found {listing(list(arrays)) or 'none'}"
        )
    return Dataset(parts["train"], parts.get("validation"), parts.get("test"))


def _has_channels_first(first: int, middle: int, last: int) -> bool:
    if (first <= 4) != (last <= 4):
        return first <= 4
    return first != middle and (middle == last or first < last)


def _scans(array: np.ndarray) -> list[slice]:
    return slices(len(array), max(1, _NUMBERS_PER_SCAN // max(1, array[:1].size)))


def _finite_range(array: np.ndarray) -> tuple[float, float]:
    ends = [float(end(array[rows])) for rows in _scans(array) for end in (np.min, np.max)] or [0.0]
    if not np.isfinite(ends).all():
        raise DensefitError(
            "the inputs hold NaN or infinity; in a data frame or a table file, NaN counts as "
            "missing"
        )
    return min(ends), max(ends)
