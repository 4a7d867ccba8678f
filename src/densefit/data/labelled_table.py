"""Splitting a table into inputs, labels, weights and groups."""

import math
import re
from dataclasses import replace

import numpy as np

from densefit.data.arrays import as_images
from densefit.data.cells import parse_number
from densefit.data.dataset import Dataset, Examples, Inputs
from densefit.data.options import ReadOptions, Template
from densefit.data.table import Table, as_texts, map_cells
from densefit.support.errors import DensefitError

_PIXEL = re.compile(r"pixel_?(\d+)", re.IGNORECASE)


def dataset_from_table(table: Table, options: ReadOptions, template: Template) -> Dataset:
    names, pixels = tuple(table.columns), set(_pixel_columns(table))
    others = [name for name in names if name not in pixels]
    choice = options.target or template.target
    if len(names) < 2 or not others:
        raise DensefitError(
            "the table needs a column of labels beside its inputs; "
            "if its cells were not told apart, give the --delimiter"
        )
    target = table.resolve(choice) if choice else others[-1]
    dataset = table_with_labels(table.without([target]), table.columns[target], options)
    dataset.notes.insert(0, f"Target: {target!r}" + ("" if choice else " (the last column)"))
    return replace(dataset, columns=names, target=target)


def table_with_labels(table: Table, labels: np.ndarray, options: ReadOptions) -> Dataset:
    table = table.read_as(options)
    weights = groups = weight_name = group_name = None
    if options.weight_column:
        weight_name = table.resolve(options.weight_column)
        weights = _numbers(table, weight_name)
    if options.group_column:
        group_name = table.resolve(options.group_column)
        groups = as_texts(table.columns[group_name])
    inputs = images_or_table(table.without([weight_name, group_name]))
    return Dataset(Examples(inputs, labels, weights, groups), columns=tuple(table.columns))


def images_or_table(table: Table) -> Inputs:
    """Columns named pixel0, pixel1 and so on, as in Kaggle's digit files, are a square image."""
    names = _pixel_columns(table)
    if not names:
        return table
    side = math.isqrt(len(names))
    pixels = np.stack([_numbers(table, name, np.float32) for name in names], axis=1)
    return as_images(pixels.reshape(-1, side, side))


def _pixel_columns(table: Table) -> list[str]:
    numbered = sorted((int(m[1]), m.string) for m in map(_PIXEL.fullmatch, table.columns) if m)
    is_square = len(numbered) >= 16 and math.isqrt(len(numbered)) ** 2 == len(numbered)
    return [name for _, name in numbered] if is_square else []


def _numbers(table: Table, name: str, dtype: type = np.float64) -> np.ndarray:
    def convert(text: str) -> float:
        if (number := parse_number(text, table.decimal or "point")) is None:
            raise DensefitError(f"column {name!r} must hold numbers, but has {text!r}")
        return number

    cells = table.columns[name]
    return map_cells(convert, cells, dtype) if cells.dtype == object else cells.astype(dtype)
