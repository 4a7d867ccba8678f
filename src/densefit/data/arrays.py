"""Matrices and arrays of images: in memory, or in `.npy` and `.npz` files."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from densefit.data.adapter import FileSource, LabelledSet, Source
from densefit.data.archives import zip_members
from densefit.data.images.pictures import picture_files
from densefit.data.raw_dataset import Inputs, RawDataset, RawRows
from densefit.support import limits
from densefit.support.arrays import is_sparse, scans
from densefit.support.errors import DensefitError, listing, reading

_NPY_NAMES = "[xyXY]*.npy"
_PART_SUFFIXES = {"train": ("", "_train"), "validation": ("_val", "_valid"), "test": ("_test",)}


class ArrayInMemory(Source):
    """A matrix, dense or sparse, or images: anything that NumPy can turn into numbers."""

    def recognises(self) -> bool:
        return not isinstance(self.data, str | os.PathLike)

    def batches(self) -> Iterator[Inputs]:
        yield as_array(self.data)


class NpyFile(FileSource):
    """One array, which is memory-mapped. For training, `x.npy` needs `y.npy` beside it."""

    def recognises_path(self) -> bool:
        return self.path.suffix.lower() == ".npy" and not self.path.is_dir()

    def batches(self) -> Iterator[Inputs]:
        yield np.atleast_2d(_read_npy(self.path))

    def dataset(self) -> RawDataset:
        arrays = _read_npy_folder(self.path.parent)
        key = self.path.stem.lower()
        if key not in arrays or f"y{key[1:]}" not in arrays:
            raise DensefitError(
                f"{self.path} needs its labels beside it: name them x.npy and y.npy"
            )
        return _dataset_from_arrays({"x": arrays[f"x{key[1:]}"], "y": arrays[f"y{key[1:]}"]})


class NpyFolder(FileSource, LabelledSet):
    """A folder of arrays with names such as `x_train.npy` and `y_train.npy`."""

    def recognises_path(self) -> bool:
        names = {path.stem.lower() for path in self.path.glob(_NPY_NAMES)}
        # A stray array, such as y_predicted.npy, does not hide a folder's pictures.
        return bool(names) and bool(names & {"x", "x_train"} or not picture_files(self.path))

    def dataset(self) -> RawDataset:
        return _dataset_from_arrays(_read_npy_folder(self.path))


class NpzFile(FileSource):
    """An archive of arrays with names such as `x_train` and `y_train`."""

    def recognises_path(self) -> bool:
        return self.path.suffix.lower() == ".npz" and not self.path.is_dir()

    def batches(self) -> Iterator[Inputs]:
        names = list(self._arrays) if len(self._arrays) == 1 else ["x_test", "x"]
        if not (found := [name for name in names if name in self._arrays]):
            raise DensefitError(f"{self.path} has no array named x or x_test")
        yield np.atleast_2d(self._arrays[found[0]])

    def dataset(self) -> RawDataset:
        return _dataset_from_arrays(self._arrays)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        with reading(self.path, "an .npz archive"):
            with zipfile.ZipFile(self.path) as archive:
                names = zip_members(archive)
            with np.load(self.path, allow_pickle=False) as arrays:
                return {name.removesuffix(".npy").lower(): arrays[name] for name in names}


def as_array(data: object) -> Inputs:
    """Check an array of inputs. With two axes it is a matrix, and with three or four, images."""
    if is_sparse(data):
        from scipy.sparse import csr_array

        matrix = csr_array(data)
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
        # NumPy would drop a mask, and so bare the values that it hides.
        array = np.asarray(data.astype(float).filled(np.nan) if np.ma.is_masked(data) else data)  # type: ignore[attr-defined]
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


def _read_npy(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array"):
        return np.lib.format.open_memmap(path, "r")


def _read_npy_folder(folder: Path) -> dict[str, np.ndarray]:
    return {path.stem.lower(): _read_npy(path) for path in folder.glob(_NPY_NAMES)}


def _dataset_from_arrays(arrays: Mapping[str, np.ndarray]) -> RawDataset:
    parts = {
        part: RawRows(as_array(arrays[f"x{suffix}"]), np.atleast_1d(arrays[f"y{suffix}"]))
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
    """Channels are the axis of at most four, or else the one that is not a side of a square."""
    if (first <= 4) != (last <= 4):
        return first <= 4
    return first != middle and (middle == last or first < last)


def _refuse_nan(array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not all(np.isfinite(array[rows]).all() for rows in scans(array)):
        raise DensefitError(
            "the inputs hold NaN or infinity; in a data frame or a table file, NaN counts as "
            "missing"
        )
