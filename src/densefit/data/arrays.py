"""Arrays from Python, `.npy` and `.npz`, brought to the forms that the rest expects."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from densefit.data.bundle import zip_members
from densefit.data.raw_dataset import Examples, Inputs, RawDataset
from densefit.support import limits
from densefit.support.arrays import is_sparse, scans
from densefit.support.errors import DensefitError, listing, reading

_PART_SUFFIXES = {"train": ("", "_train"), "validation": ("_val", "_valid"), "test": ("_test",)}


def as_array(data: object) -> Inputs:
    """Two axes are a matrix, and three or four are images."""
    if is_sparse(data):
        matrix = data.tocsr()  # type: ignore[attr-defined]
        _refuse_nan(matrix.data)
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
    _refuse_nan(array)
    return array


def as_numbers(data: object) -> np.ndarray:
    try:
        array = np.asarray(data)
        if array.dtype.kind == "c":
            raise ValueError("complex numbers are not supported")
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DensefitError(
            f"the inputs are not an array of numbers ({error}); a data frame can hold text"
        ) from None


def as_images(array: np.ndarray) -> np.ndarray:
    """Return a view of shape (count, height, width, channels)."""
    if array.ndim == 3:
        array = array[..., None]
    elif _has_channels_first(*array.shape[1:]):
        array = array.transpose(0, 2, 3, 1)
    if not all(array.shape[1:]):
        raise DensefitError(f"the images are empty: their shape is {array.shape[1:]}")
    limits.PIXELS.check(array.shape[1] * array.shape[2], "each image")
    return array


def read_npy(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array"):
        return np.lib.format.open_memmap(path, "r")


def read_npz(path: Path) -> dict[str, np.ndarray]:
    with reading(path, "an .npz archive"):
        with zipfile.ZipFile(path) as archive:
            names = zip_members(archive)
        with np.load(path, allow_pickle=False) as arrays:
            return {name.removesuffix(".npy").lower(): arrays[name] for name in names}


def read_npy_folder(folder: Path) -> dict[str, np.ndarray]:
    return {path.stem.lower(): read_npy(path) for path in folder.glob("[xyXY]*.npy")}


def dataset_from_arrays(arrays: Mapping[str, np.ndarray]) -> RawDataset:
    parts = {
        part: Examples(as_array(arrays[f"x{suffix}"]), np.atleast_1d(arrays[f"y{suffix}"]))
        for part, suffixes in _PART_SUFFIXES.items()
        for suffix in suffixes
        if f"x{suffix}" in arrays and f"y{suffix}" in arrays
    }
    if "train" not in parts:
        raise DensefitError(
            "arrays must be named x and y, or x_train, y_train, x_test and y_test; "
            f"found {listing(list(arrays)) or 'none'}"
        )
    return RawDataset(parts["train"], parts.get("validation"), parts.get("test"))


def _has_channels_first(first: int, middle: int, last: int) -> bool:
    if (first <= 4) != (last <= 4):
        return first <= 4
    return first != middle and (middle == last or first < last)


def _refuse_nan(array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not all(np.isfinite(array[rows]).all() for rows in scans(array)):
        raise DensefitError(
            "the inputs hold NaN or infinity; in a data frame or a table file, NaN counts as "
            "missing"
        )
