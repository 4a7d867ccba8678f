"""The registry of sources, and the functions that read any input through it."""

import difflib
import os
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec
import narwhals.stable.v2 as nw
import numpy as np

from densefit.data import named_sets
from densefit.data.adapter import LabelledSet, SinglePass, Source, TableFile
from densefit.data.arrays import ArrayInMemory, NpyFile, NpyFolder, NpzFile
from densefit.data.cells import Cells
from densefit.data.frames import (
    ArrowDataset,
    ArrowStream,
    Frame,
    LazyFrame,
    Records,
    has_column_names,
    have_other_orders,
    is_frame,
)
from densefit.data.images.folder import PictureFile, PictureFolder, PicturePaths
from densefit.data.images.image_sets import ImageSet, ImageSetFile
from densefit.data.labelled_table import labels_of
from densefit.data.options import Names, ReadOptions, Template
from densefit.data.passwords import without_password
from densefit.data.raw_dataset import Inputs, RawDataset
from densefit.data.sampling import sampled_dataset
from densefit.data.table import Table
from densefit.data.tables.arff import Arff
from densefit.data.tables.columnar import Feather, Parquet
from densefit.data.tables.databases import DuckDb, Postgres, Sqlite
from densefit.data.tables.json_files import Json
from densefit.data.tables.libsvm import Libsvm
from densefit.data.tables.parts import Parts, RefusedRunFolder
from densefit.data.tables.pipe import Pipe
from densefit.data.tables.statistical import StatisticalFile
from densefit.data.tables.text import DelimitedText
from densefit.data.tables.workbook import Workbook
from densefit.support.arrays import is_sparse
from densefit.support.errors import DensefitError, masked

Options = TypeVar("Options", bound=ReadOptions)

NO_OPTIONS = ReadOptions()
NO_TEMPLATE = Template()


class NamedSet(LabelledSet):
    """A data set that is known by its name, such as `digits` or `mnist`."""

    def recognises(self) -> bool:
        return self.name in named_sets.BUILT_IN or self.name in named_sets.DOWNLOADS

    @property
    def name(self) -> str:
        return str(self.data)

    def dataset(self) -> RawDataset:
        if self.name in named_sets.BUILT_IN:
            return named_sets.BUILT_IN[self.name]()
        return open_source(named_sets.locate(self.name), self.options, self.template).dataset()


# The first class that recognises an input reads it, so the general ones follow the specific ones.
SOURCES: list[type[Source]] = [
    Frame,
    LazyFrame,
    ArrowDataset,
    ArrowStream,
    Records,
    PicturePaths,
    ArrayInMemory,  # Any other object that is not a string or a path.
    Postgres,
    Pipe,
    Sqlite,
    DuckDb,
    PictureFile,
    ImageSet,
    ImageSetFile,
    NpyFile,
    NpzFile,
    NpyFolder,
    RefusedRunFolder,
    Parts,
    PictureFolder,  # Any other folder.
    Parquet,
    Feather,
    StatisticalFile,
    Workbook,
    Json,
    Arff,
    Libsvm,
    DelimitedText,  # Any other file.
    NamedSet,  # This comes last, so that a path of the same name wins.
]


def table_suffixes() -> frozenset[str]:
    """The suffixes of all the table formats in the registry."""
    formats = [kind for kind in SOURCES if issubclass(kind, TableFile)]
    return frozenset(suffix for kind in formats for suffix in kind.suffixes)


def open_source(
    data: object, options: ReadOptions = NO_OPTIONS, template: Template = NO_TEMPLATE
) -> Source:
    """Return the source that reads `data`. A trained model passes its `template`."""
    if isinstance(data, SinglePass):
        return data.for_model(template)
    for kind in SOURCES:
        source = kind(data, options, template)
        if source.recognises():
            if options.query and not source.takes_query:
                raise DensefitError(f"--query is for databases, and {source.name} is not one")
            return source
    shown = without_password(str(data))
    if "://" in shown or masked(shown) != shown:
        raise DensefitError(
            f"cannot open {shown}: the only address that is read is a string such as "
            "postgresql://user@host/database"
        )
    names = [*named_sets.BUILT_IN, *named_sets.DOWNLOADS]
    cause = f"{data} is not a file, a folder or one of the names {', '.join(names)}"
    if similar := _similar_path(Path(shown)):
        cause += f"; did you mean {similar}?"
    raise DensefitError(cause)


def _similar_path(missing: Path) -> Path | None:
    """A file or folder beside the missing one, whose name is nearly the same."""
    try:
        names = [path.name for path in missing.parent.iterdir()]
    except (OSError, ValueError):
        return None
    close = difflib.get_close_matches(missing.name, names, n=1, cutoff=0.75)
    return missing.parent / close[0] if close else None


def fetched_once(data: object, options: ReadOptions) -> object:
    """The data, in a form that gives the same rows in the same order each time it is read."""
    source = open_source(data, options)
    return source if isinstance(source, SinglePass) else data


def options_for(data: object, options: Options) -> Options:
    """The training data's options, for its validation or test data, which may be no database."""
    plain = msgspec.structs.replace(options, query=None)
    is_database = isinstance(data, str | os.PathLike) and open_source(data, plain).takes_query
    return options if is_database else plain


def as_inputs(data: object, columns: Names = (), options: ReadOptions = NO_OPTIONS) -> Inputs:
    """Read inputs without labels: frames and records as a `Table`, and the rest as an array.

    A pandas index is read only if it holds one of a model's `columns`.
    """
    source = open_source(data, options, Template(columns))
    source.is_for_training = False
    return source.read()


def as_table(data: object, columns: Names) -> Table | None:
    """Read the inputs of a model that has these columns, or return None if they have no names."""
    if nw.dependencies.is_pandas_series(data) and data.index.isin(columns).any():
        data = [data.to_dict()]  # One row of a frame.
    if not has_column_names(data):
        return None
    table = as_inputs(data, columns)
    assert isinstance(table, Table)
    return table


def load_dataset(
    data: object,
    labels: object = None,
    options: ReadOptions = NO_OPTIONS,
    template: Template = NO_TEMPLATE,
    may_sample: bool = False,
) -> RawDataset:
    """Read labelled data: a name, a path, a frame with its target, or inputs with their labels.

    With `may_sample`, a large table gives a sample, whose `remainder` reads the other rows.
    """
    if isinstance(data, RawDataset):
        return data
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data
    if labels is not None and isinstance(data, str | os.PathLike):
        raise DensefitError("files carry their own labels; name a table's column with target=")
    source = open_source(data, options, template)
    is_sampled = may_sample and source.is_table and not options.in_memory
    if labels is None:
        raw = sampled_dataset(source, None) if is_sampled else source.dataset()
        return replace(raw, name=source.name)
    values, names = _read_labels(labels)
    raw = sampled_dataset(source, values) if is_sampled else source.with_labels(values)
    if have_other_orders(data, labels):
        raw.notes.warn(
            "The inputs and the labels have the same index in different orders. Rows are paired "
            "by position, so pass labels.loc[inputs.index] if the index should pair them"
        )
    is_nominal = str(getattr(labels, "dtype", "")).lower().startswith(("categor", "enum"))
    return replace(raw, targets=names, has_nominal_labels=is_nominal)


def _read_labels(labels: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the labels as an array, and the names of their columns if they came as a frame."""
    if is_frame(labels) and (table := as_table(labels, ())):
        return labels_of(table, list(table.columns)), tuple(table.columns)
    if is_sparse(labels):
        labels = labels.toarray()
    try:
        array = np.atleast_1d(np.asarray(labels))
    except ValueError:  # Lists of different lengths, each with the labels of a row.
        return np.fromiter(labels, object), ()  # type: ignore[call-overload]
    if np.ma.is_masked(labels):
        return np.where(np.ma.getmaskarray(labels), None, array.astype(object)), ()  # type: ignore[call-overload]
    if array.dtype.kind == "m":  # As in a column, a duration is its seconds, whatever its unit.
        return array / np.timedelta64(1, "s"), ()
    is_text_list = array.dtype.kind == "U" and not isinstance(labels, np.ndarray)
    if is_text_list and array.ndim == 1:  # NumPy would have turned a NaN among them into "nan".
        return Cells.from_objects(labels).as_given(), ()  # type: ignore[arg-type]
    return array, ()
