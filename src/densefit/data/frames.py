"""Tables that are Python objects: data frames of any library, Arrow's streams, and records."""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from narwhals.stable.v2.typing import IntoDataFrame, IntoSeries

from densefit.data.adapter import SinglePass, Source
from densefit.data.arrow_types import plain
from densefit.data.batches import (
    INDEX_PREFIX,
    Columns,
    RawColumn,
    TableBatch,
    column_names,
    rows_per_batch,
)
from densefit.data.table import Table
from densefit.support.errors import DensefitError

if TYPE_CHECKING:
    import pandas as pd

_MANY_COLUMNS = 30
_MOST_ROWS_COPIED = 5000  # In a longer frame, copying a column costs more than asking for it.
_NUMBER_TYPES = {np.dtype(code) for code in np.typecodes["AllInteger"] + "fd"}


class Frame(Source):
    """A data frame of any library that narwhals knows, or an Arrow table or record batch."""

    is_table = True

    def recognises(self) -> bool:
        return is_eager_frame(self.data) or isinstance(self.data, Table)

    def batches(self) -> Iterator[TableBatch]:
        if isinstance(self.data, pa.Table | pa.RecordBatch | Table):
            yield self.data
        else:
            yield _columns_of(self.data)


class LazyFrame(SinglePass):
    """A Polars LazyFrame or a Dask frame. Only Polars 1.34 and later can give it in batches."""

    def recognises(self) -> bool:
        return _is_lazy_frame(self.data)

    def fetch(self) -> Iterator[TableBatch]:
        if not nw.dependencies.is_polars_lazyframe(self.data):
            yield _columns_of(self.data.compute())  # type: ignore[attr-defined]
        elif hasattr(self.data, "collect_batches"):
            yield from map(_columns_of, self.data.collect_batches())
        else:
            yield _columns_of(self.data.collect())


class ArrowDataset(Source):
    """Its rows always come in the same order, so each pass scans them again."""

    is_table = True

    def recognises(self) -> bool:
        return _is_dataset(self.data)

    def batches(self) -> Iterator[TableBatch]:
        size = rows_per_batch(len(self.data.schema))  # type: ignore[attr-defined]
        scan = self.data.to_batches(batch_size=size, batch_readahead=1, fragment_readahead=1)  # type: ignore[attr-defined]
        return filter(len, scan)


class ArrowStream(SinglePass):
    """Any other object that exports a stream of Arrow batches, such as a DuckDB relation."""

    def recognises(self) -> bool:
        return _is_stream(self.data)

    def fetch(self) -> Iterator[pa.RecordBatch]:
        return iter(pa.RecordBatchReader.from_stream(self.data))


class Records(Source):
    """A list of dicts, one dict for one row, or a dict of columns."""

    def recognises(self) -> bool:
        return _is_records(self.data)

    def batches(self) -> Iterator[TableBatch]:
        if isinstance(self.data, list):
            yield batch_of_records(self.data)
            return
        assert isinstance(self.data, Mapping)
        if not _holds_columns(self.data):
            yield batch_of_records([self.data])
            return
        columns = {name: list(cells) for name, cells in self.data.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise DensefitError("the columns have different lengths")
        yield columns


def is_frame(data: object) -> bool:
    return is_eager_frame(data) or _is_lazy_frame(data) or _is_dataset(data) or _is_stream(data)


def has_column_names(data: object) -> bool:
    """Whether this is a frame, a `Table`, or one or more records."""
    return is_frame(data) or isinstance(data, Table) or _is_records(data)


def _is_records(data: object) -> bool:
    first = data[0] if isinstance(data, list) and data else data
    return isinstance(first, Mapping)


def _holds_columns(data: Mapping[str, object]) -> bool:
    """A mapping that holds nothing but lists is a table, given column by column."""
    return all(
        not isinstance(cells, str | bytes | Mapping) and np.iterable(cells)
        for cells in data.values()
    )


def is_eager_frame(data: object) -> bool:
    return nw.dependencies.is_into_dataframe(data) or isinstance(data, pa.RecordBatch)


def _is_lazy_frame(data: object) -> bool:
    return nw.dependencies.is_polars_lazyframe(data) or _is_a(data, "dask.dataframe", "DataFrame")


def _is_dataset(data: object) -> bool:
    return _is_a(data, "pyarrow.dataset", "Dataset")


def _is_a(data: object, module: str, kind: str) -> bool:
    """These modules are slow to import, and nothing is of their classes until they are."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def _is_stream(data: object) -> bool:
    """A series exports a stream too, but of one column with no name."""
    return hasattr(type(data), "__arrow_c_stream__") and not nw.dependencies.is_into_series(data)


def frame_like(inputs: object, columns: Mapping[str, np.ndarray]) -> IntoDataFrame:
    """The columns as a frame of the same library as `inputs`, or else of pandas or Arrow."""
    # Through lists, each library infers a proper type for labels, and not "object".
    typed = {
        name: values.tolist() if values.dtype == object else values
        for name, values in columns.items()
    }
    if nw.dependencies.is_pandas_dataframe(inputs):
        return type(inputs)(typed, index=inputs.index)
    if isinstance(inputs, pa.Table | pa.RecordBatch):
        return pa.table(typed)
    if nw.dependencies.is_into_dataframe(inputs) or nw.dependencies.is_polars_lazyframe(inputs):
        return nw.from_dict(typed, backend=nw.get_native_namespace(inputs)).to_native()
    library = "pandas" if importlib.util.find_spec("pandas") else "pyarrow"
    return nw.from_dict(typed, backend=importlib.import_module(library)).to_native()


def without_columns(inputs: object) -> object:
    """As much of a data frame as `frame_like` needs: its library, and any pandas index."""
    if nw.dependencies.is_pandas_dataframe(inputs):
        return type(inputs)(index=inputs.index)
    if isinstance(inputs, pa.Table | pa.RecordBatch):
        return pa.table({})
    if nw.dependencies.is_polars_dataframe(inputs) or nw.dependencies.is_polars_lazyframe(inputs):
        return type(inputs)()
    return None


def frame_of_rows(header: Sequence[str], rows: Sequence[Sequence[object]]) -> IntoDataFrame:
    """A small table of results, as a pandas frame or else an Arrow table."""
    cells = np.array(rows, object).reshape(len(rows), len(header))
    return frame_like(None, dict(zip(header, cells.T)))


def batch_of_records(
    records: list[Mapping[str, object]], keys: list[str] | None = None
) -> TableBatch:
    """Turn rows into columns. A key that a record lacks is a missing cell."""
    if not all(isinstance(record, Mapping) for record in records):
        raise DensefitError("each record must be an object of names and values")
    keys = keys or list(dict.fromkeys(key for record in records for key in record))
    return {key: [record.get(key) for record in records] for key in keys}


def only_record(data: object) -> Mapping[str, object] | None:
    """The cells by name, if this is one row. Making a `Table` takes longer than predicting it."""
    if isinstance(data, list):
        return data[0] if len(data) == 1 and isinstance(data[0], Mapping) else None
    if isinstance(data, Mapping):
        return None if _holds_columns(data) else data
    if nw.dependencies.is_pandas_dataframe(data) and len(data) == 1:
        return dict(zip(column_names(data.columns.tolist()), _first_row(data)))
    return None


def few_records(data: object, most: int) -> Sequence[Mapping[str, object]]:
    """Each row's cells by name, if this is a short list of records or a short pandas frame."""
    if isinstance(data, list):
        are_few = len(data) <= most and all(isinstance(record, Mapping) for record in data)
        return data if are_few else []
    if nw.dependencies.is_pandas_dataframe(data) and len(data) <= most:
        names = column_names(data.columns.tolist())
        return [dict(zip(names, cells)) for cells in data.to_numpy(object).tolist()]
    return []


def _first_row(frame: "pd.DataFrame") -> list[object]:
    """`iloc` is the quicker way, but would give numbers of several types one common type."""
    types = {dtype.type for dtype in frame.dtypes.tolist()}
    if str in types:
        cells = frame.iloc[0].tolist()
        return [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    if types in ({np.float64}, {np.float32}, {np.int64}):
        return frame.iloc[0].tolist()
    return frame.to_numpy(object)[0].tolist()


def column_of_record(data: object, name: str) -> RawColumn:
    """One cell of the row that `only_record` found, with the type that it has in a table."""
    if nw.dependencies.is_pandas_dataframe(data):
        place = column_names(data.columns.tolist()).index(name)
        return _pandas_column(data.iloc[:, place])
    record = only_record(data)
    assert record is not None
    return [record[name]]


def have_other_orders(first: object, second: object) -> bool:
    """Whether two pandas objects have the same rows by their index, but in different orders."""
    one = getattr(first, "index", None)
    other = getattr(second, "index", None)
    if not (nw.dependencies.is_pandas_index(one) and nw.dependencies.is_pandas_index(other)):
        return False
    return not one.equals(other) and set(one) == set(other)


def _columns_of(frame: object) -> Columns:
    if nw.dependencies.is_pandas_like_dataframe(frame):
        return _pandas_columns(cast("pd.DataFrame", frame))
    all_series = nw.from_native(cast(IntoDataFrame, frame), eager_only=True).iter_columns()
    return {series.name: _column(series) for series in all_series}  # type: ignore[arg-type]


def _pandas_columns(frame: "pd.DataFrame") -> Columns:
    """Only pandas has an index, and allows repeated names, which narwhals refuses."""
    columns: Columns = {}
    for place, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(place)
        if name is not None or level.dtype.kind != "i":  # Row numbers are not worth copying.
            key = f"__index_level_{place}__" if name is None else f"{INDEX_PREFIX}{name}"
            columns[key] = _pandas_column(level.to_series())
    names = column_names(frame.columns.tolist())
    numbers = {}
    if nw.dependencies.is_pandas_dataframe(frame) and len(frame) <= _MOST_ROWS_COPIED:
        numbers = _numbers_by_place(frame)
    others = [place for place in range(len(names)) if place not in numbers]
    all_series = (frame.iloc[:, others] if numbers else frame).items()
    by_place = {place: _pandas_column(series) for place, (_, series) in zip(others, all_series)}
    by_place |= numbers
    return columns | {name: by_place[place] for place, name in enumerate(names)}


def _numbers_by_place(frame: "pd.DataFrame") -> dict[int, RawColumn]:
    """Take many columns of one numeric type together, since pandas is slow to hand out each."""
    places_by_type = defaultdict(list)
    for place, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype in _NUMBER_TYPES:
            places_by_type[dtype].append(place)
    numbers: dict[int, RawColumn] = {}
    for places in places_by_type.values():
        if len(places) > _MANY_COLUMNS:
            block = frame.iloc[:, places].to_numpy()
            end_to_end = pa.array(block.ravel("F"), from_pandas=True)
            for index, place in enumerate(places):
                numbers[place] = end_to_end.slice(index * len(frame), len(frame))
    return numbers


def _pandas_column(series: "pd.Series") -> RawColumn:
    """Numbers and text go straight to Arrow, since narwhals takes far longer for each column."""
    dtype = series.dtype
    if nw.dependencies.is_pandas_series(series):  # Not one of Modin or cuDF.
        if isinstance(dtype, np.dtype) and dtype in _NUMBER_TYPES:
            return pa.array(series.to_numpy(), from_pandas=True)
        if getattr(dtype, "storage", None) == "pyarrow" and dtype.type is str:
            return plain(pa.array(series.array))
    return _column(nw.from_native(series, series_only=True))


def _column(series: nw.Series[IntoSeries]) -> RawColumn:
    if series.dtype == nw.Object:
        return series.to_list()
    try:
        return plain(series.to_arrow())
    except (pa.ArrowException, TypeError, OverflowError):  # Such as mixed types, or sparse ones.
        return series.to_list()
