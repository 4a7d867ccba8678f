"""Data frames of any library, through narwhals."""

from collections.abc import Mapping

import narwhals.stable.v2 as nw
import pyarrow as pa

from densefit.data.cells import Cells
from densefit.data.table import Table, column_names
from densefit.support.errors import DensefitError


def is_frame(data: object) -> bool:
    return nw.dependencies.is_into_dataframe(data) or isinstance(data, pa.RecordBatch)


def table_from_frame(frame: object) -> Table:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return Table.from_arrow(frame)
    if nw.dependencies.is_pandas_like_dataframe(frame):
        # Only pandas allows repeated names, which narwhals refuses.
        frame = frame.set_axis(column_names(frame.columns), axis=1)  # type: ignore[attr-defined]
    columns = list(nw.from_native(frame, eager_only=True).iter_columns())  # type: ignore[call-overload]
    return Table(dict(zip(column_names(each.name for each in columns), map(_cells, columns))))


def table_from_records(records: list[Mapping[str, object]], keys: list[str] | None = None) -> Table:
    """A key that a record lacks is a missing cell."""
    if not all(isinstance(record, Mapping) for record in records):
        raise DensefitError("each record must be an object of names and values")
    keys = keys or list(dict.fromkeys(key for record in records for key in record))
    cells = (Cells.from_objects(record.get(key) for record in records) for key in keys)
    return Table(dict(zip(column_names(keys), cells)))


def only_record(data: object) -> Mapping[str, object] | None:
    """The cells by name, if this is one row. Typed columns would take longer than its answer."""
    data = data[0] if isinstance(data, list) and len(data) == 1 else data
    if isinstance(data, Mapping):
        return data
    if nw.dependencies.is_pandas_dataframe(data) and len(data) == 1 and data.columns.is_unique:
        return dict(zip(data.columns.tolist(), data.to_numpy(object)[0]))
    return None


def have_other_orders(first: object, second: object) -> bool:
    """Whether two pandas objects have the same rows by their index, but in different orders."""
    one, other = (getattr(each, "index", None) for each in (first, second))
    if not (hasattr(one, "equals") and hasattr(other, "equals")) or one.equals(other):  # type: ignore[union-attr]
        return False
    return set(one) == set(other)  # type: ignore[arg-type]


def _cells(series: nw.Series) -> Cells:
    if series.dtype == nw.Object:
        return Cells.from_objects(series.to_list())
    try:
        return Cells.from_arrow(series.to_arrow())
    except (pa.ArrowException, TypeError, OverflowError):  # Such as mixed types, or sparse ones.
        return Cells.from_objects(series.to_list())
