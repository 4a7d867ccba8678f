"""Pairing predictions with the rows of labelled data: by an id that both have, or by position."""

import re

import numpy as np

from densefit.data.cells import Cells
from densefit.data.raw_dataset import RawDataset
from densefit.data.spelling import is_missing
from densefit.data.table import Table
from densefit.model.other_tools.reading import counts_up
from densefit.support.errors import DensefitError, counted, listing
from densefit.support.notices import Notes
from densefit.tasks.labels import normalise_label

# What pandas, R and densefit call a column that numbers the rows. A blank heading is `column_1`.
_COUNTERS = ("column_1", "unnamed: 0", "index", "row", "id")
_UNNAMED = re.compile(r"(column_|V|X)?\d+(\.0)?")
ORDER_REMEDY = "give the predictions and the data an id column"


def is_unnamed(name: str) -> bool:
    """Whether a heading only gives the column's place, as a reader, pandas or R numbers them."""
    return bool(_UNNAMED.fullmatch(name))


def paired_predictions(table: Table, raw: RawDataset, id_name: str, notes: Notes) -> Table:
    """A row for each of `raw.held_out`, without the columns that only identify it or repeat it."""
    data = _data_columns(raw)
    key = None
    if table.shape[1] > 1:
        table = _without_fresh_index(table, data, id_name)
        table = _with_data_id_name(table, data, id_name)
        key = _key(table, data, id_name)
    counter = _counter(table, id_name)
    if key:
        table = table[_places(key, table.columns[key], data.columns[data.resolve(key)])]
    elif table.shape[0] != data.shape[0]:
        given = counted(table.shape[0], "prediction")
        raise DensefitError(
            f"there are {given} for {counted(data.shape[0], 'row')} of data; give one for each "
            "row, in the same order, or an id column that both have"
        )
    elif counter:
        _check_order(counter, table.columns[counter].numbers, notes)

    table = table.without([raw.weight_column, raw.group_column, key, counter])
    inputs = [name for name in table.columns if name in data.columns and not is_unnamed(name)]
    differing = [name for name in inputs if not _are_equal(table.columns[name], data.columns[name])]
    if differing and table.shape[1] == 1:
        return table  # A series that was computed from a column keeps that column's name.
    if differing and not key and len(inputs) < table.shape[1]:
        raise DensefitError(
            f"in the predictions, {differing[0]!r} differs from the data's column of that name, so "
            f"the rows may be in another order; {ORDER_REMEDY}, or leave that column out"
        )
    return table.without(inputs)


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


def _without_fresh_index(table: Table, data: Table, id_name: str) -> Table:
    """An index that counts up says nothing more than the order does, whatever the data has."""
    counter = _counter(table, id_name)
    if counter in (None, table.find(id_name)) or not counts_up(table.columns[counter].numbers):
        return table
    own = data.cells(counter)
    if own is not None and _is_shuffled_count(own.numbers):
        raise _doubtful_order(f"{counter!r} counts up in the predictions, but not in the data")
    return table.without([counter])


def _check_order(counter: str, numbers: np.ndarray, notes: Notes) -> None:
    """Predictions for a split keep its index, which has gaps. Without any, they may be sorted."""
    cause = f"the predictions are numbered out of order, in {counter!r}"
    if _is_shuffled_count(numbers):
        raise _doubtful_order(cause)
    if not (np.diff(numbers) > 0).all():
        notes.warn(
            f"The data has no ids to join on, so the rows are paired by position, although {cause}"
        )


def _is_shuffled_count(numbers: np.ndarray) -> bool:
    return counts_up(np.sort(numbers)) and not counts_up(numbers)


def _doubtful_order(cause: str) -> DensefitError:
    return DensefitError(
        f"{cause}, so the rows could be paired by that column or by position; {ORDER_REMEDY}, or "
        "leave that column out to pair them by position"
    )


def _with_data_id_name(table: Table, data: Table, id_name: str) -> Table:
    """A column that holds exactly the data's ids is its id column, under whatever heading."""
    ids = data.cells(id_name)
    if ids is None or table.find(id_name):
        return table
    wanted = sorted(_ids(ids))
    if len(set(wanted)) < len(wanted):
        return table
    names = [name for name in table.columns if not data.find(name)]
    if counts_up(np.sort(ids.numbers)):  # A column of ranks would hold these numbers too.
        names = [name for name in names if name.lower() in _COUNTERS]
    for name in names:
        if sorted(_ids(table.columns[name])) == wanted:
            columns = {id_name: table.columns[name]} | table.without([name]).columns
            return Table(columns, table.dialect)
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
