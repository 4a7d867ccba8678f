"""Streaming sources for prediction: a bounded number of rows at a time, each with an id."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from densefit.data.adapter import Source
from densefit.data.images.folder import PicturePaths
from densefit.data.images.lists import Finder, listed_paths, path_column
from densefit.data.images.pictures import Pictures
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import Inputs
from densefit.data.sources import open_source
from densefit.data.table import Table
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError
from densefit.support.notices import Notes

# An array arrives whole, or memory-mapped, and is encoded this many rows at a time.
_ROWS_AT_ONCE = 2000


class Chunk(NamedTuple):
    """Some rows to predict, with the name and the values of the output's first column."""

    id_name: str
    ids: np.ndarray
    inputs: Inputs


# Yields the chunks of one source. It may be called twice: to survey the source, and to read it.
Stream = Callable[[], Iterator[Chunk]]


class Streams(NamedTuple):
    """Opens the inputs of one prediction, for the model that gave `template` and `id_column`."""

    options: ReadOptions
    template: Template
    id_column: str | None
    notes: Notes
    whole: bool = False  # Whether each source is to be one chunk.

    def open(self, inputs: Sequence[object]) -> Iterator[Stream]:
        """Yield a stream for each input. Consecutive pictures share one, to decode in parallel."""
        sources = (open_source(given, self.options, self.template) for given in inputs)
        for are_pictures, run in groupby(sources, lambda source: bool(source.picture_files)):
            if are_pictures:
                paths = [path for source in run for path in source.picture_files]
                yield partial(self._chunks, PicturePaths(paths, self.options, self.template))
            else:
                yield from (partial(self._chunks, source, len(inputs) > 1) for source in run)

    def _chunks(self, source: Source, is_one_of_many: bool = False) -> Iterator[Chunk]:
        """A picture's id is its path. A row's is its cell in the id column, or else its number."""

        def numbered(numbers: np.ndarray, inputs: Inputs) -> Chunk:
            if is_one_of_many:
                numbers = np.array([f"{source.location}:{number}" for number in numbers], object)
            return Chunk("row", numbers, inputs)

        rows_before = 0
        find = Finder(source.path)
        for batch in [source.read()] if self.whole else source.stream():
            if not (count := batch.shape[0]):
                raise DensefitError("the data has no rows")
            first = rows_before + 1
            rows_before = rows_before + count
            if isinstance(batch, Pictures):
                yield Chunk("file", batch.paths, batch)
            elif not isinstance(batch, Table):
                for rows in slices(count, count if self.whole else _ROWS_AT_ONCE):
                    yield numbered(first + np.arange(rows.start, rows.stop), batch[rows])
            elif self.template.convert_picture and (name := path_column(batch, find, self.options)):
                paths = listed_paths(batch, name, find)
                yield from self._chunks(PicturePaths(paths, self.options, self.template))
            elif name := self._id_name(batch):
                yield Chunk(name, batch.columns[name].row_texts(), batch)
            else:
                in_file = batch.row_numbers
                yield numbered(first + np.arange(count) if in_file is None else in_file, batch)
        self.notes.merge(source.notes)

    def _id_name(self, table: Table) -> str | None:
        asked = self.options.id_column
        return table.resolve(asked) if asked else table.find(self.id_column or "id")


def whole_file(source: str, template: Template, notes: Notes) -> Inputs:
    """Read all the inputs that `densefit predict` would find at this path or name."""
    (chunks,) = Streams(ReadOptions(), template, None, notes, whole=True).open([source])
    (chunk,) = chunks()
    return chunk.inputs
