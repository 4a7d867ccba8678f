"""Choosing the reader for whatever the user gave."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from densefit.data import named
from densefit.data.arrays import as_array, dataset_from_arrays, read_npy_folder, read_npz
from densefit.data.bundle import ARCHIVE_SUFFIXES, open_bundle
from densefit.data.cells import Cells
from densefit.data.frames import have_other_orders, is_frame, table_from_frame, table_from_records
from densefit.data.images.cifar import CIFAR_NAME, read_cifar
from densefit.data.images.folder import read_picture_folder
from densefit.data.images.idx import IDX_NAME, read_idx_set
from densefit.data.images.lists import Finder, Listed, dataset_from_lists, listed_in, path_column
from densefit.data.images.pictures import is_picture, picture_files
from densefit.data.labelled_table import dataset_from_table, labels_of, table_with_labels
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import Examples, Inputs, RawDataset
from densefit.data.table import Table
from densefit.data.tables.files import read_table
from densefit.data.tables.libsvm import is_libsvm, read_libsvm
from densefit.data.tables.packing import unpack
from densefit.data.tables.typed import parquet_parts
from densefit.support.errors import DensefitError, reading
from densefit.support.notices import Notes

NO_OPTIONS = ReadOptions()
NO_TEMPLATE = Template()
# A table with more columns than a picture's name, its label and an id has inputs of its own.
_MOST_COLUMNS_OF_A_LIST = 3


def load_dataset(
    data: object,
    labels: object = None,
    options: ReadOptions = NO_OPTIONS,
    template: Template = NO_TEMPLATE,
) -> RawDataset:
    """Read a name, a path, a frame with its target, or inputs with their labels."""
    if isinstance(data, RawDataset):
        return data
    if isinstance(data, str | os.PathLike):
        if labels is not None:
            raise DensefitError("files carry their own labels; name a table's column with target=")
        return _from_name_or_path(os.fspath(data), options, template)
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data
    if labels is None:
        if not isinstance(table := as_inputs(data), Table):
            raise DensefitError("arrays need labels: give them as the second argument")
        return _from_table(table, None, options, template)
    raw = _with_labels(data, labels, options, template)
    if have_other_orders(data, labels):
        raw.notes.warn(
            "The inputs and the labels have the same index in different orders. Rows are paired "
            "by position, so pass labels.loc[inputs.index] if the index should pair them"
        )
    return raw


def as_inputs(data: object) -> Inputs:
    """A frame or records become a table, two axes a matrix, and three or four axes images."""
    if isinstance(data, Table):
        return data
    if is_frame(data):
        return table_from_frame(data)
    if isinstance(data, Mapping):
        is_columns = all(np.ndim(cells) == 1 for cells in data.values())
        return table_from_records(
            [dict(zip(data, row)) for row in zip(*data.values(), strict=True)]
            if is_columns
            else [data]
        )
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return table_from_records(data)
    return as_array(data)


def picture_paths(data: object) -> list[Path]:
    """The paths, if these are paths in a list, an array or a series."""
    is_list = isinstance(data, Sequence) and not isinstance(data, str)
    if not (is_list or len(getattr(data, "shape", ())) == 1) or not len(data):  # type: ignore[arg-type]
        return []
    first = next(iter(data))  # type: ignore[call-overload]
    is_path = isinstance(first, os.PathLike) or (isinstance(first, str) and is_picture(first))
    return [Path(each) for each in data] if is_path else []  # type: ignore[attr-defined]


def is_parquet_folder(path: Path) -> bool:
    return path.is_dir() and bool(parquet_parts(path)) and not picture_files(path)


def _with_labels(
    data: object, labels: object, options: ReadOptions, template: Template
) -> RawDataset:
    names: tuple[str, ...] = ()
    if is_frame(labels):
        frame = table_from_frame(labels)
        values, names = labels_of(frame, list(frame.columns)), tuple(frame.columns)
    else:
        values = _as_labels(labels)
    if paths := picture_paths(data):
        Examples(np.empty(len(paths)), values)  # Refuses unequal lengths before any long read.
        raw = dataset_from_lists({"train": Listed(paths, values)}, options, template, Notes())
    elif isinstance(inputs := as_inputs(data), Table):
        raw = table_with_labels(inputs, values, options, template)
    else:
        raw = RawDataset(Examples(inputs, values))
    is_nominal = str(getattr(labels, "dtype", "")).lower().startswith(("categor", "enum"))
    return replace(raw, targets=names, has_nominal_labels=is_nominal)


def _as_labels(labels: object) -> np.ndarray:
    labels = labels.toarray() if hasattr(labels, "toarray") else labels
    try:
        array = np.atleast_1d(np.asarray(labels))
    except ValueError:
        raise DensefitError("the labels' rows differ in length; give a 0/1 matrix") from None
    is_text_list = array.dtype.kind == "U" and not isinstance(labels, np.ndarray)
    if is_text_list and array.ndim == 1:  # NumPy would have turned a NaN among them into "nan".
        return Cells.from_objects(labels).as_given()  # type: ignore[arg-type]
    return array


def _from_name_or_path(source: str, options: ReadOptions, template: Template) -> RawDataset:
    path = Path(source).expanduser()
    if path.exists():
        return replace(_from_path(path, options, template), name=path.resolve().name.split(".")[0])
    if source in named.BUILT_IN:
        return replace(named.BUILT_IN[source](), name=source)
    if source in named.DOWNLOADS:
        return replace(_from_path(named.locate(source), options, template), name=source)
    names = ", ".join([*named.BUILT_IN, *named.DOWNLOADS])
    raise DensefitError(f"{source} is not a file, a folder or one of the names {names}")


def _from_path(path: Path, options: ReadOptions, template: Template) -> RawDataset:
    name = path.name.lower()
    if raw := read_image_set(path, options):
        return raw
    if path.is_dir() and not is_parquet_folder(path):
        arrays = read_npy_folder(path)
        return (
            dataset_from_arrays(arrays) if arrays else read_picture_folder(path, options, template)
        )
    if name.endswith(".npz"):
        return dataset_from_arrays(read_npz(path))
    if name.endswith(".npy"):
        arrays, key = read_npy_folder(path.parent), path.stem.lower()
        if key not in arrays or f"y{key[1:]}" not in arrays:
            raise DensefitError(f"{path} needs its labels beside it: name them x.npy and y.npy")
        return dataset_from_arrays({"x": arrays[f"x{key[1:]}"], "y": arrays[f"y{key[1:]}"]})
    with reading(path, "a table"):
        if is_libsvm(packed := unpack(path)):
            return read_libsvm(packed, template)
    if path.is_file() and (
        IDX_NAME.fullmatch(name) or CIFAR_NAME.fullmatch(name) or is_picture(path)
    ):
        raise DensefitError(f"{path} is only part of a data set; give its folder")
    table = read_table(path, options, template)
    with reading(path, "a table"):
        return _from_table(table, path, options, template)


def _from_table(
    table: Table, path: Path | None, options: ReadOptions, template: Template
) -> RawDataset:
    if template.convert_picture or not template.columns:
        find = Finder(path)
        varied = sum(len(cells.values) > 2 for cells in table.columns.values())  # No class flags.
        is_short = varied - len(options.targets[1:]) <= _MOST_COLUMNS_OF_A_LIST
        name = (is_short or template.convert_picture) and path_column(table, find, options)
        if name:
            parts = listed_in(table, name, find, options, template, notes := Notes())
            return dataset_from_lists(parts, options, template, notes)
    return dataset_from_table(table, options, template)


def read_image_set(path: Path, options: ReadOptions) -> RawDataset | None:
    """Read the IDX or CIFAR files in a folder or an archive, if it has any."""
    if not (path.is_dir() or path.name.lower().endswith(ARCHIVE_SUFFIXES)):
        return None
    with reading(path, "an IDX or CIFAR data set"):
        bundle = open_bundle(path, lambda n: IDX_NAME.fullmatch(n) or CIFAR_NAME.fullmatch(n))
        has_idx, has_cifar = (any(map(n.fullmatch, bundle)) for n in (IDX_NAME, CIFAR_NAME))
        if has_idx and has_cifar:
            raise DensefitError("it holds both IDX and CIFAR files; give the folder of one set")
        raw = read_idx_set(bundle) if has_idx else read_cifar(bundle) if has_cifar else None
    if raw and options.transpose is None and any(name.startswith("emnist") for name in bundle):
        raw.notes.warn("EMNIST's files hold their images on their side; --transpose turns them")
    return raw
