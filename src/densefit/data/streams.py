"""Unlabelled inputs for prediction, a bounded number at a time, each with an id."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from densefit.data import named
from densefit.data.arrays import read_npy, read_npz
from densefit.data.images.idx import IDX_NAME, parse_idx
from densefit.data.images.lists import Finder, listed_paths, path_column
from densefit.data.images.pictures import is_picture, picture_files, read_pictures
from densefit.data.options import ReadOptions, Template
from densefit.data.raw_dataset import Inputs
from densefit.data.sources import is_parquet_folder, load_dataset, read_image_set
from densefit.data.table import Table
from densefit.data.tables.files import table_chunks
from densefit.data.tables.libsvm import is_libsvm, read_libsvm
from densefit.data.tables.packing import unpack
from densefit.support.arrays import is_sparse, slices
from densefit.support.errors import DensefitError, reading
from densefit.support.notices import Notes

_ROWS_AT_ONCE = 2000


class Chunk(NamedTuple):
    id_name: str
    ids: np.ndarray
    inputs: Inputs


# The chunks of one file. It can be called twice: once to survey the file, and once to read it.
Stream = Callable[[], Iterator[Chunk]]


class Streams(NamedTuple):
    options: ReadOptions
    template: Template
    id_column: str | None
    notes: Notes
    whole: bool = False  # Whether each file is to be one chunk.

    def open(self, sources: Sequence[str]) -> Iterator[Stream]:
        """Pictures are known by their path; rows by the id column, or else by their place."""
        for are_pictures, run in groupby(sources, lambda source: bool(self._pictures(source))):
            if are_pictures:
                yield partial(self._read, [path for each in run for path in self._pictures(each)])
            else:
                yield from (self._rows(source, is_alone=len(sources) == 1) for source in run)

    def _pieces(self, count: int) -> list[slice]:
        if not count:
            raise DensefitError("the data has no rows")
        return slices(count, count if self.whole else _ROWS_AT_ONCE)

    def _pictures(self, source: str) -> list[Path]:
        path = Path(source)
        return picture_files(path) if path.is_dir() else [path] * is_picture(path)

    def _read(self, paths: list[Path]) -> Iterator[Chunk]:
        if self.template.convert_picture is None:
            raise DensefitError(f"{paths[0]} is a picture, but the model was not trained on images")
        for rows in self._pieces(len(paths)):
            pictures, _ = read_pictures(paths[rows], self.options, self.template, self.notes)
            yield Chunk("file", pictures.paths, pictures)

    def _rows(self, source: str, is_alone: bool) -> Stream:
        whole = cache(partial(self._array, source))

        def numbered(places: np.ndarray, inputs: Inputs) -> Chunk:
            ids = places if is_alone else np.array([f"{source}:{n}" for n in places], object)
            return Chunk("row", ids, inputs)

        def chunks() -> Iterator[Chunk]:
            if (array := whole()) is not None:
                for rows in self._pieces(array.shape[0]):
                    yield numbered(np.arange(rows.start, rows.stop) + 1, array[rows])
                return
            done, find = 0, Finder(Path(source))
            for table in table_chunks(Path(source), self.options, self.template, self.whole):
                self.notes.merge(table.notes)
                places = (
                    done + 1 + np.arange(table.shape[0]) if table.places is None else table.places
                )
                done += table.shape[0]
                if self.template.convert_picture and (
                    name := path_column(table, find, self.options)
                ):
                    yield from self._read(listed_paths(table, name, find))
                elif name := self._id_name(table):
                    yield Chunk(name, table.columns[name].row_texts(), table)
                else:
                    yield numbered(places, table)

        return chunks

    def _id_name(self, table: Table) -> str | None:
        asked = self.options.id_column
        return table.resolve(asked) if asked else table.find(self.id_column or "id")

    def _array(self, source: str) -> Inputs | None:
        """None if the source is a table."""
        path, name = Path(source), Path(source).name.lower()
        is_named = not path.exists() and (source in named.BUILT_IN or source in named.DOWNLOADS)
        if is_named or (path.is_dir() and not is_parquet_folder(path)):
            return load_dataset(source, None, self.options, self.template).held_out.inputs
        if raw := read_image_set(path, self.options):
            return raw.held_out.inputs
        if name.endswith(".npy"):
            array = read_npy(path)
        elif name.endswith(".npz"):
            arrays = read_npz(path)
            keys = [k for k in ("x_test", "x") if k in arrays] or list(arrays) * (len(arrays) == 1)
            if not keys:
                raise DensefitError(f"{path} has no array named x or x_test")
            array = arrays[keys[0]]
        elif IDX_NAME.fullmatch(name):
            array = parse_idx(path.read_bytes(), source)
        else:
            with reading(path, "a table"):
                if not is_libsvm(packed := unpack(path)):
                    return None
                raw = read_libsvm(packed, self.template)
            self.notes.merge(raw.notes)
            array = raw.train.inputs
        return array if is_sparse(array) else np.atleast_2d(array)


def whole_file(source: str, template: Template, notes: Notes) -> Inputs:
    (chunks,) = Streams(ReadOptions(), template, None, notes, whole=True).open([source])
    return next(chunks()).inputs
