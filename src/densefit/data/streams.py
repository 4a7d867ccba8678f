"""Streaming sources for prediction: a bounded number of rows at a time, each with an id."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from densefit.data.adapter import Source
from densefit.data.images.folder import PicturePaths
from densefit.data.images.picture_lists import PictureFinder, listed_paths, path_column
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


def open_streams(
    inputs: Sequence[object],
    options: ReadOptions,
    template: Template,
    id_column: str | None,
    notes: Notes,
) -> Iterator[Stream]:
    """Yield a stream for each input, for the model that gave `template` and `id_column`."""
    chunks = partial(_chunks, id_column=id_column, is_one_of_many=len(inputs) > 1, notes=notes)
    sources = (open_source(given, options, template) for given in inputs)
    for are_pictures, run in groupby(sources, lambda source: bool(source.picture_files)):
        if are_pictures:  # Consecutive pictures share a stream, to be decoded in parallel.
            paths = [path for source in run for path in source.picture_files]
            yield partial(chunks, PicturePaths(paths, options, template))
        else:
            yield from (partial(chunks, source) for source in run)


def whole_file(path: str, template: Template, notes: Notes) -> Inputs:
    """Read all the inputs that `densefit predict` would find at this path or name."""
    source = open_source(path, ReadOptions(), template)
    inputs = _with_rows(source.read())
    if pictures := _listed_pictures(inputs, source, PictureFinder(source.path)):
        inputs = pictures.read()
        notes.merge(pictures.notes)
    notes.merge(source.notes)
    return inputs


def _chunks(
    source: Source, id_column: str | None, is_one_of_many: bool, notes: Notes
) -> Iterator[Chunk]:
    """A picture's id is its path. A row's is its cell in the id column, or else its number."""

    def numbered(numbers: np.ndarray, inputs: Inputs) -> Chunk:
        if is_one_of_many:
            numbers = np.array([f"{source.location}:{number}" for number in numbers], object)
        return Chunk("row", numbers, inputs)

    rows_before = 0
    find = PictureFinder(source.path)
    for batch in map(_with_rows, source.stream()):
        count = batch.shape[0]
        numbers = rows_before + 1 + np.arange(count)
        rows_before += count
        if isinstance(batch, Pictures):
            yield Chunk("file", batch.paths, batch)
        elif not isinstance(batch, Table):
            for rows in slices(count, _ROWS_AT_ONCE):
                yield numbered(numbers[rows], batch[rows])
        elif pictures := _listed_pictures(batch, source, find):
            yield from _chunks(pictures, id_column, is_one_of_many, notes)
        elif name := _id_name(batch, source.options.id_column, id_column):
            yield Chunk(name, batch.columns[name].row_texts(), batch)
        else:
            yield numbered(numbers if batch.row_numbers is None else batch.row_numbers, batch)
    notes.merge(source.notes)


def _with_rows(inputs: Inputs) -> Inputs:
    if not inputs.shape[0]:
        raise DensefitError("the data has no rows")
    return inputs


def _listed_pictures(inputs: Inputs, source: Source, find: PictureFinder) -> PicturePaths | None:
    """The pictures that a table lists, if the model takes pictures."""
    if not (isinstance(inputs, Table) and source.template.convert_picture):
        return None
    name = path_column(inputs, find, source.options)
    if not name:
        return None
    return PicturePaths(listed_paths(inputs, name, find), source.options, source.template)


def _id_name(table: Table, asked: str | None, in_training: str | None) -> str | None:
    return table.resolve(asked) if asked else table.find(in_training or "id")
