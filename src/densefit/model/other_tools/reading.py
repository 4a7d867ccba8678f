"""Reading predictions from a file, a frame or an array, as a table."""

import os
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from densefit.data.batches import column_names
from densefit.data.frames import has_column_names
from densefit.data.options import ReadOptions
from densefit.data.sources import as_inputs
from densefit.data.table import Table
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.tasks.labels import label_columns


def read_predictions(predictions: object, count: int, id_name: str) -> Table:
    """`count` is the number of rows that are expected, and `id_name` the model's id column."""
    options = ReadOptions(id_column=id_name)  # That level of a pandas index is then read too.
    if isinstance(predictions, str | os.PathLike):
        if Path(predictions).is_file():
            options = _with_layout(predictions, options, count)
        return _table(predictions, options)
    if isinstance(getattr(predictions, "name", None), str):
        predictions = predictions.to_frame()  # type: ignore[attr-defined]
    if has_column_names(predictions):
        return _table(predictions, options)
    try:
        array = np.asarray(predictions)
    except ValueError:
        raise DensefitError("the rows of the predictions have different lengths") from None
    return _table_of_array(array)


def counts_up(numbers: np.ndarray) -> bool:
    """Whether these number their rows in order, from 0 or from 1."""
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _with_layout(path: PathLike, options: ReadOptions, count: int) -> ReadOptions:
    """Settle what the usual rules cannot tell in a file of only one or two columns."""
    bare = _table(path, replace(options, header=False))
    if not bare.shape[0]:
        return options
    first_column, *_ = bare.columns.values()
    first_row = [cells.text_at(cells.codes[0]) for cells in bare.columns.values()]
    first_recurs = first_column.counts[first_column.codes[0]] > 1

    # pandas heads an array's columns with 0, 1 and so on, which look like predictions.
    headings = first_row[1:] if first_row[0] == "" else first_row
    is_numbered = set(headings) == {str(place) for place in range(len(headings))}
    if is_numbered and not (first_recurs and bare.shape[0] == count):
        return replace(options, header_row=1)
    if first_recurs and (is_numbered or len(first_row) == 1):
        return replace(options, header=False)  # The first line holds a class, and not a heading.

    # A lone heading above two columns passes for a title. It may head the column beside an index,
    # or numbers such as 0,83 that were split in two.
    starts_with_data = any(np.isfinite(cells.numbers[0]) for cells in bare.columns.values())
    if len(first_row) != 2 or not starts_with_data:
        return options
    headed = replace(options, header_row=1)
    may_be_split = first_row[1].isdecimal() and bare.dialect.delimiter == ","
    if may_be_split and not counts_up(first_column.numbers):
        undivided = replace(headed, delimiter=";")
        heading, *_ = _table(path, undivided).columns
        if "," not in heading:
            return undivided
    return headed if "column_1" in _table(path, headed).columns else options


def _table(predictions: object, options: ReadOptions) -> Table:
    inputs = as_inputs(predictions, options=options)
    if isinstance(inputs, Table):
        return inputs
    array = np.asarray(inputs)
    return _table_of_array(array.T if len(array) == 1 else array)  # A vector is read as a row.


def _table_of_array(array: np.ndarray) -> Table:
    if array.ndim not in (1, 2) or not array.size:
        raise DensefitError(
            "give a model or its path, or predictions as a file, a frame or an array with a row "
            "for each row of data"
        )
    columns = label_columns(array)
    return Table(dict(zip(column_names([""] * len(columns)), columns)))
