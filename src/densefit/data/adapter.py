"""The interface of a source, the adapter between one kind of input and the rest of densefit.

A source says whether it recognises what the user gave, and yields its rows in batches. Training,
evaluation and prediction are all built on those two methods. To add a kind of input, subclass
`Source` (or `TableFile`, for a file format) and list the class in `densefit.data.sources.SOURCES`.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self, TypeAlias

import numpy as np
import pyarrow as pa

from densefit.data.archives import PackedFile, unpack
from densefit.data.batches import (
    Columns,
    TableBatch,
    as_columns,
    compacted,
    joined,
    row_count,
    size_in_bytes,
)
from densefit.data.images.picture_lists import dataset_of_listed_pictures
from densefit.data.labelled_table import dataset_from_table, table_with_labels
from densefit.data.options import Dialect, ReadOptions, Template
from densefit.data.pandas_index import Levels, index_levels, with_levels
from densefit.data.passwords import without_password
from densefit.data.raw_dataset import Inputs, RawDataset, RawRows
from densefit.data.table import Table
from densefit.support import limits
from densefit.support.errors import DensefitError, reading
from densefit.support.notices import Notes
from densefit.support.spool import Spool

# Some rows of a table, or else a matrix, an array of images, or `Pictures`.
Batch: TypeAlias = TableBatch | Inputs
_FORMATS: dict[str, type["TableFile"]] = {}  # By suffix.


class Source:
    """One input, as the user gave it: a path, a name, or an object in memory.

    A subclass implements `recognises` and `batches`. It overrides `dataset` only if its labels
    are not a column of its table, as with an `.npz` file or a folder of pictures.
    """

    # What separates the cells, if people typed them. It hints at the decimal mark, and it means
    # that spaces around a label are only layout.
    delimiter = ""
    hint = ""  # Where else to look, for a message about a column that the table lacks.
    # Whether `batches` yields a table that has its labels in it. Training then streams a large one.
    is_table = False
    takes_query = False

    def __init__(self, data: object, options: ReadOptions, template: Template) -> None:
        self.data = data
        self.options = options
        self.template = template
        self.is_for_training = template == Template()
        self.notes = Notes()  # A source adds whatever it leaves out or has to guess.

    def recognises(self) -> bool:
        """Whether this class can read `self.data`, which may be of any type."""
        raise NotImplementedError

    def batches(self) -> Iterator[Batch]:
        """Yield the rows in order, in batches that are small enough to hold in memory.

        Every call starts again from the first row, since prediction may need a pass over a whole
        column to decide how its numbers or dates are written.
        """
        raise NotImplementedError

    @property
    def name(self) -> str:
        """What the data set is called in reports, and in the default run folder."""
        return "data"

    @property
    def location(self) -> str:
        """What messages and predictions call the source. It never holds a password."""
        return without_password(str(self.data))

    @cached_property
    def path(self) -> Path | None:
        """The file or folder that `self.data` names, if there is one."""
        if not isinstance(self.data, str | os.PathLike):
            return None
        path = Path(self.data).expanduser()
        return path if os.path.exists(path) else None  # noqa: PTH110, since a URL may be too long

    @property
    def picture_files(self) -> list[Path]:
        """The files, if the source is nothing but picture files to predict."""
        return []

    def stream(self) -> Iterator[Inputs]:
        """Yield each batch in the form that a schema encodes."""
        with self.naming_errors():
            for batch in self.uniform_batches():
                yield self.joined([batch])

    def read(self) -> Inputs:
        """Return all the rows at once, in the form that a schema encodes."""
        batches = []
        size = 0
        with self.naming_errors():
            for batch in self.uniform_batches():
                batches.append(batch)
                size += size_in_bytes(batch) if isinstance(batch, dict) else 0
                if len(batches) > 1:  # One batch is in memory already, as a data frame is.
                    limits.UNPACKED.check(size, "it must be read whole here, and")
            return self.joined(batches)

    def table(self) -> Table:
        """Return all the rows of a source that must have named columns."""
        inputs = self.read()
        if not isinstance(inputs, Table):
            raise DensefitError("arrays need labels: give them as the second argument")
        return inputs

    def dataset(self) -> RawDataset:
        """Return the inputs with the labels that the source itself holds."""
        return self.dataset_of(self.table())

    def dataset_of(self, table: Table) -> RawDataset:
        """Set the labels apart in some or all of this source's rows."""
        options = self.options
        template = self.template
        with self.naming_errors():
            pictures = dataset_of_listed_pictures(table, self.path, options, template)
            return pictures or dataset_from_table(table, options, template)

    def with_labels(self, labels: np.ndarray) -> RawDataset:
        """Return the inputs with labels that the user gave separately."""
        inputs = self.read()
        if isinstance(inputs, Table):
            return table_with_labels(inputs, labels, self.options, self.template)
        return RawDataset(RawRows(inputs, labels))

    def naming_errors(self) -> AbstractContextManager[None]:
        """A context that turns a parser's exception into a message that names the source."""
        return nullcontext()

    def uniform_batches(self) -> Iterator[Columns | Inputs]:
        """Yield at least one batch, with any table's as a dict of columns."""
        batches: Iterator[Columns | Inputs] = map(_uniform, self.batches())
        if (first := next(batches, None)) is None:
            raise DensefitError("the table has no rows")
        levels: Levels = {}
        if isinstance(first, dict):
            levels = index_levels(
                first, self.options, self.template, self.notes, self.is_for_training
            )
        batches = chain(iter([first]), batches)
        del first  # Otherwise a stream would hold its first batch to the end.
        for batch in batches:
            yield with_levels(batch, levels) if levels and isinstance(batch, dict) else batch

    def joined(self, batches: Sequence[Columns | Inputs]) -> Inputs:
        """Join batches into one input. They are all columns of a table, or else none is."""
        others = [batch for batch in batches if not isinstance(batch, dict)]
        if others:
            return others[0] if len(others) == 1 else _stacked(others)
        return self.table_of([batch for batch in batches if isinstance(batch, dict)])

    def table_of(self, batches: Sequence[Columns]) -> Table:
        """This is where every source's tables become `Table`s."""
        dialect = Dialect(self.options.decimal, self.options.date_order, self.delimiter)
        table = Table.from_columns(joined(batches))
        return replace(table, dialect=dialect, notes=self.notes, hint=self.hint)


class LabelledSet(Source):
    """A source that is read whole, with its labels and perhaps a test set of its own.

    A subclass implements `dataset`. Prediction gets its test set, or else all of its inputs.
    """

    def batches(self) -> Iterator[Batch]:
        yield self._held_out

    @cached_property
    def _held_out(self) -> Inputs:
        return self.dataset().held_out.inputs


class FileSource(Source):
    """A file or a folder that exists."""

    path: Path

    def recognises(self) -> bool:
        return self.path is not None and self.recognises_path()

    def recognises_path(self) -> bool:
        """Whether this class can read `self.path`."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return self.path.resolve().name.split(".")[0]


class TableFile(FileSource):
    """A table in a format that is known by its suffix.

    A subclass sets `suffixes`, and its `batches` reads the bytes from `self.file`. The format then
    also works when it is compressed, or alone in an archive.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()  # In lower case, with the dot.
    # How its files start. That decides if the suffix is of no known format, as with a pipe.
    signatures: ClassVar[tuple[bytes, ...]] = ()
    is_table = True

    def __init_subclass__(cls) -> None:
        _FORMATS.update(dict.fromkeys(cls.suffixes, cls))

    @cached_property
    def file(self) -> PackedFile:
        return unpack(self.path, frozenset(_FORMATS))

    def recognises_path(self) -> bool:
        with self.naming_errors():
            if self.path.is_dir():
                return False
            if self.file.suffix in _FORMATS:
                return self.file.suffix in self.suffixes
            return next(self.file.blocks(32), b"").startswith(self.signatures)

    def naming_errors(self) -> AbstractContextManager[None]:
        return reading(self.path, "a table")


class SinglePass(Source):
    """A table that is fetched only once, such as a stream, a query's result or a lazy frame.

    Running a query again may give other rows, or the same rows in another order. So a subclass
    implements `fetch`, and its rows are kept in a temporary file for every pass.
    """

    is_table = True

    def fetch(self) -> Iterator[TableBatch]:
        raise NotImplementedError

    def batches(self) -> Iterator[TableBatch]:
        return iter(self._spool)

    def for_model(self, template: Template) -> Self:
        """The same rows, for another model to read."""
        other = type(self)(self.data, self.options, template)
        with self.naming_errors():
            other._spool = self._spool
        return other

    @cached_property
    def _spool(self) -> Spool[Columns]:
        spool: Spool[Columns] = Spool()
        for columns in map(as_columns, self.fetch()):
            if row_count(columns):
                spool.append(compacted(columns))
        return spool


def open_table_file(path: Path, owner: Source) -> TableFile | None:
    """Open one of the files behind a source, if its suffix or its first bytes are a table's."""
    kinds = (kind for kind in dict.fromkeys(_FORMATS.values()) if kind.is_table)
    sources = (kind(path, owner.options, owner.template) for kind in kinds)
    return next(filter(TableFile.recognises_path, sources), None)


def _uniform(batch: Batch) -> Columns | Inputs:
    if isinstance(batch, pa.RecordBatch | pa.Table | dict):
        return as_columns(batch)
    return batch


def _stacked(arrays: list[Inputs]) -> Inputs:
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate([array for array in arrays if isinstance(array, np.ndarray)])
    from scipy.sparse import vstack

    return vstack(arrays, format="csr")
