"""Reading another tool's predictions, and pairing them with the rows of some labelled data.

They are joined on an id column if both sides have one, and are otherwise paired by position.
`prediction_columns.py` then decides what the remaining columns mean.
"""

import os
import re
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from densefit.data.batches import column_names
from densefit.data.cells import Cells
from densefit.data.frames import has_column_names
from densefit.data.options import ReadOptions
from densefit.data.raw_dataset import RawDataset
from densefit.data.sources import as_inputs
from densefit.data.spelling import is_missing
from densefit.data.table import Table
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.files import PathLike
from densefit.support.notices import Notes
from densefit.tasks.labels import label_columns, normalise_label

# What pandas, R and densefit call a column that numbers the rows. A blank heading is `column_1`.
_COUNTERS = ("column_1", "unnamed: 0", "index", "row", "id")
_UNNAMED = re.compile(r"(column_|V|X)?\d+(\.0)?")


def is_unnamed(name: str) -> bool:
    """Whether a heading only gives the column's place, as a reader, pandas or R numbers them."""
    return bool(_UNNAMED.fullmatch(name))


def paired_predictions(predictions: object, raw: RawDataset, id_name: str, notes: Notes) -> Table:
    """A row for each of `raw.held_out`, without the columns that only identify it or repeat it."""
    count = len(raw.held_out.labels)
    table = _read(predictions, count, id_name)
    notes.merge(table.notes)
    data = _data_columns(raw)
    counter = _counter(table, id_name)
    if counter and counter != table.find(id_name) and _counts_up(table.columns[counter]):
        # A fresh index says nothing more than the order does, whatever index the data has.
        table = table.without([counter])
        counter = None

    table = _with_data_id_name(table, data, id_name)
    key = _key(table, data, id_name)
    if key:
        table = table[_places(key, table.columns[key], data.columns[data.resolve(key)])]
    elif table.shape[0] != count:
        raise DensefitError(
            f"there are {counted(table.shape[0], 'prediction')} for {counted(count, 'row')} of "
            "data; give one for each row, in the same order, or an id column that both have"
        )
    elif counter and not _rises(table.columns[counter]):
        notes.warn(
            f"The predictions are numbered out of order, in {counter!r}, but the data has no such "
            "ids to join on. They are paired with its rows by position"
        )

    table = table.without([raw.weight_column, raw.group_column, key, counter])
    inputs = [name for name in table.columns if name in data.columns and not is_unnamed(name)]
    differing = [name for name in inputs if not _are_equal(table.columns[name], data.columns[name])]
    if differing and table.shape[1] == 1:
        return table  # A series that was computed from a column keeps that column's name.
    if differing and not key and len(inputs) < table.shape[1]:
        raise DensefitError(
            f"in the predictions, {differing[0]!r} differs from the data's column of that name, so "
            "the rows may be in another order; give both an id column, or leave that column out"
        )
    return table.without(inputs)


def _read(predictions: object, count: int, id_name: str) -> Table:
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
    is_numbered = headings == [str(place) for place in range(len(headings))]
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
    if first_row[1].isdecimal() and bare.dialect.delimiter == "," and not _counts_up(first_column):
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


def _data_columns(raw: RawDataset) -> Table:
    """The data's inputs, and the names that `densefit predict` gives to rows with no id."""
    raw_rows = raw.held_out
    heading = "file" if raw_rows.names.dtype == object else "row"
    inputs = raw_rows.table.columns if raw_rows.table else {}
    return Table({heading: Cells.from_numpy(raw_rows.names)} | inputs)


def _counter(table: Table, id_name: str) -> str | None:
    """The column that numbers or names the rows, if there is one beside the predictions."""
    if table.shape[1] == 1:
        return None
    for name, cells in table.columns.items():
        is_distinct = len(set(cells.row_texts())) == len(cells)
        is_fraction = cells.numbers % 1 > 0
        if name.lower() in (*_COUNTERS, id_name.lower()) and is_distinct and not is_fraction.any():
            return name
    return None


def _counts_up(cells: Cells) -> bool:
    numbers = cells.numbers
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _rises(cells: Cells) -> bool:
    return bool((np.diff(cells.numbers) > 0).all())


def _with_data_id_name(table: Table, data: Table, id_name: str) -> Table:
    """A column that holds exactly the data's ids is its id column, under whatever heading."""
    ids = data.cells(id_name)
    if ids is None or table.find(id_name) or table.shape[1] == 1:
        return table
    wanted = sorted(_ids(ids))
    for name, cells in table.columns.items():
        if (
            not data.find(name)
            and sorted(_ids(cells)) == wanted
            and len(set(wanted)) == len(wanted)
        ):
            return Table({id_name: cells} | table.without([name]).columns, table.dialect)
    return table


def _key(table: Table, data: Table, id_name: str) -> str | None:
    """The column to join on: the id, or else any that mostly holds the data's distinct values."""
    if table.shape[1] == 1:
        return None
    shared = [name for name in table.columns if data.find(name)]
    for name in sorted(shared, key=lambda name: name != table.find(id_name)):
        given = _ids(table.columns[name])
        wanted = _ids(data.columns[data.resolve(name)])
        is_id = name == table.find(id_name)
        if len(set(wanted)) == len(wanted):
            if is_id or 2 * len(set(given) & set(wanted)) > min(len(given), len(wanted)):
                return name
        elif is_id and given != wanted:
            raise DensefitError(
                f"{name!r} repeats in the data, so it cannot pair the predictions with the rows, "
                "and they are not in the same order"
            )
    return None


def _places(key: str, given: Cells, wanted: Cells) -> np.ndarray:
    """For each id of the data, the row of its prediction. Further predictions are not used."""
    places: dict[str, int] = {}
    for place, text in enumerate(_ids(given)):
        if text in places:
            raise DensefitError(f"there are several predictions whose {key!r} is {text!r}")
        places[text] = place
    ids = _ids(wanted)
    absent = [text for text in ids if text not in places]
    if absent:
        raise DensefitError(
            f"there is no prediction for {counted(len(absent), 'row')} of the data, whose {key!r} "
            f"is {listing(absent, 3)}"
        )
    return np.array([places[text] for text in ids])


def _ids(cells: Cells) -> list[str]:
    """Each row's id, with 7.0 as 7, since pandas may turn whole numbers into floats."""
    texts = [normalise_label(text) for text in cells.texts]
    return [texts[code] for code in cells.codes]


def _are_equal(first: Cells, second: Cells) -> bool:
    """Whether two columns hold the same values, however each tool has rounded them."""
    is_same_number = np.isclose(first.numbers, second.numbers, rtol=1e-5, atol=0)
    is_same_text = first.row_texts() == second.row_texts()
    return bool((is_same_number | is_same_text | (_gaps(first) & _gaps(second))).all())


def _gaps(cells: Cells) -> np.ndarray:
    return np.array([is_missing(text) for text in cells.texts])[cells.codes]
