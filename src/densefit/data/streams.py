"""Unlabelled inputs for prediction, a bounded number at a time, each with an id."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from densefit.data import named
from densefit.data.arrays import read_npy, read_npz
from densefit.data.bundle import ARCHIVE_SUFFIXES
from densefit.data.idx import IDX_NAME, parse_idx
from densefit.data.options import ReadOptions, Template
from densefit.data.pictures import is_picture, picture_files, read_pictures
from densefit.data.sources import load_dataset
from densefit.data.table import Table, as_texts
from densefit.data.table_files import table_chunks
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError
from densefit.support.progress import log

_ROWS_AT_ONCE = 2000


class Chunk(NamedTuple):
    id_name: str
    ids: Sequence[Any]
    inputs: Any


def input_chunks(
    sources: Sequence[str], options: ReadOptions, template: Template, id_column: str | None
) -> Iterator[Chunk]:
    """Pictures are known by their path; rows by the id column, or else their number from 1."""
    pictures: list[Path] = []
    for source in sources:
        path = Path(source)
        if found := picture_files(path) if path.is_dir() else [path] * is_picture(path):
            pictures += found
            continue
        yield from _picture_chunks(pictures, options, template)
        pictures, done = [], 0
        for inputs in _row_chunks(source, options, template):
            numbers = range(done + 1, done + 1 + inputs.shape[0])
            done += len(numbers)
            if isinstance(inputs, Table) and (name := _id_name(inputs, options, id_column)):
                yield Chunk(name, as_texts(inputs.columns[name]).tolist(), inputs)
            else:
                yield Chunk(
                    "row", [f"{source}:{n}" for n in numbers] if sources[1:] else numbers, inputs
                )
    yield from _picture_chunks(pictures, options, template)


def _id_name(table: Table, options: ReadOptions, id_column: str | None) -> str | None:
    return table.resolve(options.id_column) if options.id_column else table.find(id_column or "id")


def _picture_chunks(paths: list[Path], options: ReadOptions, template: Template) -> Iterator[Chunk]:
    for rows in slices(len(paths), _ROWS_AT_ONCE):
        if template.convert_picture is None:
            raise DensefitError(f"{paths[0]} is a picture, but the model was not trained on images")
        read, damaged = read_pictures(
            paths[rows], template.convert_picture, bool(options.skip_damaged)
        )
        for line in damaged:
            log.warning("Left out %s", line)
        yield Chunk("file", [str(path) for path in read], np.stack(list(read.values())))


def _row_chunks(source: str, options: ReadOptions, template: Template) -> Iterator[Any]:
    path, name = Path(source), Path(source).name.lower()
    is_named = not path.exists() and (source in named.BUILT_IN or source in named.DOWNLOADS)
    if is_named or path.is_dir() or name.endswith(ARCHIVE_SUFFIXES):
        array = load_dataset(source, None, options, template).held_out.inputs
    elif name.endswith(".npy"):
        array = read_npy(path)
    elif name.endswith(".npz"):
        arrays = read_npz(path)
        keys = [key for key in ("x_test", "x") if key in arrays] or list(arrays) * (
            len(arrays) == 1
        )
        if not keys:
            raise DensefitError(f"{path} has no array named x or x_test")
        array = arrays[keys[0]]
    elif IDX_NAME.fullmatch(name):
        array = parse_idx(path.read_bytes(), source)
    else:
        yield from table_chunks(path, options, template)
        return
    array = np.atleast_2d(array)
    yield from (array[rows] for rows in slices(len(array), _ROWS_AT_ONCE))
