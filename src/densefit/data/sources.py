"""Choosing the reader for whatever the user gave."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from densefit.data import named
from densefit.data.arrays import as_inputs, dataset_from_arrays, read_npy_folder, read_npz
from densefit.data.bundle import ARCHIVE_SUFFIXES, open_bundle
from densefit.data.cifar import CIFAR_NAME, read_cifar
from densefit.data.dataset import Dataset, Examples
from densefit.data.idx import IDX_NAME, read_idx_set
from densefit.data.labelled_table import dataset_from_table, table_with_labels
from densefit.data.options import ReadOptions, Template
from densefit.data.picture_folder import read_picture_folder
from densefit.data.pictures import is_picture
from densefit.data.table import Table, is_frame, untouched_column
from densefit.data.table_files import table_chunks
from densefit.support.errors import DensefitError, reading

NO_OPTIONS = ReadOptions()
NO_TEMPLATE = Template()


def load_dataset(
    data: Any,
    labels: Any = None,
    options: ReadOptions = NO_OPTIONS,
    template: Template = NO_TEMPLATE,
) -> Dataset:
    """Read a name, a path, a frame with its target, or inputs with their labels."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        if labels is not None:
            raise DensefitError("files carry their own labels; name a table's column with target=")
        return _from_name_or_path(os.fspath(data), options, template)
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data
    inputs = as_inputs(data)
    if labels is None:
        if not (is_frame(data) and isinstance(inputs, Table)):
            raise DensefitError("arrays need labels: give them as the second argument")
        dataset = dataset_from_table(inputs, options, template)
        assert dataset.target
        labels = untouched_column(data, dataset.target)
        return replace(dataset, train=replace(dataset.train, labels=labels))
    labels = np.atleast_1d(np.asarray(labels))
    if isinstance(inputs, Table):
        return table_with_labels(inputs, labels, options)
    return Dataset(Examples(inputs, labels))


def _from_name_or_path(source: str, options: ReadOptions, template: Template) -> Dataset:
    path = Path(source).expanduser()
    if path.exists():
        return replace(_from_path(path, options, template), name=path.resolve().name.split(".")[0])
    if source in named.BUILT_IN:
        return replace(named.BUILT_IN[source](), name=source)
    if source in named.DOWNLOADS:
        return replace(_from_path(named.locate(source), options, template), name=source)
    names = ", ".join([*named.BUILT_IN, *named.DOWNLOADS])
    raise DensefitError(f"{source} is not a file, a folder or one of the names {names}")


def _from_path(path: Path, options: ReadOptions, template: Template) -> Dataset:
    name = path.name.lower()
    if path.is_dir() or name.endswith(ARCHIVE_SUFFIXES):
        return _from_bundle(path, options, template)
    if name.endswith(".npz"):
        return dataset_from_arrays(read_npz(path))
    if name.endswith(".npy"):
        arrays, key = read_npy_folder(path.parent), path.stem.lower()
        if key not in arrays or f"y{key[1:]}" not in arrays:
            raise DensefitError(f"{path} needs its labels beside it: name them x.npy and y.npy")
        return dataset_from_arrays({"x": arrays[f"x{key[1:]}"], "y": arrays[f"y{key[1:]}"]})
    if IDX_NAME.fullmatch(name) or CIFAR_NAME.fullmatch(name) or is_picture(path):
        raise DensefitError(f"{path} is only part of a data set; give its folder")
    table = Table.join(list(table_chunks(path, options, template)))
    with reading(path, "a table"):
        return dataset_from_table(table, options, template)


def _from_bundle(path: Path, options: ReadOptions, template: Template) -> Dataset:
    with reading(path, "an IDX or CIFAR data set"):
        bundle = open_bundle(path, lambda n: IDX_NAME.fullmatch(n) or CIFAR_NAME.fullmatch(n))
        has_idx, has_cifar = (any(map(n.fullmatch, bundle)) for n in (IDX_NAME, CIFAR_NAME))
        if has_idx and has_cifar:
            raise DensefitError("it holds both IDX and CIFAR files; give the folder of one set")
        if bundle:
            return read_idx_set(bundle) if has_idx else read_cifar(bundle)
        if not path.is_dir():
            raise DensefitError("it holds no IDX or CIFAR files; unpack other data first")
    if arrays := read_npy_folder(path):
        return dataset_from_arrays(arrays)
    return read_picture_folder(path, options, template)
