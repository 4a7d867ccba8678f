"""The forms of input that a model accepts. Each checks raw input and turns it into rows."""

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from PIL import Image

from densefit.data.arrays import as_images, as_inputs, as_numbers
from densefit.data.dataset import Dataset
from densefit.data.labelled_table import images_or_table
from densefit.data.options import ReadOptions, Template
from densefit.data.pictures import as_rgb, read_pictures, resized
from densefit.data.table import Table, as_texts, is_frame
from densefit.features.images.framing import Framing
from densefit.features.tables.columns import Column, Kind, infer_column
from densefit.support.arrays import Array
from densefit.support.errors import DensefitError, listing

# Counts the cells of each column that a model could not use.
Surprises = Counter[Column]


class _Form(msgspec.Struct, frozen=True, kw_only=True):
    source_columns: tuple[str, ...] = ()  # If the training data was a table.
    target: str | None = None

    @property
    def template(self) -> Template:
        return Template(self.source_columns, self.target)


class MatrixForm(_Form, frozen=True, tag="matrix"):
    width: int

    def encode(self, raw: Any, surprises: Surprises) -> Array:
        rows = as_inputs(raw)
        if isinstance(rows, Table):
            numbers = [
                Column(name, "number").encode(c, rows)[0] for name, c in rows.columns.items()
            ]
            rows = as_inputs(np.stack(numbers, axis=1))
        if rows.shape[1:] != (self.width,):
            raise DensefitError(
                f"the model takes rows of {self.width} numbers, not {rows.shape[1:]}"
            )
        return rows


class ImageForm(_Form, frozen=True, tag="image"):
    shape: tuple[int, int, int]
    framing: Framing | None = None

    @property
    def template(self) -> Template:
        return Template(self.source_columns, self.target, self.convert_picture)

    def encode(self, raw: Any, surprises: Surprises) -> np.ndarray:
        """Take an array, a pixel table, or one or more picture files or Pillow images."""
        raw = [raw] if isinstance(raw, str | os.PathLike | Image.Image) else raw
        if isinstance(raw, list | tuple) and raw and isinstance(raw[0], Image.Image):
            return np.stack([self.convert_picture(as_rgb(picture)) for picture in raw])
        if isinstance(raw, list | tuple) and raw and isinstance(raw[0], str | os.PathLike):
            pictures, _ = read_pictures([Path(p) for p in raw], self.convert_picture, False)
            return np.stack([pictures[Path(path)] for path in raw])
        if is_frame(raw) or isinstance(raw, Table):
            raw = images_or_table(as_inputs(raw))
            if isinstance(raw, Table):
                raise DensefitError("the model takes images, and this table has no pixel columns")
        return as_images(self._arranged(as_numbers(raw)), channels_last=True)

    def convert_picture(self, picture: Image.Image) -> np.ndarray:
        height, width, channels = self.shape
        if channels == 3:
            return resized(picture, height, width)
        if channels != 1:
            raise DensefitError(f"the model takes {channels} channels, so it needs arrays")
        levels, framing = resized(picture.convert("L"), height, width), self.framing
        if framing and not framing.fits(levels):
            is_ready = picture.size == (width, height) and framing.has_ground(levels)
            levels = levels if is_ready else framing.reframe(picture, height, width)
        return levels[..., None]

    def _arranged(self, array: np.ndarray) -> np.ndarray:
        height, width, channels = self.shape
        last = [self.shape] + [(height, width), (height * width,)] * (channels == 1)
        for images in (array, array[None]):
            if images.shape[1:] in last:
                return images.reshape(len(images), *self.shape)
            if images.shape[1:] == (channels, height, width):
                return images.transpose(0, 2, 3, 1)
        raise DensefitError(
            f"the model takes {height}x{width} images with {channels} channel(s), not an array "
            f"of shape {array.shape}; picture files and Pillow images may have any size"
        )


class TableForm(_Form, frozen=True, tag="table"):
    columns: tuple[Column, ...]
    id_column: str | None = None

    @classmethod
    def fit(cls, dataset: Dataset, options: ReadOptions, notes: list[str]) -> Self:
        table = dataset.train.inputs
        overrides: dict[Kind, tuple[str, ...] | None] = {
            "number": options.numeric,
            "category": options.categorical,
            "date": options.dates,
        }
        kinds = {table.resolve(n): kind for kind, names in overrides.items() for n in names or ()}
        unused = {table.resolve(name): "ignored" for name in options.ignore or ()}
        if options.id_column:
            unused = {table.resolve(options.id_column): "id"} | unused
        columns = []
        for name in [name for name in table.columns if name not in unused]:
            if isinstance(found := infer_column(name, table, kinds.get(name)), Column):
                columns.append(found)
            else:
                unused[name] = found

        summary = defaultdict(list)
        for column in columns:
            summary[f"Read as {column.kind}"].append(column.name)
        for name, reason in unused.items():
            summary[f"Left out ({reason})"].append(name)
        lines = [f"{title}: {listing(names)}" for title, names in summary.items()]
        if not columns:
            raise DensefitError(f"no column is left to learn from. {'; '.join(lines)}")
        notes += lines
        id_column = next((name for name, reason in unused.items() if reason == "id"), None)
        return cls(tuple(columns), id_column, source_columns=dataset.columns, target=dataset.target)

    def encode(self, raw: Any, surprises: Surprises) -> np.ndarray:
        table = (
            as_inputs(raw) if is_frame(raw) or isinstance(raw, Table) else self._by_position(raw)
        )
        names = [table.find(column.name) or "" for column in self.columns]
        if absent := [column.name for column, name in zip(self.columns, names) if not name]:
            raise DensefitError(f"the model needs columns that are missing: {listing(absent)}")
        rows = np.empty((table.shape[0], len(names)))
        for place, (column, name) in enumerate(zip(self.columns, names)):
            rows[:, place], count = column.encode(table.columns[name], table)
            surprises[column] += count
        return rows

    def _by_position(self, raw: Any) -> Table:
        names = [name for name in self.source_columns if name != self.target]
        cells = np.asarray(raw)
        if cells.shape[1:] != (len(names),):
            raise DensefitError(f"the model takes a table with the columns {listing(names)}")
        columns = cells.T if cells.dtype.kind in "biuf" else map(as_texts, cells.T.astype(object))
        return Table(dict(zip(names, columns)))


Form = MatrixForm | ImageForm | TableForm


def fit_form(dataset: Dataset, options: ReadOptions, notes: list[str]) -> Form:
    inputs = dataset.train.inputs
    if isinstance(inputs, Table):
        return TableForm.fit(dataset, options, notes)
    if inputs.ndim == 2:
        return MatrixForm(inputs.shape[1])
    framing = Framing.fit(inputs[:: max(1, len(inputs) // 300)])
    return ImageForm(
        inputs.shape[1:], framing, source_columns=dataset.columns, target=dataset.target
    )


def describe_surprises(surprises: Surprises) -> list[str]:
    return [
        f"Column {column.name!r} has {count:,} cells with a category that training did not have"
        if column.kind == "category"
        else f"Column {column.name!r} has {count:,} cells that are no {column.kind}; they "
        "count as missing"
        for column, count in surprises.items()
        if count
    ]
