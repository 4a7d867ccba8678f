"""The registry of sources, and the functions that read any input through it."""

import os
from dataclasses import replace

import numpy as np

from densefit.data import named
from densefit.data.adapter import LabelledSet, Source, table_suffixes
from densefit.data.arrays import ArrayInMemory, NpyFile, NpyFolder, NpzFile
from densefit.data.cells import Cells
from densefit.data.frames import Frame, Records, have_other_orders, is_frame, table_from_frame
from densefit.data.images.folder import PictureFile, PictureFolder, PicturePaths, picture_paths
from densefit.data.images.image_sets import ImageSet, ImageSetFile
from densefit.data.labelled_table import labels_of
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import Inputs, RawDataset
from densefit.data.tables.libsvm import Libsvm
from densefit.data.tables.text import DelimitedText
from densefit.data.tables.typed import Arff, Json, Parquet
from densefit.data.tables.workbook import Workbook
from densefit.support.errors import DensefitError

__all__ = [
    "NO_OPTIONS",
    "SOURCES",
    "as_inputs",
    "load_dataset",
    "open_source",
    "picture_paths",
    "table_suffixes",
]

NO_OPTIONS = ReadOptions()
NO_TEMPLATE = Template()


class NamedSet(LabelledSet):
    """A data set that is known by its name, such as `digits` or `mnist`."""

    def recognises(self) -> bool:
        return self.name in named.BUILT_IN or self.name in named.DOWNLOADS

    @property
    def name(self) -> str:
        return str(self.data)

    def dataset(self) -> RawDataset:
        if self.name in named.BUILT_IN:
            return named.BUILT_IN[self.name]()
        return open_source(named.locate(self.name), self.options, self.template).dataset()


# The first class that recognises an input reads it, so the general ones follow the specific ones.
SOURCES: list[type[Source]] = [
    Frame,
    Records,
    PicturePaths,
    ArrayInMemory,  # Any other object that is not a string or a path.
    PictureFile,
    ImageSet,
    ImageSetFile,
    NpyFile,
    NpzFile,
    Parquet,
    NpyFolder,
    PictureFolder,  # Any other folder.
    Workbook,
    Json,
    Arff,
    Libsvm,
    DelimitedText,  # Any other file.
    NamedSet,  # This comes last, so that a path of the same name wins.
]


def open_source(
    data: object, options: ReadOptions = NO_OPTIONS, template: Template = NO_TEMPLATE
) -> Source:
    """Return the source that reads `data`. A trained model passes its `template`."""
    for kind in SOURCES:
        if (source := kind(data, options, template)).recognises():
            return source
    names = ", ".join([*named.BUILT_IN, *named.DOWNLOADS])
    raise DensefitError(f"{data} is not a file, a folder or one of the names {names}")


def as_inputs(data: object) -> Inputs:
    """Read inputs without labels: frames and records as a `Table`, and the rest as an array."""
    return open_source(data).read()


def load_dataset(
    data: object,
    labels: object = None,
    options: ReadOptions = NO_OPTIONS,
    template: Template = NO_TEMPLATE,
) -> RawDataset:
    """Read labelled data: a name, a path, a frame with its target, or inputs with their labels."""
    if isinstance(data, RawDataset):
        return data
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data
    if labels is None:
        source = open_source(data, options, template)
        return replace(source.dataset(), name=source.name)
    if isinstance(data, str | os.PathLike):
        raise DensefitError("files carry their own labels; name a table's column with target=")
    values, names = _read_labels(labels)
    raw = open_source(data, options, template).with_labels(values)
    if have_other_orders(data, labels):
        raw.notes.warn(
            "The inputs and the labels have the same index in different orders. Rows are paired "
            "by position, so pass labels.loc[inputs.index] if the index should pair them"
        )
    is_nominal = str(getattr(labels, "dtype", "")).lower().startswith(("categor", "enum"))
    return replace(raw, targets=names, has_nominal_labels=is_nominal)


def _read_labels(labels: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the labels as an array, and the names of their columns if they came as a frame."""
    if is_frame(labels):
        table = table_from_frame(labels)
        return labels_of(table, list(table.columns)), tuple(table.columns)
    labels = labels.toarray() if hasattr(labels, "toarray") else labels
    try:
        array = np.atleast_1d(np.asarray(labels))
    except ValueError:
        raise DensefitError("the labels' rows differ in length; give a 0/1 matrix") from None
    is_text_list = array.dtype.kind == "U" and not isinstance(labels, np.ndarray)
    if is_text_list and array.ndim == 1:  # NumPy would have turned a NaN among them into "nan".
        return Cells.from_objects(labels).as_given(), ()  # type: ignore[arg-type]
    return array, ()
